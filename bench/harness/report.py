"""Writes the speed suite's results as Markdown tables, and judges them against the targets."""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.harness.backends import BACKENDS, PEERS
from bench.harness.results import Entry, Result, Results
from bench.workloads import WORKLOADS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"

_FIRST_EIGHT = list(WORKLOADS)[:8]
_COMPUTE_BOUND = "bert_base", "resnet50", "bloom_560m"
_SHARE_OF_PEAK = 0.75
_THREAD_EFFICIENCY = 0.9


class Target(NamedTuple):
    subject: str
    figure: float | None  # None unless every workload that it covers was run
    least: float

    @property
    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        return "met" if self.figure >= self.least else "open"


def title(backend: str) -> str:
    return BACKENDS[backend].title if backend in BACKENDS else backend.title()


def compilers(results: Results) -> list[str]:
    """The backends, other than eager, that were run."""
    return [x for x in BACKENDS if any(x in row.entries for row in results.workloads.values())]


def mean_speed_up(rows: Sequence[Result], backend: str, over: str) -> float | None:
    """The geometric mean over the workloads that both can run."""
    ratios = [ratio for row in rows if (ratio := row.speed_up(backend, over))]
    return statistics.geometric_mean(ratios) if ratios else None


def over_best_peer(row: Result) -> float:
    return min(filter(None, (row.speed_up("tallow", peer) for peer in ("eager", *PEERS))))


def _thread_gain(row: Result) -> float | None:
    return row.one_thread_seconds and row.one_thread_seconds / row.entries["tallow"].seconds


def targets(results: Results) -> Iterator[Target]:
    rows = results.workloads

    def covers(names: Sequence[str], peer: str) -> bool:
        return all(name in rows and peer in rows[name].entries for name in names)

    def mean(names: Sequence[str], peer: str) -> float | None:
        if not covers(names, peer):
            return None
        return mean_speed_up([rows[name] for name in names], "tallow", peer)

    everything = list(WORKLOADS)
    for peer in ("eager", "inductor"):
        yield Target(f"Mean over {title(peer)}, on the first eight", mean(_FIRST_EIGHT, peer), 2.0)
    for peer, least in (("onnxruntime", 1.2), ("iree", 1.5)):
        yield Target(f"Mean over {title(peer)}, on all that it runs", mean(everything, peer), least)
    worst = min(rows, key=lambda name: over_best_peer(rows[name]))
    is_whole = all(covers(everything, peer) for peer in PEERS if not PEERS[peer].is_optional)
    figure = over_best_peer(rows[worst]) if is_whole else None
    yield Target(f"Over the best peer, at the worst (`{worst}`)", figure, 0.95)
    for name in _COMPUTE_BOUND:
        row = rows.get(name)
        share = row.fma_seconds / row.entries["tallow"].seconds if row else None
        yield Target(f"Share of the FMA peak on `{name}`", share, _SHARE_OF_PEAK)
    for name in _COMPUTE_BOUND if results.threads > 1 else ():
        gain = _thread_gain(rows[name]) if name in rows else None
        subject = f"{results.threads} threads over one on `{name}`"
        yield Target(subject, gain, _THREAD_EFFICIENCY * results.threads)


def number(value: float | None, pattern: str = ".2f") -> str:
    return format(value, pattern) if value else "-"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _by_workload(results: Results, cells: Callable[[Result], list[str]]) -> list[list[str]]:
    return [[f"`{name}`", *cells(row)] for name, row in results.workloads.items()]


def _speeds(results: Results) -> str:
    names = compilers(results)

    def cells(row: Result) -> list[str]:
        eager, ours = row.entries["eager"].seconds, row.entries["tallow"].seconds
        ratios = (
            "fails" if x in row.entries and not row.seconds(x) else number(row.speed_up(x, "eager"))
            for x in names
        )
        roofline = number(row.roofline_seconds and eager / row.roofline_seconds)
        times = f"{eager * 1e3:.1f}", f"{ours * 1e3:.1f}"
        return [*times, *ratios, roofline, number(over_best_peer(row))]

    everything = list(results.workloads.values())
    means = [number(mean_speed_up(everything, name, "eager")) for name in names]
    return table(
        ["Workload", "Eager ms", "Tallow ms", *map(title, names), "Roofline", "Over best peer"],
        [*_by_workload(results, cells), ["Geometric mean", "", "", *means, "", ""]],
    )


