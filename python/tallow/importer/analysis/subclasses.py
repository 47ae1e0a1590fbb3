"""Takes apart the tensor subclasses that wrap plain tensors, as torchao's weights do."""

from collections.abc import Iterator
from typing import Any

import torch

from tallow._torch import is_wrapper_subclass


def inner_tensors(value: Any, name: str = "") -> dict[str, torch.Tensor]:
    """The plain tensors within a subclass, by their dotted names. A plain one is its own."""
    if not is_wrapper_subclass(value):
        return {name: value}
    parts = (inner_tensors(getattr(value, x), f"{name}.{x}") for x in value.__tensor_flatten__()[0])
    return {key: tensor for part in parts for key, tensor in part.items()}


def with_inner_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    """A subclass like this one around the next of those tensors."""
    if not is_wrapper_subclass(value):
        return next(tensors)
    names, context = value.__tensor_flatten__()
    inner = {name: with_inner_tensors(getattr(value, name), tensors) for name in names}
    return type(value).__tensor_unflatten__(inner, context, value.shape, value.stride())
