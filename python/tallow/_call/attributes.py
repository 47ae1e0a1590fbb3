"""Notices changes to the Python values that a trace read: attributes, hooks, closures, globals."""

import collections
import contextlib
import copy
import enum
import gc
import operator
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from tallow._bindings.spans import Spans
from tallow._call.places import ABSENT, Place
from tallow._call.references import refer_to
from tallow._torch import dict_version

CONTAINERS = (dict, list, tuple, collections.deque, set, frozenset)
_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)

# Python 3.11 keeps a version in each dict (PEP 509), after its header and its length.
_HAS_VERSION_FIELD = sys.version_info < (3, 12)
_VERSION_AT = object.__basicsize__ + 8


def is_constant(value: Any) -> bool:
    """Whether it is plain data that cannot change."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS) or _is_numpy_scalar(value)


def _is_numpy_scalar(value: Any) -> bool:
    return any(
        kind.__module__ == "numpy" and kind.__name__ == "generic" for kind in type(value).__mro__
    )


def holds_only_constants(container: Any) -> bool:
    return all(map(is_constant, container.values() if isinstance(container, dict) else container))


def same_constant(x: Any, y: Any) -> bool:
    return x is y or (type(x) is type(y) and bool(x == y))


@dataclass(frozen=True)
class Expectation:
    """What a place held when the model was traced."""

    place: Place
    holds: Callable[[Any], bool]
    spelling: str | None  # of the value, if it is a constant
    is_volatile: bool  # whether it can change without a dict on its path doing so

    @classmethod
    def of(cls, place: Place, value: Any, *, is_volatile: bool) -> "Expectation":
        is_volatile |= isinstance(value, list | collections.deque | set)
        spelling = repr(value) if is_constant(value) else None
        return cls(place, _test_for(value, place), spelling, is_volatile)


def _test_for(value: Any, place: Place) -> Callable[[Any], bool]:
    """A container's items, and an object's attributes, have places of their own."""
    kind = type(value)
    if value is ABSENT or is_constant(value):
        return lambda now: same_constant(now, value)
    if isinstance(value, CONTAINERS):
        list_keys: Callable[[Any], Any] = list if isinstance(value, dict) else len
        keys = list_keys(value)
        if not holds_only_constants(value):
            return lambda now: type(now) is kind and list_keys(now) == keys
        contents = copy.copy(value)
        return lambda now: type(now) is kind and list_keys(now) == keys and _equal(now, contents)
    try:
        reference = refer_to(value, [place])
    except TypeError:
        return lambda now: type(now) is kind
    return lambda now: now is not None and now is reference()


def _equal(container: Any, constants: Any) -> bool:
    with contextlib.suppress(RuntimeError, ValueError):  # An array has taken a number's place.
        return bool(container == constants)
    return False


class _Versions:
    """Says whether any of some dicts has changed. It keeps them alive.

    Of the tensors among the holders, it says whether `swap_tensors` has given them other dicts.
    """

    def __init__(self, holders: Collection[Any]) -> None:
        self._dicts = dicts = [x for x in holders if isinstance(x, dict)]
        self._tensors = [x for x in holders if isinstance(x, torch.Tensor)]
        self._tensors_dicts = list(map(vars, self._tensors))
        self._hooks = RemovableHandle.next_id
        fields = (
            range(id(x) + _VERSION_AT, id(x) + _VERSION_AT + 8) for x in sorted(dicts, key=id)
        )
        self._spans = Spans(fields) if _HAS_VERSION_FIELD else None
        self.accept()

    def _ask(self) -> list[int]:
        return list(map(dict_version, self._dicts))

    def accept(self) -> None:
        if self._spans:
            self._spans.hash_again()
        else:
            self._versions = self._ask()

    def are_unchanged(self) -> bool:
        if self._hooks != RemovableHandle.next_id:
            return False
        if self._tensors and any(
            map(operator.is_not, map(vars, self._tensors), self._tensors_dicts)
        ):
            return False
        return self._spans.are_unchanged() if self._spans else self._versions == self._ask()


class _Cache:
    """Has the versions from the last full check, and lets go of them when an owner of a dict dies.

    An owner that refers to itself would be kept alive through its own dict. So this is a cycle of
    garbage, which each full collection frees. A `gc.callbacks` entry would swallow Ctrl-C.
    """

    def __init__(self, expectations: list[Expectation]) -> None:
        self.versions: list[_Versions] = []
        anchors = {id(x): x for each in expectations if (x := each.place.anchor()) is not None}
        self._alarms = [weakref.ref(x, lambda _: self.versions.clear()) for x in anchors.values()]
        self._itself = self
        # This makes it old, so the frequent collections pass it by, also after a pause in them.
        gc.collect(1)


class AttributeWatch:
    """Checks every expectation only when a dict on the way to one of them has changed."""

    def __init__(self, expectations: Iterable[Expectation]) -> None:
        self._all = list(expectations)
        self._volatile = [x for x in self._all if x.is_volatile]
        self._cache: Callable[[], _Cache | None] = lambda: None

    def change(self) -> str | None:
        """The first difference from the trace, in words."""
        if (cache := self._cache()) is None:
            self._cache = weakref.ref(cache := _Cache(self._all))
        for versions in cache.versions:
            if versions.are_unchanged():
                return _first_change(self._volatile) if self._volatile else None
        versions = _Versions({id(x): x for x in _holders_on_the_way(self._all)}.values())
        if not (change := _first_change(self._all)):
            cache.versions[:] = [versions]
        return change

    def accept_own_assignments(self) -> None:
        """Spares the next call a full check, after this one has replaced some of the state."""
        if cache := self._cache():
            for versions in cache.versions:
                versions.accept()


def _holders_on_the_way(expectations: list[Expectation]) -> Iterator[Any]:
    for place in (x.place for x in expectations if not x.is_volatile):
        path = place.path() or [None]
        # A model has thousands of empty dicts of hooks, and PyTorch counts all new hooks.
        is_idle = place.name.endswith("_hooks") and not path[-1]
        yield from (x for x in (path[:-1] if is_idle else path) if isinstance(x, dict))
        yield from filter(torch.is_tensor, path[:-1])


def _first_change(expectations: list[Expectation]) -> str | None:
    for expectation in expectations:
        path, name = expectation.place.path(), expectation.place.name
        if path is not None and not expectation.holds(path[-1]):
            if expectation.spelling and is_constant(path[-1]):
                return f"'{name}' is {path[-1]!r}, but it was {expectation.spelling}"
            return f"'{name}' is not what it was"
    return None
