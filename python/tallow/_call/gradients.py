"""Makes a gradient that would pass through a compiled call an error, instead of nothing."""

from typing import Any

import torch
from torch.autograd import forward_ad

from tallow._torch import is_jit_tracing, is_transform_wrapper
from tallow.errors import ArgumentError, Error

_ADVICE = 'use torch.compile(model, backend="tallow"), or detach the argument'


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, results: list[torch.Tensor], *_arguments: Any) -> Any:
        ctx.argument = name
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *_gradients: Any) -> Any:
        raise Error(
            f"argument '{ctx.argument}' requires a gradient, but tallow.compile makes no "
            f"backward pass: {_ADVICE}"
        )


def refuse_backward(results: list[Any], arguments: dict[str, torch.Tensor]) -> list[Any]:
    """The results, tied to the arguments that require gradients."""
    floats = {
        i: x
        for i, x in enumerate(results)
        if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
    }
    if not floats:
        return results
    tied = _NoBackward.apply(next(iter(arguments)), list(floats.values()), *arguments.values())
    replaced = dict(zip(floats, tied, strict=True))
    return [replaced.get(i, x) for i, x in enumerate(results)]


def check_transforms(name: str, value: torch.Tensor) -> None:
    if is_jit_tracing():
        raise ArgumentError("torch.jit.trace cannot record a compiled model: trace the original")
    if is_transform_wrapper(value) or forward_ad.unpack_dual(value).tangent is not None:
        raise ArgumentError(
            f"argument '{name}' is under vmap, grad or forward-mode AD, which cannot see into a "
            "compiled model: apply the transform first, and compile its result"
        )
