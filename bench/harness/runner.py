"""Brings one workload's contenders together: each is compiled, checked and then raced."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bench.harness.backend_process import Entrant, Referee
from bench.harness.backends import PEERS
from bench.harness.measure import cpu_model, installed_version
from bench.harness.results import VERSION, Entry, Result, write_json
from bench.harness.roofline import Meters
from bench.harness.worker import Worker, WorkerError, take_turns

E = TypeVar("E", bound=Entrant)

_SECONDS_PER_TURN = 1.5  # for a whole round; slower workloads get fewer rounds
_TRIAL_ROUNDS = 5


@dataclass(frozen=True)
class Plan:
    threads: int
    turns: int
    peers: Collection[str]
    cold: Collection[str]  # the peers that compile again
    cache: Path
    compile_limit: float


class Meeting(contextlib.ExitStack):
    """The processes of one workload."""

    def __init__(self, workload: str, plan: Plan) -> None:
        super().__init__()
        self._workload, self._plan = workload, plan

    def __enter__(self) -> "Meeting":
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._referee = stack.enter_context(self._worker(Referee, "eager"))
            self._work, self._digest = self._referee.ask(Referee.begin)
            self.push(stack.pop_all())
        return self

    def _worker(self, kind: type[E], contender: str) -> Worker[E]:
        log = self._plan.cache / "logs" / f"{self._workload}-{contender}.txt"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        build = functools.partial(kind, self._workload, self._scratch, self._plan.threads)
        return Worker(build, log, self._plan.compile_limit)

    def _say(self, text: str) -> None:
        print(f"{self._workload}: {text}", file=sys.stderr, flush=True)

    def _lane(self, worker: Worker[E], threads: int | None = None) -> Callable[[], float]:
        return functools.partial(worker.ask, Entrant.turn, threads or self._plan.threads)

    def _folder(self, peer: str) -> Path:
        """Its name changes with anything that would make the peer's files stale."""
        packages = *PEERS[peer].packages, "transformers"
        versions = [installed_version(package) for package in packages]
        key = [
            VERSION,
            versions,
            PEERS[peer].settings,
            cpu_model(),
            self._plan.threads,
            self._digest,
        ]
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
        return self._plan.cache / f"{self._workload}-{peer}-{digest}"

    def _try_settings(self, peer: str, folder: Path) -> Entry:
        """Compiles with each of a peer's settings, and keeps the files of the quickest."""
        entries, lanes, failures = {}, {}, []
        with contextlib.ExitStack() as stack:
            for settings in PEERS[peer].settings:
                self._say(f"compiling for {PEERS[peer].title} with {settings}")
                (folder / settings).mkdir(parents=True)
                worker = stack.enter_context(self._worker(Entrant, f"{peer}-{settings}"))
                try:
                    cost = worker.ask(Entrant.start, peer, settings, folder / settings)
                    self._referee.ask(Referee.check, peer)
                except WorkerError as error:
                    self._say(f"  {error}")
                    failures.append(str(error))
                    continue
                entries[settings] = Entry(settings=settings, cost=cost)
                lanes[settings] = self._lane(worker)
            times = take_turns(lanes, _TRIAL_ROUNDS, _TRIAL_ROUNDS * _SECONDS_PER_TURN)
        for settings, seconds in times.items():
            self._say(f"  {settings}: {seconds * 1e3:.2f} ms")
        best = min(times, key=times.__getitem__, default=None)
        for settings in PEERS[peer].settings.keys() - {best}:
            shutil.rmtree(folder / settings)
        return entries[best] if best else Entry(failures[0])

    def prepare(self, peer: str) -> Entry:
        """Compiles for a peer, unless the cache has its files, or the reason why it has none."""
        for package in PEERS[peer].packages:
            if not installed_version(package):
                return Entry(f"{package} is not installed")
        folder = self._folder(peer)
        record = folder / "entry.json"
        if peer in self._plan.cold or not record.exists():
            shutil.rmtree(folder, ignore_errors=True)
            write_json(record, dataclasses.asdict(self._try_settings(peer, folder)))
        return Entry.read(json.loads(record.read_bytes()))

    def prepare_peers(self) -> dict[str, Entry]:
        return {peer: self.prepare(peer) for peer in self._plan.peers}

    def _load(self, peer: str, entry: Entry, worker: Worker[Entrant]) -> None:
        try:
            worker.ask(Entrant.start, peer, entry.settings, self._folder(peer) / entry.settings)
        except WorkerError as error:
            entry.failure = str(error)

    def _check(self, contender: str, entry: Entry) -> None:
        try:
            entry.error = self._referee.ask(Referee.check, contender)
        except WorkerError as error:
            entry.failure = str(error)

    def _enter_peers(self, entries: dict[str, Entry]) -> dict[str, Worker[Entrant]]:
        """Loads the peers side by side, since that is not timed. It gives those that are right."""
        able = [peer for peer, entry in entries.items() if not entry.failure]
        workers = {peer: self.enter_context(self._worker(Entrant, peer)) for peer in able}
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda peer: self._load(peer, entries[peer], workers[peer]), able))
        for peer in able:
            if not entries[peer].failure:
                self._check(peer, entries[peer])
        return {peer: workers[peer] for peer in able if not entries[peer].failure}

    def race(self) -> Result:
        """Raises WorkerError if Tallow fails. A peer's failure is part of the result."""
        plan = self._plan
        entries = self.prepare_peers()
        self._say("racing")
        ours = self.enter_context(self._worker(Entrant, "tallow"))
        cost = ours.ask(Entrant.start, "tallow", "", self._scratch)
        error = self._referee.ask(Referee.check, "tallow")
        ours.ask(Entrant.forget_peak)  # The peers may need the memory.
        workers: dict[str, Worker[Any]] = {
            "eager": self._referee,
            **self._enter_peers(entries),
            "tallow": ours,
        }
        entries = {"eager": Entry(), **entries, "tallow": Entry(cost=cost, error=error)}

        lanes = {name: self._lane(worker) for name, worker in workers.items()}
        if plan.threads > 1:
            lanes["one thread"] = self._lane(ours, 1)
        meters = Meters(self._scratch, plan.threads)
        lanes |= {"fma": meters.flops_per_second, "memory": meters.bytes_per_second}
        for worker in workers.values():
            worker.ask(Entrant.forget_peak)
        medians = take_turns(lanes, plan.turns, plan.turns * _SECONDS_PER_TURN)
        for name, worker in workers.items():
            entries[name].seconds, entries[name].megabytes = medians[name], worker.ask(Entrant.peak)
        return Result(
            self._work, entries, medians["fma"], medians["memory"], medians.get("one thread")
        )
