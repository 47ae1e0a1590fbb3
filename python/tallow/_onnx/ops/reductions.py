"""Reductions, scans, softmax and sorting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tallow._onnx.ops.table import op
from tallow._onnx.ops.unsigned import by_order, in_int64
from tallow._onnx.trace.sizes import product
from tallow._onnx.trace.values import (
    Value,
    arange,
    call,
    call_all,
    cat,
    full,
    ints,
    size_in,
    where,
)
from tallow.importer.analysis.nodes import aten

Reducer = Callable[[Value, list[int]], Value]  # It keeps the dims.


def _in_floats(reduce: Reducer) -> Reducer:
    def reducer(x: Value, dims: list[int]) -> Value:
        floats = x.widened() if x.dtype.is_floating_point else x.to(torch.float64)
        return reduce(floats, dims).to(x.dtype)

    return reducer


def _extremum(target: Any, x: Value, dims: list[int]) -> Value:
    """That of no elements is the end of the dtype's range."""
    if x.dtype is torch.bool:
        neutral: float = target is aten.amin
    elif x.dtype.is_floating_point:
        neutral = math.inf if target is aten.amin else -math.inf
    else:
        neutral = torch.iinfo(x.dtype).max if target is aten.amin else torch.iinfo(x.dtype).min
    if any(x.shape[dim] == 0 for dim in dims):
        return full([1 if i in dims else n for i, n in enumerate(x.shape)], neutral, x.dtype)
    return x.reduce(target, dims)


def _prod(x: Value, dims: list[int]) -> Value:
    for dim in dims:
        x = call(aten.prod.dim_int, x, dim, True, dtype=x.dtype)
    return x


def _log_of_sum(terms: Value, dims: list[int]) -> Value:
    """Of terms of which the greatest is 1, as in a softmax. The others may be far smaller."""
    is_one = terms.equals(1)
    ones, rest = is_one.to(terms.dtype).sum(dims), where(is_one, 0, terms).sum(dims)
    return where(ones > 0, call(aten.log1p, rest + (ones - 1)), call(aten.log, rest))


def _log_softmax(x: Value, dim: int) -> Value:
    shifted = x.widened() - x.widened().reduce(aten.amax, [dim])
    return (shifted - _log_of_sum(call(aten.exp, shifted), [dim])).to(x.dtype)


def _sum(x: Value, dims: list[int]) -> Value:
    """A sum of exponentials may be the middle of a LogSoftmax that was taken apart."""
    if x.node is None or x.node.target is not aten.exp.default:
        return x.sum(dims)
    return x.sum(dims).fusing(aten.log, lambda: _log_of_sum(x.widened(), dims).to(x.dtype))


def _square(x: Value) -> Value:
    return x * x


_REDUCERS: dict[str, Reducer] = {
    "Sum": _sum,
    "Prod": _prod,
    "Max": functools.partial(_extremum, aten.amax),
    "Min": functools.partial(_extremum, aten.amin),
    "Mean": _in_floats(lambda x, dims: x.reduce(aten.mean.dim, dims)),
    "SumSquare": lambda x, dims: _square(x.widened()).sum(dims).to(x.dtype),
    "L1": lambda x, dims: call(aten.abs, x).sum(dims),
    "L2": _in_floats(lambda x, dims: call(aten.sqrt, _square(x).sum(dims))),
    "LogSum": _in_floats(lambda x, dims: call(aten.log, x.sum(dims))),
    "LogSumExp": _in_floats(lambda x, dims: x.reduce(aten.logsumexp, dims)),
}


def _reduction(reduce: Reducer) -> Callable[..., Value]:
    def row(
        x: Value,
        axes: Value | Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        is_empty = axes is None or (isinstance(axes, Value) and axes.numel == 0)
        dims = [] if axes is None or is_empty else [x.axis(i) for i in ints(axes, "the axes")]
        dims = dims or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = reduce(x, dims)
        return result.reshape(*(n for i, n in enumerate(result.shape) if keepdims or i not in dims))

    return row


for _name, _reducer in _REDUCERS.items():
    op(f"Reduce{_name}")((by_order if _name in ("Max", "Min") else in_int64)(_reduction(_reducer)))


def _position_of(
    target: Any, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    dim = x.axis(axis)
    if not select_last_index:
        return call(target, x, dim, bool(keepdims))
    return (x.shape[dim] - 1) - call(target, x.flip(dim), dim, bool(keepdims))


op("ArgMax")(functools.partial(_position_of, aten.argmax))
op("ArgMin")(functools.partial(_position_of, aten.argmin))


def _scan(
    target: Any, neutral: int, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    (dim,) = map(x.axis, ints(axis, "the axis"))
    x = x.flip(dim) if reverse else x
    if exclusive:
        first = full([1 if i == dim else n for i, n in enumerate(x.shape)], neutral, x.dtype)
        x = cat([first, x], dim).narrow(dim, 0, x.shape[dim])
    x = call(target, x, dim, dtype=x.dtype)
    return x.flip(dim) if reverse else x


op("CumSum")(in_int64(functools.partial(_scan, aten.cumsum, 0)))
op("CumProd")(in_int64(functools.partial(_scan, aten.cumprod, 1)))


@op("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int = -1) -> Value:
    return call(aten.logcumsumexp, x, x.axis(axis))


def softmax(x: Value, dim: int) -> Value:
    return call(aten.softmax.int, x, dim)


def _hardmax(x: Value, dim: int) -> Value:
    places = arange(x.shape[dim]).along(dim, x.rank)
    return call(aten.argmax, x, dim, True).equals(places).to(x.dtype)


def along_axis(function: Callable[[Value, int], Value], x: Value, *, axis: int = -1) -> Value:
    return function(x, x.axis(axis))


def from_axis_on(function: Callable[[Value, int], Value], x: Value, *, axis: int = 1) -> Value:
    dim = x.axis(axis)
    return function(x.reshape(*x.shape[:dim], product(x.shape[dim:])), dim).reshape(*x.shape)


_SOFTMAXES: dict[str, Callable[[Value, int], Value]] = {
    "Softmax": softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}
for _name, _function in _SOFTMAXES.items():
    op(_name)(functools.partial(from_axis_on, _function))
    op(_name, since=13)(functools.partial(along_axis, _function))


@op("TopK")
@by_order
def top_k(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """Of equal elements the first comes first, which only a stable sort promises."""
    dim, count = x.axis(axis), size_in(k)
    results = call_all(aten.sort.stable, x, stable=True, dim=dim, descending=bool(largest))
    return [each.narrow(dim, 0, count) for each in results]


@op("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, dim = (x.reshape(x.numel), 0) if axis is None else (x, x.axis(axis))
    values, inverse, counts = call_all(aten.unique_dim, x, dim, True, True, True)
    places = arange(x.shape[dim])
    firsts = call(aten.scatter_reduce.two, counts, 0, inverse, places, "amin", include_self=False)
    if sorted:
        return [values, firsts, inverse, counts]
    firsts, order = call_all(aten.sort.stable, firsts, stable=True)
    ranks = call(aten.scatter.src, order, 0, order, arange(order.shape[0]))
    return [values.take(dim, order), firsts, ranks.take(0, inverse), counts.take(0, order)]
