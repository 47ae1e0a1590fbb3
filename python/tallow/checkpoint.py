"""Compiles a model whose weights are in a safetensors checkpoint, and never all in memory."""

import contextlib
import copy
import ctypes
import math
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from tallow import abi, driver, lifetimes, runtime, saving
from tallow.api import load
from tallow.compiler import Cpu, pipeline_for
from tallow.errors import ArgumentError, CompileError
from tallow.importer import import_model

_LISTED_FAULTS = 8


@contextlib.contextmanager
def meta_parameters() -> Iterator[None]:
    """Puts the parameters of modules that this thread builds on the meta device.

    Unlike `torch.device("meta")` it leaves buffers real. Those that a constructor computes, such
    as rotary frequencies, are in no checkpoint.
    """
    thread = threading.get_ident()

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        if parameter.is_meta or threading.get_ident() != thread:
            return parameter
        return nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield


class _Checkpoint:
    """Its tensors are views of its files, which must not be written to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        library = runtime.library()
        self.handle = ctypes.c_void_p()
        runtime.check(library.tallow_checkpoint_open(os.fsencode(path), self.handle))
        self._owner = lifetimes.owner(self.handle, library.tallow_checkpoint_free)
        count = ctypes.c_int64()
        weights = library.tallow_checkpoint_weights(self.handle, count)
        self.entries = {x.name.decode(): x.tensor for x in weights[: count.value]}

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


def _fill(model: nn.Module, checkpoint: _Checkpoint, prefix: str) -> nn.Module:
    """A copy of the model in which the checkpoint's tensors stand for those on the meta device."""
    tensors = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    # A checkpoint holds tied weights under only one of their names.
    keys = {id(x): name.removeprefix(prefix) for name, x in reversed(tensors)}
    for name, tensor in tensors:
        if keys[id(tensor)] not in checkpoint.entries:
            keys[id(tensor)] = name.removeprefix(prefix)

    replacements: dict[int, Any] = {}
    faults = []
    for tensor in {id(x): x for _, x in tensors}.values():
        key = keys[id(tensor)]
        if not tensor.is_meta:
            replacements[id(tensor)] = tensor
        elif key not in checkpoint.entries:
            is_buffer = not isinstance(tensor, nn.Parameter)
            advice = " (build the model under tallow.meta_parameters() to keep its buffers)"
            faults.append(f"'{key}' is missing{advice if is_buffer else ''}")
        elif _type(stored := checkpoint.tensor(key)) != _type(tensor):
            faults.append(f"'{key}' is {_type(stored)}, but the model's is {_type(tensor)}")
        elif isinstance(tensor, nn.Parameter):
            replacements[id(tensor)] = nn.Parameter(stored, requires_grad=False)
        else:
            replacements[id(tensor)] = stored
    if faults:
        rest = len(faults) - _LISTED_FAULTS
        lines = faults[:_LISTED_FAULTS] + [f"and {rest} more"] * (rest > 0)
        raise CompileError("\n  ".join(["the checkpoint does not fit the model:", *lines]))
    return copy.deepcopy(model, replacements)


def _type(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def compile_checkpoint(
    model: nn.Module,
    args: tuple[Any, ...],
    checkpoint: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    prefix: str = "",
    progress: saving.Progress | None = None,
    target: str = "cpu",
    cpu: str | None = None,
    triple: str | None = None,
) -> Any:
    """Compiles a model on the meta device into `folder`, and gives `tallow.load(folder)`.

    `checkpoint` is a safetensors file, the JSON index of its shards, or their folder. Its names
    are the model's, less `prefix`. Tensors that are not on the meta device keep their own values.
    `progress` is called with the bytes of weights written so far, and the bytes in all.
    With `cpu` or `triple` the module is for that CPU, so it is not loaded, and the result is None.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"`model` must be a module, not {type(model).__name__}")
    pipeline = pipeline_for(target)
    stored = _Checkpoint(checkpoint)
    filled = _fill(model, stored, prefix)
    imported = import_model(filled, args, kwargs or {}, dynamic_shapes, keep_layouts=True)
    source = imported.text.encode()
    with driver.native_code(source, imported.weights, None, Cpu(cpu, triple), pipeline) as code:
        saving.save_code(code, imported.signature, folder, stored.handle, progress)
    return None if code.foreign else load(folder)
