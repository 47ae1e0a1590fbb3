"""Binds include/tallow/runtime.h, and declares the functions of saving.h."""

import ctypes
import functools
import json
import os
import struct
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tallow import abi, cuda
from tallow.errors import ArgumentError, DeviceError, ExecutionError, FileError, ModuleError

_PROTOTYPES = {
    "tallow_last_error": (c_char_p,),
    "tallow_module_load": (c_int, c_char_p, POINTER(abi.Weight), c_int64, c_int, POINTER(c_void_p)),
    "tallow_module_open": (c_int, c_char_p, POINTER(c_void_p)),
    "tallow_module_free": (None, c_void_p),
    "tallow_module_target": (c_char_p, c_void_p),
    "tallow_module_start": (c_int, c_void_p, c_void_p, POINTER(c_char_p)),
    "tallow_module_library": (POINTER(abi.Library), c_void_p),
    "tallow_module_call": (c_int, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_void_p),
    "tallow_module_interfaces": (c_char_p, c_void_p),
    "tallow_module_save": (c_int, c_void_p, c_char_p, c_void_p),
    "tallow_save_code": (c_int, c_char_p, POINTER(abi.Weight), c_int64, c_char_p, c_void_p),
    "tallow_checkpoint_open": (c_int, c_char_p, POINTER(c_void_p)),
    "tallow_checkpoint_free": (None, c_void_p),
    "tallow_checkpoint_weights": (POINTER(abi.Weight), c_void_p, POINTER(c_int64)),
}

# By TallowStatus.
_EXCEPTIONS = {
    1: ArgumentError,
    2: ModuleError,
    3: MemoryError,
    4: ExecutionError,
    5: FileError,
    7: DeviceError,
}

_SEED = "tallow.seed"
_CPU = torch.device("cpu")

# One call's C structures lie in one array of words: the inputs, the results, then the options.
TENSOR_WORDS = ctypes.sizeof(abi.Tensor) // 8
_OPTION_WORDS = 7
_ON_DEVICE_WORD, _STREAM_WORD = 5, 6  # the first has `device_index` in its upper half
_SIZES_OFFSET = abi.Tensor.sizes.offset


@functools.cache
def library() -> ctypes.CDLL:
    return abi.open_library("libTallowRuntime.so", _PROTOTYPES)


def check(status: int) -> None:
    """Raises the exception for a TallowStatus, unless it is TALLOW_OK."""
    if status:
        raise _EXCEPTIONS[status](library().tallow_last_error().decode(errors="replace"))


def _allocate_result(user: Any, position: int, description: Any) -> int | None:
    """`*user` has the results and their devices. A dtype there is replaced with a new tensor."""
    (results, devices), result = user[0], description[0]
    if isinstance(results[position], torch.dtype):
        try:
            sizes = result.sizes[: result.rank]
            results[position] = torch.empty(
                sizes, dtype=results[position], device=devices[position]
            )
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
    is_scalar: bool

    @classmethod
    def read(cls, port: abi.Port) -> "Port":
        shape = tuple(port.sizes[: port.rank])
        return cls(abi.decode_name(port.name), abi.DTYPES[port.dtype], shape, bool(port.is_scalar))

    def words(self) -> list[int]:
        """A TallowTensor without data."""
        padding = [0] * (abi.MAX_RANK - len(self.shape))
        return [0, abi.DTYPE_CODES[self.dtype], len(self.shape), *self.shape, *padding]


