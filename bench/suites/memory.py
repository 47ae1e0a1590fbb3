"""The megabytes that a call of attention adds at each length, which should grow linearly."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

import tallow
from bench import workloads
from bench.harness.measure import peak_megabytes, reset_peak_memory, verify

_LENGTHS = 1024, 2048, 4096, 8192
_MOST_EXPONENT = 1.1  # Pages and the allocator blur the figures a little.


def _written_out(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


_FORMS: dict[str, Callable[..., torch.Tensor]] = {
    "plain": F.scaled_dot_product_attention,
    "causal": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "written_out": _written_out,
}
NAMES = list(_FORMS)
COLUMNS = [*(f"MB at {length}" for length in _LENGTHS), "exponent", "linear"]


def measure(name: str, _rounds: int) -> list[str]:
    model, added = workloads.Function(_FORMS[name]), []
    for length in _LENGTHS:
        _, inputs = workloads.attention(length)
        compiled = tallow.compile(model, inputs)
        reset_peak_memory()
        before = peak_megabytes()
        compiled(*inputs)
        added.append(peak_megabytes() - before)
        if length == _LENGTHS[0]:  # Eager's own memory may be quadratic.
            verify(compiled, model, inputs)
    exponent = math.log(added[-1] / added[0], _LENGTHS[-1] / _LENGTHS[0])
    verdict = "met" if exponent <= _MOST_EXPONENT else "open"
    return [*(f"{megabytes:.1f}" for megabytes in added), f"{exponent:.2f}", verdict]
