"""The modules that hold a weight as integer codes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tallow._quantize.ops import pack_codes, transform_channels, unpack_codes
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

    def transform_input(self, x: Tensor) -> Tensor:
        """What is multiplied by `self()`, in place of a linear layer's input."""
        return x

    def restore_rows(self, rows: Tensor) -> Tensor:
        """The parameter's values, for rows of `self()` that run along a layer's inputs."""
        return rows

    def extra_repr(self) -> str:
        return f"shape={list(self.shape)}, bits={self.bits}, block_size={list(self.block_size)}"


class ChannelTransform(UncastModule):
    """A change of basis for `width` input channels: `x * scale`, and then `rotation` in blocks.

    The rotation is orthogonal and symmetric. Layers that share an input share this module.
    """

    scale: Tensor | None
    rotation: Tensor

    def __init__(self, width: int, scale: Tensor | None, rotation: Tensor) -> None:
        super().__init__(torch.float32)
        self.width = width
        self.register_buffer("scale", scale)
        self.register_buffer("rotation", rotation)

    def forward(self, x: Tensor) -> Tensor:
        transformed: Tensor = transform_channels(x, self.scale, self.rotation)
        return transformed

    def transform_rows(self, rows: Tensor) -> Tensor:
        """A weight's rows, for which transformed inputs give the same products."""
        scale = None if self.scale is None else 1 / self.scale
        transformed: Tensor = transform_channels(rows, scale, self.rotation)
        return transformed

    def restore_rows(self, rows: Tensor) -> Tensor:
        restored: Tensor = transform_channels(rows, None, self.rotation)[..., : self.width]
        return restored if self.scale is None else restored * self.scale

    def extra_repr(self) -> str:
        return f"{self.width}, scaled={self.scale is not None}, rotation={len(self.rotation)}"


class TransformedWeight(QuantizedWeight):
    """Its codes are for the parameter in the basis of `transform`, and so is its value."""

    def __init__(self, transform: ChannelTransform, *operands: Any, **settings: Any) -> None:
        super().__init__(*operands, **settings)
        self.transform = transform

    def transform_input(self, x: Tensor) -> Tensor:
        transformed: Tensor = self.transform(x)
        return transformed

    def restore_rows(self, rows: Tensor) -> Tensor:
        return self.transform.restore_rows(rows)
