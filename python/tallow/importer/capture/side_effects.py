"""Finds a call's side effects on Python's values, and chooses those that each call replays."""

import weakref
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import free_symbols, has_free_unbacked_symbols

from tallow._call.attributes import is_constant, same_constant
from tallow._call.places import ABSENT, Place
from tallow._torch import is_fake, memoized_fake, pytree
from tallow.importer.analysis.aliasing import storage_id, storages, written_in
from tallow.importer.analysis.nodes import SYMBOLIC, TRACED, aten, is_random, node_of, tensors_in
from tallow.importer.capture.function_tracker import Refusal
from tallow.importer.capture.object_tracker import ObjectTracker
from tallow.importer.capture.snapshots import Snapshot

Address = tuple[int, Any]  # of a place, whichever path leads to it: its snapshot's id, and its key


@dataclass(eq=False)
class Change:
    """A place that holds something else after the call."""

    snapshot: Snapshot
    key: Any
    old: Any
    new: Any
    replaces_state: bool = False  # whether the call reads the old tensors, so that each is an input

    @property
    def place(self) -> Place:
        return self.snapshot.place_of(self.key)

    @property
    def address(self) -> Address:
        return id(self.snapshot.target), self.key

    @property
    def name(self) -> str:
        """A set's key is its item, and a list that grows is what the user has to look at."""
        return self.snapshot.place.name if self.resizes else self.place.name

    @property
    def resizes(self) -> bool:
        is_keyed = isinstance(self.snapshot.target, dict) or self.snapshot.follow is getattr
        return not is_keyed and (self.old is ABSENT or self.new is ABSENT)

    @property
    def has_symbols(self) -> bool:
        """Whether the new value, or a shape in it, may differ from call to call."""
        leaves = _contents(self.new)
        sizes = (size for x in tensors_in(leaves) for size in x.shape)
        return any(isinstance(x, SYMBOLIC) for x in (*leaves, *sizes))

    @property
    def is_constant(self) -> bool:
        return all(x is ABSENT or is_constant(x) for x in pytree.tree_leaves(self.new))

    def swaps_tensors(self) -> bool:
        """Whether the next call finds the same, but for the values of some tensors."""
        (olds, before), (news, after) = pytree.tree_flatten(self.old), pytree.tree_flatten(self.new)
        return before == after and all(map(_is_like, olds, news))


def _is_like(old: Any, new: Any) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        return (old.dtype, str(old.shape), old.layout) == (new.dtype, str(new.shape), new.layout)
    is_data = isinstance(old, SYMBOLIC) and has_free_unbacked_symbols(old)
    return (is_data and type(old) is type(new)) or is_same(old, new)


def is_same(old: Any, new: Any) -> bool:
    if isinstance(old, torch.Tensor):  # An op that returns its operand gives its fake.
        return isinstance(new, torch.Tensor) and _fake_of(old) is _fake_of(new)
    if isinstance(old, weakref.ref) and isinstance(new, weakref.ref):
        return is_same(old(), new())
    if isinstance(old, SYMBOLIC):
        return type(old) is type(new) and str(old) == str(new)
    return old is new or (is_constant(old) and same_constant(old, new))


def changes_in(objects: ObjectTracker) -> list[Change]:
    found = []
    for snapshot in objects.snapshots:
        entries = snapshot.entries()
        for key in snapshot.changed_keys():
            old, new = snapshot.before.get(key, ABSENT), entries.get(key, ABSENT)
            (olds, before), (news, after) = pytree.tree_flatten(old), pytree.tree_flatten(new)
            if before != after or not all(map(is_same, olds, news)):
                found.append(Change(snapshot, key, old, new))
    return found


def _dependents(
    nodes: Iterable[Node], tensors: Iterable[torch.Tensor], memories: set[int]
) -> set[Node]:
    """The nodes so far whose values follow from any of those, rather than from their sizes."""
    found, memories = set(nodes), memories | {storage_id(_fake_of(x)) for x in tensors}
    for node in traced_graph().nodes:
        reads = not found.isdisjoint(node.all_input_nodes) or storages(node) & memories
        if reads and node.target is not aten.sym_size.int:
            found.add(node)
    return found


def traced_graph() -> Graph:
    return get_proxy_mode().tracer.graph  # type: ignore[union-attr]


