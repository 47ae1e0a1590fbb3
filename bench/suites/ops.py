"""Each family of ops at large sizes against eager, which none should trail by more than a fifth."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import tallow
from bench.harness.measure import interleave, median_seconds
from bench.harness.report import table
from bench.suites.op_cases import FAMILIES, Case
from bench.workloads import Function
from tallow.testing import difference, widen

NAMES = list(FAMILIES)
_LEAST_RATIO = 0.8
_ROUNDS = 3
_ROUND_SECONDS = 0.05
_WORST = 15


@dataclass(frozen=True)
class _Timing:
    case: str
    eager: float
    ours: float

    @property
    def ratio(self) -> float:
        return self.eager / self.ours

    def cells(self) -> list[str]:
        verdict = "met" if self.ratio >= _LEAST_RATIO else "open"
        times = (f"{seconds * 1e3:.3f}" for seconds in (self.eager, self.ours))
        return [self.case, *times, f"{self.ratio:.2f}", verdict]


def checked_calls(case: Case) -> list[Callable[[], Any]]:
    """Eager's call and Tallow's. Raises unless they agree."""
    torch.manual_seed(0)
    inputs = case.inputs()
    dynamic = tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in inputs)
    shapes = (dynamic,) if case.is_dynamic else None
    compiled = tallow.compile(Function(case.function), inputs, dynamic_shapes=shapes)
    calls: list[Callable[[], Any]] = [partial(f, *inputs) for f in (case.function, compiled)]
    if fault := difference(calls[1](), calls[0](), lambda: case.function(*widen(inputs))):
        raise AssertionError(fault)
    return calls


def _time(name: str, case: Case, rounds: int) -> _Timing:
    calls = checked_calls(case)
    timers = {i: partial(median_seconds, call, _ROUND_SECONDS) for i, call in enumerate(calls)}
    return _Timing(name, *interleave(timers, rounds).values())


@torch.no_grad()
def run(names: Sequence[str], options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}, {options.threads} thread(s)")
    timings, status = [], 0
    for family in names:
        for name, case in FAMILIES[family].items():
            try:
                timings.append(_time(f"{family}: {name}", case, options.rounds or _ROUNDS))
                print(*timings[-1].cells(), sep="  ", file=sys.stderr, flush=True)
            except Exception as error:
                print(f"{family}: {name}: FAILED: {type(error).__name__}: {error}", flush=True)
                status = 1
    timings.sort(key=lambda timing: timing.ratio)
    header = "Slowest cases", "Eager ms", "Tallow ms", "Speed over eager", "Verdict"
    print(table(header, [timing.cells() for timing in timings[:_WORST]]))
    met = sum(timing.ratio >= _LEAST_RATIO for timing in timings)
    print(f"\n{met} of {len(timings)} cases reach {_LEAST_RATIO} of eager's speed.")
    return status
