"""Opens the C libraries, and mirrors the types of include/tallow/abi.h."""

import ctypes
import operator
import os
import reprlib
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from typing import Any

import torch

import tallow_native
from tallow.errors import ArgumentError, CompileError, Error

BUILD = tallow_native.PREFIX
MAX_RANK = 16
ALIGNMENT = 64
DYNAMIC = -1

# In the order of TallowDType.
DTYPES = (
    torch.bool,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int64),
        ("rank", c_int64),
        ("sizes", c_int64 * MAX_RANK),
    )


class Weight(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", Tensor))


class ForeignCode(ctypes.Structure):
    _fields_ = (("path", c_char_p), ("architecture", c_char_p), ("cpu_features", c_char_p))


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int64),
        ("rank", c_int64),
        ("sizes", POINTER(c_int64)),
        ("is_scalar", c_int64),
        ("overwrites", c_int64),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("source", c_char_p),
        ("output_count", c_int64),
        ("outputs", c_void_p),
    )


class Routine(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("arena_bytes", c_int64),
        ("input_count", c_int64),
        ("inputs", POINTER(Port)),
        ("result_count", c_int64),
        ("results", POINTER(Port)),
        ("launch_count", c_int64),
        ("launches", POINTER(Launch)),
    )


class Function(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("prepare", Routine), ("main", Routine))


class Library(ctypes.Structure):
    _fields_ = (
        ("abi_version", c_int64),
        ("function_count", c_int64),
        ("functions", POINTER(Function)),
    )


# For reading a tensor. `data_ptr()` would count as a write to it.
address_of: Callable[[torch.Tensor], int] = operator.methodcaller("const_data_ptr")


def open_library(name: str, prototypes: Mapping[str, tuple[Any, ...]]) -> ctypes.CDLL:
    """Loads one of Tallow's libraries. A prototype is the result type, then the argument types."""
    try:
        library = tallow_native.open_library(name)
    except OSError as error:
        raise Error(str(error)) from error
    for symbol, (result, *arguments) in prototypes.items():
        if not hasattr(library, symbol):
            raise Error(f"{name} is older than this Python package: build Tallow again")
        function = getattr(library, symbol)
        function.restype, function.argtypes = result, arguments
    return library


def encode_name(name: str) -> bytes:
    """A name in IR may be any bytes, whatever the locale."""
    return name.encode(errors="surrogateescape")


def decode_name(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def encode_text(text: object) -> bytes:
    """What C cannot take is escaped, so that it is refused as an unknown name."""
    return str(text).replace("\0", "\\0").encode(errors="backslashreplace")


def encode_path(path: str | os.PathLike[str], argument: str) -> bytes:
    """C would take a null character for the path's end."""
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError):
        encoded = b""
    if not encoded or b"\0" in encoded:
        raise ArgumentError(f"`{argument}` must be a path, not {reprlib.repr(path)}")
    return encoded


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