def _fake_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tracer's fake for a real tensor that an op has taken, or else the tensor."""
    fake = None if is_fake(tensor) else memoized_fake(tensor)
    return tensor if fake is None else fake


def _is_computed(tensor: torch.Tensor) -> bool:
    """Whether it is no tensor that the model held already."""
    node = node_of(tensor)
    return node is not None and node.op == "call_function"


def _contents(value: Any, depth: int = 2) -> list[Any]:
    """The leaves, and those in the attributes of any objects among them."""
    leaves = pytree.tree_leaves(value)
    objects = (x for x in leaves if depth and not can_replay(x) and hasattr(x, "__dict__"))
    return leaves + [leaf for x in objects for leaf in _contents(dict(vars(x)), depth - 1)]


def can_replay(leaf: Any) -> bool:
    is_parameter = isinstance(leaf, torch.nn.Parameter)
    return (isinstance(leaf, TRACED) and not is_parameter) or is_constant(leaf)


def choose_replayed(
    changes: list[Change],
    used: dict[int, Any],
    arguments: Iterable[Node],
    state_places: Collection[Address],
) -> list[Change]:
    """What is left fills a cache or reparametrises a weight, which every call would copy out.

    `state_places` are those whose tensors another method may read.
    """
    if not changes:
        return []
    olds = tensors_in([change.old for change in changes])
    draws = filter(is_random, traced_graph().nodes)
    varying = _dependents([*arguments, *draws], olds, written_in(traced_graph()))
    learnt = _dependents([], (x for x in used.values() if isinstance(x, torch.nn.Parameter)), set())
    used = used | {id(x): x for change in changes for x in pytree.tree_leaves(change.new)}

    def varies(change: Change) -> bool:
        leaves = _contents(change.new)
        tensors = tensors_in(leaves)
        return (
            any(node_of(x) in varying for x in tensors)
            or not set(map(id, tensors)).isdisjoint(map(id, olds))
            or any(has_free_unbacked_symbols(x) for x in leaves if isinstance(x, SYMBOLIC))
        )

    def is_replayable(change: Change) -> bool:
        leaves = pytree.tree_leaves(change.new)
        return not change.resizes and (change.new is ABSENT or all(map(can_replay, leaves)))

    replayed, others = [], []
    for change in changes:
        if varies(change) and not is_replayable(change):
            raise refuse(change, "keeps values of this call that compiled code cannot put there")
        if not change.swaps_tensors():
            others.append(change)
            continue
        is_read = any(id(x) in used for x in tensors_in(change.old))
        change.replaces_state = is_read or change.address in state_places
        is_weight = any(node_of(x) in learnt for x in tensors_in(change.new))
        if change.replaces_state or varies(change) or not is_weight:
            replayed.append(change)
    fills_cache = any(
        not is_replayable(x) or any(map(_is_computed, tensors_in(x.new))) for x in others
    )
    if not fills_cache or any(map(varies, others)):
        replayed += filter(is_replayable, others)
    return replayed


def check_settled(first: list[Change], second: list[Change], objects: ObjectTracker) -> None:
    """Refuses what goes on changing in the second call, whose reads `objects` has."""
    for change in second:
        leaves = pytree.tree_leaves((change.old, change.new))
        is_opaque = not all(map(can_replay, leaves)) and not any(x is ABSENT for x in leaves)
        if not change.swaps_tensors() and not is_opaque:
            raise refuse(change, "changes at every call")
    # A size that is kept beside the tensors that were made for it only says when to make more.
    kept = [leaf for change in first for leaf in _contents(change.new)]
    if any(isinstance(x, torch.Tensor) and free_symbols(x.shape) for x in kept):
        return
    read = {(id(snapshot.target), key) for snapshot, key, _ in objects.places()}
    rewritten = {(id(x.target), key) for x in objects.snapshots for key in x.changed_keys()}
    for change in first:
        if change.has_symbols and change.address in read - rewritten:
            raise refuse(change, "keeps a dynamic size of one call for the next")


def refuse(change: Change, fault: str) -> Refusal:
    return Refusal(f"'{change.name}' {fault}. {ADVICE}", is_located=False)


ADVICE = (
    "State must be tensors that exist when the model is compiled, and that keep their shapes: "
    "give it such a first value, or pass it in and return it"
)
