"""Quantised ops. Each decodes with `tallow.dequantize`, which is what the back ends look for.

They keep such a weight in its codes, and multiply two such operands as integers.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tallow._onnx.ops.casts import is_float8, to_float8
from tallow._onnx.ops.convolution import conv
from tallow._onnx.ops.elementwise import leaky_relu
from tallow._onnx.ops.linear_algebra import gemm
from tallow._onnx.ops.pooling import average_pool, global_average_pool
from tallow._onnx.ops.reductions import along_axis, from_axis_on, softmax
from tallow._onnx.ops.table import MICROSOFT, op, option, refuse
from tallow._onnx.tensors import NARROW_RANGES, dtype_of, holder_of
from tallow._onnx.trace.sizes import Size, ceil_divide
from tallow._onnx.trace.values import Value, arange, call, cat, constant, known, where
from tallow._quantized_ops import dequantize
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

_BYTES = (torch.int8, torch.uint8)
_INT8_ACTIVATIONS = 4  # the `accuracy_level` that allows them
_ACTIVATION_MAX = 127


def _range_of(x: Value) -> tuple[int, int]:
    return x.code_range or (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)


def _shaped(parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point in the rank of `x`. A vector lies along the axis."""
    if parameter.rank == 1 and parameter.numel != 1:
        return parameter.along(x.axis(axis), x.rank)
    shape = () if parameter.numel == 1 else parameter.shape
    return parameter.reshape(*[1] * (x.rank - len(shape)), *shape)


