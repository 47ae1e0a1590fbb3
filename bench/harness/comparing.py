"""Runs a suite for quantised models, and keeps, shows and publishes its results."""

import argparse
import contextlib
import functools
import hashlib
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers as hf

from bench.harness import chart, report
from bench.harness.comparisons import Comparison, Comparisons
from bench.harness.measure import cpu_model, installed_version
from bench.harness.worker import Worker, WorkerError

S = TypeVar("S")

# Times a workload, and gives its figures and a note.
Race = Callable[[], tuple[list[Comparison], str]]
# The options of the speed suite that these take too.
OPTIONS = {"cache", "cold", "compile_limit", "compile_only", "results", "report", "publish"}


class Session(contextlib.ExitStack):
    """The processes and files of one workload."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        super().__init__()
        self.name, self.options = name, options
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def worker(self, label: str, kind: Callable[[], S]) -> Worker[S]:
        log = self.options.cache / "logs" / f"{self.name}-{label}.txt"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        build = functools.partial(_start, kind)
        return self.enter_context(Worker(build, log, self.options.compile_limit))


def _start(kind: Callable[[], S]) -> S:
    """On one thread until it is timed, since several workloads are prepared at once."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    return kind()


def cache_folder(
    options: argparse.Namespace, name: str, packages: Sequence[str], *key: Any
) -> Path:
    """Its name changes with the key and with the packages' versions."""
    traits = repr([key, *map(installed_version, packages)])
    folder: Path = options.cache / f"{name}-{hashlib.sha256(traits.encode()).hexdigest()[:12]}"
    if options.cold:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _races(
    names: Sequence[str], options: argparse.Namespace, prepare: Callable[[Session], Race]
) -> Iterator[tuple[str, Callable[[], Race]]]:
    """As many workloads as there are threads are prepared together, and nothing runs after that."""
    for start in range(0, len(names), options.threads):
        batch = names[start : start + options.threads]
        print(f"Preparing {', '.join(batch)}...", file=sys.stderr, flush=True)
        with contextlib.ExitStack() as stack:
            sessions = [stack.enter_context(Session(name, options)) for name in batch]
            with ThreadPoolExecutor(len(batch)) as pool:
                futures = [pool.submit(prepare, session) for session in sessions]
            yield from zip(batch, (future.result for future in futures), strict=True)


def run(
    names: Sequence[str], options: argparse.Namespace, prepare: Callable[[Session], Race]
) -> int:
    """Adds to the results that this machine has. Gives the exit status."""
    path = options.results.with_stem(f"{options.results.stem}-quantized")
    results = Comparisons(f"{cpu_model()}, {options.threads} thread(s)")
    try:
        old = Comparisons.load(path) if options.report or path.exists() else results
    except ValueError as error:
        sys.exit(str(error))
    results = old if options.report or old.machine == results.machine else results
    for number in (signal.SIGTERM, signal.SIGHUP):  # Or stopped workers would be left behind.
        signal.signal(number, signal.default_int_handler)
    status = 0
    for name, prepared in _races([] if options.report else names, options, prepare):
        try:
            race = prepared()
            if options.compile_only:
                continue
            rows, note = race()
        except WorkerError as error:
            print(f"{name}: FAILED: {error}", flush=True)
            rows, note, status = [], "", 1
        figures = (f"{x.measure} {x.ratio:.2f}" for x in rows)
        print(f"{name}: {'; '.join(figures)}\n" * bool(rows), end="", file=sys.stderr, flush=True)
        results.workloads = {k: v for k, v in (results.workloads | {name: rows}).items() if v}
        results.notes = {k: v for k, v in (results.notes | {name: note}).items() if v}
        results.save(path)
    if results.workloads and not options.compile_only:
        tables, drawing = results.markdown(), chart.quantized_svg(results)
        path.with_suffix(".svg").write_text(drawing)
        print(f"{tables}\n\nThe chart is in {path.with_suffix('.svg')}")
        if options.publish:
            report.publish("--suite quantized --publish", tables, "quantized.svg", drawing)
    return status
