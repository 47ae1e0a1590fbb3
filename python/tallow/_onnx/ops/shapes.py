"""The ops that read shapes, and those that move elements by their positions."""

import itertools
from collections.abc import Sequence
from typing import cast

import torch

from tallow._onnx.ops.table import op, option
from tallow._onnx.trace.broadcasting import broadcast_size
from tallow._onnx.trace.inference import END
from tallow._onnx.trace.regions import current_region
from tallow._onnx.trace.shape_tensors import items_of
from tallow._onnx.trace.sizes import (
    NotConstant,
    Size,
    at_least,
    ceil_divide,
    choose,
    is_from_data,
    is_static,
    one_if_at_least,
    one_if_equal,
    product,
    size_max,
    size_min,
)
from tallow._onnx.trace.values import (
    Value,
    arange,
    as_value,
    cat,
    from_sizes,
    ints,
    sizes_in,
    where,
)
from tallow.errors import CompileError

Ints = Value | Sequence[int]


@op("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_sizes(items_of(x.shape[start:end], [-1]))


@op("Size")
def size_of(x: Value) -> Value:
    return as_value(x.numel, torch.int64)


@op("Reshape")
def reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    """A size that is read from data may turn out to be 0, for the input's own, or -1."""
    sizes = sizes_in(shape)
    for i, size in enumerate([] if allowzero else sizes[: x.rank]):
        if size == 0 or is_from_data(size):
            sizes[i] = choose(one_if_equal(size, 0), x.shape[i], size)
    if any(map(is_from_data, sizes)) and -1 not in sizes:
        inferred = x.numel // size_max(product(size_max(size, -size) for size in sizes), 1)
        sizes = [
            choose(one_if_at_least(n, 0), n, inferred) if is_from_data(n) else n for n in sizes
        ]
    return x.reshape(*sizes)


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    if axes is None and not is_static(x.shape):
        raise NotConstant("without axes, the sizes must be known while compiling")
    ones = [i for i, size in enumerate(x.shape) if size == 1]
    dims = ones if axes is None else list(map(x.axis, ints(axes, "the axes")))
    return x.reshape(*(size for i, size in enumerate(x.shape) if i not in dims))


@op("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    given, shape = ints(axes, "the axes"), list(x.shape)
    for dim in sorted(x.axis(axis, len(given)) for axis in given):
        shape.insert(dim, 1)
    return x.reshape(*shape)


@op("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    result = x.permute(*(reversed(range(x.rank)) if perm is None else map(x.axis, perm)))
    result.code_range = x.code_range
    return result


@op("Expand")
def expand(x: Value, shape: Value) -> Value:
    """A size that is read from data is often a 1 that keeps the input's, so that is allowed for."""
    wanted, broadcasts = sizes_in(shape), current_region().function.broadcasts
    wanted[:0] = [1] * (x.rank - len(wanted))
    x = x.reshape(*[1] * (len(wanted) - x.rank), *x.shape)
    for dim, (own, size) in enumerate(zip(x.shape, wanted, strict=True)):
        if own in (1, size):
            continue
        if size == 1 or (isinstance(own, int) and not isinstance(size, int)):
            wanted[dim] = own
        elif not isinstance(size, int) and (broadcasts or is_from_data(size)):
            length = wanted[dim] = choose(one_if_equal(size, 1), own, size)
            x = x.take(dim, arange(length) * (1 - one_if_equal(own, 1)))
        else:
            wanted[dim] = cast(Size, broadcast_size([own, size]))
    return x.expand(*wanted)


@op("Tile")
def tile(x: Value, repeats: Value) -> Value:
    for dim, count in zip(range(x.rank), sizes_in(repeats), strict=True):
        if count != 1:
            before, (size, *after) = x.shape[:dim], x.shape[dim:]
            x = x.unsqueeze(dim).expand(*before, count, size, *after)
            x = x.reshape(*before, count * size, *after)
    return x


@op("Concat")
def concat(*inputs: Value, axis: int) -> Value:
    return cat(inputs, axis)


def pieces(x: Value, dim: int, lengths: Sequence[Size]) -> list[Value]:
    if is_static([*lengths, x.shape[dim]]) and sum(lengths) != x.shape[dim]:
        raise CompileError(f"the parts {list(lengths)} do not add up to the size {x.shape[dim]}")
    starts = itertools.accumulate(lengths, initial=0)
    return [x.narrow(dim, start, length) for start, length in zip(starts, lengths, strict=False)]


@op("Split")
def split(
    x: Value,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: Sequence[str],
) -> list[Value]:
    if split is not None and (lengths := sizes_in(split)):
        return pieces(x, axis, lengths)
    count, size = num_outputs or len(outputs), x.shape[x.axis(axis)]
    ends = [size_min(ceil_divide(size, count) * i, size) for i in range(count)] + [size]
    return pieces(x, axis, [end - start for start, end in itertools.pairwise(ends)])


@op("Slice")
def slice_(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Value | None = None
) -> Value:
    firsts, lasts = sizes_in(starts), sizes_in(ends)
    dims = range(len(firsts)) if axes is None else ints(axes, "the axes")
    strides = [1] * len(firsts) if steps is None else ints(steps, "the steps")
    for dim, start, end, step in zip(dims, firsts, lasts, strides, strict=True):
        if step < 0:
            # Counted from the other end, position i is ~i. A start before the first is the first.
            start = -1 - start if at_least(start, -1) else size_min(-1 - start, x.shape[dim] - 1)
            x, end, step = x.flip(dim), -1 - end, -step
        x = x.slice(dim, start, end, min(step, END))
    return x


def _reflected(places: Value, size: Size) -> Value:
    period = size_max(2 * size - 2, 1)
    places %= period
    return places.minimum(period - places)


_PAD_SOURCES = {
    "constant": None,
    "edge": lambda places, size: places.clamp(0, size - 1),
    "reflect": _reflected,
    "wrap": lambda places, size: places % size,
}


@op("Pad")
def pad(
    x: Value,
    pads: Ints,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts, source = sizes_in(pads), option("mode", mode, _PAD_SOURCES)
    dims = list(range(x.rank) if axes is None else map(x.axis, ints(axes, "the axes")))
    given = dict(
        zip(dims, zip(amounts[: len(dims)], amounts[len(dims) :], strict=True), strict=True)
    )
    pairs = [given.get(dim, (0, 0)) for dim in range(x.rank)]
    added = [(size_max(before, 0), size_max(after, 0)) for before, after in pairs]
    cropped = [(size_min(before, 0), size_min(after, 0)) for before, after in pairs]
    if source:
        x = x.pad(cropped)
        for dim, (before, after) in enumerate(added):
            if (before, after) != (0, 0):
                size = x.shape[dim]
                x = x.take(dim, source(arange(before + size + after) - before, size))
        return x
    if not isinstance(value, Value) or value.numel == 0:
        y = x.pad(added, value if isinstance(value, float) else 0)
    elif value.data is not None:
        y = x.pad(added, value.data.item())
    else:
        is_inside = as_value(True, torch.bool).expand(*x.shape).pad(added)
        y = where(is_inside, x.pad(added), value.reshape())
    return y.pad(cropped)  # A crop may reach into the padding of the other end.


@op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = map(arange, x.shape[-2:])
    diagonals, first = columns - rows.unsqueeze(1), k.reshape() if k else 0
    return where(diagonals >= first if upper else diagonals <= first, x, 0)


@op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), b = x.shape, blocksize
    is_depth_last, depth = option("mode", mode, {"DCR": True, "CRD": False}), channels // b**2
    x = x.reshape(batch, *((b, b, depth) if is_depth_last else (depth, b, b)), height, width)
    x = x.permute(0, 3, 4, 1, 5, 2) if is_depth_last else x.permute(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * b, width * b)


@op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), b = x.shape, blocksize
    order = option("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    x = x.reshape(batch, channels, height // b, b, width // b, b).permute(*order)
    return x.reshape(batch, channels * b * b, height // b, width // b)
