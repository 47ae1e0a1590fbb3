"""Opens the C libraries, and mirrors the types of include/tallow/abi.h."""

import ctypes
import os
import reprlib
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from typing import Any, NamedTuple

from tallow_runtime.errors import ArgumentError, Error

MAX_RANK = 16
ALIGNMENT = 64
DYNAMIC = -1


class DType(NamedTuple):
    name: str  # as PyTorch, NumPy and ml_dtypes spell it
    dlpack_code: int
    bits: int


# In the order of TallowDType.
DTYPES = (
    DType("bool", 6, 8),
    DType("int8", 0, 8),
    DType("int16", 0, 16),
    DType("int32", 0, 32),
    DType("int64", 0, 64),
    DType("float16", 2, 16),
    DType("bfloat16", 4, 16),
    DType("float32", 2, 32),
    DType("float64", 2, 64),
    DType("complex64", 5, 64),
    DType("complex128", 5, 128),
    DType("uint8", 1, 8),
    DType("uint16", 1, 16),
    DType("uint32", 1, 32),
    DType("uint64", 1, 64),
    DType("float8_e4m3fn", 10, 8),
    DType("float8_e5m2", 12, 8),
    DType("float8_e4m3fnuz", 11, 8),
    DType("float8_e5m2fnuz", 13, 8),
    DType("float8_e8m0fnu", 14, 8),
)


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


def open_library(path: str, prototypes: Mapping[str, tuple[Any, ...]]) -> ctypes.CDLL:
    """Loads one of Tallow's libraries. A prototype is the result type, then the argument types."""
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        advice = (
            "" if os.path.exists(path) else ". In a checkout, scripts/setup builds that library"
        )
        raise Error(f"{error}{advice}") from error
    for symbol, (result, *arguments) in prototypes.items():
        if not hasattr(library, symbol):
            raise Error(f"{path} is older than this Python package: build Tallow again")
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
