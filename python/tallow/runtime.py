"""Binds include/tallow/runtime.h."""

import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tallow import abi
from tallow.errors import ArgumentError, CompileError, ExecutionError

_PROTOTYPES = {
    "tallow_last_error": (c_char_p,),
    "tallow_module_load": (c_int, c_char_p, POINTER(abi.Weight), c_int64, c_int, POINTER(c_void_p)),
    "tallow_module_free": (None, c_void_p),
    "tallow_module_library": (POINTER(abi.Library), c_void_p),
    "tallow_module_call": (c_int, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_void_p),
}

# By TallowStatus.
_EXCEPTIONS = {1: ArgumentError, 2: CompileError, 3: MemoryError, 4: ExecutionError}

_SEED = "tallow.seed"
_CPU = torch.device("cpu")

# One call's C structures lie in one array of words: the inputs, the results, then the options.
_TENSOR_WORDS = ctypes.sizeof(abi.Tensor) // 8
_SIZES_OFFSET = abi.Tensor.sizes.offset


@functools.cache
def _library() -> ctypes.CDLL:
    return abi.open_library("libTallowRuntime.so", _PROTOTYPES)


def _failure(status: int) -> Exception:
    return _EXCEPTIONS[status](_library().tallow_last_error().decode(errors="replace"))


def _allocate_result(user: Any, position: int, description: Any) -> int | None:
    """Replaces the dtype that holds a result's place in the list `*user` with a new tensor."""
    results, result = user[0], description[0]
    if isinstance(results[position], torch.dtype):
        try:
            sizes = result.sizes[: result.rank]
            results[position] = torch.empty(sizes, dtype=results[position], device=_CPU)
        except RuntimeError:
            return None
    # An empty tensor has no address, but null would mean that memory ran out.
    return int(results[position].data_ptr()) or abi.ALIGNMENT


_Allocator = ctypes.CFUNCTYPE(c_void_p, POINTER(ctypes.py_object), c_int64, POINTER(abi.Tensor))
_ALLOCATOR = _Allocator(_allocate_result)


@dataclass(frozen=True)
class Port:
    """An input or a result of a function. A size is `abi.DYNAMIC` where it may vary."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def read(cls, port: abi.Port) -> "Port":
        return cls(port.name.decode(), abi.DTYPES[port.dtype], tuple(port.sizes[: port.rank]))

    def words(self) -> list[int]:
        """A TallowTensor without data."""
        padding = [0] * (abi.MAX_RANK - len(self.shape))
        return [0, abi.DTYPE_CODES[self.dtype], len(self.shape), *self.shape, *padding]


class Module:
    """Loaded code, with its own copy of the weights."""

    def __init__(self, path: Path, weights: Sequence[abi.Weight]) -> None:
        handle = c_void_p()
        array = (abi.Weight * len(weights))(*weights)
        threads = torch.get_num_threads()
        if status := _library().tallow_module_load(
            os.fsencode(path), array, len(weights), threads, handle
        ):
            raise _failure(status)
        self.handle = handle
        weakref.finalize(self, _library().tallow_module_free, handle)
        library = _library().tallow_module_library(handle).contents
        self.functions: list[abi.Function] = library.functions[: library.function_count]
        self.names = [function.name.decode() for function in self.functions]


class Function:
    """One function of a module. It takes dense tensors that match its ports, and checks nothing.

    The ABI's integers have no sign, so `result_types`, as the source spells them, tell uint8.
    """

    def __init__(self, module: Module, name: str, result_types: Sequence[str]) -> None:
        self.result_types = result_types
        self._module = module
        self._position = module.names.index(name)
        main = module.functions[self._position].main
        inputs = [Port.read(port) for port in main.inputs[: main.input_count]]
        results = [Port.read(port) for port in main.results[: main.result_count]]
        self._seeded = bool(inputs) and inputs[-1].name == _SEED
        self.inputs = inputs[:-1] if self._seeded else inputs

        words = [word for port in inputs + results for word in port.words()]
        words += [0, ctypes.cast(_ALLOCATOR, c_void_p).value or 0, 0]
        self._frame_type = c_int64 * len(words)
        self._template = bytes(self._frame_type(*words))
        self._results_at = len(inputs) * _TENSOR_WORDS
        self._options_at = len(words) - 3
        self._dynamic_inputs = [
            (i, 8 * i * _TENSOR_WORDS + _SIZES_OFFSET, struct.Struct(f"{len(port.shape)}q"))
            for i, port in enumerate(inputs)
            if abi.DYNAMIC in port.shape
        ]
        self._dtypes = [
            torch.uint8 if "ui8" in spelling else port.dtype
            for port, spelling in zip(results, result_types, strict=True)
        ]
        self._static_results = [
            (i, self._results_at + i * _TENSOR_WORDS, port.shape)
            for i, port in enumerate(results)
            if abi.DYNAMIC not in port.shape
        ]
        self._call = _library().tallow_module_call

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        if self._seeded:
            inputs = [*inputs, torch.empty((), dtype=torch.int64, device=_CPU).random_()]
        frame = self._frame_type.from_buffer_copy(self._template)
        for i, tensor in enumerate(inputs):
            frame[i * _TENSOR_WORDS] = tensor.data_ptr()
        for i, offset, sizes in self._dynamic_inputs:
            sizes.pack_into(frame, offset, *inputs[i].shape)

        results: list[Any] = self._dtypes.copy()
        for i, word, shape in self._static_results:
            results[i] = tensor = torch.empty(shape, dtype=results[i], device=_CPU)
            frame[word] = tensor.data_ptr()
        user = ctypes.py_object(results)
        frame[self._options_at] = torch.get_num_threads()
        frame[self._options_at + 2] = ctypes.addressof(user)

        base = ctypes.addressof(frame)
        if status := self._call(
            self._module.handle,
            self._position,
            base,
            len(inputs),
            base + 8 * self._results_at,
            base + 8 * self._options_at,
        ):
            raise _failure(status)
        return results
