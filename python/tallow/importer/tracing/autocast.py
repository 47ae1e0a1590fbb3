"""Makes the casts of autocast appear in a trace, those inside composite ops included."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from tallow import _torch
from tallow._bindings.compiler import lowered_ops
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten, op_name, tensors_in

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
UPSAMPLING = [
    getattr(aten, name).vec
    for name in """
        upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
        upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d
        _upsample_nearest_exact2d _upsample_nearest_exact3d _upsample_bilinear2d_aa
        _upsample_bicubic2d_aa
    """.split()
]
# CUDA's autocast has more rules, and casts what these hold too.
_CAST_INSIDE_ON_CUDA = (
    *UPSAMPLING,
    aten.conv1d.padding,
    aten.conv2d.padding,
    aten.conv3d.padding,
    aten.special_expm1.default,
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
def autocasting(device: str, dtype: torch.dtype | None) -> Iterator[None]:
    """Unlike `torch.autocast`, it does not ask whether there is a GPU that has the dtype."""
    before = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    try:
        torch.set_autocast_enabled(device, bool(dtype))
        torch.set_autocast_dtype(device, dtype or before[1])
        yield
    finally:
        torch.set_autocast_enabled(device, before[0])
        torch.set_autocast_dtype(device, before[1])


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _DEVICES):
            stack.enter_context(autocasting(device, None))
        yield


def _stays_whole(op: OpOverload, is_cuda: bool) -> bool:
    is_cast = op_name(op) in _CAST_INSIDE or (is_cuda and op in _CAST_INSIDE_ON_CUDA)
    return op_name(op) in lowered_ops() and not is_cast


def _has_cuda(args: Any) -> bool:
    return any(x.is_cuda for x in tensors_in(args))


@contextlib.contextmanager
def casting_inside_composites() -> Iterator[None]:
    """For `run_decompositions`, which would hide the ops within `einsum`, say, from autocast.

    An op for which autocast has a rule of its own arrives here with autocast off, and stays whole.
    """

    def kernel_of(keep_whole: Any, op: OpOverload, **options: Any) -> Any:
        def kernel(whole: Any, *args: Any, **kwargs: Any) -> Any:
            is_cast = is_autocasting() and not _stays_whole(op, _has_cuda(args))
            return (parts if is_cast else whole)(*args, **kwargs)

        whole, parts = keep_whole(op, **options), _torch.composite_kernel(op)
        if _stays_whole(op, is_cuda=True):
            return whole
        return stack.enter_context(_torch.confined(whole, kernel))

    with contextlib.ExitStack() as stack, _torch.patch_preserved_composite_kernel(kernel_of):
        yield


@functools.cache
def _has_parts(op: OpOverload) -> bool:
    return _torch.has_kernel(op, "CompositeImplicitAutograd")


def _hides_ops_from_autocast(op: OpOverload, is_cuda: bool) -> bool:
    has_rule = _torch.has_kernel(op, "AutocastCUDA" if is_cuda else "AutocastCPU")
    return not has_rule and not _stays_whole(op, is_cuda)


def cast_below_autograd(
    functionalize: Any, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """In the body of a branch or a loop, a composite op is decomposed only below autocast."""
    if _has_parts(op) and _hides_ops_from_autocast(op, _has_cuda(args)):
        with torch.overrides.enable_reentrant_dispatch():  # This restores the caller's modes.
            if _torch.is_below_autograd() and is_autocasting():
                with mode:
                    return _torch.call_composite_kernel(op, *args, **kwargs or {})
    return functionalize(mode, op, types, args, kwargs)
