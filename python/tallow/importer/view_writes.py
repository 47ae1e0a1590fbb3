"""Follows writes through `unfold` and `expand`, which PyTorch's functionalisation gets wrong.

It would zero what lies between windows, and round what it writes to a broadcast. Here such a write
goes to a copy of the view, and is then scattered to the positions from which the view was read.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from tallow.errors import CompileError
from tallow.importer.aliasing import written_operands
from tallow.importer.nodes import aten, op_name, tensors_in

_LOSSY = (aten.expand.default, aten.unfold.default)
# After these, an element of the view is no longer an element of its base.
_REINTERPRETING = (
    aten._conj.default,
    aten._neg_view.default,
    aten.view.dtype,
    aten.view_as_complex.default,
    aten.view_as_real.default,
)
# These write one value everywhere, so it does not matter how often an element is reached.
_FILLS = (aten.fill_, aten.zero_)
_ATTRIBUTE = "_tallow_path"


@dataclass(frozen=True)
class _Step:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: int  # which one, of a split


@dataclass(frozen=True)
class _Path:
    """How a view was made from `base`, through which PyTorch can follow a write."""

    base: Tensor
    steps: tuple[_Step, ...] = ()


def _record(op: OpOverload, args: Any, kwargs: dict[str, Any], results: Any) -> None:
    operand, *rest = args
    path = getattr(operand, _ATTRIBUTE, None)
    if op is aten.as_strided.default or not (path or op in _LOSSY):
        return
    for i, view in enumerate(tensors_in(results)):
        steps = (*(path.steps if path else ()), _Step(op, tuple(rest), kwargs, i))
        setattr(view, _ATTRIBUTE, replace(path or _Path(operand), steps=steps))


def _positions(path: _Path) -> Tensor:
    """For each element of the view, its row-major position in the base."""
    base = path.base
    positions = torch.arange(math.prod(base.shape), device=base.device).view(base.shape)
    for step in path.steps:
        if step.op in _REINTERPRETING:
            raise CompileError(
                f"a write through {op_name(step.op)} of an unfolded or expanded tensor is not "
                "supported: write to the tensor itself, or to a clone() of the view"
            )
        fresh = positions.clone(memory_format=torch.contiguous_format)
        positions = tensors_in(step.op(fresh, *step.args, **step.kwargs))[step.result]
    return positions


def _overlaps_itself(view: Tensor) -> bool:
    sizes, strides = ([optimization_hint(n) for n in x] for x in (view.shape, view.stride()))
    with _disable_current_modes(), unset_fake_temporarily():
        extent = 1 + sum(max(n - 1, 0) * step for n, step in zip(sizes, strides, strict=True))
        reached = torch.zeros(extent, dtype=torch.bool)
        reached.as_strided(sizes, strides).fill_(True)
        return bool(reached.sum() < math.prod(sizes))


def _write(op: OpOverload, views: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
    if op.overloadpacket not in _FILLS and any(map(_overlaps_itself, views)):
        raise CompileError(
            f"{op_name(op)} writes to a view whose elements share memory, so its result depends on "
            "the order of the writes: write to a clone() of the view"
        )
    copies = {id(view): view.clone() for view in views}
    originals = {id(copies[id(view)]): view for view in views}
    args, kwargs = pytree.tree_map(lambda x: copies.get(id(x), x), (args, kwargs))
    results = op(*args, **kwargs)
    for view in views:
        path = getattr(view, _ATTRIBUTE)
        flat = path.base.clone(memory_format=torch.contiguous_format).view(-1)
        written = aten.index_put(flat, [_positions(path)], copies[id(view)])
        aten.copy_(path.base, written.view(path.base.shape))
    return pytree.tree_map(lambda x: originals.get(id(x), x), results)


def _written_views(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    return [x for x in written_operands(op, args, kwargs) if hasattr(x, _ATTRIBUTE)]


@contextlib.contextmanager
def exact_view_writes() -> Iterator[None]:
    functionalize: Callable[..., Any] = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        reshapes = torch.Tag.inplace_view in op.tags
        if op._schema.is_mutable and not reshapes and (views := _written_views(op, args, kwargs)):
            with mode:
                return _write(op, views, args, kwargs)
        results = functionalize(mode, op, types, args, kwargs)
        if reshapes or (op.is_view and not op._can_decompose()):
            _record(op, args, kwargs, results)
        return results

    with mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", dispatch):
        yield
