"""Attention with a mask tensor, against eager and against the time that it takes with all keys."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tallow
from bench import workloads
from bench.harness.measure import time_calls, verify

COLUMNS = ["keys shown", "eager ms", "Tallow ms", "speed-up", "time over all keys'"]
_LENGTH = 2048


def _written_out(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1]) + mask).softmax(-1) @ v


def _lowest(shown: Tensor) -> Tensor:
    return torch.where(shown, 0, torch.finfo(torch.float32).min)


# Whether query i sees key j.
_MASKS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "causal": lambda i, j: j <= i,
    "padding": lambda _, j: j < _LENGTH // 4,
    "window": lambda i, j: (i - j).abs() <= 128,
    "packed": lambda i, j: i // 300 == j // 300,
}
NAMES = [*_MASKS, *(f"{name}_written_out" for name in _MASKS)]


def measure(name: str, rounds: int) -> list[str]:
    sdpa, operands = workloads.attention(_LENGTH)
    positions = torch.arange(_LENGTH)
    shown = _MASKS[name.removesuffix("_written_out")](positions[:, None], positions[None])
    model, mask, whole = sdpa, shown, torch.ones_like(shown)
    if name not in _MASKS:
        model, mask, whole = workloads.Function(_written_out), _lowest(mask), _lowest(whole)
    compiled = tallow.compile(model, (*operands, mask))
    verify(compiled, model, (*operands, mask))
    calls: list[Callable[..., Any]] = [model, compiled, lambda *_: compiled(*operands, whole)]
    eager, ours, unmasked = time_calls(calls, (*operands, mask), rounds)
    figures = shown.float().mean().item(), eager * 1e3, ours * 1e3, eager / ours, ours / unmasked
    return [f"{figure:.2f}" for figure in figures]
