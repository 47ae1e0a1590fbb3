"""Frees C objects and temporary folders, never while they can still be used.

`weakref.finalize` is too early for that. It runs at exit, ahead of other `atexit` handlers and of
daemon threads; ahead of each `__del__` in a cycle of garbage; and in forked children too.
"""

import contextlib
import ctypes
import functools
import gc
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tallow._bindings import process
from tallow.errors import FileError

_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)  # C ignores the weak reference
_watched: dict[int, weakref.ref[Any]] = {}


def owner(pointer: ctypes.c_void_p, free: Any) -> object:
    """Gives an object whose end calls that C function, with no Python code that Ctrl-C could hit.

    It is a code object, since the collector of cycles does not track those. So it ends only when
    its last holder has really gone.
    """
    token = owner.__code__.replace()
    reference = weakref.ref(token, functools.partial(ctypes.cast(free, _Free), pointer))
    for key, other in _watched.copy().items():
        if other() is None:
            _watched.pop(key, None)
    _watched[id(reference)] = reference
    return token


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    creator = os.getpid()
    try:
        folder = tempfile.mkdtemp(prefix="tallow-")
    except OSError as error:
        raise FileError(f"cannot make a temporary folder: {error}. Set TMPDIR.") from error
    try:
        yield Path(folder)
    finally:
        if os.getpid() == creator:
            shutil.rmtree(folder, ignore_errors=True)


def trim_heap() -> None:
    ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Pauses the collector of cycles. What is made meanwhile stays young, so it is cheap to free.

    A trace makes millions of objects that live until it ends, and its cycles refer to the weights.
    """
    if not gc.isenabled():
        yield
        return
    with process.compiling():  # A child must not inherit the pause.
        try:
            gc.disable()
            yield
            gc.collect(1)
        finally:
            gc.enable()


def release_garbage() -> None:
    """A trace's cycles hold the model's weights, and malloc keeps their pages after that."""
    gc.collect()
    trim_heap()