class Module:
    """Loaded code, with its constants and its state."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle
        weakref.finalize(self, library().tallow_module_free, handle)
        self.target: str = library().tallow_module_target(handle).decode()
        code = library().tallow_module_library(handle).contents
        self.functions: list[abi.Function] = code.functions[: code.function_count]
        self.names = [abi.decode_name(function.name) for function in self.functions]
        # From the manifest, by function. A module that was not loaded from a folder has none.
        self.interfaces: dict[str, Any] = json.loads(library().tallow_module_interfaces(handle))
        self.foreign_code: abi.ForeignCode | None = None  # is saved in place of the loaded code

    @classmethod
    def from_code(cls, path: Path, weights: Sequence[abi.Weight]) -> "Module":
        """The module makes its own copy of the weights."""
        handle = c_void_p()
        array = (abi.Weight * len(weights))(*weights)
        threads = torch.get_num_threads()
        check(library().tallow_module_load(os.fsencode(path), array, len(weights), threads, handle))
        return cls(handle)

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> "Module":
        handle = c_void_p()
        check(library().tallow_module_open(os.fsencode(folder), handle))
        return cls(handle)

    def device_name(self) -> str:
        name = c_char_p()
        check(library().tallow_module_start(self.handle, None, name))
        return (name.value or b"").decode(errors="replace")


class Function:
    """One function of a module. It takes dense tensors that match `inputs`, and checks nothing.

    The state that a loaded module keeps is not among the inputs, and a result that only replaces
    that state may come back as no tensor.
    """

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self._position = module.names.index(name)
        main = module.functions[self._position].main
        inputs = [Port.read(port) for port in main.inputs[: main.input_count]]
        self.results = results = [Port.read(port) for port in main.results[: main.result_count]]
        bindings = module.interfaces.get(name, {}).get("inputs", [])
        state = {i: binding["update"] for i, binding in enumerate(bindings) if binding.get("state")}
        given = [i for i in range(len(inputs)) if i not in state]
        self._seeded = bool(inputs) and inputs[-1].name == _SEED
        self.inputs = [inputs[i] for i in (given[:-1] if self._seeded else given)]

        words = [word for port in inputs + results for word in port.words()]
        words += [0, ctypes.cast(_ALLOCATOR, c_void_p).value or 0] + [0] * (_OPTION_WORDS - 2)
        self._frame_type = c_int64 * len(words)
        self._template = bytes(self._frame_type(*words))
        self._results_at = len(inputs) * TENSOR_WORDS
        self._options_at = len(words) - _OPTION_WORDS
        self._input_count = len(inputs)
        self._input_words = [i * TENSOR_WORDS for i in given]
        self._dynamic_inputs = [
            (i, 8 * word + _SIZES_OFFSET, struct.Struct(f"{len(port.shape)}q"))
            for i, (word, port) in enumerate(zip(self._input_words, self.inputs, strict=False))
            if abi.DYNAMIC in port.shape
        ]
        self._dtypes = [port.dtype for port in results]
        self._static_results = [
            (i, self._results_at + i * TENSOR_WORDS, port.shape)
            for i, port in enumerate(results)
            if abi.DYNAMIC not in port.shape and i not in state.values()
        ]
        self._call = library().tallow_module_call
        self._on_cpu = [_CPU] * len(results)
        self.takes_cuda = module.target == "cuda"
        self.is_plain = module.target == "cpu" and not state and not self._seeded

    def new_frame(self) -> Any:
        return self._frame_type.from_buffer_copy(self._template)

    def arguments_for(self, frame: Any) -> tuple[Any, ...]:
        """Those of `tallow_module_call`."""
        base = ctypes.addressof(frame)
        results, options = base + 8 * self._results_at, base + 8 * self._options_at
        return self.module.handle, self._position, base, self._input_count, results, options

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        frame = self.new_frame()
        devices = self._on_cpu
        if self.takes_cuda and (gpu := next((x.device for x in inputs if x.is_cuda), None)):
            inputs, devices = self._move_to(gpu, inputs, frame)
        if self._seeded:
            inputs = [*inputs, torch.empty((), dtype=torch.int64, device=_CPU).random_()]
        for word, tensor in zip(self._input_words, inputs, strict=True):
            frame[word] = tensor.data_ptr()
        for i, offset, sizes in self._dynamic_inputs:
            sizes.pack_into(frame, offset, *inputs[i].shape)

        results: list[Any] = self._dtypes.copy()
        for i, word, shape in self._static_results:
            try:
                results[i] = tensor = torch.empty(shape, dtype=results[i], device=devices[i])
            except RuntimeError as error:
                raise MemoryError(f"out of memory for result {i}") from error
            frame[word] = tensor.data_ptr()
        user = ctypes.py_object((results, devices))
        frame[self._options_at] = torch.get_num_threads()
        frame[self._options_at + 2] = ctypes.addressof(user)

        check(self._call(*self.arguments_for(frame)))
        return results

    def _move_to(
        self, gpu: torch.device, inputs: list[torch.Tensor], frame: Any
    ) -> tuple[list[torch.Tensor], list[torch.device]]:
        """Sets a call up for that GPU. Gives its inputs, and the device of each result."""
        if other := next((x.device for x in inputs if x.is_cuda and x.device != gpu), None):
            raise ArgumentError(f"the arguments are on both {gpu} and {other}")
        frame[self._options_at + _ON_DEVICE_WORD] = 1 | gpu.index << 32
        frame[self._options_at + _STREAM_WORD] = cuda.current_stream(gpu)
        pairs = zip(inputs, self.inputs, strict=True)
        inputs = [x.to(_CPU if port.is_scalar else gpu) for x, port in pairs]
        return inputs, [_CPU if port.is_scalar else gpu for port in self.results]
