"""Loads generated code and calls it with PyTorch's tensors, through the runtime's binding."""

import contextlib
import ctypes
import functools
import mmap
import os
import struct
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from tallow._bindings import abi, cuda, process
from tallow.errors import ArgumentError, DeviceError, Error
from tallow_runtime._bindings import callbacks, dlpack
from tallow_runtime._bindings import runtime as binding
from tallow_runtime._bindings.runtime import Port, check, library

_CPU = torch.device("cpu")
# PyTorch's default, as far as can be told. A count above the machine's CPUs was the user's choice.
_PYTORCHS_THREADS = min(torch.get_num_threads(), os.cpu_count() or 1)

# One call's C structures lie in one array of words: the inputs, the results, then the options.
TENSOR_WORDS = ctypes.sizeof(abi.Tensor) // 8
_OPTION_WORDS = 7
OBSERVER_WORD = 3
_ON_DEVICE_WORD, _STREAM_WORD = 5, 6  # the first has `device_index` in its upper half
_SIZES_OFFSET = abi.Tensor.sizes.offset

_HUGE_PAGE = 2 << 20
_madvise = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, c_int)(("madvise", ctypes.CDLL(None)))


class _LoadOptions(ctypes.Structure):
    _fields_ = (
        ("threads", c_int),
        ("interfaces", c_char_p),
        ("state", POINTER(abi.Weight)),
        ("state_count", c_int64),
    )


# The library readies OpenMP's threads for a fork, PyTorch's too, so it is loaded ahead of any.
with contextlib.suppress(Error):
    library()


@functools.cache
def _default_threads() -> int:
    return min(_PYTORCHS_THREADS, int(library().tallow_default_threads()))


def thread_count() -> int:
    """PyTorch's count. Its default knows nothing of a container's quota, so that one is capped.

    Every call asks for it, so this is also where a daemon thread stops when Python exits.
    """
    if process.is_exiting:
        process.hold_daemon()
    count = torch.get_num_threads()
    return _default_threads() if count == _PYTORCHS_THREADS else count


def _allocate_result(
    relay: callbacks.Relay, results: list[Any], devices: list[torch.device], _: None
) -> None:
    """A dtype among the results is replaced with a new tensor."""
    position, result = relay.position, relay.result[0]
    if isinstance(results[position], torch.dtype):
        results[position] = _empty(result.sizes[: result.rank], results, devices, position)
    # An empty tensor has no address, but null would mean that memory ran out.
    relay.memory = results[position].data_ptr() or abi.ALIGNMENT


def _empty(
    shape: Sequence[int], dtypes: list[Any], devices: list[torch.device], position: int
) -> torch.Tensor:
    try:
        result = torch.empty(shape, dtype=dtypes[position], device=devices[position])
    except RuntimeError as error:
        if type(error) not in (RuntimeError, torch.OutOfMemoryError):  # from a signal's handler
            raise
        raise MemoryError(f"out of memory for result {position}") from error
    prefer_huge_pages(result)
    return result


