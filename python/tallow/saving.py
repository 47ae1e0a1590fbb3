"""Hands a model's interface and state to the runtime, which writes the saved module."""

import contextlib
import ctypes
import json
import os
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import torch

from tallow import abi, description, driver, runtime
from tallow.signature import Signature

Progress = Callable[[int, int], None]  # the bytes written, and the bytes in all

_Progress = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_int64)


class _SaveOptions(ctypes.Structure):
    _fields_ = (
        ("interfaces", c_char_p),
        ("state", POINTER(abi.Weight)),
        ("state_count", c_int64),
        ("checkpoint", c_void_p),
        ("threads", c_int),
        ("progress", _Progress),
        ("user", c_void_p),
        ("foreign_code", POINTER(abi.ForeignCode)),
    )


@contextlib.contextmanager
def _options(
    name: str, signature: Signature | None, foreign: abi.ForeignCode | None, **others: Any
) -> Iterator[Any]:
    """A TallowSaveOptions, whose tensors last as long as the context."""
    options = _SaveOptions(threads=torch.get_num_threads(), **others)
    if foreign:
        options.foreign_code = ctypes.pointer(foreign)
    state = {}
    if signature:
        for leaf, buffer in description.state_inputs(signature).items():
            spec = signature.inputs[leaf]
            state[spec.name] = abi.dense_weight(spec.prepare(buffer))
        options.interfaces = json.dumps({name: description.describe(signature)}).encode()
        options.state = (abi.Weight * len(state))(*map(abi.describe_weight, state, state.values()))
        options.state_count = len(state)
    yield ctypes.byref(options)


def save_module(
    function: runtime.Function, signature: Signature | None, folder: str | os.PathLike[str]
) -> None:
    module = function.module
    # A module that was loaded has its interface already, and keeps its own state.
    signature = None if module.interfaces else signature
    with _options(function.name, signature, module.foreign_code) as options:
        runtime.check(
            runtime.library().tallow_module_save(module.handle, os.fsencode(folder), options)
        )


def save_code(
    code: driver.Code,
    signature: Signature,
    folder: str | os.PathLike[str],
    checkpoint: c_void_p | None = None,
    progress: Progress | None = None,
) -> None:
    """Saves what `driver.native_code` gave, without ever holding all of its constants."""
    path, weights, name, foreign = code
    array = (abi.Weight * len(weights))(*weights)
    report = _Progress(lambda _, *counts: progress(*counts)) if progress else _Progress()
    with _options(name, signature, foreign, checkpoint=checkpoint, progress=report) as options:
        save = runtime.library().tallow_save_code
        runtime.check(save(os.fsencode(path), array, len(weights), os.fsencode(folder), options))
