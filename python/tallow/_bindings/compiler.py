"""Binds include/tallow/compiler.h."""

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tallow._bindings import abi, cuda, process, runtime
from tallow.errors import ArgumentError, CompileError
from tallow_runtime._bindings import callbacks, lifetimes
from tallow_runtime._bindings.abi import ForeignCode, open_library

_PROTOTYPES = {
    "tallow_for_each_registered_op": (None, c_void_p, c_void_p),
    "tallow_for_each_lowered_op": (None, c_void_p, c_void_p),
    "tallow_for_each_composite_op": (None, c_void_p, c_void_p),
    "tallow_target_pipeline": (c_char_p, c_char_p),
    "tallow_trim_compiler": (None,),
    "tallow_program_create": (c_void_p,),
    "tallow_program_free": (None, c_void_p),
    "tallow_program_diagnostics": (c_char_p, c_void_p),
    "tallow_program_ran_out_of_memory": (c_bool, c_void_p),
    "tallow_program_parse": (c_bool, c_void_p, c_char_p, c_size_t),
    "tallow_program_use_libdevice": (c_bool, c_void_p, c_char_p),
    "tallow_program_run": (c_bool, c_void_p, c_char_p),
    "tallow_program_tune_sized": (c_bool, c_void_p, c_void_p, c_void_p, c_size_t),
    "tallow_program_print": (c_char_p, c_void_p, c_bool),
    "tallow_program_print_without_weights": (c_char_p, c_void_p),
    "tallow_program_choose_cpu": (c_bool, c_void_p, c_char_p, c_char_p),
    "tallow_program_write_foreign_code": (c_bool, c_void_p, *[c_char_p] * 3, c_void_p),
    "tallow_program_for_each_cpu": (c_bool, c_void_p, c_char_p, c_char_p, c_void_p, c_void_p),
    "tallow_program_for_each_weight": (c_bool, c_void_p, c_void_p, c_void_p),
    "tallow_program_attach_weight": (c_bool, c_void_p, c_char_p, c_void_p, c_size_t),
}


@functools.cache
def _library() -> ctypes.CDLL:
    runtime.library()  # The compiler links the runtime, and must find this copy of it.
    return open_library(str(abi.BUILD / "lib" / "libTallow.so"), _PROTOTYPES)


def _texts(for_each: Callable[..., Any], *args: Any) -> list[str]:
    return callbacks.visit(functools.partial(for_each, *args), c_char_p, abi.decode_name)


@functools.cache
def registered_ops() -> frozenset[str]:
    """The ops that the torch dialect defines, named like "aten.add.Tensor"."""
    return frozenset(_texts(_library().tallow_for_each_registered_op))


@functools.cache
def lowered_ops() -> frozenset[str]:
    """The ops that the conversion to linalg takes, named like "aten.add.Tensor"."""
    return frozenset(_texts(_library().tallow_for_each_lowered_op))


@functools.cache
def composite_ops() -> frozenset[str]:
    """Further ops that the conversion takes, and that the importer leaves to PyTorch."""
    return frozenset(_texts(_library().tallow_for_each_composite_op))


def trim_compiler() -> None:
    _library().tallow_trim_compiler()


def pipeline_for(target: str) -> str:
    chosen = cuda.choose_target(str(target))
    if pipeline := _library().tallow_target_pipeline(abi.encode_text(chosen)):
        return str(pipeline, "utf-8")
    raise ArgumentError(
        f"target {target!r} is not supported: it must be 'cpu', 'vulkan' or 'cuda', "
        "which may name a chip from 'cuda:sm_75' to 'cuda:sm_90a'"
    )


def is_gpu(target: str) -> bool:
    return pipeline_for(target) != pipeline_for("cpu")


def has_tf32(pipeline: str) -> bool:
    return "nvvm" in pipeline and "sm_75" not in pipeline


class Cpu(NamedTuple):
    """What code is built for. One that is None follows from the other."""

    name: str | None = None
    triple: str | None = None

    def encode(self) -> list[bytes | None]:
        return [None if text is None else abi.encode_text(text) for text in self]


HOST = Cpu("host")


class Cpus(NamedTuple):
    """What a module is saved for, as the user gave it."""

    names: str | Sequence[str] | None = None
    triple: str | None = None

    def encode(self) -> list[bytes | None]:
        names = self.names
        if isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names):
            names = ",".join(names)
        if not isinstance(names, str | None):
            raise ArgumentError(f"`cpu` must be a name or a list of names, not {names!r}")
        return Cpu(names, self.triple).encode()


DEFAULT_CPUS = Cpus()


class Program:
    """A module of IR. A step that fails raises `CompileError` with all of its diagnostics."""

    def __init__(self, source: bytes) -> None:
        with process.compiling():
            self._handle = c_void_p(_library().tallow_program_create())
        if not self._handle:
            raise MemoryError
        self._owner = lifetimes.owner(self._handle, _library().tallow_program_free)
        self._attached: list[torch.Tensor] = []
        self._call("parse", source, len(source))

    def _call(self, name: str, *args: Any) -> Any:
        with process.compiling():
            if result := getattr(_library(), f"tallow_program_{name}")(self._handle, *args):
                return result
        diagnostics = _library().tallow_program_diagnostics(self._handle)
        ran_out = _library().tallow_program_ran_out_of_memory(self._handle)
        raise (MemoryError if ran_out else CompileError)(
            diagnostics.decode(errors="replace").rstrip()
        )

    def use_libdevice(self, path: Path) -> None:
        self._call("use_libdevice", os.fsencode(path))

    def run(self, pipeline: str) -> None:
        try:
            self._call("run", pipeline.encode())
        except CompileError as error:
            if str(error).startswith("error: invalid pipeline"):
                raise ArgumentError(str(error).removeprefix("error: ")) from None
            raise

    def tune(self, options: ctypes.Structure, report: ctypes.Structure) -> None:
        self._call("tune_sized", *map(ctypes.byref, (options, report)), ctypes.sizeof(options))

    def text(self, *, locations: bool) -> str:
        return str(self._call("print", locations), "utf-8")

    def text_without_weights(self) -> bytes:
        return bytes(self._call("print_without_weights"))

    def resolve(self, cpus: Cpus) -> list[Cpu]:
        """One CPU for each build that a saved module needs."""
        try:
            names = _texts(self._call, "for_each_cpu", *cpus.encode())
        except CompileError as error:
            raise ArgumentError(str(error).partition("error: ")[2].splitlines()[0]) from None
        return [Cpu(name, cpus.triple) for name in names]

    def choose_cpu(self, cpu: Cpu) -> None:
        self._call("choose_cpu", *cpu.encode())

    def write_shared_object(self, path: Path, cpu: Cpu = HOST) -> None:
        ignored = ctypes.byref(ForeignCode())
        self._call("write_foreign_code", *cpu.encode(), os.fsencode(path), ignored)

    def weights(self) -> dict[str, abi.Weight]:
        """The `dense_resource`s by name. They point into the program."""
        found = callbacks.visit(
            functools.partial(self._call, "for_each_weight"),
            POINTER(abi.Weight),
            lambda entry: abi.Weight.from_buffer_copy(entry[0]),
        )
        return {abi.decode_name(weight.name): weight for weight in found}

    def attach(self, name: str, tensor: torch.Tensor) -> None:
        self._attached.append(dense := abi.dense_weight(tensor))
        weight = abi.describe_weight(name, dense)
        self._call("attach_weight", weight.name, weight.tensor.data, dense.nbytes)
