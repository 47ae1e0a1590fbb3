"""Frees temporary folders, and the memory that a trace leaves behind."""

import contextlib
import ctypes
import gc
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tallow._bindings import process
from tallow.errors import FileError


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A forked child leaves it to its parent."""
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