def _per_element(parameter: Value, x: Value, axis: int, block: int) -> Value:
    parameter = _shaped(parameter, x, axis)
    if not block or parameter.shape[axis] == 1:
        return parameter
    return parameter.take(axis, arange(x.shape[axis]) // block)


def decode(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block: int = 0,
    dtype: torch.dtype | None = None,
) -> Value:
    dtype = dtype or scale.dtype
    if x.dtype not in _BYTES or x.rank == 0:
        values = x.to(torch.float32)
        if zero_point:
            values -= _per_element(zero_point.to(torch.float32), x, axis, block)
        return (values * _per_element(scale.to(torch.float32), x, axis, block)).to(dtype)
    parameters = [_shaped(each, x, axis) for each in (scale.widened(), zero_point) if each]
    counts = max(parameters, key=lambda each: each.numel != 1).shape
    blocks: list[Size] = [1 if n != 1 else size for n, size in zip(counts, x.shape, strict=True)]
    if block and counts[axis] != 1:
        blocks[axis] = block
    scale, zero_point = parameters[0].expand(*counts), zero_point and parameters[1].expand(*counts)
    least, greatest = _range_of(x)
    if (
        x.data is not None and x.data.numel()
    ):  # Fewer bits are stored, and multiplied, more cheaply.
        least, greatest = min(int(x.data.min()), 0), max(int(x.data.max()), 1)
    return call(dequantize, x, scale, zero_point, None, blocks, least, greatest, dtype)


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else None
    return decode(x, scale, zero_point, axis, block_size, dtype)


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    narrow = zero_point.code_range if zero_point else NARROW_RANGES.get(output_dtype)
    if zero_point:
        dtype = zero_point.dtype
    elif narrow:
        dtype = holder_of(narrow)
    else:
        dtype = dtype_of(output_dtype) if output_dtype else torch.uint8
    division = dtype_of(precision) if precision else scale.dtype
    division = torch.float32 if is_float8(division) or not division.is_floating_point else division
    steps = (x.to(division) / _per_element(scale.to(division), x, axis, block_size)).widened()
    steps = steps if is_float8(dtype) else call(aten.round, steps)
    if zero_point:
        steps += _per_element(zero_point.to(steps.dtype), x, axis, block_size)
    if is_float8(dtype):
        return to_float8(steps, dtype, saturate)
    least, greatest = narrow or (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    steps = steps.to(torch.float64) if dtype.itemsize > 2 else steps
    return dataclasses.replace(steps.clamp(least, greatest).to(dtype), code_range=narrow)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> list[Value]:
    least = x.reduce(aten.amin, range(x.rank), False).minimum(0)
    spread = x.reduce(aten.amax, range(x.rank), False).maximum(0) - least
    scale = where(spread.equals(0), 1, spread / 255)
    zero_point = call(aten.round, (-least / scale).clamp(0, 255)).to(torch.uint8)
    return [quantize_linear(x, scale, zero_point), scale, zero_point]


def _less(x: Value, zero_point: Value | None, axis: int) -> Value:
    x = x.to(torch.int32)
    return x - _shaped(zero_point.to(torch.int32), x, axis) if zero_point else x


def _as_floats(x: Value, zero_point: Value | None, axis: int) -> Value:
    return decode(x, constant(1.0, torch.float32), zero_point, axis)


@op("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """Nearly every model casts the sums to float32, which is the form that the kernels have."""
    sums = _less(a, a_zero, -2) @ _less(b, b_zero, -1)
    return sums.fusing(torch.float32, lambda: _as_floats(a, a_zero, -2) @ _as_floats(b, b_zero, -1))


@op("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    """float64 holds every sum exactly."""
    operands = _less(x, x_zero, 1).to(torch.float64), _less(w, w_zero, 0).to(torch.float64)
    return (
        conv(*operands, **attributes)
        .to(torch.int32)
        .fusing(
            torch.float32,
            lambda: conv(_as_floats(x, x_zero, 1), _as_floats(w, w_zero, 0), **attributes),
        )
    )


def _operand(inputs: Sequence[Any], axis: int) -> Value:
    """From codes, their scale and their zero point."""
    codes, scale, zero_point = inputs
    return decode(codes, scale, zero_point, axis, dtype=torch.float32)


def _requantized(
    y: Value, scale: Value, zero_point: Value | None, like: Value, axis: int = 1
) -> Value:
    zero_point = zero_point or constant(0, like.dtype)
    return quantize_linear(y, scale.to(torch.float32), zero_point, axis=axis)


@op("QLinearMatMul")
def qlinear_matmul(*inputs: Value) -> Value:
    y = _operand(inputs[:3], -2) @ _operand(inputs[3:6], -1)
    return _requantized(y, inputs[6], inputs[7], inputs[0], -2)


@op("QLinearConv")
def qlinear_conv(*inputs: Value, **attributes: Any) -> Value:
    x_scale, w_scale, (bias,) = inputs[1], inputs[4], inputs[8:] or [None]
    bias = bias and bias.to(torch.float32) * (x_scale * w_scale)
    y = conv(_operand(inputs[:3], 1), _operand(inputs[3:6], 0), bias, **attributes)
    return _requantized(y, inputs[6], inputs[7], inputs[0])


@op("QGemm", domain=MICROSOFT)
def qgemm(*inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    bias, scale, zero_point = (*inputs[6:], None, None, None)[:3]
    bias = bias and bias.to(torch.float32) * (inputs[1] * inputs[4] * alpha)
    a, b = _operand(inputs[:3], 0), _operand(inputs[3:6], 0 if transB else 1)
    y = gemm(a, b, bias, alpha=alpha, transA=transA, transB=transB)
    return _requantized(y, scale, zero_point, inputs[0]) if scale else y


def _qlinear(function: Callable[..., Value], count: int, *inputs: Any, **attributes: Any) -> Value:
    """A float op between `count` quantised inputs and a quantised result."""
    inputs = (*inputs, None)
    operands = [_operand(inputs[3 * i : 3 * i + 3], 1) for i in range(count)]
    is_channels_last = attributes.pop("channels_last", 0)
    y = function(*(x.movedim(-1, 1) if is_channels_last else x for x in operands), **attributes)
    y = y.movedim(1, -1) if is_channels_last else y
    return _requantized(y, inputs[3 * count], inputs[3 * count + 1], inputs[0])


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    return (along_axis if opset >= 13 else from_axis_on)(softmax, x, axis=axis)


_QLINEAR: dict[str, tuple[Callable[..., Value], int]] = {
    "Add": (Value.__add__, 2),
    "Mul": (Value.__mul__, 2),
    "Sigmoid": (functools.partial(call, aten.sigmoid), 1),
    "LeakyRelu": (leaky_relu, 1),
    "AveragePool": (average_pool, 1),
    "GlobalAveragePool": (global_average_pool, 1),
    "Softmax": (_softmax, 1),
}
for _name, _row in _QLINEAR.items():
    op(f"QLinear{_name}", domain=MICROSOFT)(functools.partial(_qlinear, *_row))


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Value, *inputs: Value) -> Value:
    return _qlinear(functools.partial(where, condition), 2, *inputs)


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    parts = [_operand(inputs[i : i + 3], 1) for i in range(0, len(inputs), 3)]
    return quantize_linear(cat(parts, axis), scale, zero_point)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _operand((a, a_scale, a_zero), -2) @ _operand((b, b_scale, b_zero), -1)
    return y.to(a_scale.dtype) + bias if bias else y.to(a_scale.dtype)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero, bias)


def _unpacked(packed: Value, bits: int, length: Size, what: str) -> Value:
    """The first `length` codes of each row, which are packed from each byte's lowest bits up."""
    shifts = torch.arange(0, 8, option("bits", bits, {2: 2, 4: 4, 8: 8}), dtype=torch.uint8)
    codes = (known(packed, what).unsqueeze(-1) >> shifts & (1 << bits) - 1).flatten(-2)
    return constant(codes[..., :length].contiguous(), name=packed.name)


def _rounded_in_blocks(x: Value, block: int) -> Value:
    *rows, width = x.shape
    blocks = x.to(torch.float32).reshape(*rows, width // block, block)
    scale = call(aten.abs, blocks).reduce(aten.amax, [-1]) / _ACTIVATION_MAX
    inverse = where(scale > 0, 1 / scale, 0)
    codes = call(aten.round, blocks * inverse).to(torch.int8).reshape(*x.shape)
    settings = [1] * len(rows) + [block], -_ACTIVATION_MAX, _ACTIVATION_MAX, torch.float32
    return call(dequantize, codes, scale.select(-1, 0), None, None, *settings)


@op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    refuse(weight_prepacked=weight_prepacked)
    count = ceil_divide(K, block_size)
    codes, scales = (
        _unpacked(packed.reshape(N, -1), bits, K, "the weight"),
        scales.reshape(N, count),
    )
    if not zero_points:
        zero_points = constant(1 << bits - 1, torch.uint8)
    elif zero_points.dtype is torch.uint8:
        zero_points = _unpacked(zero_points.reshape(N, -1), bits, count, "the zero points")
    else:
        zero_points = zero_points.reshape(N, count).widened()
    if groups:  # Sorting the inputs by their groups makes blocks of those.
        order = known(groups, "g_idx")[:K].argsort(stable=True)
        if not torch.equal(known(groups, "g_idx")[order], torch.arange(K).int() // block_size):
            raise CompileError("g_idx must give each group as many inputs as a block has")
        x, codes = x.take(-1, constant(order)), codes.take(1, constant(order))
    if accuracy_level == _INT8_ACTIVATIONS and K % block_size == 0:
        inputs = _rounded_in_blocks(x, block_size)
    else:
        inputs = x
    weight = decode(codes, scales, zero_points, 1, block_size, inputs.dtype)
    return call(aten.linear, inputs, weight, bias and bias.to(inputs.dtype)).to(x.dtype)


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    codes: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    if not codes.code_range:  # Bytes hold several codes along the last dim.
        codes = _unpacked(codes, bits, codes.shape[-1] * 8 // bits, "the table")
        middle = constant(1 << bits - 1, torch.uint8)
        given = zero_points and _unpacked(zero_points, bits, scales.shape[-1], "the zero points")
        zero_points = given or middle
    return decode(codes, scales, zero_points, quantize_axis, block_size).take(gather_axis, indices)
