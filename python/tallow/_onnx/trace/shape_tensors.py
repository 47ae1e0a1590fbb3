"""Computes with the small integer tensors that hold sizes, as ONNX's shapes do.

Such a tensor is a NumPy array of `Size`s here. So a dim that goes through Shape, Gather and Concat
into a Reshape is still the same size there, and static if it was.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tallow._onnx.trace import sizes
from tallow._onnx.trace.sizes import Size, at_least, is_static
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten

MAX_ITEMS = 64
DTYPES = (torch.int64, torch.int32, torch.bool)

Items = np.ndarray[Any, Any]


def items_of(values: Any, shape: Sequence[Any]) -> Items:
    return np.array(values, dtype=object).reshape(shape)


def _divide(x: Size, y: Size, rounding_mode: str) -> Size:
    if rounding_mode == "floor" or (at_least(x, 0) and at_least(y, 0)):
        return x // y
    signs = [2 * sizes.one_if_at_least(size, 0) - 1 for size in (x, y)]
    return sizes.size_max(x, -x) // sizes.size_max(y, -y) * signs[0] * signs[1]


def _cast(x: Size, dtype: torch.dtype) -> Size:
    if dtype is not torch.bool:
        return (x + 2**31) % 2**32 - 2**31 if isinstance(x, int) and dtype is torch.int32 else x
    return 1 - sizes.one_if_equal(x, 0)


_POINTWISE: dict[Any, Callable[..., Size]] = {
    aten.add.Tensor: operator.add,
    aten.sub.Tensor: operator.sub,
    aten.mul.Tensor: operator.mul,
    aten.neg.default: operator.neg,
    aten.abs.default: lambda x: sizes.size_max(x, -x),
    aten.div.Tensor_mode: _divide,
    aten.remainder.Tensor: operator.mod,
    aten.maximum.default: sizes.size_max,
    aten.minimum.default: sizes.size_min,
    aten.eq.Tensor: sizes.one_if_equal,
    aten.ge.Tensor: sizes.one_if_at_least,
    aten.gt.Tensor: lambda x, y: sizes.one_if_at_least(x, y + 1),
    aten.le.Tensor: lambda x, y: sizes.one_if_at_least(y, x),
    aten.lt.Tensor: lambda x, y: sizes.one_if_at_least(y, x + 1),
    aten.logical_not.default: lambda x: 1 - x,
    aten.logical_and.default: operator.mul,
    aten.logical_or.default: sizes.size_max,
    aten.where.self: sizes.choose,
    aten._to_copy.default: _cast,
}
_REDUCTIONS: dict[Any, Callable[[Size, Size], Size]] = {
    aten.sum.dim_IntList: operator.add,
    aten.prod.dim_int: operator.mul,
    aten.amax.default: sizes.size_max,
    aten.amin.default: sizes.size_min,
}
# The ops that only move elements, with the positions of the arguments that hold those.
_MOVEMENTS: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((aten.reshape, aten.permute, aten.expand, aten.flip, aten.cat), (0,)),
    **dict.fromkeys((aten.select, aten.slice, aten.index, aten.gather), (0,)),
    aten.index_put: (0, 2),
    aten.scatter: (0, 3),
}


def takes(op: OpOverload) -> bool:
    return op in _POINTWISE or op in _REDUCTIONS or op.overloadpacket in _MOVEMENTS


def compute(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Items | None:
    """Each tensor among the arguments has `items`. None leaves the op to the compiled code."""
    if op in _POINTWISE:
        if op in (aten.div.Tensor_mode, aten.remainder.Tensor) and 0 in list(args[1].items.flat):
            return None
        function = np.frompyfunc(lambda *x: _POINTWISE[op](*x, **kwargs), len(args), 1)
        return np.asarray(function(*(x.items for x in args)), dtype=object)
    if op in _REDUCTIONS:
        items = args[0].items
        if items.ndim != 1 or not items.size:
            return None
        return items_of([np.frompyfunc(_REDUCTIONS[op], 2, 1).reduce(items)], [1] * args[2])
    return _move(op, args)


def _move(op: OpOverload, args: Sequence[Any]) -> Items | None:
    """Runs the op on the elements' positions in a list of them all."""
    pool: list[Size] = []
    settings: list[Any] = []

    def real(x: Any, is_moved: bool) -> Any:
        if isinstance(x, list | tuple):
            return [real(each, is_moved) for each in x]
        if is_moved:
            pool.extend(x.items.flat)
            return torch.arange(len(pool) - x.items.size, len(pool)).reshape(x.shape)
        settings.extend(x.items.flat if hasattr(x, "items") else [x])
        return getattr(x, "data", x)

    operands = [real(x, i in _MOVEMENTS[op.overloadpacket]) for i, x in enumerate(args)]
    if not is_static(settings) or (op is aten.index_put.default and args[3]):
        return None
    positions = op(*operands)
    return items_of([pool[i] for i in positions.flatten().tolist()], positions.shape)
