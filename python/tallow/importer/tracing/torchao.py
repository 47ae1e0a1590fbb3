"""Keeps torchao's affine ops whole where a tracer would dissolve them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tallow import _torch
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import tensors_in
from tallow.importer.tracing.twins import twin_of

_NAMES = ("choose_qparams_affine", "quantize_affine", "dequantize_affine")


def _declared_ops() -> list[OpOverload]:
    """There are none until someone imports torchao."""
    return [op.default for name in _NAMES if (op := getattr(torch.ops.torchao, name, None))]


def _call_twin(twin: OpOverload, traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Autograd needs the op's parts."""
    has_gradients = any(x.requires_grad for x in tensors_in((args, kwargs)))
    return (traced if has_gradients and torch.is_grad_enabled() else twin)(*args, **kwargs)


@contextlib.contextmanager
def recording_twins() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for op in _declared_ops():
            stack.enter_context(_torch.patch_kernel(op, functools.partial(_call_twin, twin_of(op))))
        yield
