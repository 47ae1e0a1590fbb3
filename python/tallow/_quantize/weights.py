"""The module that holds a weight as integer codes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tallow._quantize.ops import pack_codes, unpack_codes
from tallow._quantized_ops import dequantize
from tallow._torch import UncastModule

_MOST_PACKED_BITS = 6


class QuantizedWeight(UncastModule):
    """Stands for a parameter of `dtype`. Calling it gives the parameter's value in float32.

    It takes the operands of `tallow.dequantize`, and a scale or an offset may itself be a
    `QuantizedWeight`. Codes that need fewer than 7 bits are kept packed.
    """

    codes: Tensor

    def __init__(
        self,
        codes: Tensor,
        scale: "Tensor | QuantizedWeight",
        zero_point: Tensor | None = None,
        offset: "Tensor | QuantizedWeight | None" = None,
        *,
        block_size: Sequence[int],
        quant_min: int,
        quant_max: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(dtype)
        self.shape, self.block_size = tuple(codes.shape), tuple(block_size)
        self.quant_min, self.quant_max = quant_min, quant_max
        self.bits = (quant_max - quant_min).bit_length()
        if self.bits <= _MOST_PACKED_BITS:
            codes = pack_codes(codes, self.bits, quant_min)
        parts = {"codes": codes, "scale": scale, "zero_point": zero_point, "offset": offset}
        for name, part in parts.items():
            if isinstance(part, QuantizedWeight):
                self.add_module(name, part)
            else:
                self.register_buffer(name, part if part is None else part.contiguous())

    def forward(self) -> Tensor:
        codes = self.codes
        if self.bits <= _MOST_PACKED_BITS:
            codes = unpack_codes(codes, self.bits, self.quant_min, self.shape[-1])
        parts: Any = self.scale, self.zero_point, self.offset
        operands = (x() if isinstance(x, QuantizedWeight) else x for x in parts)
        settings = list(self.block_size), self.quant_min, self.quant_max, torch.float32
        weight: Tensor = dequantize(codes, *operands, *settings)
        return weight

    def extra_repr(self) -> str:
        return f"shape={list(self.shape)}, bits={self.bits}, block_size={list(self.block_size)}"
