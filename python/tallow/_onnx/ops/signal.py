"""Fourier transforms. ONNX holds a complex number as a last dim of 2."""

import functools

import torch

from tallow._onnx.ops.table import op
from tallow._onnx.tensors import dtype_of
from tallow._onnx.trace.values import Value, arange, call, constant, ints, known, size_in, where
from tallow.importer.analysis.nodes import aten

_UNSCALED, _DIVIDED_BY_LENGTH = 0, 2


def _transform(x: Value, dim: int, inverse: int, onesided: int, length: Value | None) -> Value:
    values, is_real = x.widened(), x.shape[-1] == 1
    scaling, is_to_real = _DIVIDED_BY_LENGTH if inverse else _UNSCALED, inverse and onesided
    size = size_in(length) if length else 2 * (x.shape[dim] - 1) if is_to_real else x.shape[dim]
    wanted = size // 2 + 1 if is_to_real else size
    values = values.pad([(0, wanted - x.shape[dim]), *[(0, 0)] * (x.rank - dim - 1)])
    if is_real and onesided and not inverse:
        y = call(aten._fft_r2c, values.select(-1, 0), [dim], scaling, True)
        return call(aten.view_as_real, y).to(x.dtype)
    pairs = values.pad([(0, 1)]) if is_real else values
    numbers = call(aten.complex, pairs.select(-1, 0), pairs.select(-1, 1))
    if is_to_real:
        return call(aten._fft_c2r, numbers, [dim], scaling, size).unsqueeze(-1).to(x.dtype)
    y = call(aten.view_as_real, call(aten._fft_c2c, numbers, [dim], scaling, not inverse))
    return (y.narrow(dim, 0, size // 2 + 1) if onesided else y).to(x.dtype)


def _dft(
    default_axis: int,
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    (dim,) = ints(axis, "the axis") if isinstance(axis, Value) else [axis]
    return _transform(x, x.axis(default_axis if dim is None else dim), inverse, onesided, length)


op("DFT")(functools.partial(_dft, 1))
op("DFT", since=20)(functools.partial(_dft, -2))


@op("STFT")
def stft(
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = x.unsqueeze(-1) if x.rank == 2 else x
    size = window.shape[0] if window else ints(length, "the length")[0] if length else x.shape[1]
    frames = call(aten.unfold, x, 1, size, *ints(step, "the step")).movedim(-1, -2)
    return _transform(frames * window.unsqueeze(1) if window else frames, 2, 0, onesided, None)


@op("MelWeightMatrix")
def mel_weight_matrix(*settings: Value, output_datatype: int = 1) -> Value:
    """Triangles whose corners lie evenly on the mel scale, each at a whole bin."""
    bands, length, rate = (int(known(x, "each input")) for x in settings[:3])
    edges = torch.stack([known(x, "each input").reshape(()).double() for x in settings[3:]])
    low, high = 2595 * (1 + edges / 700).log10()
    mels = low + torch.arange(bands + 2) * (high - low) / (bands + 2)
    corners = constant((length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate, torch.float32)
    left, peak, right = (corners.narrow(0, i, bands) for i in range(3))
    bins = arange(length // 2 + 1, torch.float32).unsqueeze(1)
    slopes = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(bins.equals(peak), 1, slopes.maximum(0)).to(dtype_of(output_datatype))
