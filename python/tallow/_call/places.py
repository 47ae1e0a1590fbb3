"""Paths to a model's Python values, like TorchDynamo's sources, that do not keep it alive."""

import enum
import operator
from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import dataclass
from typing import Any

import torch

from tallow._torch import pytree

ABSENT = object()  # is what a place holds when its key or attribute does not exist

Step = tuple[Callable[[Any, Any], Any], Any]  # `getattr` or `operator.getitem`, and its key


class _Pin:
    """Stands in as the anchor for an object that cannot be referenced weakly."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(frozen=True)
class Place:
    """An attribute, an item, a closure's variable or a global, as a path from some object."""

    name: str  # as the user would write it
    anchor: Callable[[], Any]  # a weak reference to that object
    steps: tuple[Step, ...] = ()

    @property
    def key(self) -> Hashable:
        """Equal for the same path from the same object, whatever it was named."""
        return id(self.anchor()), self.steps

    def pinned(self, value: Any) -> "Place":
        """A place of that value. If no anchor leads to it, the place has to keep it alive."""
        if self.anchor() is not None:
            return self
        pin = _Pin(value)
        return Place(self.name, lambda: pin, ((getattr, "value"),))

    def addresses(self) -> list[tuple[int, Any]]:
        """The holder's id and the key at each step. The last is the same by any path."""
        return [(id(x), key) for x, (_, key) in zip(self.path() or (), self.steps, strict=False)]

    def then(self, name: str, *steps: Step) -> "Place":
        return Place(name, self.anchor, self.steps + steps)

    def is_within(self, other: "Place") -> bool:
        return self.anchor() is other.anchor() and self.steps[: len(other.steps)] == other.steps

    def path(self) -> list[Any] | None:
        """The objects from the anchor to the value, or None once the anchor has been deleted."""
        if (anchor := self.anchor()) is None:
            return None
        path = [anchor]
        try:
            for follow, key in self.steps:
                if isinstance(path[-1], dict) and follow is operator.getitem:
                    path.append(path[-1].get(key, ABSENT))  # A defaultdict must not grow.
                else:
                    path.append(follow(path[-1], key))
        except (AttributeError, LookupError, TypeError, ValueError):
            path.append(ABSENT)
        return path


def store(holder: Any, step: Step, value: Any) -> None:
    """Undoes or repeats an assignment."""
    follow, key = step
    if value is ABSENT:
        (delattr if follow is getattr else operator.delitem)(holder, key)
    else:
        (setattr if follow is getattr else operator.setitem)(holder, key, value)


class Variable:
    """A value that calls read or replace. It outlives its place, and then stands alone."""

    def __init__(self, value: Any, place: Place | None = None) -> None:
        """`get` must be called while the place exists, if `value` is not what it holds."""
        self._value = value
        self._place = place
        # The caller may hold a dict or a list that only a deleted function led to.
        path = place and place.path()
        self._holder = path[-2] if path and hasattr(path[0], "__closure__") else None

    def get(self) -> Any:
        if self._place and (path := self._place.path()):
            self._value = path[-1]
        return self._value

    def set(self, value: Any) -> None:
        self._value = value
        if self._place:
            path = self._place.path()
            holder = path[len(self._place.steps) - 1] if path else self._holder
            if holder is not None:
                store(holder, self._place.steps[-1], value)


@dataclass(frozen=True)
class State:
    """A tensor that calls write to or replace: a variable's value, or one leaf of it."""

    variable: Variable
    position: int = 0
    is_assigned: bool = False  # whether some call replaces it

    def get(self) -> Any:
        value = self.variable.get()
        if isinstance(value, torch.Tensor) and not self.position:
            return value
        leaves = [] if value is ABSENT else pytree.tree_leaves(value)
        return leaves[self.position] if self.position < len(leaves) else None

    def set(self, values: torch.Tensor) -> None:
        """As the model would. Earlier results may be the very tensor that calls replace."""
        tensor = self.get()
        if self.is_assigned:
            leaves, structure = pytree.tree_flatten(self.variable.get())
            leaves[self.position] = torch.empty_like(tensor).copy_(values)
            self.variable.set(structure.unflatten(leaves))
        else:
            with torch.inference_mode(tensor.is_inference()):
                tensor.detach().copy_(values)


def overwrite(container: Any, new: Any) -> Any:
    """Gives a list, a dict or an object the contents of another, in place. Returns what to keep."""
    is_mapping = isinstance(new, dict) and isinstance(container, MutableMapping)
    is_alike = is_mapping or type(container) is type(new)
    if not is_alike or isinstance(new, torch.Tensor | enum.Enum):
        return new
    if is_mapping:
        items = {key: overwrite(container.get(key), value) for key, value in new.items()}
        container.clear()
        container.update(items)
    elif isinstance(new, tuple):
        items = dict(enumerate(map(overwrite, container, new)))
        is_same = len(container) == len(new) and all(map(operator.is_, items.values(), container))
        return container if is_same else new
    elif hasattr(new, "extend"):
        kept = [*map(overwrite, container, new), *list(new)[len(container) :]]
        container.clear()
        container.extend(kept)
    elif hasattr(new, "__dict__") and container is not new:
        overwrite(vars(container), vars(new))
    else:
        return new
    return container
