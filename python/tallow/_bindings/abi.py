"""The types of include/tallow/abi.h, in PyTorch's terms."""

import operator
from collections.abc import Callable, Mapping
from ctypes import c_int64
from typing import Any

import torch

import tallow_native
from tallow.errors import CompileError
from tallow_runtime._bindings import abi
from tallow_runtime._bindings.abi import (  # noqa: F401 - The package takes them from here.
    ALIGNMENT,
    DYNAMIC,
    MAX_RANK,
    Launch,
    Tensor,
    Weight,
    decode_name,
    encode_name,
    encode_path,
    encode_text,
)

BUILD = tallow_native.PREFIX

# In the order of TallowDType.
DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, dtype.name) for dtype in abi.DTYPES)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}

# For reading a tensor. `data_ptr()` would count as a write to it.
address_of: Callable[[torch.Tensor], int] = operator.methodcaller("const_data_ptr")


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy if its memory does not hold its values in row-major order."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def dense_weight(tensor: torch.Tensor) -> torch.Tensor:
    """Modules take their weights from the CPU, whichever device they run on."""
    return dense(tensor.cpu() if tensor.is_cuda else tensor)


def describe_weight(name: str, tensor: torch.Tensor) -> Weight:
    """Points at a dense tensor, which the caller keeps alive."""
    if tensor.is_meta:
        raise CompileError(f"the weight '{name}' is on meta: use tallow.compile_checkpoint")
    if not tensor.is_cpu:
        raise CompileError(f"the weight '{name}' is on {tensor.device}, not on the CPU or CUDA")
    if tensor.dtype not in DTYPE_CODES or tensor.dim() > MAX_RANK:
        raise CompileError(f"the weight '{name}' has an unsupported dtype or rank")
    sizes = (c_int64 * MAX_RANK)(*tensor.shape)
    code = DTYPE_CODES[tensor.dtype]
    return Weight(encode_name(name), Tensor(address_of(tensor), code, tensor.dim(), sizes))


def describe_weights(tensors: Mapping[str, torch.Tensor]) -> Any:
    """An array, which keeps the dense tensors alive."""
    array: Any = (Weight * len(tensors))(*map(describe_weight, tensors, tensors.values()))
    array.tensors = tensors
    return array
