"""Adds a call's launches up by module and by kernel, and prints them as tables."""

import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tallow.errors import FileError
from tallow.profiling.launches import Launch, Run
from tallow.profiling.roofline import Roofline, measure_roofline
from tallow.profiling.trace import trace_events

# A table has the outermost modules, so many of the slowest, and all with such a share.
_ROWS, _LEAST_SHARE = 40, 0.01


@dataclass(frozen=True)
class ModuleProfile:
    """The kernels of one of the model's modules, and of those inside it, in one call."""

    name: str  # such as "layers.3.mlp"; for code outside any submodule, its source line
    seconds: float
    calls: int  # of kernels
    limit: float | None  # the share of this CPU's roofline that they reach; None on a GPU
    bound: str  # "compute" or "memory": the limit that applies for most of that time


@dataclass(frozen=True)
class KernelProfile:
    """The launches of one kernel that give one shape. Times and counts are for one call."""

    name: str
    seconds: float
    serial_seconds: float  # of the runs that have one task, or too little work to share
    calls: int
    tasks: int  # in each of those calls, on average; on a GPU they are workgroups
    output: str  # the dtype and the shape of its first output, as it is stored
    sources: tuple[str, ...]  # each is "file:line"

    @property
    def kind(self) -> str:
        """Such as "contraction", as docs/kernels.md has them."""
        return self.name.rpartition("_")[0]


@dataclass(frozen=True, repr=False)
class Profile:
    """What `profile` gives. Its `str` is a table of the model's modules, in the order they ran."""

    seconds: float  # of the compiled code, with what it does between kernels
    threads: int
    result: Any  # what the call returned
    _launches: tuple[Launch, ...]
    _runs: tuple[Run, ...]
    _working_set: int | None  # in bytes; None on a GPU

    @functools.cached_property
    def modules(self) -> tuple[ModuleProfile, ...]:
        """Each comes ahead of those inside it. Asking first measures the machine's limits."""
        groups: dict[tuple[str, ...], list[Launch]] = {}
        for launch in self._launches:
            for depth in range(1, len(launch.scopes) + 1):
                groups.setdefault(launch.scopes[:depth], []).append(launch)
        first = {path[-1]: position for position, path in enumerate(groups)}
        paths = sorted(groups, key=lambda path: [first[name] for name in path])
        return tuple(self._sum(path[-1], groups[path]) for path in paths)

    @functools.cached_property
    def kernels(self) -> tuple[KernelProfile, ...]:
        """The slowest first."""
        groups: dict[tuple[str, str], list[Launch]] = {}
        for launch in self._launches:
            groups.setdefault((launch.kernel, launch.output), []).append(launch)
        return tuple(sorted(map(_sum_kernel, groups.values()), key=lambda x: -x.seconds))

    def __repr__(self) -> str:
        def row(module: ModuleProfile) -> tuple[str, ...]:
            limit = f"{module.limit:.0%}" if module.limit else ""
            return *self._timed(module.name, module.seconds), str(module.calls), limit, module.bound

        times = sorted((module.seconds for module in self.modules), reverse=True)
        least = min([*times[:_ROWS], _LEAST_SHARE * self.seconds])
        shown = [x for x in self.modules if x.seconds >= least or x.name.isidentifier()]
        rows: list[tuple[str, ...]] = [("module", "ms", "share", "kernels", "of limit", "bound by")]
        rows += [row(module) for module in shown]
        rows += [self._between(), row(self._sum("total", self._launches, self.seconds))]
        note = f"{self.threads} thread(s)"
        if limits := self._roofline:
            note += f", whose limits are {limits.flops_per_second / 1e9:.0f} GFLOP/s"
            note += f" and {limits.bytes_per_second / 1e9:.0f} GB/s"
        return f"{_table(rows, '<>>>><')}\n{note}"

    def kernel_table(self) -> str:
        """The kernels, the slowest first. Equal layers share a row."""
        rows: list[tuple[str, ...]] = [
            ("kernel", "ms", "share", "calls", "tasks", "output", "source")
        ]
        for kernel in self.kernels:
            tasks = f"{kernel.tasks}{'*' if kernel.serial_seconds else ' '}"
            more = f" and {len(kernel.sources) - 1} more" if len(kernel.sources) > 1 else ""
            details = str(kernel.calls), tasks, kernel.output, "".join(kernel.sources[:1]) + more
            rows.append((*self._timed(kernel.name, kernel.seconds), *details))
        rows += [self._between(), self._timed("total", self.seconds)]
        is_serial = any(kernel.serial_seconds for kernel in self.kernels)
        return _table(rows, "<>>>><<") + "\n* is not shared among threads" * is_serial

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the last call's modules and kernels over time, as JSON that Perfetto opens."""
        try:
            Path(path).write_text(json.dumps(trace_events(self._runs)))
        except OSError as error:
            raise FileError(f"cannot write the trace to {path}: {error.strerror}") from error

    @functools.cached_property
    def _roofline(self) -> Roofline | None:
        return None if self._working_set is None else measure_roofline(self._working_set)

    def _sum(self, name: str, launches: Sequence[Launch], seconds: float = 0) -> ModuleProfile:
        seconds, calls = seconds or sum(x.seconds for x in launches), sum(x.runs for x in launches)
        if not (limits := self._roofline):
            return ModuleProfile(name, seconds, calls, None, "")
        least = {"compute": 0.0, "memory": 0.0}
        for x in launches:
            bound, own = limits.bound(x.flops, x.bytes)
            least[bound] += min(own, x.seconds)  # Its data may have been in a nearer cache.
        total = sum(least.values())
        bound = max(least, key=least.__getitem__) if total else ""
        return ModuleProfile(name, seconds, calls, total / seconds if total else None, bound)

    def _timed(self, name: str, seconds: float) -> tuple[str, ...]:
        return name, f"{1e3 * seconds:.3f}", f"{seconds / self.seconds:.1%}"

    def _between(self) -> tuple[str, ...]:
        return self._timed("between kernels", self.seconds - sum(x.seconds for x in self._launches))


def _sum_kernel(launches: list[Launch]) -> KernelProfile:
    calls = sum(x.runs for x in launches)
    return KernelProfile(
        name=launches[0].kernel,
        seconds=sum(x.seconds for x in launches),
        serial_seconds=sum(x.serial_seconds for x in launches),
        calls=calls,
        tasks=round(sum(x.tasks for x in launches) / calls),
        output=launches[0].output,
        sources=tuple(dict.fromkeys(x.source for x in launches if x.source)),
    )


def _table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """A row may lack its last cells."""
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(alignments))]
    lines = ("  ".join(map("{:{}{}}".format, row, alignments, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
