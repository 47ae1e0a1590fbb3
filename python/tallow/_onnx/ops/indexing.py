"""Gathers and scatters. Their indices may count from the end, and are checked."""

import torch

from tallow._onnx.ops.table import op, option
from tallow._onnx.trace.sizes import Size, product
from tallow._onnx.trace.values import Value, arange, call, full, require, size_in, where
from tallow.importer.analysis.nodes import aten

_REDUCTIONS = {
    "none": None,
    "add": "sum",
    "mul": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
}


def _from_front(indices: Value, size: Size) -> Value:
    indices = indices.to(torch.int64)
    return where(indices < 0, indices + size, indices)


@op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    if indices.rank == 0 and indices.items is not None:
        return x.select(axis, size_in(indices))
    return x.take(axis, indices)


@op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    dim = x.axis(axis)
    return call(aten.gather, x, dim, _from_front(indices, x.shape[dim]))


def _coordinates(indices: Value) -> list[Value]:
    return [indices.to(torch.int64).select(-1, i) for i in range(indices.shape[-1])]


@op("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    batches = [arange(x.shape[dim]).along(dim, indices.rank - 1) for dim in range(batch_dims)]
    return call(aten.index.Tensor, x, batches + _coordinates(indices))


def _scatter(x: Value, dim: int, indices: Value, updates: Value, reduction: str) -> Value:
    combine = option("reduction", reduction, _REDUCTIONS)
    if not combine:
        return call(aten.scatter.src, x, dim, indices, updates)
    if combine != "mean" or x.dtype.is_floating_point:
        return call(aten.scatter_reduce.two, x, dim, indices, updates, combine)
    ones = [full(each.shape, 1, torch.int64) for each in (x, updates)]
    counts = call(aten.scatter_add, ones[0], dim, indices, ones[1])
    sums = call(aten.scatter_add, x.to(torch.int64), dim, indices, updates.to(torch.int64))
    return (sums // counts).to(x.dtype)


@op("Scatter ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    dim = x.axis(axis)
    return _scatter(x, dim, _from_front(indices, x.shape[dim]), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    coordinates = _coordinates(indices)
    if reduction in ("none", "add") and coordinates:
        return call(aten.index_put, x, coordinates, updates, reduction == "add")
    depth, count = len(coordinates), product(indices.shape[:-1])
    rows = full(indices.shape[:-1], 0, torch.int64)
    for coordinate, size in zip(coordinates, x.shape, strict=False):
        require((coordinate >= -size) & (coordinate < size), "an index is out of range")
        rows = rows * size + _from_front(coordinate, size)
    width = product(x.shape[depth:])
    places, flat = rows.reshape(count, 1).expand(count, width), updates.reshape(count, width)
    matrix = x.reshape(product(x.shape[:depth]), width)
    return _scatter(matrix, 0, places, flat, reduction).reshape(*x.shape)


@op("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    dim = cache.axis(axis)
    places = arange(update.shape[dim]).along(dim, cache.rank)
    places = places + starts.along(0, cache.rank) if starts else places
    if option("mode", mode, {"linear": False, "circular": True}):
        places %= cache.shape[dim]
    return call(aten.scatter.src, cache, dim, places.expand(*update.shape), update)


@op("NonZero")
def nonzero(x: Value) -> Value:
    return call(aten.nonzero, x if x.rank else x.reshape(1)).permute(1, 0)


@op("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    chosen = call(aten.nonzero, condition).select(1, 0)
    return x.reshape(x.numel).take(0, chosen) if axis is None else x.take(axis, chosen)


@op("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, dim = size_in(depth.to(torch.int64)), indices.axis(axis, 1)
    is_on = (
        _from_front(indices, count)
        .unsqueeze(dim)
        .equals(arange(count).along(dim, indices.rank + 1))
    )
    return where(is_on, values.select(0, 1), values.select(0, 0))


def reverse_within(x: Value, lengths: Value, time_dim: int, batch_dim: int) -> Value:
    steps = arange(x.shape[time_dim]).along(time_dim, x.rank)
    ends = lengths.to(torch.int64).along(batch_dim, x.rank)
    places = where(steps < ends, ends - 1 - steps, steps)
    return call(aten.gather, x, time_dim, places.expand(*x.shape))


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return reverse_within(x, lengths, time_axis, batch_axis)
