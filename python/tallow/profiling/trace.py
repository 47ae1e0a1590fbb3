"""Lays a call's kernels out in time, under their modules, in Chrome's trace event format."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tallow.profiling.launches import Run


def trace_events(runs: Sequence[Run]) -> dict[str, Any]:
    origin = runs[0].start if runs else 0.0

    def event(name: str, category: str, first: Run, last: Run, **details: Any) -> dict[str, Any]:
        start = round(1e9 * (first.start - origin))
        length = round(1e9 * (last.start + last.seconds - origin)) - start
        times = {"ts": start / 1e3, "dur": length / 1e3}  # in microseconds
        return {"name": name, "cat": category, "ph": "X", "pid": 0, "tid": 0, **times} | details

    def spans(runs: Sequence[Run], depth: int) -> Iterator[dict[str, Any]]:
        for scope, group in itertools.groupby(runs, lambda x: x.launch.scopes[depth : depth + 1]):
            inside = list(group)
            if scope:
                yield event(scope[0], "module", inside[0], inside[-1])
                yield from spans(inside, depth + 1)
                continue
            for run in inside:
                details = {"output": run.launch.output, "source": run.launch.source}
                yield event(run.launch.kernel, "kernel", run, run, args=details)

    return {"traceEvents": list(spans(runs, 0)), "displayTimeUnit": "ms"}
