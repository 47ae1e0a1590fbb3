"""Runs each job in a process of its own, with a time limit, and reports it as soon as it ends.

The processes are forks, so PyTorch is imported once. This process must never touch a GPU.
"""

import contextlib
import enum
import faulthandler
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn, TextIO

from tallow.errors import Error

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 1  # after its limit, for a job to say where it was
_LOG_LINES = 12


class WrongError(Exception):
    """A job has found a fault, and the message says all that there is to say."""


class Status(enum.StrEnum):
    OK = "ok"
    FAILED = "FAILED"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    status: Status
    text: str


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[[float], str]  # It is given its deadline, by `time.monotonic`.
    seconds: float
    needs: str | None = None  # a job of an earlier stage, which must have passed


class _Process(NamedTuple):
    job: Job
    stem: Path  # of its log and of its answer
    start: float
    deadline: float


class Runner:
    def __init__(self, report: TextIO, folder: Path, seconds: float) -> None:
        self._report, self._folder = report, folder
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.outcomes: dict[str, Outcome] = {}
        self._running: dict[int, _Process] = {}

    def say(self, text: str) -> None:
        for stream in self._report, sys.stdout:
            print(text, file=stream, flush=True)

    def has_passed(self, name: str) -> bool:
        return name in self.outcomes and self.outcomes[name].status == Status.OK

    def run(self, jobs: Iterable[Job], workers: int, last_start: float = math.inf) -> None:
        """Runs one stage to its end. The next job is taken only when there is room for it."""
        try:
            for job in jobs:
                if job.needs and not self.has_passed(job.needs):
                    self._record(job, Outcome(Status.SKIPPED, f"it needs {job.needs}"))
                elif time.monotonic() >= min(last_start, self.deadline):
                    self._record(job, Outcome(Status.SKIPPED, "there was no time"))
                else:
                    self._fork(job)
                self._wait_for_room(workers)
            self._wait_for_room(1)
        finally:
            for pid in self._running:
                _kill(pid)

    def _record(self, job: Job, outcome: Outcome) -> None:
        self.outcomes[job.name] = outcome
        text = outcome.text.replace("\n", "\n" + 16 * " ")
        self.say(f"{time.monotonic() - self.start:5.0f} s {outcome.status:7} {job.name}: {text}")

    def _fork(self, job: Job) -> None:
        start = time.monotonic()
        stem = self._folder / f"job-{len(self.outcomes) + len(self._running)}"
        process = _Process(job, stem, start, min(start + job.seconds, self.deadline))
        if not (pid := os.fork()):
            _be_job(process)
        self._running[pid] = process

    def _wait_for_room(self, workers: int) -> None:
        """One that is stuck in a driver may outlive its killing, so none is waited for."""
        while len(self._running) >= workers:
            time.sleep(_POLL_SECONDS)
            for pid, process in list(self._running.items()):
                has_ended, status = os.waitpid(pid, os.WNOHANG)
                if has_ended or time.monotonic() > process.deadline + _GRACE_SECONDS:
                    _kill(pid)
                    del self._running[pid]
                    code = os.waitstatus_to_exitcode(status) if has_ended else None
                    self._record(process.job, self._outcome(process, code))

    def _outcome(self, process: _Process, code: int | None) -> Outcome:
        if (answer := process.stem.with_suffix(".answer")).exists() and code in (0, 1):
            return Outcome(Status.FAILED if code else Status.OK, answer.read_text("utf-8"))
        if code is None and process.deadline == self.deadline:
            return Outcome(Status.SKIPPED, "the run's time ended before it did")
        if code is None:
            fault = f"it did not end within {process.job.seconds:.0f} s"
        else:
            fault = f"it crashed: {signal.strsignal(-code) if code < 0 else f'status {code}'}"
        log = process.stem.with_suffix(".log")
        lines = log.read_text("utf-8", "replace").splitlines() if log.exists() else []
        # A Python stack has the innermost frame first, and any other log has its cause last.
        stack = next((i for i, line in enumerate(lines) if "most recent call first" in line), 0)
        shown = lines[max(stack - 4, 0) :][:_LOG_LINES] if stack else lines[-_LOG_LINES:]
        return Outcome(Status.FAILED, "\n".join([fault, *filter(None, shown)]))


def _kill(pid: int) -> None:
    """With whatever it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _be_job(process: _Process) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        log = os.open(process.stem.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
        for stream in 1, 2:
            os.dup2(log, stream)
        seconds = max(process.deadline - process.start, _POLL_SECONDS)
        signal.alarm(math.ceil(seconds) + 10 * _GRACE_SECONDS)  # in case the runner is killed
        faulthandler.enable(log)
        faulthandler.dump_traceback_later(seconds, file=log)
        try:
            answer, code = process.job.run(process.deadline), 0
        except (WrongError, Error) as error:
            answer = str(error)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__, -3)).rstrip()
            answer = f"{type(error).__name__}: {error!s:.2000}\n{frames}"
        process.stem.with_suffix(".answer").write_text(answer, "utf-8", "replace")
    finally:
        os._exit(code)
