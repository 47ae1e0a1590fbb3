"""The kinds of leaf among a call's arguments. Each checks a value, and adapts it to the code."""

from typing import Any, NamedTuple

import numpy as np

from tallow_runtime._bindings import abi, dlpack
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.runtime import Port
from tallow_runtime._call import arrays
from tallow_runtime._call.nesting import Name
from tallow_runtime.errors import ArgumentError

OMITTED = object()


class Storage(NamedTuple):
    """Where an array must lie in its memory, for a program whose meaning depends on that."""

    strides: tuple[int, ...] | None  # None for any array that is dense in `order`
    offset: int | None
    extent: int | None  # if set, the code takes this many elements of the memory itself
    order: tuple[int, ...] | None


class Parameter(NamedTuple):
    port: Port  # as the model has it
    code_dtype: abi.DType  # which in old modules is signed where the model's is not
    is_written: bool
    storage: Storage | None = None
    is_signless: bool = False  # as IR's i8 is, which also takes uint8

    def array(self, value: Any) -> Array:
        if self.port.is_scalar and isinstance(value, np.generic):
            value = value.item()
        if self.port.is_scalar and isinstance(value, int | float | complex):
            value = arrays.from_number(value, self.port)
        if self.is_signless and arrays.is_tensor(value):
            array, dtype = arrays.view_of(self.port.name, value)
            value = array.view(np.int8) if dtype == "uint8" else value
        return arrays.checked(value, self.port, is_written=self.is_written)

    def describe(self, array: Array) -> dlpack.Tensor:
        if not self.storage:
            return dlpack.describe(array, self.code_dtype)
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        offset = array.ctypes.data - base.ctypes.data
        self._check_storage(array, base, offset, self.storage)
        if self.storage.extent is not None:
            memory = base.ravel("K").view(array.dtype)
            return dlpack.describe(memory[: self.storage.extent], self.code_dtype)
        tensor = dlpack.describe(array, self.code_dtype)
        tensor.data, tensor.byte_offset = base.ctypes.data, offset
        return tensor

    def _check_storage(self, array: Array, base: Array, offset: int, storage: Storage) -> None:
        strides = tuple(x // array.itemsize for x in array.strides)
        if storage.strides is None:
            matches = array.transpose(storage.order or range(array.ndim)).flags.c_contiguous
        else:
            dims = zip(array.shape, strides, storage.strides, strict=True)
            matches = all(step == wanted for size, step, wanted in dims if size > 1)
        held = base.nbytes // array.itemsize if base.flags.forc else 0
        start = offset // array.itemsize
        if not matches or storage.offset not in (None, start) or held < (storage.extent or 0):
            raise ArgumentError(
                f"argument '{self.port.name}' has strides {strides} and offset {start} in a memory "
                f"of {held} elements, but the program depends on its layout in memory, so that of "
                "the example was expected"
            )


class Constant(NamedTuple):
    """An argument whose value is part of the compiled code."""

    name: str
    value: Any

    def check(self, value: Any) -> None:
        # Comparing the spellings tells 1 from True and 0.0 from -0.0, and matches NaN with NaN.
        spell = str if isinstance(self.value, Name) else repr
        if value is not OMITTED and spell(value) != spell(self.value):
            raise ArgumentError(
                f"argument '{self.name}' is {value!r}, but {self.value!r} was expected: "
                "the example's value is part of the compiled code"
            )


class SparseMatrix(NamedTuple):
    """It comes as one of SciPy's, and goes to the code as its indices, values and dynamic sizes."""

    name: str
    shape: tuple[int, ...]
    format: str
    index_dtype: str

    def split(self, value: Any) -> list[Any]:
        # SciPy has no matrix of blocks by columns, but that is the transpose of one by rows.
        wanted = "bsr" if self.format == "bsc" else self.format
        if getattr(value, "format", None) != wanted or not arrays.fits(value.shape, self.shape):
            raise ArgumentError(
                f"argument '{self.name}' must be SciPy's {wanted} of shape {list(self.shape)}"
            )
        sizes = [y for x, y in zip(self.shape, value.shape, strict=True) if x == abi.DYNAMIC]
        matrix = value.T if self.format == "bsc" else value
        values = matrix.data.transpose(0, 2, 1) if self.format == "bsc" else matrix.data
        values = values.ravel() if values.shape[1:] == (1, 1) else values
        if self.format == "coo":
            indices = [np.stack([matrix.row, matrix.col])]
        else:
            indices = [matrix.indptr, matrix.indices]
        # An index that is out of range must not wrap into it.
        most = min(np.iinfo(self.index_dtype).max, np.iinfo(indices[0].dtype).max)
        return [*(x.clip(-1, most).astype(self.index_dtype) for x in indices), values, *sizes]


class Size(NamedTuple):
    """A dynamic size of an argument, or the argument itself if `dim` is None."""

    name: str
    leaf: int
    dim: int | None
    symbol: str
    lowest: int
    highest: float

    def __str__(self) -> str:
        return self.name if self.dim is None else f"{self.name}.shape[{self.dim}]"

    def check(self, leaf: Any, known: dict[str, tuple["Size", int]]) -> None:
        """`known` gathers the first size that has each symbol."""
        value = int(leaf if self.dim is None else leaf.shape[self.dim])
        first, expected = known.setdefault(self.symbol, (self, value))
        if value != expected:
            fault = f"{first} = {expected}"
        elif value < self.lowest:
            fault = f"at least {self.lowest}"
        elif value > self.highest:
            fault = f"at most {self.highest}"
        else:
            return
        raise ArgumentError(f"argument '{self.name}': {self} is {value}, but {fault} was expected")
