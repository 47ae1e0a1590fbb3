"""Binds include/tallow/runtime.h, and declares the functions of saving.h."""

import ctypes
import functools
import json
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, Self

from tallow_runtime._bindings import abi, dlpack, lifetimes
from tallow_runtime.errors import (
    ArgumentError,
    DeviceError,
    Error,
    ExecutionError,
    FileError,
    ModuleError,
)

# A wheel has the library inside the package, and a checkout in its build folder. Importing pathlib
# would take as long as a small model's call.
_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_FOLDER = "lib" if os.path.isdir(f"{_PACKAGE}/lib") else "../../build/lib"
LIBRARY_PATH = os.path.normpath(f"{_PACKAGE}/{_FOLDER}/libTallowRuntime.so")


class _Signature(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("input_count", c_int64),
        ("inputs", POINTER(abi.Port)),
        ("is_written", POINTER(c_bool)),
        ("output_count", c_int64),
        ("outputs", POINTER(abi.Port)),
    )


_PROTOTYPES = {
    "tallow_last_error": (c_char_p,),
    "tallow_default_threads": (c_int,),
    "tallow_module_load": (c_int, c_char_p, POINTER(abi.Weight), c_int64, c_int, POINTER(c_void_p)),
    "tallow_module_open_sized": (c_int, c_char_p, c_void_p, POINTER(c_void_p), c_size_t),
    "tallow_module_share_sized": (c_int, c_void_p, c_void_p, POINTER(c_void_p), c_size_t),
    "tallow_module_free": (None, c_void_p),
    "tallow_module_target": (c_char_p, c_void_p),
    "tallow_module_cpu": (c_char_p, c_void_p),
    "tallow_module_cpus": (c_char_p, c_void_p),
    "tallow_module_start": (c_int, c_void_p, c_void_p, POINTER(c_char_p)),
    "tallow_module_library": (POINTER(abi.Library), c_void_p),
    "tallow_module_signature": (POINTER(_Signature), c_void_p, c_int64),
    "tallow_module_interfaces": (c_char_p, c_void_p),
    "tallow_module_state": (POINTER(abi.Port), c_void_p, POINTER(c_int64)),
    "tallow_module_context": (c_void_p, c_void_p),
    "tallow_context_create": (c_int, c_void_p, POINTER(c_void_p)),
    "tallow_context_clone": (c_int, c_void_p, POINTER(c_void_p)),
    "tallow_context_reset": (c_int, c_void_p),
    "tallow_context_free": (None, c_void_p),
    "tallow_context_read": (c_int, c_void_p, c_char_p, c_void_p),
    "tallow_context_write": (c_int, c_void_p, c_char_p, c_void_p),
    "tallow_context_call_sized": (c_int, *[c_void_p, c_int64] * 2, c_void_p, c_void_p, c_size_t),
    "tallow_context_invoke_sized": (c_int, *[c_void_p, c_int64] * 2, c_void_p, c_void_p, c_size_t),
    "tallow_context_save_sized": (c_int, c_void_p, c_char_p, c_void_p, c_size_t),
    "tallow_save_code_sized": (c_int, c_char_p, c_void_p, c_int64, c_char_p, c_void_p, c_size_t),
    "tallow_checkpoint_open": (c_int, c_char_p, POINTER(c_void_p)),
    "tallow_checkpoint_free": (None, c_void_p),
    "tallow_checkpoint_release_pages": (None, c_void_p),
    "tallow_checkpoint_weights": (POINTER(abi.Weight), c_void_p, POINTER(c_int64)),
}

_SEED = b"tallow.seed"

# By TallowStatus.
_EXCEPTIONS = {
    1: ArgumentError,
    2: ModuleError,
    3: MemoryError,
    4: ExecutionError,
    5: FileError,
    6: Error,
    7: DeviceError,
}


class _OpenOptions(ctypes.Structure):
    _fields_ = (("skip_weights_checksum", c_bool), ("cpu", c_char_p))


class _CallOptions(ctypes.Structure):
    """The start of TallowCallOptions."""

    _fields_ = (
        ("threads", c_int),
        ("allocate_result", c_void_p),
        ("user", c_void_p),
        ("observe", c_void_p),
        ("seed", c_int64),
    )


@functools.cache
def library() -> ctypes.CDLL:
    return abi.open_library(LIBRARY_PATH, _PROTOTYPES)


def check(status: int) -> None:
    """Raises the exception for a TallowStatus, unless it is TALLOW_OK."""
    if status:
        raise _EXCEPTIONS[status](library().tallow_last_error().decode(errors="replace"))


class Port(NamedTuple):
    """A parameter, a result or a tensor of state. A size is `abi.DYNAMIC` where it may vary."""

    name: str
    dtype: abi.DType
    shape: tuple[int, ...]
    is_scalar: bool

    @classmethod
    def read(cls, port: abi.Port) -> "Port":
        shape = tuple(port.sizes[: port.rank])
        return cls(abi.decode_name(port.name), abi.DTYPES[port.dtype], shape, bool(port.is_scalar))


