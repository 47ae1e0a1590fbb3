"""Hands a model's interface and state to the runtime, which writes the saved module."""

import contextlib
import ctypes
import json
import os
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

from tallow._bindings import abi, callbacks, lifetimes, runtime
from tallow._call.signature import Signature
from tallow._compile import driver
from tallow._serialize import signature_json
from tallow.errors import FileError

Progress = Callable[[int, int], None]  # the bytes written, and the bytes in all


class _SaveOptions(ctypes.Structure):
    _fields_ = (
        ("interfaces", c_char_p),
        ("state", POINTER(abi.Weight)),
        ("state_count", c_int64),
        ("checkpoint", c_void_p),
        ("threads", c_int),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("foreign_code", POINTER(abi.ForeignCode)),
        ("stop", c_void_p),
    )


@contextlib.contextmanager
def _in_file(foreign: abi.ForeignBuild | None) -> Iterator[Any]:
    """A pointer to a TallowForeignCode, or None."""
    if not foreign:
        yield None
        return
    with lifetimes.temporary_folder() as folder:
        path = folder / "foreign.so"
        try:
            path.write_bytes(foreign.binary)
        except OSError as error:
            raise FileError(f"cannot write {path}: {error.strerror}") from error
        code = abi.ForeignCode(os.fsencode(path), foreign.architecture, foreign.cpu_features)
        yield ctypes.pointer(code)


@contextlib.contextmanager
def _options(
    name: str, signature: Signature | None, foreign: abi.ForeignBuild | None, **others: Any
) -> Iterator[Any]:
    """A TallowSaveOptions, whose tensors last as long as the context."""
    options = _SaveOptions(threads=runtime.thread_count(), **others)
    state = {}
    if signature:
        for leaf, held in signature.state_leaves.items():
            spec = signature.inputs[leaf]
            state[spec.name] = abi.dense_weight(spec.prepare(held.get()))
        options.interfaces = json.dumps({name: signature_json.describe(signature)}).encode()
        options.state = (abi.Weight * len(state))(*map(abi.describe_weight, state, state.values()))
        options.state_count = len(state)
    with _in_file(foreign) as options.foreign_code:
        yield ctypes.byref(options)


def save_module(
    function: runtime.Function, signature: Signature | None, folder: str | os.PathLike[str]
) -> None:
    module = function.module
    # A module that was loaded has its interface already, and keeps its own state.
    signature = None if module.interfaces else signature
    with _options(function.name, signature, module.foreign_code) as options:
        runtime.check(
            runtime.library().tallow_module_save(
                module.handle, abi.encode_path(folder, "folder"), options
            )
        )


def save_code(
    code: driver.Code,
    signature: Signature,
    folder: str | os.PathLike[str],
    checkpoint: c_void_p,
    progress: Progress,
) -> None:
    """Saves what `driver.native_code` gave, without ever holding all of its constants."""
    path, weights, name, foreign = code
    array = (abi.Weight * len(weights))(*weights)
    library, relay = runtime.library(), callbacks.Relay()

    # This is also where a Ctrl-C gets its chance to end a long save.
    def report(_: None) -> None:
        progress(relay.bytes_written, relay.bytes)
        relay.stop = False

    with callbacks.Guarded(report) as generator:
        reporting = {
            "progress": ctypes.cast(library.tallow_relay_progress, c_void_p),
            "user": relay.connect(generator),
            "stop": ctypes.addressof(relay) + callbacks.Relay.stop.offset,
        }
        with _options(name, signature, foreign, checkpoint=checkpoint, **reporting) as options:
            paths = os.fsencode(path), abi.encode_path(folder, "folder")
            status = library.tallow_save_code(paths[0], array, len(weights), paths[1], options)
    runtime.check(status)
