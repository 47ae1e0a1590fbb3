"""An object in a process of its own, which is stopped whenever it is not asked to do something.

So its idle threads cannot spin while another is timed, and its memory and CPU time are its own.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_REASON_LENGTH = 200
_EXIT_SECONDS = 5

# The imports are paid for once, and are no part of anybody's compile time.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bench.harness.backend_process", "transformers.modeling_utils"])


class WorkerError(Exception):
    """It raised, died or ran out of time."""


def _serve(pipe: Connection, build: Callable[[], Any], log: Path) -> None:
    os.setpgrp()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    subject = build()
    with contextlib.suppress(EOFError):
        while True:
            method, args, kwargs = pipe.recv()
            try:
                pipe.send((method(subject, *args, **kwargs), None))
            except Exception as error:
                reason = f"{type(error).__name__}: {error}".splitlines()[0]
                pipe.send((None, reason[:_REASON_LENGTH]))


class Worker(Generic[S]):
    """What it prints goes to `log`. A request that takes over `limit` seconds fails."""

    def __init__(self, build: Callable[[], S], log: Path, limit: float) -> None:
        self._pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, build, log))
        self._process.start()
        theirs.close()
        self._limit = limit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self._signal(signal.SIGCONT)
        self._process.join(_EXIT_SECONDS)
        self._signal(signal.SIGKILL)
        self._process.join()

    def _signal(self, number: int) -> None:
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def ask(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        self._signal(signal.SIGCONT)
        try:
            self._pipe.send((method, args, kwargs))
            if not self._pipe.poll(self._limit):
                self._signal(signal.SIGKILL)
                raise WorkerError(f"it took over {self._limit:g} s")
            answer: T
            answer, failure = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WorkerError(f"its process died with status {self._process.exitcode}") from None
        finally:
            self._signal(signal.SIGSTOP)
        if failure:
            raise WorkerError(failure)
        return answer
