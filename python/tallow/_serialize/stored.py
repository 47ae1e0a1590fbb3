"""Tensors that lie in files, and take memory only while they are read."""

import ctypes
import math
import mmap
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow.errors import CompileError, FileError
from tallow_runtime._bindings import lifetimes


class Checkpoint:
    """Its tensors are views of its safetensors files, which must not be written to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        library = runtime.library()
        self.handle = ctypes.c_void_p()
        self._owner = lifetimes.owner(self.handle, library.tallow_checkpoint_free)
        encoded = abi.encode_path(path, "checkpoint")
        runtime.check(library.tallow_checkpoint_open(encoded, self.handle))
        path = Path(os.fsdecode(encoded))
        self.folder = path if path.is_dir() else path.parent
        count = ctypes.c_int64()
        weights = library.tallow_checkpoint_weights(self.handle, count)
        self.entries = {abi.decode_name(x.name): x.tensor for x in weights[: count.value]}

    def tensor(self, name: str) -> torch.Tensor:
        entry = self.entries[name]
        if entry.dtype < 0:
            raise CompileError(f"the checkpoint's '{name}' has an unsupported dtype or rank")
        dtype, shape = abi.DTYPES[entry.dtype], entry.sizes[: entry.rank]
        if 0 in shape:
            return torch.empty(shape, dtype=dtype, device="cpu")
        memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(entry.data)
        memory.owner = self
        return torch.frombuffer(memory, dtype=dtype).view(shape)

    def release_pages(self) -> None:
        runtime.library().tallow_checkpoint_release_pages(self.handle)


class Scratch:
    """A nameless file for tensors that had to be computed from a checkpoint's.

    It lies on the disk that has `place`, since the temporary folder may be in memory.
    """

    def __init__(self, place: Path) -> None:
        self._folder = next(x for x in (place, *place.absolute().parents) if os.path.isdir(x))
        self._mappings: list[mmap.mmap] = []

    def store(self, tensors: Iterable[tuple[int, torch.Tensor]]) -> dict[int, torch.Tensor]:
        """Takes one tensor at a time, and gives views of the file under the same keys."""
        places = {}
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                file.write(bytes(abi.ALIGNMENT))  # An empty file cannot be mapped.
                for key, tensor in tensors:
                    dense = abi.dense(tensor)
                    places[key] = file.tell(), dense.to("meta")
                    file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
                    file.write(bytes(abi.ALIGNMENT - dense.nbytes % abi.ALIGNMENT))
                    del tensor, dense
                file.flush()
                self._mappings.append(mapping := mmap.mmap(file.fileno(), 0))
        except OSError as error:
            message = f"cannot write in {self._folder}: {error.strerror}"
            raise FileError(message) from error
        return {key: _view(mapping, *place) for key, place in places.items()}

    def release_pages(self) -> None:
        for mapping in self._mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def _view(mapping: mmap.mmap, offset: int, like: torch.Tensor) -> torch.Tensor:
    if not like.numel():
        return torch.empty_like(like, device="cpu")
    flat = torch.frombuffer(mapping, dtype=like.dtype, count=like.numel(), offset=offset)
    return flat.view(like.shape)
