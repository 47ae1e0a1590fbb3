"""Mirrors DLPack's structures, and converts between them and NumPy's arrays without a copy."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

from tallow_runtime._bindings import abi

Array = np.ndarray[Any, Any]

CPU = 1
_READ_ONLY = 1
_DTYPES = {(dtype.dlpack_code, dtype.bits, 1): dtype for dtype in abi.DTYPES}

_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )
    owner: object = None  # keeps the memory alive
    is_read_only = False

    @property
    def dtype(self) -> abi.DType | None:
        return _DTYPES.get((self.code, self.bits, self.lanes))


class _Managed(ctypes.Structure):
    _fields_ = (
        ("tensor", Tensor),
        ("manager", c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, c_void_p)),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


@functools.cache
def numpy_dtype(dtype: abi.DType) -> np.dtype[Any]:
    """NumPy has no bfloat16 and no 8-bit floats, so those are raw bytes."""
    is_missing = dtype.name.startswith(("bfloat", "float8"))
    return np.dtype(f"V{dtype.bits // 8}" if is_missing else dtype.name)


def describe(array: Array, dtype: abi.DType) -> Tensor:
    """The array's strides must be whole elements."""
    sizes = c_int64 * array.ndim
    tensor = Tensor(array.ctypes.data, CPU, 0, array.ndim, dtype.dlpack_code, dtype.bits, 1)
    tensor.shape, tensor.owner = sizes(*array.shape), array
    if not array.flags.c_contiguous:
        tensor.strides = sizes(*(stride // array.itemsize for stride in array.strides))
    return tensor


def in_capsule(capsule: Any) -> Tensor:
    """The capsule is not consumed, so it frees the tensor when the result goes."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        tensor = Tensor.from_address(address)
    else:
        tensor = Tensor.from_address(address + _Versioned.tensor.offset)
        tensor.is_read_only = bool(_Versioned.from_address(address).flags & _READ_ONLY)
    tensor.owner = capsule
    return tensor


class _Memory:
    """The base of an array that lies in a DLPack tensor."""

    def __init__(self, tensor: Tensor) -> None:
        assert tensor.dtype
        dtype, rank = numpy_dtype(tensor.dtype), tensor.ndim
        strides = tensor.strides and tuple(x * dtype.itemsize for x in tensor.strides[:rank])
        # An empty tensor may have no address, but NumPy wants one.
        address = (tensor.data or abi.ALIGNMENT) + tensor.byte_offset
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (address, tensor.is_read_only),
            "shape": tuple(tensor.shape[:rank]),
            "strides": strides or None,
            "typestr": dtype.str,
        }


class _OwnedMemory(_Memory):
    def __init__(self, address: int) -> None:
        managed = _Managed.from_address(address)
        self._free = functools.partial(managed.deleter, address)
        super().__init__(managed.tensor)

    def __del__(self) -> None:
        self._free()


def view(tensor: Tensor) -> Array:
    """For a tensor that is on the CPU, and has one of Tallow's dtypes."""
    return np.asarray(_Memory(tensor))


def adopt(address: int) -> Array:
    """Takes a DLManagedTensor over. It is deleted with the last view of the array."""
    return np.asarray(_OwnedMemory(address))
