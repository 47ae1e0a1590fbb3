"""Makes the casts of autocast appear in a trace, those inside composite ops included."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from tallow import _torch
from tallow._bindings.compiler import lowered_ops
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import op_name

_DEVICES = ("cpu", "cuda")
# Of the composite ops that the compiler lowers, only these hold ops that autocast has rules for.
_CAST_INSIDE = (
    "aten.bilinear",
    "aten.cosine_similarity",
    "aten.cross_entropy_loss",
    "aten.einsum",
    "aten.frobenius_norm.dim",
    "aten.gru.input",
    "aten.ldexp.Tensor",
    "aten.linalg_norm",
    "aten.linalg_pinv.atol_rtol_float",
    "aten.lstm.input",
    "aten.pad",
    "aten.rnn_relu.input",
    "aten.rnn_tanh.input",
    "aten.square",
)


def is_autocasting() -> bool:
    return any(map(torch.is_autocast_enabled, _DEVICES))


def autocast_dtype(x: torch.Tensor) -> torch.dtype | None:
    """What autocast would lower this operand of a matmul to."""
    device = x.device.type
    is_eligible = device in _DEVICES and x.is_floating_point() and x.dtype is not torch.float64
    is_lowered = is_eligible and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_lowered else None


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _DEVICES):
            stack.callback(torch.set_autocast_enabled, device, True)
            torch.set_autocast_enabled(device, False)
        yield


def _stays_whole(op: OpOverload) -> bool:
    return op_name(op) in lowered_ops() and op_name(op) not in _CAST_INSIDE


@contextlib.contextmanager
def casting_inside_composites() -> Iterator[None]:
    """For `run_decompositions`, which would hide the ops within `einsum`, say, from autocast.

    An op for which autocast has a rule of its own arrives here with autocast off, and stays whole.
    """

    def kernel_of(keep_whole: Any, op: OpOverload, **options: Any) -> Any:
        def kernel(whole: Any, *args: Any, **kwargs: Any) -> Any:
            return (parts if is_autocasting() else whole)(*args, **kwargs)

        whole, parts = keep_whole(op, **options), _torch.composite_kernel(op)
        return whole if _stays_whole(op) else stack.enter_context(_torch.confined(whole, kernel))

    with contextlib.ExitStack() as stack, _torch.patch_preserved_composite_kernel(kernel_of):
        yield


@functools.cache
def _hides_ops_from_autocast(op: OpOverload) -> bool:
    has_parts = _torch.has_kernel(op, "CompositeImplicitAutograd")
    return has_parts and not _torch.has_kernel(op, "AutocastCPU") and not _stays_whole(op)


def cast_below_autograd(
    functionalize: Any, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """In the body of a branch or a loop, a composite op is decomposed only below autocast."""
    if _hides_ops_from_autocast(op):
        with torch.overrides.enable_reentrant_dispatch():  # This restores the caller's modes.
            if _torch.is_below_autograd() and is_autocasting():
                with mode:
                    return _torch.call_composite_kernel(op, *args, **kwargs or {})
    return functionalize(mode, op, types, args, kwargs)
