"""Runs a call under the runtime's observer, and reads what that has seen of each launch."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from tallow._bindings import abi, runtime
from tallow._bindings.profile import ProfiledFunction
from tallow._call.description import type_text, weight_bytes
from tallow.profiling.launches import Launch, Run
from tallow.profiling.report import Profile

_SECONDS = 0.2
_MIN_CALLS, _MAX_CALLS = 3, 100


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
    launches = dict(_launches(function))
    between = statistics.median(
        seconds - sum(x.seconds for x in totals) for seconds, totals in function.calls
    )
    runs = [Run(launches[x.position], x.start, x.seconds) for x in function.latest_runs()]
    is_cpu = function.module.target == "cpu"
    return Profile(
        seconds=between + sum(launch.seconds for launch in launches.values()),
        threads=runtime.thread_count(),
        result=result,
        _launches=tuple(launches.values()),
        _runs=tuple(runs),
        _working_set=weight_bytes(function.module) + function.arena_bytes if is_cpu else None,
    )


def _launches(function: ProfiledFunction) -> Iterator[tuple[int, Launch]]:
    for position, site in enumerate(function.launches):
        samples = [totals[position] for _, totals in function.calls]
        if not (last := samples[-1]).runs:
            continue
        output = abi.DTYPES[last.output.dtype], last.output.sizes[: last.output.rank]
        launch = Launch(
            kernel=abi.decode_name(site.kernel),
            module=abi.decode_name(last.module),
            source=abi.decode_name(site.source),
            output=type_text(*output) if site.output_count else "",
            seconds=statistics.median(x.seconds for x in samples),
            serial_seconds=statistics.median(x.serial_seconds for x in samples),
            runs=last.runs,
            tasks=last.tasks,
            flops=last.flops,
            bytes=last.bytes,
        )
        yield position, launch
