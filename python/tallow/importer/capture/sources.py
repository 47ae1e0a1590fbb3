"""Finds the real tensors behind a program's weights and state, and where the model keeps them."""

import collections
import contextlib
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from tallow._call.attributes import Expectation
from tallow._call.places import Place, Variable
from tallow._call.weights import can_watch
from tallow._torch import is_fake, is_wrapper_subclass, pytree
from tallow.importer.analysis.aliasing import is_plain_dense, storage_id
from tallow.importer.analysis.nodes import tensors_in
from tallow.importer.analysis.value_numbering import literal
from tallow.importer.capture.calls import EXTRA, PREFIX, Shared, Trace
from tallow.importer.capture.side_effects import Change


def identity(tensor: torch.Tensor) -> Hashable:
    """The tracer keeps some tensors only as aliases."""
    if not is_plain_dense(tensor):
        return id(tensor)
    return storage_id(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def is_members_name(target: str) -> bool:
    """Whether an input is named after a module's attribute, rather than numbered by the tracer."""
    return target.startswith(PREFIX) and ".lifted_tensor_" not in target


def tensors_of(program: ExportedProgram) -> dict[str, Any]:
    """By the targets of the inputs that they are."""
    return {**program.state_dict, **program.constants}


@dataclass
class Sources:
    """A trace's view of the model, taken while the model still is as it was traced."""

    tensors: dict[str, Any]  # by target
    names: dict[str, str]  # for messages and saved state, by target
    known: dict[Hashable, Any] = field(default_factory=dict)  # what the model holds, by identity
    places: dict[Hashable, list[Place]] = field(default_factory=dict)  # by identity
    arrays: list[tuple[str, Any]] = field(default_factory=list)
    # The identities of the state that an assignment replaces, in this method or another.
    replaced: set[Hashable] = field(default_factory=set)
    shared: Shared = field(default_factory=Shared)
    expectations: list[Expectation] = field(default_factory=list)

    @classmethod
    def of_program(cls, program: ExportedProgram) -> "Sources":
        tensors = tensors_of(program)
        known = {identity(x): x for x in tensors.values() if isinstance(x, torch.Tensor)}
        return cls(tensors, {target: target for target in tensors}, known)

    @classmethod
    def of_trace(cls, trace: Trace) -> "Sources":
        tensors = tensors_of(trace.program)
        sources = cls(tensors, {target: target.removeprefix(PREFIX) for target in tensors})
        held = [*trace.program.state_dict.values(), *trace.functions.used.values()]
        places = collections.defaultdict(list)
        found = [(x.place_of(key), value) for x, key, value in trace.objects.places()]
        within = [item for place, value in found for item in _within_subclass(place, value)]
        for place, value in found + within:
            if isinstance(value, torch.Tensor):
                places[identity(value)].append(place)
                held.append(value)
            elif can_watch(value):
                sources.arrays.append((place.name, value))
        sources.places = dict(places)
        sources.known = {
            identity(x): x for x in held if isinstance(x, torch.Tensor) and not is_fake(x)
        }
        for target, tensor in trace.program.constants.items():
            if isinstance(tensor, torch.Tensor) and not is_members_name(target):
                names = (x.name for x in places[identity(tensor)])
                sources.names[target] = next(names, sources.names[target])
        for i, (name, _) in enumerate(trace.call.extra_inputs):
            sources.names[EXTRA.format(i)] = name
        sources.shared = shared = trace.call.shared
        olds = (x for change in trace.changes if change.replaces_state for x in old_leaves(change))
        sources.replaced = {identity(x) for x in olds if torch.is_tensor(x)} | shared.replaced
        assigned = shared.assigned | {change.address for change in trace.changes}
        sources.expectations = trace.objects.expectations(assigned)
        sources.expectations += [Expectation.of(*item, is_volatile=False) for item in within]
        return sources

    def input_keys(self, program: ExportedProgram) -> list[Hashable]:
        """Equal for the inputs of two traces that have equal values."""
        keys: list[Hashable] = []
        arguments = 0
        for spec in program.graph_signature.input_specs:
            tensor = self.tensors.get(str(spec.target), tensors_of(program).get(str(spec.target)))
            if spec.kind is InputKind.USER_INPUT:
                keys.append(arguments)
                arguments += 1
            elif not isinstance(tensor, torch.Tensor):
                keys.append(spec.target)
            else:
                is_held = (
                    identity(tensor) in self.known or spec.kind is not InputKind.CONSTANT_TENSOR
                )
                keys.append(("held", identity(tensor)) if is_held else literal(tensor))
        return keys

    def name_of(self, key: Hashable) -> str:
        tensor = self.known[key]
        address = tensor.data_ptr() if is_plain_dense(tensor) else None
        targets = (t for t, x in self.tensors.items() if torch.is_tensor(x) and identity(x) == key)
        names = itertools.chain(
            (place.name for place in self.places.get(key, ())),
            (name for name, array in self.arrays if array.ctypes.data == address),
            (self.names[target] for target in targets),
        )
        return next(names, "a tensor")


def _within_subclass(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    """Its inner tensors and its settings. The trace read them from a fake, where none watched."""
    if not is_wrapper_subclass(value):
        return
    for key in ("dtype", "shape"):
        yield place.then(f"{place.name}.{key}", (getattr, key)), getattr(value, key)
    for key, inner in vars(value).items():
        own = place.then(f"{place.name}.{key}", (getattr, "__dict__"), (operator.getitem, key))
        yield own, inner
        yield from _within_subclass(own, inner)


def old_leaves(change: Change) -> list[Any]:
    """The real ones. `change.old` has fake tensors in place of buffers."""
    path = change.place.path()
    return pytree.tree_leaves(path[-1]) if path else []


def old_tensors(change: Change) -> list[tuple[str, torch.Tensor]]:
    """Those of `old_leaves`, with names."""
    path = change.place.path()
    leaves, _ = pytree.tree_flatten_with_path(path[-1] if path else ())
    return [(change.name + pytree.keystr(keys), x) for keys, x in leaves if torch.is_tensor(x)]


def places_of(key: Hashable, views: Sequence[Sources]) -> list[Place]:
    """Where any of the traces found the tensor with that identity."""
    places = (x for sources in views for x in sources.places.get(key, ()))
    return list({(*x.addresses()[-1:],) or x.key: x for x in places}.values())


def aliased_assignments(traces: Sequence[Trace], views: Sequence[Sources]) -> list[Change]:
    """The assignments that part a tensor from another name for it."""
    distinct = {x.address: x for trace in traces for x in trace.changes}.values()
    addresses = {change.address for change in distinct}
    changes = [x for x in distinct if addresses.isdisjoint(x.place.addresses()[:-1])]
    counts = collections.Counter(identity(x) for y in changes for x in tensors_in(old_leaves(y)))

    def is_shared(change: Change, tensor: torch.Tensor) -> bool:
        places = places_of(identity(tensor), views)
        is_elsewhere = any(change.address not in x.addresses() for x in places)
        return is_elsewhere or counts[identity(tensor)] > 1

    return [
        change
        for change in filter(Change.swaps_tensors, changes)
        if any(is_shared(change, x) for x in tensors_in(old_leaves(change)))
    ]


@contextlib.contextmanager
def unaliased(changes: Sequence[Change]) -> Iterator[list[torch.Tensor]]:
    """Gives each of those places tensors of its own for a while, so that each is an input."""
    copies = []
    with contextlib.ExitStack() as stack:
        for change in changes:
            variable = Variable(None, change.place)
            stack.callback(variable.set, value := variable.get())
            variable.set(own := pytree.tree_map_only(torch.Tensor, torch.clone, value))
            copies += tensors_in(own)
        yield copies