def _rooflines(results: Results) -> str:
    def cells(row: Result) -> list[str]:
        ours = row.entries["tallow"]
        bound = "FMA" if row.roofline_seconds == row.fma_seconds else "memory"
        return [
            number(row.work.flops / 1e9),
            number(row.work.weight_bytes / 1e6, ".0f"),
            f"{row.flops_per_second / 1e9:.0f}",
            f"{row.bytes_per_second / 1e9:.1f}",
            f"{row.roofline_seconds / ours.seconds:.0%} of {bound}"
            if row.roofline_seconds
            else "-",
            number(_thread_gain(row)),
            f"{ours.error:.1e}",
        ]

    header = "GFLOP", "Weights MB", "Peak GFLOP/s", "GB/s", "Share", "Over one thread", "Max error"
    return table(["Workload", *header], _by_workload(results, cells))


def _by_backend(results: Results, names: Sequence[str], cell: Callable[[Entry], str]) -> str:
    def cells(row: Result) -> list[str]:
        return [cell(row.entries[name]) if row.seconds(name) else "-" for name in names]

    return table(["Workload", *map(title, names)], _by_workload(results, cells))


def _cost(entry: Entry) -> str:
    """A wall time well above the CPU time comes from a busy machine, so it is left out."""
    assert entry.cost
    is_quiet = entry.cost.seconds < 1.2 * entry.cost.cpu_seconds + 1
    return f"{entry.cost.cpu_seconds:.1f}" + f" ({entry.cost.seconds:.1f})" * is_quiet


def notes(results: Results) -> Iterator[str]:
    """Which of its settings each peer ran with, and why it failed where it did."""
    for peer in filter(PEERS.__contains__, compilers(results)):
        groups: dict[str, list[str]] = {}
        for name, row in results.workloads.items():
            entry = row.entries.get(peer)
            if entry and entry.failure:
                groups.setdefault(f"fails with ``{entry.failure}``", []).append(f"`{name}`")
            elif entry and len(PEERS[peer].settings) > 1:
                groups.setdefault(f'is quickest with "{entry.settings}"', []).append(f"`{name}`")
        for note, names in groups.items():
            yield f"- {title(peer)} {note} on {', '.join(names)}."


def verdicts(targets: Iterable[Target]) -> str:
    rows = [[x.subject, number(x.figure), f"{x.least:.2f}", x.verdict] for x in targets]
    return table(["Target", "Figure", "At least", "Verdict"], rows)


def machine(results: Results) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in results.versions.items())
    return f"{results.cpu}, {results.threads} thread(s); {versions}."


def markdown(results: Results) -> str:
    names = compilers(results)
    parts = [
        machine(results),
        "Speed-ups over eager:",
        _speeds(results),
        "\n".join(notes(results)),
        "Tallow against the machine's roofline, and its largest difference from eager:",
        _rooflines(results),
        "CPU seconds to compile, and in brackets the wall time, if the machine was quiet:",
        _by_backend(results, names, _cost),
        "Peak megabytes during the calls:",
        _by_backend(results, ["eager", *names], lambda entry: f"{entry.megabytes:.0f}"),
    ]
    return "\n\n".join(filter(None, parts))


def rewrite(options: str, tables: str, page: Path = PAGE) -> None:
    """Replaces the part of the page whose comment names these options."""
    part = re.compile(
        f"(?<=<!-- scripts/bench {options} writes from here -->).*?(?=<!-- to here)", re.S
    )
    page.write_text(part.sub(lambda _: f"\n\n{tables}\n\n", page.read_text()))


def publish(options: str, tables: str, chart_name: str, drawing: str, page: Path = PAGE) -> None:
    rewrite(options, tables, page)
    page.with_name(chart_name).write_text(drawing)
