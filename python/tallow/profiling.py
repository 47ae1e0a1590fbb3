"""Where the time of a compiled call goes, kernel by kernel."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tallow._bindings import abi, runtime
from tallow._bindings.profile import ProfiledFunction

_SECONDS = 0.2
_MIN_CALLS, _MAX_CALLS = 3, 100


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
    """What `profile` gives. Its `str` is a table of the kernels, the slowest first."""

    kernels: tuple[KernelProfile, ...]
    seconds: float  # of the compiled code, with what it does between kernels
    threads: int
    result: Any  # what the call returned

    def __repr__(self) -> str:
        total = max(self.seconds, sum(kernel.seconds for kernel in self.kernels))
        rows: list[tuple[str, ...]] = [
            ("kernel", "ms", "share", "calls", "tasks", "output", "source")
        ]

        def add(name: str, seconds: float, *rest: str) -> None:
            rows.append((name, f"{1e3 * seconds:.4f}", f"{seconds / total:.1%}", *rest))

        for kernel in self.kernels:
            tasks = f"{kernel.tasks}{'*' if kernel.serial_seconds else ' '}"
            more = f" and {len(kernel.sources) - 1} more" if len(kernel.sources) > 1 else ""
            source = "".join(kernel.sources[:1]) + more
            add(kernel.name, kernel.seconds, str(kernel.calls), tasks, kernel.output, source)
        add("between kernels", total - sum(x.seconds for x in self.kernels), *[""] * 4)
        note = (
            "* is not shared among threads" if any(x.serial_seconds for x in self.kernels) else ""
        )
        calls = str(sum(kernel.calls for kernel in self.kernels))
        add("total", total, calls, "", f"{self.threads} thread(s)", note)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(map("{:{}{}}".format, row, "<>>>><<", widths)).rstrip() for row in rows
        )


def take_profile(function: ProfiledFunction, call: Callable[[], Any], *, repeats: bool) -> Profile:
    """`call` runs `function`. If it `repeats`, the times are medians of the warm calls."""
    result = call()
    if repeats:
        function.calls.clear()
        end = time.perf_counter() + _SECONDS
        for count in range(_MAX_CALLS):
            if count >= _MIN_CALLS and time.perf_counter() > end:
                break
            call()
    groups: dict[tuple[str, str], list[KernelProfile]] = {}
    for launch in _launches(function):
        groups.setdefault((launch.name, launch.output), []).append(launch)
    kernels = sorted(map(_merge, groups.values()), key=lambda kernel: -kernel.seconds)
    between = statistics.median(
        seconds - sum(x.seconds for x in totals) for seconds, totals in function.calls
    )
    seconds = between + sum(kernel.seconds for kernel in kernels)
    return Profile(tuple(kernels), seconds, runtime.thread_count(), result)


def _launches(function: ProfiledFunction) -> Iterator[KernelProfile]:
    for position, launch in enumerate(function.launches):
        samples = [totals[position] for _, totals in function.calls]
        if not (last := samples[-1]).runs:
            continue
        dtype = str(abi.DTYPES[last.output.dtype]).removeprefix("torch.")
        yield KernelProfile(
            abi.decode_name(launch.kernel),
            statistics.median(x.seconds for x in samples),
            statistics.median(x.serial_seconds for x in samples),
            last.runs,
            round(last.tasks / last.runs),
            f"{dtype}{last.output.sizes[: last.output.rank]}" if launch.output_count else "",
            (abi.decode_name(launch.source),) if launch.source else (),
        )


def _merge(launches: list[KernelProfile]) -> KernelProfile:
    calls = sum(x.calls for x in launches)
    return replace(
        launches[0],
        seconds=sum(x.seconds for x in launches),
        serial_seconds=sum(x.serial_seconds for x in launches),
        calls=calls,
        tasks=round(sum(x.tasks * x.calls for x in launches) / calls),
        sources=tuple(dict.fromkeys(source for x in launches for source in x.sources)),
    )
