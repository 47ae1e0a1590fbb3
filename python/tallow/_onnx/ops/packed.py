"""DequantizePacked, for GGUF's formats whose blocks have 32 elements."""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from tallow._onnx.ops.shapes import pieces
from tallow._onnx.ops.table import op, option
from tallow._onnx.tensors import dtype_of
from tallow._onnx.trace.values import Value, arange, call, constant
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

_BLOCK = 32
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(pair: Value) -> Value:
    low, high = (pair.narrow(1, i, 1).to(torch.int16) for i in range(2))
    return call(aten.view.dtype, high << 8 | low, torch.float16).to(torch.float32)


def _codes(nibbles: Value, top_bits: Value | None = None) -> Value:
    """The low nibbles come first."""
    count = nibbles.shape[0]
    codes = (nibbles.unsqueeze(1) >> constant([[0], [4]], torch.uint8) & 15).reshape(count, _BLOCK)
    if top_bits:
        codes |= (top_bits.unsqueeze(2) >> arange(8, torch.uint8) & 1).reshape(count, _BLOCK) << 4
    return codes.to(torch.float32)


def _looked_up(table: Sequence[float], codes: Value) -> Value:
    return constant(table, torch.float32).take(0, codes)


def _signed(scale: Value, *parts: Value) -> Value:
    return _half(scale) * call(aten.view.dtype, parts[-1], torch.int8).to(torch.float32)


_halved_power = functools.partial(_looked_up, [2.0 ** (e - 128) for e in range(256)])

# The bytes of each field of a block, and the elements that those give.
_FORMATS: dict[str, tuple[tuple[int, ...], Callable[..., Value]]] = {
    "gguf:q4_0": ((2, 16), lambda d, q: _half(d) * (_codes(q) - 8)),
    "gguf:q4_1": ((2, 2, 16), lambda d, m, q: _half(d) * _codes(q) + _half(m)),
    "gguf:q5_0": ((2, 4, 16), lambda d, top, q: _half(d) * (_codes(q, top) - 16)),
    "gguf:q5_1": ((2, 2, 4, 16), lambda d, m, top, q: _half(d) * _codes(q, top) + _half(m)),
    "gguf:q8_0": ((2, 32), _signed),
    "gguf:q8_1": ((2, 2, 32), _signed),
    "gguf:iq4_nl": ((2, 16), lambda d, q: _half(d) * _looked_up(_NONLINEAR, _codes(q))),
    "gguf:mxfp4": ((1, 16), lambda e, q: _halved_power(e) * _looked_up(_DOUBLED_E2M1, _codes(q))),
}


@op("DequantizePacked")
def dequantize_packed(
    x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Value:
    fields, decode = option("format", format, _FORMATS)
    if shape[-1] % _BLOCK:
        raise CompileError(f"the last size must be a multiple of {_BLOCK}, but is {shape[-1]}")
    blocks = x.reshape(math.prod(shape) // _BLOCK, sum(fields))
    elements: Value = decode(*pieces(blocks, 1, fields))
    return elements.reshape(*shape).to(dtype_of(output_dtype))