class Signature(NamedTuple):
    """A TallowSignature."""

    inputs: list[Port]
    is_written: list[bool]
    outputs: list[Port]
    is_seeded: bool


class Module:
    """Loaded code, with its constants."""

    def __init__(self, load: Callable[[c_void_p], int]) -> None:
        self.handle = handle = c_void_p()
        self._owner = lifetimes.owner(handle, library().tallow_module_free)
        check(load(handle))
        self.target: str = library().tallow_module_target(handle).decode()
        code = library().tallow_module_library(handle).contents
        self.functions: list[abi.Function] = code.functions[: code.function_count]
        self.names = [abi.decode_name(function.name) for function in self.functions]
        # From the manifest, by function. A module that was not loaded from a folder has none.
        self.interfaces: dict[str, Any] = json.loads(library().tallow_module_interfaces(handle))
        count = c_int64()
        state = map(Port.read, library().tallow_module_state(handle, count)[: count.value])
        self.state = {info.name: info for info in state}

    @classmethod
    def from_folder(
        cls,
        folder: str | os.PathLike[str],
        *,
        skip_weights_checksum: bool = False,
        instruction_set: str | None = None,
    ) -> Self:
        if not isinstance(skip_weights_checksum, int):
            raise ArgumentError("`skip_weights_checksum` must be True or False")
        if not isinstance(instruction_set, str | None):
            raise ArgumentError(f"`instruction_set` must be a name, not {instruction_set!r}")
        path = abi.encode_path(folder, "folder")
        name = None if instruction_set is None else abi.encode_text(instruction_set)
        options = _OpenOptions(skip_weights_checksum, name)
        return cls._with_options(library().tallow_module_open_sized, path, options)

    @classmethod
    def _with_options(cls, load: Any, source: Any, options: ctypes.Structure) -> Self:
        return cls(lambda x: load(source, ctypes.byref(options), x, ctypes.sizeof(options)))

    def signature(self, function: int) -> Signature:
        found = library().tallow_module_signature(self.handle, function).contents
        main = self.functions[function].main
        return Signature(
            list(map(Port.read, found.inputs[: found.input_count])),
            found.is_written[: found.input_count],
            list(map(Port.read, found.outputs[: found.output_count])),
            bool(main.input_count) and main.inputs[main.input_count - 1].name == _SEED,
        )

    def instruction_set(self) -> str:
        return str(library().tallow_module_cpu(self.handle), "utf-8")

    def instruction_sets(self) -> list[str]:
        return str(library().tallow_module_cpus(self.handle), "utf-8").split(",")

    def device_name(self) -> str:
        name = c_char_p()
        check(library().tallow_module_start(self.handle, None, name))
        return (name.value or b"").decode(errors="replace")


class Context:
    """One copy of a module's state."""

    def __init__(self, module: Module, create: Callable[[c_void_p], int] | None = None) -> None:
        """Without `create`, it is the default context, which the module owns."""
        self.module, self.handle = module, c_void_p()
        if create:
            self._owner = lifetimes.owner(self.handle, library().tallow_context_free)
            check(create(self.handle))
        else:
            self.handle.value = library().tallow_module_context(module.handle)

    def create(self) -> Self:
        create = functools.partial(library().tallow_context_create, self.module.handle)
        return type(self)(self.module, create)

    def clone(self) -> Self:
        return type(self)(
            self.module, functools.partial(library().tallow_context_clone, self.handle)
        )

    def reset(self) -> None:
        check(library().tallow_context_reset(self.handle))

    def read(self, name: str, to: dlpack.Tensor) -> None:
        check(library().tallow_context_read(self.handle, abi.encode_name(name), ctypes.byref(to)))

    def write(self, name: str, values: dlpack.Tensor) -> None:
        given = ctypes.byref(values)
        check(library().tallow_context_write(self.handle, abi.encode_name(name), given))

    def save(self, folder: bytes, options: Any = None, options_bytes: int = 0) -> None:
        check(library().tallow_context_save_sized(self.handle, folder, options, options_bytes))

    def invoke(
        self,
        function: int,
        inputs: Sequence[dlpack.Tensor],
        output_count: int,
        threads: int,
        seed: int,
    ) -> list[dlpack.Array]:
        tensors = (dlpack.Tensor * len(inputs))(*inputs)
        outputs = (c_void_p * output_count)()
        options = _CallOptions(threads=threads, seed=seed)
        arguments = tensors, len(inputs), outputs, ctypes.byref(options), ctypes.sizeof(options)
        check(library().tallow_context_invoke_sized(self.handle, function, *arguments))
        return list(map(dlpack.adopt, outputs))
