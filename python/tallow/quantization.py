"""Makes a copy of a model whose weights are integers."""

import torch
from torch import nn

from tallow._quantize import layers
from tallow._quantize.weights import QuantizedWeight
from tallow.errors import ArgumentError

_BITS_AND_BLOCKS = {"int8": (8, 0), "int4": (4, 64)}


def _round(weight: torch.Tensor, bits: int, block: int) -> QuantizedWeight:
    width, most = weight.shape[1], (1 << bits - 1) - 1
    block = min(block or width, width)
    blocks = nn.functional.pad(weight.detach().float(), (0, -width % block)).unflatten(
        1, (-1, block)
    )
    scale = (blocks.abs().amax(-1, keepdim=True) / most).half()
    codes = (blocks / scale).nan_to_num().round().clamp(-most, most).flatten(1)[:, :width]
    return QuantizedWeight(
        codes.to(torch.int8), scale[..., 0], block_size=[1, block], quant_min=-most, quant_max=most
    )


def quantize(model: nn.Module, dtype: str) -> nn.Module:
    """Gives a copy of the model whose linear layers and embeddings are "int8" or "int4"."""
    if dtype not in _BITS_AND_BLOCKS:
        raise ArgumentError(f"`dtype` must be 'int8' or 'int4', not {dtype!r}")
    bits, block = _BITS_AND_BLOCKS[dtype]
    copy = layers.copy_sharing_tensors(model)
    owners = [x for x in copy.modules() if isinstance(x, nn.Linear | nn.Embedding)]
    weights = {id(x.weight): _round(x.weight, bits, block) for x in owners}
    layers.replace_parameters(copy, weights, block)
    return copy
