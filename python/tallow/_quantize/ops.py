"""The ops of a quantised layer besides `tallow.dequantize`, and their decompositions.

Each is one node to `torch.export`, whose time goes by the node. The importer expands it once for
each shape.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tallow._quantized_ops import dequantize
from tallow._torch import declare_op

ACTIVATION_MAX = 127
_LEAST_SCALE = 1e-37  # so that a row of zeros has a finite inverse


def _round_activations(x: Tensor, block: int) -> Tensor:
    """Rounds to symmetric int8, and gives float32 again.

    Each `block` elements of the last dim have a scale, or all of them if it is 0. A block that has
    a NaN or an infinity becomes all NaN.
    """
    *rows, width = x.shape
    block = min(block or width, width)
    padding, is_split = -width % block, block < width
    blocks = x.float()
    if padding:
        blocks = nn.functional.pad(blocks, (0, padding))
    if is_split:
        blocks = blocks.reshape(*rows, (width + padding) // block, block)
    peak = blocks.abs().amax(-1, keepdim=True)
    # The second term turns an infinity into a NaN, so that the codes of its block do not matter.
    scale = peak * (1 / ACTIVATION_MAX) + (peak - peak)
    codes = (blocks * scale.clamp(min=_LEAST_SCALE).reciprocal()).round().to(torch.int8)
    if is_split:
        codes, scale = codes.flatten(-2), scale.squeeze(-1)
    if padding:
        codes = codes[..., :width]
    settings = [1] * len(rows) + [block], -ACTIVATION_MAX, ACTIVATION_MAX, torch.float32
    rounded: Tensor = dequantize(codes, scale, None, None, *settings)
    return rounded


def _transform_channels(x: Tensor, scale: Tensor | None, rotation: Tensor) -> Tensor:
    """Scales the last dim, and multiplies each of its blocks by a matrix, in float32.

    Zeros fill the last block.
    """
    x = x.float().contiguous()
    x = x if scale is None else x * scale
    size = len(rotation)
    if padding := -x.shape[-1] % size:
        x = nn.functional.pad(x, (0, padding))
    return (x.reshape(x.numel() // size, size) @ rotation).reshape(x.shape)


def _planes(bits: int) -> list[int]:
    """A code is split into fields whose widths divide a byte, from its lowest bits up."""
    return [width for width in (4, 2, 1) if bits & width]


def pack_codes(codes: Tensor, bits: int, least: int) -> Tensor:
    """Gives `bits` bits, from 1 to 7, to each code less `least`. Each row is packed alone."""
    rest = codes.view(torch.uint8) - least % 256
    planes = []
    for width in _planes(bits):
        count = 8 // width
        fields = nn.functional.pad(rest & (1 << width) - 1, (0, -codes.shape[-1] % count))
        parts = fields.chunk(count, -1)
        planes.append(sum((x << i * width for i, x in enumerate(parts[1:], 1)), parts[0]))
        rest = rest >> width
    return torch.cat(planes, -1)


def _unpack_codes(packed: Tensor, bits: int, least: int, length: int) -> Tensor:
    """Undoes `pack_codes` for rows of `length` codes. They are int8 if `least` is negative."""
    codes, start, shift = None, 0, 0
    for width in _planes(bits):
        size = -(-length * width // 8)
        shifts = torch.arange(0, 8, width, dtype=torch.uint8, device=packed.device)
        fields = packed[..., None, start : start + size] >> shifts[:, None]
        field = (fields & (1 << width) - 1).flatten(-2)[..., :length]
        codes = field if codes is None else codes | field << shift
        start, shift = start + size, shift + width
    assert codes is not None
    return (codes.to(torch.int8) if least < 0 else codes) + least


def _like_transformed(x: Tensor, _scale: Tensor | None, rotation: Tensor) -> Tensor:
    padding = -x.shape[-1] % len(rotation)
    return x.new_empty(*x.shape[:-1], x.shape[-1] + padding, dtype=torch.float32)


def _keep_transform(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, ctx.scale, ctx.rotation = inputs
    ctx.width = x.shape[-1]


def _transform_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    gradient = _transform_channels(gradient, None, ctx.rotation.T)[..., : ctx.width]
    return gradient if ctx.scale is None else gradient * ctx.scale, None, None


def _like_codes(packed: Tensor, _bits: int, least: int, length: int) -> Tensor:
    dtype = torch.int8 if least < 0 else torch.uint8
    return packed.new_empty(*packed.shape[:-1], length, dtype=dtype)


round_activations = declare_op(
    "round_activations", "Tensor x, int block", lambda x, _: x.new_empty(x.shape, dtype=torch.float)
)
transform_channels = declare_op(
    "transform_channels", "Tensor x, Tensor? scale, Tensor rotation", _like_transformed
)
unpack_codes = declare_op(
    "unpack_codes", "Tensor packed, int bits, int least, int length", _like_codes
)
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    round_activations: _round_activations,
    transform_channels: _transform_channels,
    unpack_codes: _unpack_codes,
}

for _op, _kernel in DECOMPOSITIONS.items():
    torch.library.register_kernel(_op, ("cpu", "cuda"), _kernel)
torch.library.register_autograd(
    transform_channels, _transform_gradient, setup_context=_keep_transform
)
# The gradient goes straight through the rounding.
torch.library.register_autograd(round_activations, lambda _, gradient: (gradient, None))
