"""Resizing, one dim at a time, and sampling on a grid."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tallow._onnx.ops.table import MICROSOFT, op, option
from tallow._onnx.trace.sizes import Size, exact_quotient
from tallow._onnx.trace.values import (
    Value,
    arange,
    as_value,
    call,
    constant,
    known,
    size_in,
    sizes_in,
    where,
)
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten


def _real(x: Size | float) -> Value:
    """Coordinates are computed in float32, as ONNX Runtime does."""
    return as_value(x, torch.float32)


class _Axis(NamedTuple):
    dim: int
    old: Size
    new: Size
    scale: Value
    start: Value  # of the region of interest, as a fraction
    end: Value

    @property
    def factor(self) -> int | None:
        """If it is whole, and the same for the sizes as for the coordinates."""
        scale = None if self.scale.data is None else self.scale.data.item()
        quotient = exact_quotient(self.new, self.old)
        return quotient if isinstance(quotient, int) and scale == quotient else None


def _half_pixel(places: Value, axis: _Axis) -> Value:
    return (places + 0.5) / axis.scale - 0.5


def _symmetric(places: Value, axis: _Axis) -> Value:
    covered = _real(axis.new) / (axis.scale * axis.old)
    return _real(axis.old) / 2 * (1 - covered) + _half_pixel(places, axis)


def _corners(places: Value, axis: _Axis) -> Value:
    return places * (axis.old - 1) / _real(axis.new - 1).maximum(1)


def _crop(places: Value, axis: _Axis) -> Value:
    inside = axis.start * (axis.old - 1) + _corners(places * (axis.end - axis.start), axis)
    return where(_real(axis.new) > 1, inside, (axis.start + axis.end) * 0.5 * (axis.old - 1))


# From the positions in the result to those in the input.
_COORDINATES: dict[str, Callable[[Value, _Axis], Value]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, axis: where(_real(axis.new) > 1, _half_pixel(x, axis), 0),
    "align_corners": _corners,
    "asymmetric": lambda x, axis: x / axis.scale,
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
    "tf_crop_and_resize": _crop,
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: call(aten.ceil, x - 0.5),
    "round_prefer_ceil": lambda x: call(aten.floor, x + 0.5),
    "floor": lambda x: call(aten.floor, x),
    "ceil": lambda x: call(aten.ceil, x),
}
_HALF_PIXELS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")


@dataclass
class _Resampler:
    """Its fields are the attributes of Resize."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def __call__(self, x: Value, axes: Sequence[_Axis]) -> Value:
        transform = self.coordinate_transformation_mode
        is_cropping = transform == "tf_crop_and_resize"
        axes = [axis for axis in axes if axis.factor != 1 or is_cropping]
        if done := self._upsample_image(x, axes) if axes else x:
            return done
        y, is_inside = x, None
        if self.mode != "nearest":
            y = x.widened() if x.dtype.is_floating_point else x.to(torch.float32)
        for axis in axes:
            to_source = option("coordinate_transformation_mode", transform, _COORDINATES)
            places = to_source(arange(axis.new, torch.float32), axis)
            y = (self._nearest if self.mode == "nearest" else self._blend)(y, axis, places)
            if is_cropping:
                fits = ((places >= 0) & (places <= axis.old - 1)).along(axis.dim, x.rank)
                is_inside = is_inside & fits if is_inside else fits
        y = where(is_inside, y, self.extrapolation_value) if is_inside else y
        if y.dtype.is_floating_point and not x.dtype.is_floating_point:
            y = call(aten.round, y).clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        return y.to(x.dtype)

    def _upsample_image(self, x: Value, axes: Sequence[_Axis]) -> Value | None:
        """The usual cases, which PyTorch has ops for."""
        if x.rank != 4 or not x.dtype.is_floating_point or any(axis.dim < 2 for axis in axes):
            return None
        new = {axis.dim: axis.new for axis in axes}
        sizes, transform = (
            [new.get(dim, x.shape[dim]) for dim in (2, 3)],
            self.coordinate_transformation_mode,
        )
        is_whole = all(axis.factor for axis in axes)
        if self.mode == "nearest":
            is_floor = (transform, self.nearest_mode) == ("asymmetric", "floor")
            is_round = transform in _HALF_PIXELS and self.nearest_mode.startswith("round")
            is_repeat = is_whole and (is_floor or is_round)
            return call(aten.upsample_nearest2d, x, sizes) if is_repeat else None
        if self.mode == "linear" and is_whole and transform in (*_HALF_PIXELS, "align_corners"):
            return call(aten.upsample_bilinear2d, x, sizes, transform == "align_corners")
        return None

    def _nearest(self, x: Value, axis: _Axis, places: Value) -> Value:
        rounded = option("nearest_mode", self.nearest_mode, _ROUNDINGS)(places)
        return x.take(axis.dim, rounded.to(torch.int64).clamp(0, axis.old - 1))

    def _weight(self, distance: Value) -> Value:
        d, a = call(aten.abs, distance), self.cubic_coeff_a
        if self.mode == "linear":
            return (1 - d).maximum(0)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return where(d <= 1, near, where(d < 2, far, 0))

    def _blend(self, x: Value, axis: _Axis, places: Value) -> Value:
        """Against aliasing, the filter widens as much as the image shrinks."""
        shrink = (
            min(float(known(axis.scale, "with antialias, the scale")), 1) if self.antialias else 1
        )
        reach = math.ceil(option("mode", self.mode, {"linear": 1, "cubic": 2}) / shrink)
        taps = [call(aten.floor, places) + offset for offset in range(1 - reach, reach + 1)]
        weights = [self._weight((tap - places) * shrink) for tap in taps]
        if self.exclude_outside:
            weights = [
                where((t >= 0) & (t < axis.old), w, 0) for t, w in zip(taps, weights, strict=True)
            ]
        if self.exclude_outside or self.antialias:
            total = sum(weights[1:], weights[0])
            weights = [weight / total for weight in weights]
        terms = [
            x.take(axis.dim, tap.to(torch.int64).clamp(0, axis.old - 1))
            * weight.to(x.dtype).along(axis.dim, x.rank)
            for tap, weight in zip(taps, weights, strict=True)
        ]
        return sum(terms[1:], terms[0])


