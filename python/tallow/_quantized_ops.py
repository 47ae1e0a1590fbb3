"""Declares `tallow.dequantize`, which stands for a tensor that is held as integer codes.

lib/Conversion/TorchToLinalg/Quantized/Weights.c lowers it. The kernel here is eager PyTorch's.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tallow._torch import declare_op

_ARGUMENTS = (
    "Tensor codes, Tensor scale, Tensor? zero_point, Tensor? offset, int[] block_size, "
    "int quant_min, int quant_max, ScalarType dtype"
)


def _like_codes(codes: torch.Tensor, *others: Any) -> torch.Tensor:
    return codes.new_empty(codes.shape, dtype=others[6])


dequantize = declare_op("dequantize", _ARGUMENTS, _like_codes)
# The importer writes this for codes whose neighbours 2i and 2i + 1 along `dim` add up to at most
# MAX_PAIR in magnitude. A CPU without dot instructions multiplies those more quickly.
dequantize_paired = declare_op("dequantize_paired", _ARGUMENTS + ", int dim", _like_codes)
MAX_PAIR = 128


def _per_element(parameter: torch.Tensor, shape: torch.Size, block: Sequence[int]) -> torch.Tensor:
    counts = [-(-size // step) if step else 1 for size, step in zip(shape, block, strict=True)]
    if list(parameter.shape) != counts:
        raise ValueError(f"the codes have {counts} blocks, but a parameter is {parameter.shape}")
    parameter = parameter.float()
    for dim, step in enumerate(block):
        if step > 1 and counts[dim] > 1:
            parameter = parameter.repeat_interleave(step, dim).narrow(dim, 0, shape[dim])
    return parameter


def _dequantize(
    codes: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None,
    offset: torch.Tensor | None,
    block_size: Sequence[int],
    _quant_min: int,
    _quant_max: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    values = codes.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if zero_point is not None:
        values -= _per_element(zero_point, codes.shape, block_size)
    values *= _per_element(scale, codes.shape, block_size)
    if offset is not None:
        values += _per_element(offset, codes.shape, block_size)
    return values.to(dtype)


torch.library.register_kernel(dequantize, ("cpu", "cuda"), _dequantize)
torch.library.register_kernel(dequantize_paired, ("cpu", "cuda"), lambda *x: _dequantize(*x[:-1]))
