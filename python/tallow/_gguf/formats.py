"""GGUF's quantised types, each as the codes, scales and offsets of `tallow.dequantize`.

A row of a tensor is a run of blocks. The K types divide a block into groups, whose scales and
offsets are themselves codes that the block scales.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import gguf
import torch
from torch import Tensor

from tallow._quantize.weights import QuantizedWeight
from tallow._torch import UncastModule

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def _bits(packed: Tensor, width: int, run: int) -> Tensor:
    """Each `run` bytes give their lowest `width` bits, then the next ones up, and so on."""
    shifts = torch.arange(0, 8, width, dtype=torch.uint8, device="cpu")[:, None]
    fields: Tensor = packed.unflatten(-1, (-1, 1, run)) >> shifts
    return fields.bitwise_and_(2**width - 1).flatten(-3)


def _six_bit_pairs(packed: Tensor) -> tuple[Tensor, Tensor]:
    """Eight scales and eight minima. The last four of each borrow the first four's top bits."""
    first, nibbles = packed[..., :8], _bits(packed[..., 8:], 4, 4)
    halves = (first & 63).chunk(2, -1), (nibbles | first >> 6 << 4).chunk(2, -1)
    scales, minima = (torch.cat(pair, -1) for pair in zip(*halves, strict=True))
    return scales, minima


class Fields(NamedTuple):
    """Of every block, on the last dim. Codes are not yet centred."""

    codes: Tensor
    scale: Tensor  # the two bytes of an f16
    group_scales: Tensor | None = None
    group_minima: Tensor | None = None
    minimum_scale: Tensor | None = None


@dataclass(frozen=True)
class Format:
    """`unpack` takes the parts of the blocks, whose lengths in bytes are `parts`."""

    least: int
    greatest: int
    parts: tuple[int, ...]
    unpack: Callable[..., Fields]


QUANTIZED = {
    "Q8_0": Format(-128, 127, (2, 32), lambda d, codes: Fields(codes ^ 128, d)),
    "Q4_0": Format(-8, 7, (2, 16), lambda d, low: Fields(_bits(low, 4, 16), d)),
    "Q5_0": Format(
        -16,
        15,
        (2, 4, 16),
        lambda d, high, low: Fields(_bits(low, 4, 16) | _bits(high, 1, 1) << 4, d),
    ),
    "Q4_K": Format(
        0,
        15,
        (2, 2, 12, 128),
        lambda d, m, groups, low: Fields(_bits(low, 4, 32), d, *_six_bit_pairs(groups), m),
    ),
    "Q5_K": Format(
        0,
        31,
        (2, 2, 12, 32, 128),
        lambda d, m, groups, high, low: Fields(
            _bits(low, 4, 32) | _bits(high, 1, 32) << 4, d, *_six_bit_pairs(groups), m
        ),
    ),
    "Q6_K": Format(
        -32,
        31,
        (128, 64, 16, 2),
        lambda low, high, groups, d: Fields(
            _bits(low, 4, 64) | _bits(high, 2, 32) << 4, d, groups.view(torch.int8)
        ),
    ),
}


def block_length(kind: str) -> int:
    return int(gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0])


def unpack(kind: str, data: Tensor, *, transposed: bool = False) -> QuantizedWeight:
    """`data` has the bytes of each row on its last dim. The result shares no memory with it."""
    row = QUANTIZED[kind]
    fields = row.unpack(*data.unflatten(-1, (-1, sum(row.parts))).split(row.parts, -1))

    def joined(field: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        whole = field.clone(memory_format=torch.contiguous_format).flatten(-2)
        whole = whole.view(dtype or field.dtype)
        return whole.mT.contiguous() if transposed else whole

    def groups(codes: Tensor, scale: Tensor) -> QuantizedWeight:
        return _weight(joined(codes), scale, None, *(-128, 127) if codes.is_signed() else (0, 63))

    block_scale = joined(fields.scale, torch.float16)
    scale = block_scale if fields.group_scales is None else groups(fields.group_scales, block_scale)
    offset, codes = None, joined(fields.codes)
    if fields.group_minima is not None and fields.minimum_scale is not None:
        offset = groups(fields.group_minima, -joined(fields.minimum_scale, torch.float16))
    if row.least:
        codes = codes.sub_(-row.least).view(torch.int8)
    return _weight(codes, scale, offset, row.least, row.greatest)


def _weight(
    codes: Tensor,
    scale: Tensor | QuantizedWeight,
    offset: QuantizedWeight | None,
    least: int,
    greatest: int,
) -> QuantizedWeight:
    block = [size // count for size, count in zip(codes.shape, scale.shape, strict=True)]
    return QuantizedWeight(
        codes, scale, None, offset, block_size=block, quant_min=least, quant_max=greatest
    )


class HalfWeight(QuantizedWeight):
    """An F16 or BF16 matrix of a float32 model."""

    def __init__(self, values: Tensor) -> None:
        UncastModule.__init__(self, torch.float32)
        self.shape, self.block_size, self.bits = tuple(values.shape), (), 16
        self.register_buffer("codes", values)

    def forward(self) -> Tensor:
        return self.codes.float()
