"""Takes NumPy's arrays and DLPack tensors as arguments, and checks them."""

from typing import Any

import numpy as np

from tallow_runtime._bindings import abi, dlpack
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.runtime import Port
from tallow_runtime.errors import ArgumentError

DTYPES = {dtype.name: dtype for dtype in abi.DTYPES}


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.generic) or hasattr(value, "__dlpack__")


def is_floating(dtype: abi.DType) -> bool:
    return "float" in dtype.name


def spell(port: Port) -> str:
    sizes = ", ".join("?" if size == abi.DYNAMIC else str(size) for size in port.shape)
    return port.dtype.name if port.is_scalar else f"{port.dtype.name}[{sizes}]"


def _capsule(value: Any) -> Any:
    try:
        return value.__dlpack__(max_version=(1, 0))
    except TypeError:  # The protocol asks for this second try, for producers before version 1.
        return value.__dlpack__()


def view_of(name: str, value: Any) -> tuple[Array, str]:
    """The memory of an array or a DLPack tensor, and the name of its dtype."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value), value.dtype.name
    try:
        tensor = dlpack.in_capsule(_capsule(value))
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"argument '{name}' cannot be read through DLPack: {error}") from error
    if tensor.device_type != dlpack.CPU:
        raise ArgumentError(f"argument '{name}' is not on the CPU: copy it there")
    if not tensor.dtype:
        raise ArgumentError(f"argument '{name}' has a dtype that Tallow does not support")
    return dlpack.view(tensor), tensor.dtype.name


def _carries(given: str, dtype: abi.DType) -> bool:
    """A dtype that NumPy lacks may come as its bits."""
    carriers = (f"{kind}{dtype.bits}" for kind in ("void", "int", "uint"))
    return given == dtype.name or (dlpack.numpy_dtype(dtype).kind == "V" and given in carriers)


def fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    pairs = zip(shape, wanted, strict=True)
    return len(shape) == len(wanted) and all(x == y or y == abi.DYNAMIC for x, y in pairs)


def checked(value: Any, port: Port, *, is_written: bool = False) -> Array:
    """The argument's own memory, or a copy if its elements are not as C has them."""

    def mismatch(fault: str) -> ArgumentError:
        expected = f"an array of {spell(port._replace(is_scalar=False))}"
        return ArgumentError(f"argument '{port.name}' {fault}, but {expected} was expected")

    if type(value) is np.ndarray and value.dtype is dlpack.numpy_dtype(port.dtype):
        array = value
    elif not is_tensor(value) or hasattr(value, "hardmask"):  # A masked array would lose its mask.
        raise mismatch(f"is {type(value).__name__}")
    else:
        array, dtype = view_of(port.name, value)
        if not _carries(dtype, port.dtype):
            raise mismatch(f"has dtype {dtype}")
    if array.shape != port.shape and not fits(array.shape, port.shape):
        raise mismatch(f"has shape {list(array.shape)}")
    flags = array.flags
    has_whole_strides = flags.c_contiguous or not any(x % array.itemsize for x in array.strides)
    is_usable = flags.aligned and array.dtype.isnative and has_whole_strides
    if is_written and not (is_usable and flags.writeable and not isinstance(value, np.generic)):
        raise ArgumentError(
            f"argument '{port.name}' is written to, but it is read-only, unaligned or in another "
            "byte order: pass a copy"
        )
    return array if is_usable else array.astype(array.dtype.newbyteorder("="), order="C")


def from_number(value: complex, port: Port) -> Array:
    """A number takes the port's dtype, unless that would change its kind or overflow."""
    dtype = dlpack.numpy_dtype(port.dtype)
    number = np.asarray(value)
    if is_floating(port.dtype) and number.dtype.kind in "biuf":
        return rounded(number, port.dtype)
    if dtype.kind in "iu" and isinstance(value, int):
        if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            raise ArgumentError(f"argument '{port.name}' is {value}, which does not fit {dtype}")
        return np.asarray(value, dtype)
    return number.astype(dtype) if dtype.kind == "c" else number


def numbers_in(array: Array, dtype: str) -> Array:
    """Widens bfloat16, which NumPy cannot compute with."""
    if dtype != "bfloat16":
        return array
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def rounded(array: Array, dtype: abi.DType) -> Array:
    """Converts to a floating dtype, to the nearest value and with ties to even."""
    if dtype.name.startswith("float8"):
        raise ArgumentError(f"NumPy cannot convert to {dtype.name}: pass an array of its bits")
    if dtype.name != "bfloat16":
        return array.astype(dtype.name)
    bits = array.astype(np.float32).view(np.uint32).astype(np.int64)
    nearest = np.where(np.isnan(array), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return nearest.astype(np.uint16).view(dlpack.numpy_dtype(dtype))