def prefer_huge_pages(result: torch.Tensor) -> None:
    """Faulting new memory in page by page can take several times as long as filling it."""
    if result.nbytes < 2 * _HUGE_PAGE or not result.is_cpu:
        return
    start = -(-result.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    length = (result.data_ptr() + result.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
    _madvise(start, length, mmap.MADV_HUGEPAGE)


@dataclass(frozen=True)
class TensorInfo:
    """A `Port` with PyTorch's dtype."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_scalar: bool

    @classmethod
    def of(cls, port: Port) -> "TensorInfo":
        return cls(port.name, getattr(torch, port.dtype.name), port.shape, port.is_scalar)

    def words(self) -> list[int]:
        """A TallowTensor without data."""
        padding = [0] * (abi.MAX_RANK - len(self.shape))
        return [0, abi.DTYPE_CODES[self.dtype], len(self.shape), *self.shape, *padding]


class Module(binding.Module):
    """Can also be made from code that was never saved."""

    @classmethod
    def from_code(cls, path: Path, weights: Sequence[abi.Weight]) -> Self:
        """The module makes its own copy of the weights."""
        array = (abi.Weight * len(weights))(*weights)
        arguments = os.fsencode(path), array, len(weights), thread_count()
        return cls(functools.partial(library().tallow_module_load, *arguments))

    def share(self, **options: Any) -> Self:
        """The same code and constants, with the interfaces and the state that `options` give."""
        given = _LoadOptions(thread_count(), **options)
        return self._with_options(library().tallow_module_share_sized, self.handle, given)


class Context(binding.Context):
    """Copies its state to and from tensors."""

    module: Module

    def read_tensor(self, name: str) -> torch.Tensor:
        info = TensorInfo.of(self.module.state[name])
        tensor = torch.empty(info.shape, dtype=info.dtype, device=_CPU)
        self.read(name, dlpack.in_capsule(torch.to_dlpack(tensor)))
        return tensor

    def write_tensor(self, name: str, tensor: torch.Tensor) -> None:
        self.write(name, dlpack.in_capsule(torch.to_dlpack(abi.dense_weight(tensor))))


class Function:
    """One function of a module. It takes dense tensors that match `inputs`, and checks nothing.

    The state in the context is not among the inputs, and a result that only replaces that state
    may come back as no tensor.
    """

    def __init__(self, module: Module, name: str, context: Context | None = None) -> None:
        self.module, self._context = module, context or Context(module)
        self.name = name
        self._position = module.names.index(name)
        main = module.functions[self._position].main
        inputs = [TensorInfo.of(Port.read(x)) for x in main.inputs[: main.input_count]]
        self.results = results = [
            TensorInfo.of(Port.read(x)) for x in main.results[: main.result_count]
        ]
        bindings = module.interfaces.get(name, {}).get("inputs", [])
        state = {i: x.get("update") for i, x in enumerate(bindings) if x.get("state")}
        given = [i for i in range(len(inputs)) if i not in state]
        self._seeded = module.signature(self._position).is_seeded
        self.inputs = [inputs[i] for i in (given[:-1] if self._seeded else given)]

        words = [word for info in inputs + results for word in info.words()]
        allocator = ctypes.cast(library().tallow_relay_allocation, c_void_p)
        words += [0, allocator.value or 0] + [0] * (_OPTION_WORDS - 2)
        self._frame_type = c_int64 * len(words)
        self._template = bytes(self._frame_type(*words))
        self._results_at = len(inputs) * TENSOR_WORDS
        self._options_at = len(words) - _OPTION_WORDS
        self._input_count = len(inputs)
        self._input_words = [i * TENSOR_WORDS for i in given]
        self._dynamic_inputs = [
            (i, 8 * word + _SIZES_OFFSET, struct.Struct(f"{len(info.shape)}q"))
            for i, (word, info) in enumerate(zip(self._input_words, self.inputs, strict=False))
            if abi.DYNAMIC in info.shape
        ]
        self._dtypes = [info.dtype for info in results]
        self._static_results = [
            (i, self._results_at + i * TENSOR_WORDS, info.shape)
            for i, info in enumerate(results)
            if abi.DYNAMIC not in info.shape and i not in state.values()
        ]
        self._call: Callable[..., Any] = library().tallow_context_call_sized
        self._on_cpu = [_CPU] * len(results)
        self.takes_cuda = module.target == "cuda"
        self.is_pure = not state and not self._seeded
        self.is_plain = module.target == "cpu" and self.is_pure

    def new_frame(self) -> Any:
        return self._frame_type.from_buffer_copy(self._template)

    def arguments_for(self, frame: Any) -> tuple[Any, ...]:
        """Those of `tallow_context_call_sized`."""
        base = ctypes.addressof(frame)
        results, options = base + 8 * self._results_at, base + 8 * self._options_at
        handle, count = self._context.handle, self._input_count
        return handle, self._position, base, count, results, options, 8 * _OPTION_WORDS

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        frame = self.new_frame()
        devices = self._on_cpu
        if self.takes_cuda and (gpu := next((x.device for x in inputs if x.is_cuda), None)):
            inputs, devices = self._move_to(gpu, inputs, frame)
        if self._seeded:
            inputs = [*inputs, torch.empty((), dtype=torch.int64, device=_CPU).random_()]
        for word, tensor in zip(self._input_words, inputs, strict=True):
            frame[word] = abi.address_of(tensor)
        for i, offset, sizes in self._dynamic_inputs:
            sizes.pack_into(frame, offset, *inputs[i].shape)

        results: list[Any] = self._dtypes.copy()
        for i, word, shape in self._static_results:
            results[i] = tensor = _empty(shape, results, devices, i)
            frame[word] = tensor.data_ptr() or abi.ALIGNMENT  # null would ask for memory
        frame[self._options_at] = thread_count()
        check(self._run(frame, results, devices))
        return results

    def _run(self, frame: Any, results: list[Any], devices: list[torch.device]) -> int:
        if len(self._static_results) == len(results):
            return int(self._call(*self.arguments_for(frame)))
        return self._run_with(callbacks.Relay(), frame, results, devices)

    def _run_with(
        self, relay: callbacks.Relay, frame: Any, results: list[Any], devices: list[torch.device]
    ) -> int:
        allocate = functools.partial(_allocate_result, relay, results, devices)
        with callbacks.Guarded(allocate) as generator:
            frame[self._options_at + 2] = relay.connect(generator)
            return int(self._call(*self.arguments_for(frame)))

    def _move_to(
        self, gpu: torch.device, inputs: list[torch.Tensor], frame: Any
    ) -> tuple[list[torch.Tensor], list[torch.device]]:
        """Sets a call up for that GPU. Gives its inputs, and the device of each result."""
        if other := next((x.device for x in inputs if x.is_cuda and x.device != gpu), None):
            raise ArgumentError(f"the arguments are on both {gpu} and {other}")
        if (
            self._seeded
            and torch.cuda.is_initialized()
            and torch.cuda.is_current_stream_capturing()
        ):
            raise DeviceError(
                "a call with random ops cannot be captured, since each replay would give the same "
                "numbers: call it outside torch.cuda.graph"
            )
        frame[self._options_at + _ON_DEVICE_WORD] = 1 | gpu.index << 32
        frame[self._options_at + _STREAM_WORD] = cuda.current_stream(gpu)
        pairs = zip(inputs, self.inputs, strict=True)
        inputs = [x.to(_CPU if info.is_scalar else gpu) for x, info in pairs]
        return inputs, [_CPU if info.is_scalar else gpu for info in self.results]
