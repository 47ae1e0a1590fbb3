"""The cost of a call to a tiny model, which should be at most half of Inductor's."""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

import tallow
from bench.harness.measure import time_calls, verify
from bench.workloads import Function, Workload

_MOST_RATIO = 0.5

_MODELS: dict[str, Callable[[], Workload]] = {
    "add": lambda: (Function(lambda x, y: x + y), (torch.randn(8), torch.randn(8))),
    "mlp": lambda: (
        torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)),
        (torch.randn(1, 16),),
    ),
}
NAMES = list(_MODELS)
COLUMNS = ["eager us", "inductor us", "tallow us", "over inductor", "verdict"]


def measure(name: str, rounds: int) -> list[str]:
    model, inputs = _MODELS[name]()
    model.eval().requires_grad_(False)
    torch._inductor.config.freezing = True
    functions: list[Callable[..., Any]] = [
        torch.compile(model, dynamic=False),
        tallow.compile(model, inputs),
    ]
    for function in functions:
        verify(function, model, inputs)
    times = time_calls([model, *functions], inputs, rounds)
    ratio = times[2] / times[1]
    verdict = "met" if ratio <= _MOST_RATIO else "open"
    return [*(f"{seconds * 1e6:.1f}" for seconds in times), f"{ratio:.2f}", verdict]
