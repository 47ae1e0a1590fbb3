"""The ops of detectors, and others that sample images at computed places."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tallow._onnx.ops.table import op, option
from tallow._onnx.ops.windows import window_over
from tallow._onnx.trace.control_flow import loop
from tallow._onnx.trace.sizes import Size, product, size_max
from tallow._onnx.trace.values import (
    Value,
    arange,
    as_value,
    call,
    cat,
    full,
    ints,
    size_in,
    stack,
    where,
)
from tallow.importer.analysis.nodes import aten


@op("Col2Im")
def col2im(columns: Value, image_shape: Value, block_shape: Value, **geometry: Any) -> Value:
    """Adds each element at the place that its window took it from."""
    sizes, kernel = ints(image_shape, "the image's shape"), ints(block_shape, "the block's shape")
    batch, channels, count = (
        columns.shape[0],
        columns.shape[1] // math.prod(kernel),
        math.prod(sizes),
    )
    image = arange(count).reshape(1, 1, *sizes)
    window = window_over(image, kernel, **geometry)
    places = window.unfold(image.pad(window.pads, count)).reshape(-1, math.prod(kernel))
    values = columns.reshape(batch, channels, places.numel)
    places = places.permute(1, 0).reshape(1, 1, places.numel).expand(*values.shape)
    sums = call(
        aten.scatter_add, full([batch, channels, count + 1], 0, values.dtype), 2, places, values
    )
    return sums.narrow(2, 0, count).reshape(batch, channels, *sizes)


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Each trip picks the best box that is left for every class, and drops those it overlaps."""
    first, second = boxes.unsqueeze(1).narrow(3, 0, 2), boxes.unsqueeze(1).narrow(3, 2, 2)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = first.minimum(second), first.maximum(second)
    batch, classes, count = scores.shape

    def area(sides: Value) -> Value:
        return sides.select(3, 0).maximum(0) * sides.select(3, 1).maximum(0)

    def any_of(flags: Value) -> Value:
        return flags.to(torch.int64).sum([0, 1, 2], False) > 0

    def trip(_: Size, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        (is_left,) = state
        ranked = where(is_left, scores.maximum(torch.finfo(scores.dtype).min), -math.inf)
        best = call(aten.argmax, ranked, 2, True)
        corner = best.unsqueeze(3).expand(batch, classes, 1, 2)
        best_low, best_high = (
            call(aten.gather, x.expand(batch, classes, count, 2), 2, corner) for x in (low, high)
        )
        shared = area(high.minimum(best_high) - low.maximum(best_low))
        overlap = shared / (area(high - low) + area(best_high - best_low) - shared)
        is_hidden = overlap > (iou_threshold.reshape() if iou_threshold else 0)
        picked = where(call(aten.gather, is_left, 2, best), best, -1).select(2, 0)
        is_left = is_left & ~is_hidden & ~arange(count).equals(best)
        return any_of(is_left), [is_left], [picked]

    if not limit or count == 0:
        return full([0, 3], 0, torch.int64)
    is_candidate = scores > score_threshold.reshape() if score_threshold else scores.equals(scores)
    _, (picks,) = loop(size_in(limit), any_of(is_candidate), [is_candidate], trip)
    picks = picks.movedim(0, 2)
    places = call(aten.nonzero, picks >= 0)
    chosen = call(aten.index.Tensor, picks, [places.select(1, i) for i in range(3)])
    return cat([places.narrow(1, 0, 2), chosen.unsqueeze(1)], 1)


def _neighbours(places: Value) -> list[tuple[Value, Value]]:
    """The two pixels around each place, with their weights."""
    below = call(aten.floor, places)
    index, fraction = below.to(torch.int64), places - below
    return [(index, 1 - fraction), (index + 1, fraction)]


@op("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Its dims are the region, the channel, the bin's row and column, and the sample's."""
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = option("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    values = x.widened()
    corners = rois.to(values.dtype) * spatial_scale - shift

    def samples(dim: int, bins: int) -> tuple[list[tuple[Value, Value]], Value]:
        start, end = (corners.select(1, i - dim).along(0, 6) for i in (3, 5))
        step = (end - start if shift else (end - start).maximum(1)) / bins
        counts = (
            call(aten.ceil, step) if sampling_ratio <= 0 else as_value(sampling_ratio, step.dtype)
        )
        most = counts.reshape(counts.numel).pad([(0, 1)], 1).reduce(aten.amax, [0])
        offsets = arange(size_max(size_in(most.to(torch.int64)), 0), step.dtype).along(dim + 2, 6)
        places = (
            start + arange(bins, step.dtype).along(dim, 6) * step + (offsets + 0.5) * step / counts
        )
        last = x.shape[dim] - 1
        is_inside = (offsets < counts) & (places >= -1) & (places <= last + 1)
        taps = _neighbours(where(is_inside, places.clamp(0, last), 0))
        return [(i.minimum(last), where(is_inside, w, 0)) for i, w in taps], offsets < counts

    (rows, is_row), (columns, is_column) = samples(2, output_height), samples(3, output_width)
    planes = [images.to(torch.int64).along(0, 6), arange(x.shape[1]).along(1, 6)]
    terms = [
        call(aten.index.Tensor, values, [*planes, row, column]) * (row_weight * column_weight)
        for row, row_weight in rows
        for column, column_weight in columns
    ]
    is_sample = is_row & is_column
    if option("mode", mode, {"avg": False, "max": True}):
        greatest = where(is_sample, stack(terms, 0), -math.inf).reduce(aten.amax, [0, 5, 6], False)
        return where(greatest.equals(-math.inf), 0, greatest).to(x.dtype)
    count = is_sample.to(values.dtype).sum([4, 5], False).maximum(1)
    return (sum(terms[1:], terms[0]).sum([4, 5], False) / count).to(x.dtype)


@op("RoiAlign")
def roi_align_without_shift(*inputs: Value, **attributes: Any) -> Value:
    return roi_align(*inputs, coordinate_transformation_mode="output_half_pixel", **attributes)


@op("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Value:
    """Samples each tap of each window at its own place, and multiplies those by the filters."""
    window, rank = window_over(x, w.shape[2:], **geometry), x.rank - 2
    (batch, channels), sizes = x.shape[:2], offsets.shape[2:]
    taps, width = math.prod(window.kernel), 3 + 2 * rank
    offsets = offsets.reshape(batch, offset_group, 1, *window.kernel, rank, *sizes)
    shape = [batch, offset_group, 1, *window.kernel, *sizes]
    # The corners around each sample: their flat positions in a channel, and their weights.
    corners = [(full([], 0, torch.int64), mask.reshape(*shape) if mask else full([], 1, x.dtype))]
    for i, size in enumerate(x.shape[2:]):
        start = arange(sizes[i]).along(3 + rank + i, width) * window.strides[i] - window.pads[i][0]
        tap = arange(window.kernel[i]).along(3 + i, width) * window.dilations[i]
        places = (start + tap).to(x.dtype) + offsets.select(3 + rank, i)
        corners = [
            (flat * size + j.clamp(0, size - 1), where((j >= 0) & (j < size), weight * share, 0))
            for flat, weight in corners
            for j, share in _neighbours(places)
        ]
    planes = x.reshape(batch, offset_group, channels // offset_group, product(x.shape[2:]))
    flat_shape = batch, offset_group, 1, taps * product(sizes)
    terms = [
        call(
            aten.gather,
            planes,
            3,
            flat.reshape(*flat_shape).expand(*planes.shape[:3], flat_shape[3]),
        )
        * weight.reshape(*flat_shape)
        for flat, weight in corners
    ]
    columns = sum(terms[1:], terms[0]).reshape(batch, group, w.shape[1] * taps, product(sizes))
    y = (w.reshape(group, w.shape[0] // group, w.shape[1] * taps) @ columns).reshape(
        batch, w.shape[0], *sizes
    )
    return y + bias.along(1, y.rank) if bias else y
