"""Tracks which Python values a model reads and changes while it is traced, for guards on them.

Objects are found as the model reaches them: each read of an attribute leads on to its value. What
a function's closure and globals hold, and all that is in a container, counts as read with it.
"""

import argparse
import contextlib
import functools
import operator
import pickle
import random
import sys
import types
import weakref
from collections.abc import Iterator, Set
from typing import Any

import torch
from torch import nn

from tallow._call.attributes import CONTAINERS, Expectation, holds_only_constants, is_constant
from tallow._call.places import ABSENT, Place, Step
from tallow._call.weights import can_watch
from tallow._torch import BACKWARD_HOOKS, MODULE_MEMBERS, patch_getattribute
from tallow.importer.capture.snapshots import Snapshot
from tallow.importer.capture.user_code import (
    global_names,
    is_installed,
    is_library,
    is_outside,
    is_own_module,
    names_in,
    package_of,
)

_IRRELEVANT = ("__class__", "__dict__", *BACKWARD_HOOKS)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_DICT: Step = (getattr, "__dict__")
_MAX_DEPTH = 100


def state_of(generator: Any) -> bytes | None:
    """None for one that draws from the system, and so always changes."""
    return None if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def _clear_if_used(function: Any, misses: int) -> None:
    """A cache must not go on giving fake tensors."""
    if function.cache_info().misses != misses:
        function.cache_clear()


