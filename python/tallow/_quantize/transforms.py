"""Finds a basis for a layer's inputs in which one scale suits a whole row.

A few channels of a transformer's activations are far larger than the rest. Scaling shares that
between the activations and the weights, and a rotation then spreads it over a block of channels.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tallow._quantize.rounding import row_chunks
from tallow._quantize.weights import ChannelTransform

ROTATION = 32  # channels. With 16 the error is a quarter larger, and 64 gain nothing.
# Times a typical channel's. One that was quiet on the samples may not be on other inputs.
_LEAST_ENERGY, _LEAST_COLUMN = 0.25, 0.01


def hadamard(device: torch.device) -> Tensor:
    pair = torch.tensor([[1, 1], [1, -1]], dtype=torch.float32, device=device)
    return functools.reduce(torch.kron, [pair] * (ROTATION.bit_length() - 1)) / math.sqrt(ROTATION)


def _relative(energy: Tensor, least: float) -> Tensor:
    typical = energy[energy > 0].median().nan_to_num(1)
    return (energy / typical).clamp(min=least)


def equalizing_scale(energy: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Makes each channel as large in the inputs as it is in the matrices' normalised rows."""
    columns = torch.zeros_like(energy)
    for rows in (x.float() for matrix in matrices for x in row_chunks(matrix)):
        columns += (rows / rows.norm(dim=1, keepdim=True)).nan_to_num_(0, 0, 0).square_().sum(0)
    scale = (_relative(columns, _LEAST_COLUMN) / _relative(energy, _LEAST_ENERGY)) ** 0.25
    # With one sign, what all channels have in common would be rotated into a single one.
    coins = torch.randint(2, scale.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return scale * (1 - 2 * coins.to(scale))


def importance(transform: ChannelTransform, energy: Tensor) -> Tensor:
    """The relative energies of the transformed inputs, if the channels are independent."""
    energy = _relative(
        energy if transform.scale is None else energy * transform.scale**2, _LEAST_COLUMN
    )
    blocks = torch.nn.functional.pad(energy, (0, -len(energy) % ROTATION)).view(-1, ROTATION)
    return blocks.mean(1).repeat_interleave(ROTATION)
