"""Makes the casts of autocast appear in a trace, those inside composite ops included."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _get_decomp_for_cia
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.export import exported_program

from tallow._bindings.compiler import lowered_ops
from tallow.importer.analysis.nodes import op_name

_Key = torch._C.DispatchKey
_DEVICES = ("cpu", "cuda")
# Of the composite ops that the compiler lowers, only these hold ops that autocast has rules for.
_CAST_INSIDE = ("aten.einsum", "aten.linalg_pinv.atol_rtol_float", "aten.pad", "aten.square")


def is_autocasting() -> bool:
    return any(map(torch.is_autocast_enabled, _DEVICES))


def autocast_dtype(x: torch.Tensor) -> torch.dtype | None:
    """What autocast would lower this operand of a product to."""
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
    keep_whole = exported_program.autograd_not_implemented

    def kernel_of(op: OpOverload, **options: Any) -> Callable[..., Any]:
        whole: Callable[..., Any] = keep_whole(op, **options)
        if _stays_whole(op):
            return whole
        parts = _get_decomp_for_cia(op)
        return lambda *args, **kwargs: (parts if is_autocasting() else whole)(*args, **kwargs)

    with mock.patch.object(exported_program, "autograd_not_implemented", kernel_of):
        yield


@functools.cache
def _hides_ops_from_autocast(op: OpOverload) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return (
        torch._C._dispatch_has_kernel(op.name())
        and has_kernel(_Key.CompositeImplicitAutograd)
        and not has_kernel(_Key.AutocastCPU)
        and not _stays_whole(op)
    )


@contextlib.contextmanager
def casting_beneath_autograd() -> Iterator[None]:
    """In the body of a branch or a loop, a composite op is taken apart only below autocast."""
    functionalize: Callable[..., Any] = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _hides_ops_from_autocast(op):
            with torch.overrides.enable_reentrant_dispatch():  # This restores the caller's modes.
                skips = torch._C._dispatch_tls_is_dispatch_key_excluded(_Key.AutogradFunctionality)
                if skips and is_autocasting():
                    with mode:
                        return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs or {})
        return functionalize(mode, op, types, args, kwargs)

    with mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", dispatch):
        yield
