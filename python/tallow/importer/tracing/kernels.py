"""Corrects the ops to which PyTorch's tracers give other aliases or dtypes than eager does."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from tallow.importer.analysis.nodes import aten, named_arguments
from tallow.importer.tracing.autocast import (
    autocast_dtype,
    casting_beneath_autograd,
    without_autocast,
)
from tallow.importer.tracing.view_mutations import exact_view_writes

Kernel = Callable[..., Any]
_Key = torch._C.DispatchKey


def _dropout(traced: Kernel) -> Kernel:
    """When it is inactive it gives its operand itself, so a write to the one changes the other."""
    return lambda x, p, train: traced(x, p, train) if train and p != 0 else x


def _onednn_has(dtype: torch.dtype) -> bool:
    name = "bf16" if dtype is torch.bfloat16 else "fp16"
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


def _lstm(traced: Kernel) -> Kernel:
    """On a CPU it is one op of oneDNN's, for which autocast lowers even the state."""
    uses_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled

    def lstm(*args: Any, **kwargs: Any) -> Any:
        given = named_arguments(aten.lstm.input, args, kwargs)
        x, (hidden, cell) = given["input"], given["hx"]
        dtype = autocast_dtype(x)
        has_projection = hidden.shape[2] != cell.shape[2]
        if not (uses_onednn and dtype and x.is_cpu and _onednn_has(dtype)) or has_projection:
            return traced(*args, **kwargs)
        with without_autocast():
            return traced(*pytree.tree_map_only(Tensor, lambda t: t.to(dtype), [*given.values()]))

    return lstm


def _pseudo_inverse(traced: Kernel) -> Kernel:
    """Its kernel ends in a product, which autocast lowers."""

    def pseudo_inverse(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        dtype = autocast_dtype(x)
        with without_autocast():
            return traced(x, *args, **kwargs).to(dtype or x.dtype)

    return pseudo_inverse


def _native_dropout(traced: Kernel) -> Kernel:
    """This one copies even when it is inactive."""
    return lambda x, p, train: traced(x.clone() if train is False else x, p, train)


def _batch_norm(traced: Kernel) -> Kernel:
    """The op that stands for it outside of training has no forward derivative."""

    def batch_norm(*args: Any, **kwargs: Any) -> Any:
        op = aten.native_batch_norm.default
        is_transformed = torch._C._are_functorch_transforms_active()
        by_parts = is_transformed and not named_arguments(op, args, kwargs)["training"]
        return (decomposition_table[op] if by_parts else traced)(*args, **kwargs)

    return batch_norm


def _update_statistics(_traced: Kernel) -> Kernel:
    """Its schema does not say that it writes."""

    def update(x: Tensor, means: Tensor | None, variances: Tensor | None, momentum: float) -> Any:
        dims = [dim for dim in range(x.dim()) if dim != 1]
        if means is not None:
            means.lerp_(x.mean(dims).to(means.dtype), momentum)
        if variances is not None:
            variances.lerp_(x.var(dims).to(variances.dtype), momentum)
        return x.mean(dims), x.var(dims, correction=0)

    return update


_CORRECTIONS: dict[OpOverload, Callable[[Kernel], Kernel]] = {
    aten.batch_norm_update_stats.default: _update_statistics,
    aten.dropout.default: _dropout,
    aten.linalg_pinv.atol_rtol_tensor: _pseudo_inverse,
    aten.lstm.input: _lstm,
    aten.native_batch_norm.default: _batch_norm,
    aten.native_dropout.default: _native_dropout,
}


def _corrected_kernels(op: OpOverload) -> dict[Any, Kernel]:
    correct = _CORRECTIONS[op]
    if _Key.Autograd in op.py_kernels:
        keys = _Key.Autograd, _Key.CompositeImplicitAutograd
        return {key: correct(op.py_kernels[key]) for key in keys}
    return {_Key.Autograd: correct(lambda *args, **kw: op._op_dk(_Key.Autograd, *args, **kw))}


@contextlib.contextmanager
def eager_semantics() -> Iterator[None]:
    """What a model must be traced under. It changes only kernels that tracers alone call."""
    with contextlib.ExitStack() as stack:
        for op in _CORRECTIONS:
            stack.enter_context(mock.patch.dict(op.py_kernels, _corrected_kernels(op)))
            stack.enter_context(mock.patch.dict(op._dispatch_cache, clear=True))
        stack.enter_context(exact_view_writes())
        stack.enter_context(casting_beneath_autograd())
        yield
