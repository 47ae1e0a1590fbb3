"""Decomposes the `_foreach_` ops of optimizers, which apply one op to each tensor of a list."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tallow._torch import OpOverload, schema_of
from tallow.importer.analysis.nodes import aten, named_arguments, pop_keyword_only

# Where the op of the same name has other arguments, or there is none.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, y, z, scale: torch.addcdiv(x, y, z, value=scale),
    "addcmul": lambda x, y, z, scale: torch.addcmul(x, y, z, value=scale),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order, dtype: torch.linalg.vector_norm(x, order, dtype=dtype),
}


def for_each_tensor(op: OpOverload) -> Callable[..., Any] | None:
    """The decomposition of such an op, or None for any other."""
    prefix, _, name = schema_of(op).name.partition("_foreach_")
    if prefix != "aten::" or not (function := _SPECIAL.get(name) or getattr(aten, name, None)):
        return None
    return functools.partial(_apply, op, function)


def _apply(op: OpOverload, function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    given = named_arguments(op, args, kwargs)
    keywords = pop_keyword_only(op, given)
    count = max(len(x) for x in given.values() if isinstance(x, list | tuple))
    lists = (x if isinstance(x, list | tuple) else [x] * count for x in given.values())
    return [function(*operands, **keywords) for operands in zip(*lists, strict=True)]
