"""Pooling. PyTorch's own ops serve where they can, and a reduction of the windows elsewhere."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tallow._onnx.ops.table import op
from tallow._onnx.ops.windows import Pads, Window, window_over
from tallow._onnx.trace.sizes import at_least, ceil_divide, product, size_max, size_min
from tallow._onnx.trace.values import Value, arange, call, full, sizes_in
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten


def _reaching(x: Value, window: Window, ceil_mode: int) -> Pads:
    """With `ceil_mode` a last window may overhang the padding, unless it would start in that."""
    if not ceil_mode:
        return window.pads
    pads: Pads = []
    for size, span, step, (before, after) in zip(
        x.shape[2:], window.spans, window.strides, window.pads, strict=True
    ):
        last = size_min(
            ceil_divide(size + before + after - span, step), (size + before - 1) // step
        )
        pads.append((before, size_max(last * step + span - size - before, 0)))
    return pads


def _is_plain(x: Value, window: Window) -> bool:
    return x.rank <= 5 and set(window.dilations) == {1} and x.dtype.is_floating_point


def _own_pads(window: Window) -> list[int] | None:
    pads = window.even_pads()
    return (
        pads if pads and all(2 * x <= k for x, k in zip(pads, window.kernel, strict=True)) else None
    )


def _pool(name: str, x: Value, window: Window, pads: Sequence[int], *options: Any) -> Value:
    """A line is an image of one row."""
    if x.rank == 3:
        row = Window([1, *window.kernel], [1, *window.strides], [], [])
        return _pool(name, x.unsqueeze(2), row, [0, *pads], *options).select(2, 0)
    target = getattr(aten, f"{name}{x.rank - 2}d")
    return call(target, x, window.kernel, window.strides, pads, *options)


def _window_dims(x: Value) -> range:
    return range(x.rank, 2 * x.rank - 2)


@op("MaxPool")
def max_pool(
    x: Value, *, ceil_mode: int = 0, storage_order: int = 0, outputs: Sequence[str], **geometry: Any
) -> list[Value]:
    window = window_over(x, **geometry)
    window = window._replace(pads=_reaching(x, window, ceil_mode))
    least = -math.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
    if not _is_plain(x, window):
        y = window.unfold(x.pad(window.pads, least)).reduce(aten.amax, _window_dims(x), False)
    elif pads := _own_pads(window):
        y = _pool("max_pool", x, window, pads)
    else:
        y = _pool("max_pool", x.pad(window.pads, least), window, [0] * (x.rank - 2))
    if not any(outputs[1:]):
        return [y]
    order = [0, 1, *(reversed(range(2, x.rank)) if storage_order else range(2, x.rank))]
    places = arange(x.numel).reshape(*(x.shape[dim] for dim in order)).permute(*order)

    def windows(values: Value, padding: float) -> Value:
        return window.unfold(values.pad(window.pads, padding)).reshape(
            *y.shape, math.prod(window.kernel)
        )

    places = windows(places, -1)
    is_greatest = (~(windows(x, least) < y.unsqueeze(-1)) & (places >= 0)).to(torch.uint8)
    first = call(aten.argmax, is_greatest, x.rank, True)
    return [y, call(aten.gather, places, x.rank, first).reshape(*y.shape)]


@op("AveragePool")
def average_pool(
    x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Value:
    window = window_over(x, **geometry)
    reach = _reaching(x, window, ceil_mode)
    if _is_plain(x, window) and reach == window.pads and (pads := _own_pads(window)):
        return _pool("avg_pool", x, window, pads, False, bool(count_include_pad))
    values = x.widened()
    overhang = [(0, y - x) for (_, x), (_, y) in zip(window.pads, reach, strict=True)]
    if (
        count_include_pad
        and max(window.dilations) > 1
        and not all(at_least(0, n) for _, n in overhang)
    ):
        raise CompileError(
            "with dilations and count_include_pad, ONNX's reference and ONNX Runtime disagree on "
            "a window that overhangs the padding"
        )
    counted = full([1, 1, *x.shape[2:]], 1, values.dtype).pad(window.pads, count_include_pad)
    sums, counts = (
        window.unfold(each).sum(_window_dims(x), False)
        for each in (values.pad(reach), counted.pad(overhang))
    )
    return (sums / counts).to(x.dtype)


def _power(x: Value, exponent: float) -> Value:
    return call(aten.pow.Tensor_Scalar, call(aten.abs, x), exponent)


@op("LpPool")
def lp_pool(x: Value, *, p: float = 2, ceil_mode: int = 0, **geometry: Any) -> Value:
    window = window_over(x, **geometry)
    windows = window.unfold(_power(x.widened(), p).pad(_reaching(x, window, ceil_mode)))
    return _power(windows.sum(_window_dims(x), False), 1 / p).to(x.dtype)


@op("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return x.reduce(aten.mean.dim, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return x.reduce(aten.amax, range(2, x.rank))


@op("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return _power(_power(x.widened(), p).sum(range(2, x.rank)), 1 / p).to(x.dtype)


@op("MaxUnpool")
def max_unpool(
    x: Value, places: Value, output_shape: Value | None = None, **geometry: Any
) -> Value:
    window = window_over(x, **geometry)
    dims = zip(x.shape[2:], window.kernel, window.strides, window.pads, strict=True)
    shape = [*x.shape[:2], *((n - 1) * step + k - a - b for n, k, step, (a, b) in dims)]
    shape = sizes_in(output_shape) if output_shape else shape
    zeros = full([product(shape)], 0, x.dtype)
    flat = call(aten.scatter.src, zeros, 0, places.reshape(x.numel), x.reshape(x.numel))
    return flat.reshape(*shape)
