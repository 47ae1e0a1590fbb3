"""Makes the casts of autocast appear in a trace, those inside composite ops included."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _get_decomp_for_cia
from torch._ops import OpOverload
from torch.export import exported_program

from tallow.compiler import lowered_ops
from tallow.importer.nodes import op_name

_DEVICES = ("cpu", "cuda")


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


@contextlib.contextmanager
def casting_inside_composites() -> Iterator[None]:
    """For `run_decompositions`, which would hide the ops within `einsum`, say, from autocast.

    An op for which autocast has a rule of its own arrives here with autocast off, and stays whole.
    """
    keep_whole = exported_program.autograd_not_implemented  # type: ignore[attr-defined]

    def kernel_of(op: OpOverload, **options: Any) -> Callable[..., Any]:
        whole: Callable[..., Any] = keep_whole(op, **options)
        # In eager these are single kernels, such as those that resize images.
        if op_name(op) in lowered_ops() and torch._C.DispatchKey.Autograd in op.py_kernels:
            return whole
        parts = _get_decomp_for_cia(op)
        return lambda *args, **kwargs: (parts if is_autocasting() else whole)(*args, **kwargs)

    with mock.patch.object(exported_program, "autograd_not_implemented", kernel_of):
        yield