class ObjectTracker:
    """As a context, it follows one call of the model, and then undoes that call's assignments."""

    def __init__(self, model: Any) -> None:
        self.snapshots: list[Snapshot] = []
        self.builtins: set[str] = set()  # those of PyTorch's that the model has its own names for
        self.generators: list[tuple[Place, Any, bytes | None]] = []  # with their first states
        self.unseen: set[str] = set()  # what the model uses that may change without a trace
        self.written_arrays: list[str] = []
        self._model = model
        self._seen: dict[Any, Any] = {}
        self._objects: dict[int, list[Snapshot]] = {}
        self._patched: set[type] = set()
        self._patches, self._undoing = contextlib.ExitStack(), contextlib.ExitStack()
        self._depth = 0

    def __enter__(self) -> "ObjectTracker":
        self._visit(self._model, Place("", lambda: None), False)
        return self

    def __exit__(self, *_: Any) -> None:
        self._patches.close()
        self._undoing.close()
        for snapshot in self.snapshots:
            snapshot.restore()

    def _restore_array(self, name: str, array: Any, before: Any) -> None:
        if array.flags.writeable and array.tobytes() != before.tobytes():
            array[...] = before
            self.written_arrays.append(name)

    def read_everything(self) -> None:
        """For code that ran where its reads could not be followed."""
        for snapshot in self.snapshots:  # The list grows.
            for key in list(snapshot.before):
                self._read(snapshot, key)

    def places(self) -> Iterator[tuple[Snapshot, Any, Any]]:
        """Each key that was read, with what it holds now."""
        for snapshot in self.snapshots:
            entries = snapshot.entries()
            yield from ((snapshot, key, entries.get(key, ABSENT)) for key in snapshot.read)

    def has_read(self, address: tuple[int, Any]) -> bool:
        target, key = address
        return any(
            id(x.target) == target and (x.is_read_whole or key in x.read) for x in self.snapshots
        )

    def expectations(self, exempt: Set[tuple[int, Any]]) -> list[Expectation]:
        """`exempt` has the snapshots' ids and keys of the places that calls may change."""
        changing = [
            snapshot.place_of(key)
            for snapshot in self.snapshots
            for key in snapshot.read | snapshot.before.keys()
            if (id(snapshot.target), key) in exempt
        ]
        touched = {target for target, _ in exempt}
        found = []
        for snapshot, key, value in self.places():
            place = snapshot.place_of(key)
            is_exempt = id(value) in touched and isinstance(value, CONTAINERS)
            is_exempt |= any(map(place.is_within, changing))
            is_method = isinstance(snapshot.target, type) and hasattr(value, "__get__")
            if snapshot.is_guarded and not is_exempt and not is_method:
                found.append(Expectation.of(place, value, is_volatile=snapshot.is_volatile))
        return found

    def _snapshot(
        self, target: Any, place: Place, spelling: str, is_volatile: bool, **more: Any
    ) -> Snapshot:
        self.snapshots.append(snapshot := Snapshot(target, place, spelling, is_volatile, **more))
        return snapshot

    def _read(self, snapshot: Snapshot, key: Any) -> None:
        if key not in snapshot.read:
            snapshot.read.add(key)
            if key in snapshot.before:
                self._visit(snapshot.before[key], snapshot.place_of(key), snapshot.is_volatile)

    def _read_whole(self, snapshot: Snapshot) -> None:
        if not snapshot.is_read_whole:
            snapshot.is_read_whole = True
            for key in list(snapshot.before):
                self._read(snapshot, key)

    def _visit(self, value: Any, place: Place, is_volatile: bool) -> None:
        if id(value) in self._seen or isinstance(value, torch.Tensor) or is_constant(value):
            return
        if self._depth > _MAX_DEPTH:
            return
        self._seen[id(value)] = value
        self._depth += 1
        try:
            self._explore(value, place, is_volatile)
        finally:
            self._depth -= 1

    def _explore(self, value: Any, place: Place, is_volatile: bool) -> None:
        kind = type(value)
        if isinstance(value, CONTAINERS):
            place = place if isinstance(value, tuple | frozenset) else place.pinned(value)
            is_volatile |= not isinstance(value, dict | tuple)
            snapshot = self._snapshot(value, place, "{}[{!r}]", is_volatile)
            if not isinstance(value, set | frozenset) and not holds_only_constants(value):
                self._read_whole(snapshot)
            snapshot.is_read_whole = True
        elif isinstance(value, types.FunctionType):
            self._explore_function(value, place.name)
        elif isinstance(value, types.BuiltinFunctionType) and package_of(value) == "torch":
            self.builtins.add(value.__name__)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            for part in ("__self__", "__func__"):
                inner = getattr(value, part, None)
                self._visit(inner, place.then(place.name, (getattr, part)), is_volatile)
        elif isinstance(value, functools.partial):
            for part in ("func", "args", "keywords"):
                inner = getattr(value, part)
                if part == "keywords" and place.anchor() is None:  # They must not be kept alive.
                    inner = tuple(inner.values())
                self._visit(inner, place.then(f"{place.name}.{part}", (getattr, part)), is_volatile)
        elif isinstance(value, random.Random) or kind.__module__.startswith("numpy.random"):
            self.generators.append((place, value, state_of(value)))
        elif isinstance(value, type):
            self._explore_class(value)
        elif isinstance(value, Iterator):
            self.unseen.add(f"the iterator '{place.name}'")
        elif can_watch(value):
            self._undoing.callback(self._restore_array, place.name, value, value.copy())
        elif hasattr(kind, "cache_clear") and hasattr(kind, "cache_info"):
            self._undoing.callback(_clear_if_used, value, value.cache_info().misses)
            self._visit(value.__wrapped__, place, is_volatile)
        elif isinstance(value, _NAMESPACES):
            place = place.pinned(value).then(place.name, _DICT)
            self._read_whole(self._snapshot(vars(value), place, "{}.{}", is_volatile))
        elif isinstance(value, nn.Module) or not is_library(kind):
            self._explore_object(value, place, is_volatile)

    def _explore_function(self, function: types.FunctionType, name: str) -> None:
        code, own = function.__code__, Place(name, weakref.ref(function))
        is_own = not is_library(function) and not is_installed(code.co_filename)
        for i, cell in enumerate(function.__closure__ or ()):
            if id(cell) not in self._seen and code.co_freevars[i] != "__class__":
                self._seen[id(cell)] = cell
                place = own.then(
                    code.co_freevars[i], (getattr, "__closure__"), (operator.getitem, i)
                )
                options = {"keys": ["cell_contents"], "is_guarded": is_own}
                self._read_whole(self._snapshot(cell, place, "{}", True, **options))
        if not is_own:
            return
        self._read_whole(
            self._snapshot(vars(function), own.then(function.__name__, _DICT), "{}.{}", False)
        )
        for part in ("__defaults__", "__kwdefaults__"):
            place = own.then(f"{function.__name__}.{part}", (getattr, part))
            self._visit(getattr(function, part), place, False)
        self._explore_globals(
            function.__globals__, own.then("", (getattr, "__globals__")), global_names(code)
        )
        for key in global_names(code):
            module = function.__globals__.get(key)
            if is_outside(module):
                self.unseen.add(f"'{key}'")
            if isinstance(module, types.ModuleType) and is_own_module(module):
                place = Place(key, weakref.ref(module), (_DICT,))
                self._explore_globals(
                    vars(module), place, sorted(names_in(code) & vars(module).keys())
                )

    def _explore_globals(self, variables: dict[str, Any], place: Place, names: list[str]) -> None:
        names = [name for name in names if (id(variables), name) not in self._seen]
        self._seen |= {(id(variables), name): None for name in names}
        snapshot = self._snapshot(variables, place, "{}.{}", True, keys=names)
        self._read_whole(snapshot)
        snapshot.read -= {
            key for key, x in snapshot.before.items() if isinstance(x, types.ModuleType)
        }

    def _explore_class(self, kind: type) -> list[Snapshot]:
        if id(kind) not in self._objects:
            self._objects[id(kind)] = []
            for base in kind.__mro__:
                if is_library(base) or base is nn.Module:
                    continue
                if base is not kind:
                    self._objects[id(kind)] += self._explore_class(base)[:1]
                    continue
                file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
                place = Place(base.__name__, weakref.ref(base))
                snapshot = self._snapshot(
                    base, place, "{}.{}", True, is_guarded=not is_installed(file)
                )
                self._objects[id(kind)].append(snapshot)
                # `Class.name` is not seen as `self.name` is. Methods are found when called.
                for key, value in snapshot.before.items() if snapshot.is_guarded else ():
                    if not isinstance(value, types.FunctionType | property):
                        self._read(snapshot, key)
        return self._objects[id(kind)]

    def _explore_object(self, value: Any, place: Place, is_volatile: bool) -> None:
        kind = type(value)
        if hasattr(kind, "__weakref__"):
            place, is_volatile = Place(place.name, weakref.ref(value)), False
        place, snapshots = place.pinned(value), []
        with contextlib.suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            snapshots.append(
                self._snapshot(attributes, place.then(place.name, _DICT), "{}.{}", is_volatile)
            )
            for part in MODULE_MEMBERS if isinstance(value, nn.Module) else ():
                if isinstance(members := attributes.get(part), dict):
                    self._seen[id(members)] = members
                    inner = place.then(place.name, _DICT, (operator.getitem, part))
                    snapshots.append(self._snapshot(members, inner, "{}.{}", is_volatile))
        members = (item for base in kind.__mro__ for item in vars(base).items())
        if slots := [key for key, x in members if isinstance(x, types.MemberDescriptorType)]:
            snapshots.append(self._snapshot(value, place, "{}.{}", True, keys=slots))
        self._objects[id(value)] = snapshots
        for snapshot in self._explore_class(kind):
            # Python calls these without looking at the object.
            for key in ("__call__", "__getitem__", "__iter__"):
                self._visit(vars(snapshot.target).get(key), place, True)
        if not self._patch(kind):
            for snapshot in snapshots:
                self._read_whole(snapshot)

    def _patch(self, kind: type) -> bool:
        try:
            if kind not in self._patched:
                self._patches.enter_context(patch_getattribute(kind, self._note))
        except TypeError:  # It is a class of an extension module.
            return False
        self._patched.add(kind)
        return True

    def _note(self, instance: Any, name: str) -> None:
        snapshots = self._objects.get(id(instance))
        if not snapshots or self._depth:
            return
        if name == "__dict__" and not issubclass(type(instance), nn.Module):
            self._read_whole(snapshots[0])
        if name in _IRRELEVANT:
            return
        if name in MODULE_MEMBERS:
            for snapshot in snapshots:
                if snapshot.target is snapshots[0].before.get(name):
                    self._read_whole(snapshot)
        owner = next((snapshot for snapshot in snapshots if name in snapshot.before), None)
        self._read(owner or snapshots[0], name)
        if not owner:
            for snapshot in self._objects.get(id(type(instance)), ()):
                if name in snapshot.before:
                    self._read(snapshot, name)
                    inner = snapshot.before[name]
                    self._visit(
                        getattr(inner, "fget", getattr(inner, "__func__", None)),
                        snapshot.place,
                        True,
                    )
                    break
