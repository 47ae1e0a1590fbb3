"""Kernels for the ops to which PyTorch's tracers give other aliases or dtypes than eager does.

Each takes the tracer's own kernel, and then the op's arguments.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tallow import _torch
from tallow.importer.analysis.nodes import aten, named_arguments
from tallow.importer.decompositions.cuda import CUDNN
from tallow.importer.tracing.autocast import (
    UPSAMPLING,
    autocast_dtype,
    cast_below_autograd,
    without_autocast,
)
from tallow.importer.tracing.recurrent import LAYERS, recurrent_kernel
from tallow.importer.tracing.view_mutations import mutate_exactly

Kernel = Callable[..., Any]


def _dropout(traced: Kernel, x: Tensor, p: float, train: bool) -> Any:
    """When it is inactive it gives its operand itself, so a write to the one changes the other."""
    return traced(x, p, train) if train and p != 0 else x


def _native_dropout(traced: Kernel, x: Tensor, p: float, train: bool | None) -> Any:
    """This one copies even when it is inactive."""
    return traced(x.clone() if train is False else x, p, train)


@contextlib.contextmanager
def _recurrent_kernels() -> Iterator[None]:
    uses_onednn = bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)
    with contextlib.ExitStack() as stack:
        for op in LAYERS:
            kernel = functools.partial(recurrent_kernel, op, uses_onednn=uses_onednn)
            stack.enter_context(_torch.patch_kernel(op, kernel))
        yield


def _pseudo_inverse(traced: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Its kernel ends in a matmul, which autocast lowers."""
    dtype = autocast_dtype(x)
    with without_autocast():
        return traced(x, *args, **kwargs).to(dtype or x.dtype)


def _upsample(traced: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """CUDA's autocast has a rule for the overload that eager calls next, which tracers skip."""
    return traced(x.float() if x.is_cuda and autocast_dtype(x) else x, *args, **kwargs)


@contextlib.contextmanager
def _cuda_kernels() -> Iterator[None]:
    def replace(function: Kernel, _traced: Kernel, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for op, function in CUDNN.items():
            stack.enter_context(_torch.patch_kernel(op, functools.partial(replace, function)))
        for op in UPSAMPLING:
            stack.enter_context(_torch.patch_kernel(op, _upsample))
        yield


def _batch_norm(traced: Kernel, *args: Any, **kwargs: Any) -> Any:
    """The op that stands for it outside of training has no forward derivative."""
    op = aten.native_batch_norm.default
    by_parts = _torch.are_transforms_active() and not named_arguments(op, args, kwargs)["training"]
    return (_torch.decomposition_table[op] if by_parts else traced)(*args, **kwargs)


def _update_statistics(_: Kernel, x: Tensor, means: Any, variances: Any, momentum: float) -> Any:
    """Its schema does not say that it writes."""
    dims = [dim for dim in range(x.dim()) if dim != 1]
    if means is not None:
        means.lerp_(x.mean(dims).to(means.dtype), momentum)
    if variances is not None:
        variances.lerp_(x.var(dims).to(variances.dtype), momentum)
    return x.mean(dims), x.var(dims, correction=0)


@contextlib.contextmanager
def eager_semantics() -> Iterator[None]:
    """What a model must be traced under: these kernels, and corrections to functionalization."""
    with (
        _torch.patch_kernel(aten.batch_norm_update_stats.default, _update_statistics),
        _torch.patch_kernel(aten.dropout.default, _dropout),
        _torch.patch_kernel(aten.linalg_pinv.atol_rtol_tensor, _pseudo_inverse),
        _torch.patch_kernel(aten.native_batch_norm.default, _batch_norm),
        _torch.patch_kernel(aten.native_dropout.default, _native_dropout),
        _recurrent_kernels(),
        _cuda_kernels(),
        _torch.patch_functional_dispatch(mutate_exactly),
        _torch.patch_functional_dispatch(cast_below_autograd),
    ):
        yield
