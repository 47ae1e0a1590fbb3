"""Reads a checkpoint under a Transformers model's own names, by that library's conversion mapping.

`save_pretrained` writes the names and layouts of a model's first release, which the class may have
since renamed, merged or split.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from tallow._call.origin import is_pretrained
from tallow._serialize.stored import Checkpoint
from tallow.errors import CompileError

Conversion = Callable[[], dict[str, torch.Tensor]]


def has_conversions(model: nn.Module | None) -> bool:
    """Whether it is a model of a Transformers that has such a mapping."""
    return is_pretrained(model) and "transformers.core_model_loading" in sys.modules


def translate(model: Any, checkpoint: Checkpoint) -> tuple[dict[str, str], list[Conversion]]:
    """The checkpoint's key for each name that needs no more, and functions that give the rest."""
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    mapping = get_model_conversion_mapping(model)
    renamings = [x for x in mapping if isinstance(x, loading.WeightRenaming)]
    converters = [x for x in mapping if isinstance(x, loading.WeightConverter)]
    by_pattern = {pattern: x for x in converters for pattern in x.source_patterns}
    wanted = model.state_dict()
    scope = model.base_model_prefix, wanted

    keys: dict[str, str] = {}
    groups: dict[str, list[tuple[str, str]]] = {}
    # The order is that of numbers, as experts are stacked in it.
    for key in sorted(checkpoint.entries, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(key, renamings, converters, *scope)
        if name not in wanted and key in wanted:
            name, pattern = key, None
        if name in wanted and pattern is None:
            keys.setdefault(name, key)
        elif name in wanted and pattern is not None:
            groups.setdefault(name, []).append((key, pattern))

    def convert(name: str, sources: list[tuple[str, str]]) -> dict[str, torch.Tensor]:
        converter = copy.deepcopy(by_pattern[sources[0][1]])
        for key, pattern in sources:
            converter.add_tensor(name, key, pattern, checkpoint.tensor(key))
        try:
            return dict(_unwrapped(converter.convert(name, model=model, config=model.config)))
        except Exception as error:  # Its ops raise all kinds, for tensors that do not fit together.
            message = f"Transformers cannot make '{name}' from the checkpoint's '{sources[0][0]}'"
            raise CompileError(f"{message} and its like: {error}") from error

    return keys, [functools.partial(convert, *group) for group in groups.items()]


def _unwrapped(results: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, result in results.items():
        yield name, result[0] if isinstance(result, list) else result