def _scaled_size(size: Size, scale: Value) -> Size:
    if scale.data is not None and (factor := float(scale.data)).is_integer():
        return size * int(factor)
    return size_in(call(aten.floor, scale * size).to(torch.int64))


def _ratio(new: Size, old: Size) -> Value:
    quotient = exact_quotient(new, old)
    return _real(quotient) if isinstance(quotient, int) else _real(new) / _real(old)


@op("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Value:
    dims = list(range(x.rank) if axes is None else map(x.axis, axes))
    olds = [x.shape[dim] for dim in dims]
    if sizes and sizes.numel != 0:
        news = sizes_in(sizes)
        factors = [_ratio(new, old) for new, old in zip(news, olds, strict=True)]
        policies = {"stretch": None, "not_larger": Value.minimum, "not_smaller": Value.maximum}
        if pick := option("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            factors = [functools.reduce(pick, factors)] * len(dims)
            news = [size_in((factors[0] * old + 0.5).to(torch.int64)) for old in olds]
    elif scales:
        factors = [scales.select(0, i) for i in range(len(dims))]
        news = [_scaled_size(old, factor) for old, factor in zip(olds, factors, strict=True)]
    else:
        raise CompileError("it has neither scales nor sizes")
    roi = roi.to(torch.float32) if roi and roi.numel == 2 * len(dims) else None
    count = len(dims)
    bounds = [roi.select(0, i) if roi else _real(i // count) for i in range(2 * count)]
    rows = zip(dims, olds, news, factors, bounds[:count], bounds[count:], strict=True)
    return _Resampler(**attributes)(x, [_Axis(*row) for row in rows])


@op("Upsample Resize")
def upsample(x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    """Also the Resize of opset 10, whose nearest neighbour is the next one when it shrinks."""
    scales = scales if isinstance(scales, Value) else constant(scales, torch.float32)
    is_shrinking = scales.data is not None and bool((scales.data < 1).any())
    return resize(
        x,
        scales=scales,
        mode=mode.replace("bilinear", "linear"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if is_shrinking else "floor",
    )


@op("GridSample")
@op("GridSample", domain=MICROSOFT)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    method = option("mode", mode.removeprefix("bi"), {"linear": 0, "nearest": 1, "cubic": 2})
    padding = option("padding_mode", padding_mode, {"zeros": 0, "border": 1, "reflection": 2})
    values = x.widened() if x.dtype.is_floating_point else x.to(torch.float32)
    settings = method, padding, bool(align_corners)
    return call(aten.grid_sampler, values, grid.to(values.dtype), *settings).to(x.dtype)
