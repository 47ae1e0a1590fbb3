"""Converts what users hold to what a trace takes: arrays, mappings of any class, and caches."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch

from tallow._call import caches
from tallow._torch import pytree
from tallow.errors import ArgumentError


def can_share(array: np.ndarray) -> bool:
    """Whether a tensor can have the array's own memory."""
    has_whole_steps = all(step >= 0 and step % (array.itemsize or 1) == 0 for step in array.strides)
    flags = array.flags
    return flags.writeable and flags.aligned and array.dtype.isnative and has_whole_steps


def numpy_lacks(dtype: torch.dtype) -> bool:
    """The package `ml_dtypes` adds these to NumPy, under PyTorch's names."""
    return dtype is torch.bfloat16 or str(dtype).startswith("torch.float8")


def as_tensor(value: Any, name: str = "an argument") -> Any:
    """A NumPy array as a tensor, without a copy if possible. Anything else stays as it is."""
    if not isinstance(value, np.ndarray):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{name} is a masked array, but a tensor has no mask: call filled()")
    array = value if can_share(value) else value.astype(value.dtype.newbyteorder("="), order="C")
    dtype = getattr(torch, value.dtype.name, None)
    if isinstance(dtype, torch.dtype) and numpy_lacks(dtype):
        return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(dtype)
    try:
        return torch.from_numpy(array)
    except TypeError:
        raise ArgumentError(f"{name} is an array of {value.dtype}, which no tensor holds") from None


def as_nested(value: Any, kept: Container[Any]) -> Any:
    """With dicts for the mappings within it, and `Fields` for the caches, but for `kept` types."""

    def is_foreign(x: Any) -> bool:
        if caches.is_cache(x):
            return caches.Fields in kept or type(x) not in kept
        return isinstance(x, Mapping) and type(x) not in kept and type(x) is not dict

    def convert(x: Any) -> Any:
        if not is_foreign(x):
            return x
        return caches.take_apart(x) if caches.is_cache(x) else as_nested(dict(x), kept)

    return pytree.tree_map(convert, value, is_leaf=is_foreign)


def as_examples(value: Any) -> Any:
    """With only what PyTorch's tracer knows."""
    return pytree.tree_map(as_tensor, as_nested(value, pytree.SUPPORTED_NODES))


def node_types(structure: pytree.TreeSpec) -> set[Any]:
    return {structure.type}.union(*map(node_types, structure.children()))
