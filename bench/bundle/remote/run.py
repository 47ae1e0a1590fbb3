"""Checks, times and tunes Tallow's GPU targets on this machine, the most informative first.

The exit status is 0 only if every target started and nothing failed. A missed target for speed is
reported, and is no failure.
"""

import argparse
import collections
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from bench.bundle.remote import checks, machine, timing
from bench.bundle.remote.cases import CASES, Peer
from bench.bundle.remote.jobs import Job, Runner, Status
from bench.bundle.remote.programs import TARGETS, Code

CONTENTS_FILE, PROBE = "contents.json", "probe"
_SLOW = 2.5  # how many times the limit a job gets that waits for Inductor
_WITHOUT_GOAL = 2


def _rank(name: str) -> int:
    """Of a timed case. Those that are bound by memory have the least to gain from a config."""
    if name in CASES and CASES[name].goal is None:
        return _WITHOUT_GOAL
    return int(name in CASES and CASES[name].peer == Peer.COPY)


class Plan:
    """Makes the jobs of each stage, from the outcomes of the earlier ones."""

    def __init__(self, root: Path, work: Path, runner: Runner, options: Any, is_toy: bool) -> None:
        self._root, self._work, self._runner = root, work, runner
        self._options, self._is_toy = options, is_toy

    def _job(self, name: str, run: Callable[[], str], needs: str | None = None) -> Job:
        return Job(name, lambda _: run(), self._options.limit, needs)

    def _code(self, case: str, target: str) -> Code:
        return Code(self._root / "cases" / case, TARGETS[target], self._work)

    def _stage(self, title: str, jobs: Iterable[Job], until: float, *, is_alone: bool) -> None:
        """No job starts after that share of the budget, so that later stages have their turn."""

        def readied(job: Job) -> Job:
            def run(deadline: float) -> str:
                torch.manual_seed(0)
                if not is_alone:
                    torch.set_num_threads(1)
                return job.run(deadline)

            return Job(job.name, run, job.seconds, job.needs)

        runner = self._runner
        if jobs:
            runner.say(f"\n== {title}")
        last_start = runner.start + until * self._options.seconds
        runner.run(map(readied, jobs), 1 if is_alone else self._options.workers, last_start)

    def _probe(self, target: str) -> Job:
        return self._job(f"start {target}", lambda: checks.probe(self._code(PROBE, target)))

    def _check(self, name: str, kind: str, target: str) -> Job:
        code = self._code(name, target)
        run = {
            "model": lambda: checks.check_model(code, CASES[name], is_toy=self._is_toy),
            "sample": lambda: checks.check_sample(code),
        }.get(kind, lambda: checks.check_generator(code))
        return self._job(f"check {name} on {target}", run)

    def _warm(self, name: str) -> Job:
        def run(_: float) -> str:
            return timing.warm_inductor(CASES[name], is_toy=self._is_toy)

        return Job(f"Inductor for {name}", run, _SLOW * self._options.limit)

    def _time(self, name: str, target: str, *, with_inductor: bool = False) -> Job:
        code = self._code(name, target)
        has_inductor = with_inductor and self._runner.has_passed(f"Inductor for {name}")

        def run(_: float) -> str:
            if name not in CASES:
                return timing.time_decoding(code)
            options = {"is_toy": self._is_toy, "has_inductor": has_inductor}
            return timing.time_model(code, CASES[name], **options)

        seconds = self._options.limit * (_SLOW if has_inductor else 1)
        return Job(f"time {name} on {target}", run, seconds, f"check {name} on {target}")

    def _tune(self, name: str, target: str, share: float) -> Job:
        """It gets its share of the time that is left, or else enough to gain something."""
        code, limit = self._code(name, target), self._options.limit
        left = self._runner.deadline - time.monotonic()
        seconds = max(share * left, limit / 3 + 3 * code.compile_seconds)

        def run(deadline: float) -> str:
            end = min(deadline, time.monotonic() + seconds)
            return timing.tune_case(code, CASES.get(name), end, is_toy=self._is_toy)

        return Job(f"tune {name} on {target}", run, seconds + limit)

    def _tuning(self, timed: list[str], leaders: list[str]) -> Iterator[Job]:
        """The first target's cases that have a goal come first."""
        pairs = [(x, t) for x in timed for t in leaders]
        pairs = [(x, t) for x, t in pairs if self._runner.has_passed(f"time {x} on {t}")]
        pairs.sort(key=lambda pair: pair[1] != leaders[0] or _rank(pair[0]) == _WITHOUT_GOAL)
        for done, (name, target) in enumerate(pairs):
            yield self._tune(name, target, 1 / (len(pairs) - done))

    def run(self, kinds: dict[str, str]) -> None:
        """`kinds` says of each case whether it is a model, a sample, a generator or a decoder."""
        jobs = [self._job("machine", machine.describe), *map(self._probe, self._options.targets)]
        self._stage("Starting", jobs, 1, is_alone=False)
        targets = [x for x in self._options.targets if self._runner.has_passed(f"start {x}")]
        if not targets:
            return
        first, *others = targets
        apis = [TARGETS[x].api for x in targets]
        leaders = [x for i, x in enumerate(targets) if apis[i] not in apis[:i]]

        peers = {x: CASES[x].peer if x in CASES else None for x in kinds}
        timed = sorted((x for x in kinds if peers[x] or kinds[x] == "decoder"), key=_rank)
        whole = [x for x in timed if peers[x] == Peer.INDUCTOR]
        samples = [x for x in kinds if kinds[x] == "sample"]
        small = [x for x in kinds if x not in samples + timed]

        jobs = [self._check(x, kinds[x], t) for t in targets for x in small + timed]
        self._stage("Small programs, and compiling the large", jobs, 0.3, is_alone=False)
        jobs = [self._time(x, first) for x in timed if x not in whole]
        self._stage(f"Speed on {first}", jobs, 0.5, is_alone=True)
        jobs = [self._check(x, kinds[x], t) for x in samples for t in leaders]
        self._stage("Ops", [*map(self._warm, whole), *jobs], 0.65, is_alone=False)
        jobs = [self._time(x, first, with_inductor=True) for x in whole]
        self._stage(f"Whole models on {first}", jobs, 0.95, is_alone=True)
        jobs = [self._time(x, t) for x in timed for t in others]
        self._stage("Speed on the other targets", jobs, 0.7, is_alone=True)
        self._stage("Tuning", self._tuning(timed, leaders), 0.97, is_alone=True)


