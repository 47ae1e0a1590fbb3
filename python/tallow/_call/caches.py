"""Takes Transformers' caches apart into pytree nodes, and puts them together again.

Transformers explains only some of its caches to PyTorch, and in two ways, of which the first to be
registered wins. One of those forgets how far a sliding window has moved. So Tallow uses neither.
"""

from dataclasses import dataclass
from typing import Any

import torch

from tallow._torch import declare_pytree_node, pytree

_HOME = "transformers.cache_utils"
_CONSTANTS = type, torch.device, torch.dtype  # which no graph can take or give
_PLAIN_ATTRIBUTES = frozenset({"layers", "layer_class_to_replicate", "offloading"})


@dataclass
class Fields:
    """Stands for a cache, or for one of its layers. Saved modules name this class."""

    kind: type
    values: dict[str, Any]
    constants: dict[str, Any]

    def split(self) -> tuple[dict[str, Any], Any]:
        """The children by name, and the node's context."""
        return self.values, [self.kind, list(self.values), self.constants]

    @classmethod
    def join(cls, children: Any, context: Any) -> "Fields":
        kind, names, constants = context
        return cls(kind, dict(zip(names, children, strict=True)), dict(constants))

    def build(self) -> Any:
        """The object itself, once the values hold no other `Fields`."""
        if "layer_count" not in self.constants:
            built: Any = object.__new__(self.kind)
            vars(built).update(self.values | self.constants)
            return built
        cache = self.kind()
        cache.layers += [
            cache.layer_class_to_replicate() for _ in range(self.constants["layer_count"])
        ]
        for layer, keys, values in zip(cache.layers, *self.values.values(), strict=False):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        return cache


declare_pytree_node(Fields, Fields.split, Fields.join)


def is_cache(value: Any) -> bool:
    """Some models have a cache class of their own, which only its name gives away."""
    return any(
        kind.__module__ == _HOME
        or (kind.__module__.startswith("transformers.") and kind.__name__.endswith("Cache"))
        for kind in type(value).__mro__
    )


def _is_plain(cache: Any) -> bool:
    """Whether it is no more than the keys and the values of its first layers."""
    if type(cache).__name__ != "DynamicCache" or not vars(cache).keys() <= _PLAIN_ATTRIBUTES:
        return False
    if cache.offloading or any(type(x).__name__ != "DynamicLayer" for x in cache.layers):
        return False
    are_empty = [layer.keys is None for layer in cache.layers]
    return are_empty == sorted(are_empty)


def take_apart(cache: Any) -> Fields:
    if _is_plain(cache):  # It is nested as Transformers nests it, for users' `dynamic_shapes`.
        filled = [layer for layer in cache.layers if layer.keys is not None]
        lists = {"key_cache": [x.keys for x in filled], "value_cache": [x.values for x in filled]}
        return Fields(type(cache), lists, {"layer_count": len(cache.layers)})
    attributes = sorted(vars(cache).items())
    values = {name: as_fields(x) for name, x in attributes if not isinstance(x, _CONSTANTS)}
    return Fields(type(cache), values, {name: x for name, x in attributes if name not in values})


def _replace(value: Any, is_wanted: Any, convert: Any) -> Any:
    """Gives the very same value if it holds nothing to convert."""
    if not any(map(is_wanted, pytree.tree_leaves(value, is_wanted))):
        return value
    return pytree.tree_map(lambda x: convert(x) if is_wanted(x) else x, value, is_leaf=is_wanted)


def as_fields(value: Any) -> Any:
    """With `Fields` in place of each cache within it."""
    return _replace(value, is_cache, take_apart)


def as_caches(value: Any) -> Any:
    """The inverse of `as_fields`."""

    def build(fields: Fields) -> Any:
        return Fields(fields.kind, as_caches(fields.values), fields.constants).build()

    return _replace(value, lambda x: isinstance(x, Fields), build)
