"""Reads the constants and the pytree specs in a manifest, and nests values as those say.

It imports none of the classes that they name. One with keys becomes a `Record`.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tallow_runtime.errors import ArgumentError


class Record(dict[Any, Any]):
    """Stands for a class with named fields, such as a dataclass or Transformers' `ModelOutput`.

    It is a dict whose values can also be read as attributes, and by position.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}, but only {list(self)}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (isinstance(key, int) and key not in self):
            return tuple(self.values())[key]
        return super().__getitem__(key)


class Name(str):
    """A constant that only another package can make, such as `torch.float32`, by its `str`."""


class Nesting:
    """A leaf if it has no `kind`."""

    def __init__(self, kind: str | None = None, context: Any = None, *children: "Nesting") -> None:
        self.kind, self.children = kind, children
        self.leaf_count: int = sum(x.leaf_count for x in children) if kind else 1
        self._keys = _keys_in(context, len(children))
        self._namedtuple = context if isinstance(context, type) else None

    def flatten(self, name: str, value: Any, *, is_ordered: bool) -> Iterator[Any]:
        """With `is_ordered`, a mapping must have its keys in the example's order."""
        if self.kind is None:
            yield value
            return
        for child, item in zip(self.children, self._items(name, value, is_ordered), strict=True):
            yield from child.flatten(name, item, is_ordered=is_ordered)

    def _items(self, name: str, value: Any, is_ordered: bool) -> Sequence[Any]:
        keys, count = self._keys, len(self.children)
        if keys is None:
            if isinstance(value, list | tuple | collections.deque) and len(value) == count:
                return value
            expected = f"a list or a tuple of {count}"
        elif not isinstance(value, Mapping):
            if not self._is_dict and all(hasattr(value, str(key)) for key in keys):
                return [getattr(value, key) for key in keys]
            expected = f"a mapping with the keys {keys}"
        elif list(value) == keys or (not is_ordered and set(value) == set(keys)):
            return [value[key] for key in keys]
        else:
            expected = f"a mapping with the keys {keys}{' in that order' * is_ordered}"
        raise ArgumentError(
            f"argument '{name}' is not nested as the example was: {expected} was expected"
        )

    @property
    def _is_dict(self) -> bool:
        return str(self.kind).lower().endswith("dict")

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child.unflatten(leaves) for child in self.children]
        if self._namedtuple:
            return self._namedtuple(*items)
        if self._keys is not None:
            return (dict if self._is_dict else Record)(zip(self._keys, items, strict=True))
        return items if self.kind.endswith(("list", "deque")) else tuple(items)


def _keys_in(context: Any, count: int) -> list[Any] | None:
    """A dict's context is its keys. A dataclass's and a defaultdict's have those as one item."""
    if not isinstance(context, list):
        return None
    lists = [x for x in context if isinstance(x, list)] or [context]
    return next((x for x in lists if len(x) == count), None)


def _namedtuple(_module: str, name: str, *fields: str) -> Any:
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


# By tag. These take the parts as JSON has them, and the others take them decoded.
_READERS: dict[str, Any] = {
    "int": int,
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "device": Name,
    "named": lambda module, name: Name(f"{module}.{name}"),
    "namedtuple": _namedtuple,
    "symbol": lambda name, _is_integer: Name(name),
    # Only the compiled code evaluates expressions of sizes.
    "number": lambda *_: None,
    "apply": lambda *_: None,
}
_BUILDERS: dict[str, Any] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "size": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "member": lambda kind, name: Name(f"{kind.rpartition('.')[2]}.{name}"),
    "nesting": Nesting,
}


def decode(encoded: Any) -> Any:
    """Reads what `tallow._serialize.json_codec` wrote."""
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    return _READERS[tag](*parts) if tag in _READERS else _BUILDERS[tag](*map(decode, parts))
