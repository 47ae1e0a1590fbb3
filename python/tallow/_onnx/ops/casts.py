"""Casts. ONNX and PyTorch differ in what happens past the range of an 8-bit float."""

import dataclasses
import functools
import math

import torch

from tallow._onnx.ops.table import op, option
from tallow._onnx.tensors import dtype_of
from tallow._onnx.trace.values import Value, call, where
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

_UNSIGNED_ZEROS = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
_E4M3_OVERFLOW = 464  # the middle between the greatest float8_e4m3fn and the next step
_MANTISSA_BITS = 23
_CARRIES = {"up": 2**_MANTISSA_BITS - 1, "nearest": 2 ** (_MANTISSA_BITS - 1), "down": 0}


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def to_float8(
    x: Value, dtype: torch.dtype, saturate: int, *, clamps_infinity: bool = True
) -> Value:
    x = x if x.dtype is torch.float64 else x.to(torch.float32)
    greatest = torch.finfo(dtype).max
    if saturate and dtype in _UNSIGNED_ZEROS and not clamps_infinity:
        x = where(call(aten.isinf, x), x, x.clamp(-greatest, greatest))
    elif saturate:
        x = x.clamp(-greatest, greatest)
    elif dtype is torch.float8_e4m3fn:
        x = where(call(aten.abs, x) > _E4M3_OVERFLOW, math.nan, x)
    return x.to(dtype)


def _to_exponent(x: Value, saturate: int, round_mode: str) -> Value:
    """A float8_e8m0fnu is the exponent of a float32, and NaN if that is all ones."""
    x = call(aten.abs, x.to(torch.float32))
    bits = call(aten.view.dtype, x, torch.int32)
    exponent = (bits + option("round_mode", round_mode, _CARRIES)) >> _MANTISSA_BITS
    exponent = where(call(aten.isnan, x), 255, exponent.minimum(254 if saturate else 255))
    return call(aten.view.dtype, exponent.to(torch.uint8), torch.float8_e8m0fnu)


def _cast(
    x: Value, dtype: torch.dtype, saturate: int, round_mode: str, clamps_infinity: bool
) -> Value:
    if x.code_range:
        x = dataclasses.replace(x, code_range=None)
    if x.dtype is dtype or not is_float8(dtype):
        return x.to(dtype)
    if dtype is torch.float8_e8m0fnu:
        return _to_exponent(x, saturate, round_mode)
    return to_float8(x, dtype, saturate, clamps_infinity=clamps_infinity)


def cast(
    clamps_infinity: bool, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _cast(x, dtype_of(to), saturate, round_mode, clamps_infinity)


def cast_like(
    clamps_infinity: bool, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    if like.code_range:
        raise CompileError("casts to integers of under 8 bits are not supported")
    return _cast(x, like.dtype, saturate, round_mode, clamps_infinity)


for _since in (1, 24):
    op("Cast", _since)(functools.partial(cast, _since >= 24))
    op("CastLike", _since)(functools.partial(cast_like, _since >= 24))


@op("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    if x.code_range or (dtype := dtype_of(to)).itemsize != x.dtype.itemsize:
        raise CompileError("the two types must have one width, of 8 bits or more")
    return call(aten.view.dtype, x, dtype)