def _summarise(runner: Runner) -> bool:
    runner.say("\n== Summary")
    outcomes = runner.outcomes.items()
    for name, (status, text) in outcomes:
        if status == Status.FAILED or (status == Status.OK and "(target " in text):
            runner.say(f"{status:7} {name}: {text.splitlines()[0]}")
    counts = collections.Counter(outcome.status for _, outcome in outcomes)
    runner.say(", ".join(f"{counts[status]} {status.lower()}" for status in Status))
    has_started = all(runner.has_passed(x) for x, _ in outcomes if x.startswith("start "))
    return has_started and not counts[Status.FAILED]


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def main(root: Path) -> None:
    contents = json.loads((root / CONTENTS_FILE).read_text())
    kinds, cpus = contents["cases"], len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog=f"python3 {root.name}", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("tallow-gpu-report.txt"), help="it is added to")
    add("--seconds", type=_positive, default=540, help="for the whole run (default: 540)")
    add("--limit", type=_positive, default=60, help="the seconds of one job (default: 60)")
    add("--workers", type=int, default=cpus, choices=range(1, 1025), metavar="N")
    add("--targets", nargs="+", type=str.lower, choices=TARGETS, default=list(TARGETS))
    add("--cases", nargs="+", type=str.lower, choices=kinds, default=list(kinds), metavar="CASE")
    options = parser.parse_args()
    options.targets = list(dict.fromkeys(options.targets))
    try:
        report = options.report.open("a", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {options.report}: {error.strerror}")

    with report, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        runner, work = Runner(report, Path(folder), options.seconds), Path(folder)
        sizes = ", at toy sizes" if contents["is_toy"] else ""
        runner.say(f"Tallow {contents['version']}{sizes}, with {options.seconds:.0f} s to run")
        carried = machine.prepare(root / "system", work)
        runner.say(f"The archive's own libraries are used for: {', '.join(carried) or 'none'}")
        chosen = {name: kind for name, kind in kinds.items() if name in options.cases}
        Plan(root, work, runner, options, contents["is_toy"]).run(chosen)
        raise SystemExit(0 if _summarise(runner) else 1)
