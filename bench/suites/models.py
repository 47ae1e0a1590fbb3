"""Models of many kinds beside the peers, with static and with dynamic shapes."""

import argparse
import statistics
from collections.abc import Iterator

from bench.harness import report
from bench.harness.backends import PEERS
from bench.harness.results import Result, Results
from bench.models import MODELS
from bench.suites import speed

NAMES = sorted(MODELS, key=lambda name: MODELS[name].is_held_out)

_GROUPS = {
    "Profiled": [name for name in NAMES if not MODELS[name].is_held_out],
    "Held out": [name for name in NAMES if MODELS[name].is_held_out],
}


def _dynamic_speed(row: Result) -> float:
    return row.entries["tallow"].seconds / row.entries["dynamic"].seconds


def targets(results: Results) -> Iterator[report.Target]:
    rows = results.workloads
    for group, names in _GROUPS.items():
        for subject, ratio, mean, least in (
            ("over the best peer", report.over_best_peer, 1.35, 1.0),
            ("dynamic over static", _dynamic_speed, 0.95, 0.9),
        ):
            ratios = [ratio(rows[name]) for name in names] if rows.keys() >= set(names) else []
            figure = statistics.geometric_mean(ratios) if ratios else None
            yield report.Target(f"{group}, {subject}: the mean", figure, mean)
            yield report.Target(f"{group}, {subject}: the least", min(ratios, default=None), least)


def _table(results: Results, group: str) -> str:
    peers = [name for name in report.compilers(results) if name in PEERS]

    def cells(row: Result) -> Iterator[str]:
        ours = row.entries["tallow"]
        assert ours.cost
        for backend in "eager", *peers, "tallow":
            seconds = row.seconds(backend)
            yield report.number(seconds and seconds * 1e3, ".1f")
        yield from (report.number(report.over_best_peer(row)), report.number(_dynamic_speed(row)))
        yield f"{ours.cost.cpu_seconds:.0f}"
        yield f"{ours.megabytes - row.entries['eager'].megabytes:+.0f}"

    times = map(report.title, ("eager", *peers, "tallow"))
    header = group, *times, "Over best peer", "Dynamic", "Compile s", "MB over eager"
    rows = [[f"`{x}`", *cells(row)] for x, row in results.workloads.items() if x in _GROUPS[group]]
    return report.table(header, rows) if rows else ""


def markdown(results: Results) -> str:
    parts = [
        f"{report.machine(results)} Times are in milliseconds.",
        *(_table(results, group) for group in _GROUPS),
        "\n".join(report.notes(results)),
    ]
    return "\n\n".join(filter(None, parts))


def run(names: list[str], options: argparse.Namespace) -> int:
    options.results = options.results.with_stem(f"{options.results.stem}-models")
    results, status = speed.collect(names, options, NAMES, ["tallow", "dynamic"])
    if results.workloads and not options.compile_only:
        tables = markdown(results)
        print(f"{tables}\n\n{report.verdicts(targets(results))}")
        if options.publish:
            report.rewrite("--suite models --publish", tables)
    return status
