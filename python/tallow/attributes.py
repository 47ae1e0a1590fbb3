"""Notices changes to the Python values that a trace read: attributes, hooks, closures, globals."""

import collections
import contextlib
import copy
import enum
import gc
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from tallow.places import ABSENT, Place

CONTAINERS = (dict, list, tuple, collections.deque, set, frozenset)
_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)

# A number that changes whenever a dict does.
_version = torch._C._dynamo.guards.dict_version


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
        return cls(
            place, _test_for(value), repr(value) if is_constant(value) else None, is_volatile
        )


def _test_for(value: Any) -> Callable[[Any], bool]:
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
        reference = weakref.ref(value)
    except TypeError:
        return lambda now: type(now) is kind
    return lambda now: now is not None and now is reference()


def _equal(container: Any, constants: Any) -> bool:
    with contextlib.suppress(RuntimeError, ValueError):  # An array has taken a number's place.
        return bool(container == constants)
    return False


class AttributeWatch:
    """Checks every expectation only when a dict on the way to one of them has changed."""

    def __init__(self, expectations: Iterable[Expectation]) -> None:
        self._all = list(expectations)
        self._volatile = [x for x in self._all if x.is_volatile]
        # Holding the dicts makes a check quick. They are let go as soon as their owner might die.
        cache: list[tuple[list[dict[Any, Any]], list[int], int]] = []
        anchors = {
            id(anchor): anchor for x in self._all if (anchor := x.place.anchor()) is not None
        }
        self._cache = cache
        self._alarms = [weakref.ref(x, lambda _: cache.clear()) for x in anchors.values()]
        _WATCHES.add(self)

    def change(self) -> str | None:
        """The first difference from the trace, in words."""
        for dicts, versions, hooks in self._cache:
            if hooks == RemovableHandle.next_id and versions == list(map(_version, dicts)):
                return _first_change(self._volatile, {}) if self._volatile else None
        hooks = RemovableHandle.next_id
        found: dict[int, Any] = {}
        if not (change := _first_change(self._all, found)):
            self._cache[:] = [
                ([x for x, _ in found.values()], [v for _, v in found.values()], hooks)
            ]
        return change

    def accept_own_assignments(self) -> None:
        """Spares the next call a full check, after this one has replaced some of the state."""
        self._cache[:] = [(x, list(map(_version, x)), hooks) for x, _, hooks in self._cache]


def _first_change(expectations: list[Expectation], dicts: dict[int, Any]) -> str | None:
    """Adds to `dicts` each one on the way, with its version."""
    for expectation in expectations:
        place = expectation.place
        if (path := place.path()) is None:
            continue
        value = path[-1]
        if not expectation.is_volatile:
            # A model has thousands of empty dicts of hooks, and PyTorch counts all new hooks.
            for x in path[:-1] if place.name.endswith("_hooks") and not value else path:
                if isinstance(x, dict) and id(x) not in dicts:
                    dicts[id(x)] = x, _version(x)
        if not expectation.holds(value):
            if expectation.spelling and is_constant(value):
                return f"'{place.name}' is {value!r}, but it was {expectation.spelling}"
            return f"'{place.name}' is not what it was"
    return None


_WATCHES: "weakref.WeakSet[AttributeWatch]" = weakref.WeakSet()


def _let_go(phase: str, details: dict[str, int]) -> None:
    """A model that refers to itself would be kept alive through its own dict."""
    if phase == "start" and details["generation"] == 2:
        for reference in list(_WATCHES.data):  # type: ignore[attr-defined]
            if watch := reference():
                watch._cache.clear()


gc.callbacks.append(_let_go)
