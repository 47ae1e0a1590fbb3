"""Binds include/tallow/compiler.h."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tallow._bindings import abi, callbacks, cuda, lifetimes, process
from tallow.errors import ArgumentError, CompileError

_PROTOTYPES = {
    "tallow_for_each_registered_op": (None, c_void_p, c_void_p),
    "tallow_for_each_lowered_op": (None, c_void_p, c_void_p),
    "tallow_target_pipeline": (c_char_p, c_char_p),
    "tallow_program_create": (c_void_p,),
    "tallow_program_free": (None, c_void_p),
    "tallow_program_diagnostics": (c_char_p, c_void_p),
    "tallow_program_ran_out_of_memory": (c_bool, c_void_p),
    "tallow_program_parse": (c_bool, c_void_p, c_char_p, c_size_t),
    "tallow_program_run": (c_bool, c_void_p, c_char_p),
    "tallow_program_print": (c_char_p, c_void_p, c_bool),
    "tallow_program_choose_cpu": (c_bool, c_void_p, c_char_p, c_char_p),
    "tallow_program_write_foreign_code": (c_bool, c_void_p, *[c_char_p] * 3, c_void_p),
    "tallow_program_write_shared_object": (c_bool, c_void_p, c_char_p, c_char_p),
    "tallow_program_for_each_function": (c_bool, c_void_p, c_void_p, c_void_p),
    "tallow_program_for_each_weight": (c_bool, c_void_p, c_void_p, c_void_p),
    "tallow_program_attach_weight": (c_bool, c_void_p, c_char_p, c_void_p, c_size_t),
}


@functools.cache
def _library() -> ctypes.CDLL:
    return abi.open_library("libTallow.so", _PROTOTYPES)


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


def pipeline_for(target: str) -> str:
    chosen = cuda.choose_target(str(target))
    if pipeline := _library().tallow_target_pipeline(_c_text(chosen)):
        return str(pipeline, "utf-8")
    raise ArgumentError(
        f"target {target!r} is not supported: it must be 'cpu', 'vulkan' or 'cuda', "
        "which may name a chip from 'cuda:sm_75' to 'cuda:sm_90a'"
    )


def _c_text(text: object) -> bytes:
    """What C cannot take is escaped, so that it is refused as an unknown name."""
    return str(text).replace("\0", "\\0").encode(errors="backslashreplace")


class Cpu(NamedTuple):
    """What a module is saved for. One that is None follows from the other."""

    name: str | None = None
    triple: str | None = None

    def encode(self) -> list[bytes | None]:
        return [None if text is None else _c_text(text) for text in self]


HOST = Cpu()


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

    def run(self, pipeline: str) -> None:
        self._call("run", pipeline.encode())

    def text(self, *, locations: bool) -> str:
        return str(self._call("print", locations), "utf-8")

    def write_shared_object(self, path: Path) -> None:
        self._call("write_shared_object", b"host", os.fsencode(path))

    def choose_cpu(self, cpu: Cpu) -> None:
        try:
            self._call("choose_cpu", *cpu.encode())
        except CompileError as error:
            raise ArgumentError(str(error).partition("error: ")[2].splitlines()[0]) from None

    def write_foreign_code(self, cpu: Cpu) -> abi.ForeignBuild:
        code = abi.ForeignCode()
        with lifetimes.temporary_folder() as folder:
            path = folder / "foreign.so"
            self._call("write_foreign_code", *cpu.encode(), os.fsencode(path), ctypes.byref(code))
            return abi.ForeignBuild(path.read_bytes(), code.architecture, code.cpu_features)

    def functions(self) -> list[str]:
        """The names of the public functions."""
        return _texts(self._call, "for_each_function")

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
