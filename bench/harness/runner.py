"""Runs one workload on each backend: it compiles, checks and then times them."""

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

from bench.harness.backend_process import BackendProcess, ReferenceProcess
from bench.harness.backends import PEERS
from bench.harness.measure import cpu_model, installed_version, interleave
from bench.harness.results import VERSION, Entry, Result, write_json
from bench.harness.roofline import Meters
from bench.harness.worker import Worker, WorkerError

E = TypeVar("E", bound=BackendProcess)

_SECONDS_PER_ROUND = 1.5  # Slower workloads get fewer rounds.
_TRIAL_ROUNDS = 5


@dataclass(frozen=True)
class Plan:
    threads: int
    rounds: int
    peers: Collection[str]
    cold: Collection[str]  # the peers that compile again
    cache: Path
    compile_limit: float
    forms: Collection[str]  # Tallow's own backends


class Runner(contextlib.ExitStack):
    """The processes of one workload."""

    def __init__(self, workload: str, plan: Plan) -> None:
        super().__init__()
        self._workload, self._plan = workload, plan

    def __enter__(self) -> "Runner":
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._reference = stack.enter_context(self._worker(ReferenceProcess, "eager"))
            self._work, self._digest = self._reference.ask(ReferenceProcess.begin)
            self.push(stack.pop_all())
        return self

    def _worker(self, kind: type[E], backend: str) -> Worker[E]:
        log = self._plan.cache / "logs" / f"{self._workload}-{backend}.txt"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        build = functools.partial(kind, self._workload, self._scratch, self._plan.threads)
        return Worker(build, log, self._plan.compile_limit)

    def _say(self, text: str) -> None:
        print(f"{self._workload}: {text}", file=sys.stderr, flush=True)

    def _timer(self, worker: Worker[E], threads: int | None = None) -> Callable[[], float]:
        return functools.partial(
            worker.ask, BackendProcess.time_round, threads or self._plan.threads
        )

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
        entries, timers, failures = {}, {}, []
        with contextlib.ExitStack() as stack:
            for settings in PEERS[peer].settings:
                self._say(f"compiling for {PEERS[peer].title} with {settings}")
                (folder / settings).mkdir(parents=True)
                worker = stack.enter_context(self._worker(BackendProcess, f"{peer}-{settings}"))
                try:
                    cost = worker.ask(BackendProcess.start, peer, settings, folder / settings)
                    self._reference.ask(ReferenceProcess.check, peer)
                except WorkerError as error:
                    self._say(f"  {error}")
                    failures.append(str(error))
                    continue
                entries[settings] = Entry(settings=settings, cost=cost)
                timers[settings] = self._timer(worker)
            times = interleave(timers, _TRIAL_ROUNDS, _TRIAL_ROUNDS * _SECONDS_PER_ROUND)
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

    def _start_peers(self, entries: dict[str, Entry]) -> dict[str, Worker[BackendProcess]]:
        """Loads the peers side by side, since that is not timed. It gives those that are right."""
        able = [peer for peer, entry in entries.items() if not entry.failure]
        workers = {peer: self.enter_context(self._worker(BackendProcess, peer)) for peer in able}

        def load(peer: str) -> None:
            chosen = entries[peer].settings
            workers[peer].ask(BackendProcess.start, peer, chosen, self._folder(peer) / chosen)

        with ThreadPoolExecutor() as pool:
            loads = {peer: pool.submit(load, peer) for peer in able}
        for peer, loaded in loads.items():
            try:
                loaded.result()
                entries[peer].error = self._reference.ask(ReferenceProcess.check, peer)
            except WorkerError as error:
                entries[peer].failure = str(error)
                del workers[peer]
        return workers

    def _start_ours(self, form: str, worker: Worker[BackendProcess]) -> Entry:
        cost = worker.ask(BackendProcess.start, form, "", self._scratch)
        error = self._reference.ask(ReferenceProcess.check, form)
        worker.ask(BackendProcess.reset_peak)  # The peers may need the memory.
        return Entry(cost=cost, error=error)

    def run(self) -> Result:
        """Raises WorkerError if Tallow fails. A peer's failure is part of the result."""
        plan = self._plan
        entries = self.prepare_peers()
        self._say("timing")
        ours = {form: self.enter_context(self._worker(BackendProcess, form)) for form in plan.forms}
        own_entries = {form: self._start_ours(form, worker) for form, worker in ours.items()}
        workers: dict[str, Worker[Any]] = {
            "eager": self._reference,
            **self._start_peers(entries),
            **ours,
        }
        entries = {"eager": Entry(), **entries, **own_entries}

        timers = {name: self._timer(worker) for name, worker in workers.items()}
        if plan.threads > 1:
            timers["one thread"] = self._timer(ours["tallow"], 1)
        meters = Meters(self._scratch, plan.threads)
        timers |= {"fma": meters.flops_per_second, "memory": meters.bytes_per_second}
        for worker in workers.values():
            worker.ask(BackendProcess.reset_peak)
        medians = interleave(timers, plan.rounds, plan.rounds * _SECONDS_PER_ROUND)
        for name, worker in workers.items():
            entries[name].seconds = medians[name]
            entries[name].megabytes = worker.ask(BackendProcess.peak)
        return Result(
            self._work, entries, medians["fma"], medians["memory"], medians.get("one thread")
        )
