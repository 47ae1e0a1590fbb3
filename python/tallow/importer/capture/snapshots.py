"""Takes a snapshot of a dict, a list, a cell or a class, and undoes the changes to it."""

import collections
import contextlib
import operator
from dataclasses import dataclass, field
from typing import Any

from tallow._call.attributes import CONTAINERS
from tallow._call.places import ABSENT, Place, store


@dataclass
class Snapshot:
    """A container, object or class, and what it held when the model first reached it."""

    target: Any
    place: Place
    spelling: str  # of an entry's name, from the snapshot's name and the key
    is_volatile: bool  # whether it can change without a dict on its path doing so
    keys: list[Any] | None = None  # the only ones that count, if not all do
    is_guarded: bool = True
    before: dict[Any, Any] = field(init=False)
    read: set[Any] = field(default_factory=set)
    is_read_whole: bool = False

    def __post_init__(self) -> None:
        self.before = self.entries()

    @property
    def follow(self) -> Any:
        return operator.getitem if isinstance(self.target, CONTAINERS) else getattr

    def entries(self) -> dict[Any, Any]:
        target = self.target
        if isinstance(target, dict):
            keys = self.keys
            return (
                dict(target.items())
                if keys is None
                else {k: target[k] for k in keys if k in target}
            )
        if isinstance(target, set | frozenset):
            return dict.fromkeys(target)
        if isinstance(target, CONTAINERS):
            return dict(enumerate(target))
        if isinstance(target, type):
            return {k: v for k, v in vars(target).items() if not k.startswith("__")}
        found = {}
        for key in self.keys or ():
            with contextlib.suppress(AttributeError, ValueError):  # A slot or a cell is empty.
                found[key] = object.__getattribute__(target, key)
        return found

    def place_of(self, key: Any) -> Place:
        name = self.spelling.format(self.place.name, key).removeprefix(".")
        return self.place.then(name, (self.follow, key))

    def changed_keys(self) -> list[Any]:
        now, before = self.entries(), self.before
        return [k for k in {**before, **now} if now.get(k, ABSENT) is not before.get(k, ABSENT)]

    def restore(self) -> None:
        target, changed = self.target, self.changed_keys()
        if changed and isinstance(target, set):
            target.intersection_update(self.before)
            target.update(self.before)
        elif changed and isinstance(target, list | collections.deque):
            target.clear()
            target.extend(self.before.values())
        else:
            for key in changed:
                store(target, (self.follow, key), self.before.get(key, ABSENT))
