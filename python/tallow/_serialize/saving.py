"""Hands signatures, state and builds to the runtime, which writes the saved module."""

import contextlib
import ctypes
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

from tallow._bindings import abi, lifetimes, runtime
from tallow._call.signature import Signature, named_state
from tallow._serialize import signature_json
from tallow.errors import FileError
from tallow_runtime._bindings import callbacks

Progress = Callable[[int, int], None]  # the bytes written, and the bytes in all
# Gives the shared objects to save. None among them is the code that runs here.
Builds = Callable[[], Sequence[bytes | None]]


class _SaveOptions(ctypes.Structure):
    _fields_ = (
        ("interfaces", c_char_p),
        ("state", POINTER(abi.Weight)),
        ("state_count", c_int64),
        ("checkpoint", c_void_p),
        ("threads", c_int),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("foreign_code", c_void_p),
        ("stop", c_void_p),
        ("builds", POINTER(c_char_p)),
        ("build_count", c_int64),
    )


def with_interfaces(interfaces: Mapping[str, Any]) -> dict[str, Any]:
    """The options that give a module these interfaces, and state that is all zeros."""
    return {"interfaces": json.dumps(interfaces).encode()} if interfaces else {}


def model_options(signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """The options that give a module a model's interfaces, and its state as it is now."""
    held = named_state(signatures).items()
    state = {name: abi.dense_weight(spec.prepare(x.get())) for name, (spec, x) in held}
    interfaces = {name: signature_json.describe(x) for name, x in signatures.items()}
    given = {"state": abi.describe_weights(state), "state_count": len(state)}
    return with_interfaces(interfaces) | given if interfaces else {}


def _write(path: Path, binary: bytes) -> bytes:
    try:
        path.write_bytes(binary)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
    return os.fsencode(path)


@contextlib.contextmanager
def _options(builds: Builds, **others: Any) -> Iterator[tuple[Any, int]]:
    """A TallowSaveOptions and its size."""
    binaries = builds()
    with contextlib.ExitStack() as stack:
        if any(binaries):
            folder = stack.enter_context(lifetimes.temporary_folder())
            paths = [x and _write(folder / f"{i}.so", x) for i, x in enumerate(binaries)]
            others |= {"builds": (c_char_p * len(paths))(*paths), "build_count": len(paths)}
        options = _SaveOptions(threads=runtime.thread_count(), **others)
        yield ctypes.byref(options), ctypes.sizeof(options)


def save_context(
    context: runtime.Context, contents: Mapping[str, Any], builds: Builds, folder: bytes
) -> None:
    """Without `contents`, the module keeps its own interfaces and takes the context's state."""
    with _options(builds, **contents) as options:
        context.save(folder, *options)


def save_code(
    path: Path,
    weights: Sequence[abi.Weight],
    contents: Mapping[str, Any],
    builds: Builds,
    folder: bytes,
    checkpoint: c_void_p,
    progress: Progress,
) -> None:
    """Saves code that has not been loaded, without ever holding all of its constants."""
    code = os.fsencode(path), (abi.Weight * len(weights))(*weights), len(weights)
    with (
        callbacks.ProgressRelay(runtime.library(), progress) as reporting,
        _options(builds, checkpoint=checkpoint, **contents, **reporting) as options,
    ):
        status = runtime.library().tallow_save_code_sized(*code, folder, *options)
    runtime.check(status)


def saved_files(save: Callable[[Path], None]) -> dict[str, bytes]:
    """The files that a `save` method writes, for a pickle."""
    with lifetimes.temporary_folder() as folder:
        save(folder)
        return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def open_files(files: Mapping[str, bytes]) -> runtime.Module:
    with lifetimes.temporary_folder() as folder:
        for name, data in files.items():
            _write(folder / name, data)
        return runtime.Module.from_folder(folder)
