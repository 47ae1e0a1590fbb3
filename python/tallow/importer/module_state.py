"""Gives the state that a model's methods share one name and one home, and checks that it can."""

import collections
from collections.abc import Hashable, Iterator, Sequence

import torch
from torch.export.graph_signature import OutputKind

from tallow._call.memory import Geometry
from tallow._call.places import Place, State, Variable
from tallow._call.signature import Output, Signature
from tallow._call.weights import Weight
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.capture.calls import PREFIX
from tallow.importer.capture.program import Captured
from tallow.importer.capture.side_effects import Address, Change
from tallow.importer.capture.sources import identity, is_members_name, old_leaves, places_of

STATE_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


class ModuleState:
    """It must be made while the model is as it was captured."""

    def __init__(self, captures: Sequence[Captured]) -> None:
        self.followed: list[Place] = []  # those in which each call looks its state up
        self._variables: dict[Address, tuple[Place, Variable]] = {}
        self._states: dict[Hashable, State] = {}  # by the identities of their tensors
        self._names: dict[State, str] = {}
        targets = (group.target for captured in captures for group in captured.groups)
        changes = (x for x in targets if isinstance(x, Change))
        for change in sorted(changes, key=lambda x: len(x.place.steps)):
            variable = self.variable_of(change)
            for i, old in enumerate(old_leaves(change)) if change.replaces_state else ():
                if isinstance(old, torch.Tensor):
                    self._states.setdefault(identity(old), State(variable, i, is_assigned=True))
        for captured in captures:
            for spec in captured.program.graph_signature.output_specs:
                if spec.kind in STATE_MUTATIONS:
                    self._add_written(captured.sources.tensors[str(spec.target)], captures)
        self._registered = {
            identity(tensor): target.removeprefix(PREFIX)
            for captured in reversed(captures)
            for target, tensor in reversed(captured.sources.tensors.items())
            if is_members_name(target) and isinstance(tensor, torch.Tensor)
        }

    def _add_written(self, tensor: torch.Tensor, captures: Sequence[Captured]) -> None:
        """It is looked up at each call, if it has but one place."""
        if (key := identity(tensor)) in self._states:
            return
        views = [captured.sources for captured in captures]
        places = places_of(key, views)
        place = places[0] if len(places) == 1 else None
        self.followed += [place] if place else []
        held = next((x.known[key] for x in views if key in x.known), tensor)
        self._states[key] = State(Variable(held, place))

    def variable_of(self, change: Change) -> Variable:
        if change.address not in self._variables:
            place = change.place
            # Once the model is deleted, an item is still found in the list that another method set.
            for outer, variable in self._variables.values():
                if place.is_within(outer):
                    place = Place(place.name, variable.get, place.steps[len(outer.steps) :])
                    break
            self._variables[change.address] = change.place, Variable(None, place)
        return self._variables[change.address][1]

    def find(self, tensor: torch.Tensor) -> State | None:
        return self._states.get(identity(tensor))

    def name_of(self, tensor: torch.Tensor, suggestion: str) -> str:
        """A parameter or a buffer has its name in the model. The first method names other state."""
        state = self._states[identity(tensor)]
        name = self._registered.get(identity(tensor), suggestion)
        while state not in self._names and name in self._names.values():
            name += "_"
        return self._names.setdefault(state, name)

    def check(self, signatures: Sequence[Signature], weights: Sequence[Weight]) -> None:
        """Refuses what a context, in which each state has memory of its own, could not repeat.

        The model must have its own tensors back.
        """
        written = {
            x for each in signatures for k, x in each.state_leaves.items() if k in each.writes
        }
        self._check_apart(written, weights)
        for signature in signatures:
            self._check_assignments(signature, written)
        self._check_types(signatures)

    def _check_apart(self, written: set[State], weights: Sequence[Weight]) -> None:
        named = [(name, state.get(), state) for state, name in self._names.items()]
        others = named + [(x.name, x.value, None) for x in weights if x.is_in_program]
        by_storage = collections.defaultdict(list)
        for entry in others:
            by_storage[storage_id(entry[1])].append(entry)
        for own_name, own, state in named:
            for name, tensor, other in by_storage[storage_id(own)] if state in written else ():
                if other is not state and Geometry.of(own).overlaps(Geometry.of(tensor)):
                    raise CompileError(
                        f"the model writes to '{own_name}', which shares memory with '{name}' "
                        "only until it assigns to one of them: start them as clones"
                    )

    def _check_assignments(self, signature: Signature, written: set[State]) -> None:
        """An assignment must not leave two names for memory that is written in place."""
        states, sharers = signature.state_leaves, collections.defaultdict(list)
        for leaf, state in states.items():
            output = signature.assigned.get(leaf, Output(leaf=leaf))
            for memory in set(_memories(output)):
                sharers[memory].append(state)
        for (kind, _), group in sharers.items():
            names = [repr(self._names[state]) for state in group]
            names += ["a weight"] if kind == "weight" else []
            if len(names) > 1 and not written.isdisjoint(group):
                raise CompileError(
                    f"an assignment makes {' and '.join(names)} share memory, and the model also "
                    "writes to that in place: assign a clone"
                )

    def _check_types(self, signatures: Sequence[Signature]) -> None:
        types: dict[State, Hashable] = {}
        for signature in signatures:
            for leaf, state in signature.state_leaves.items():
                taken = signature.tensor_input(leaf).taken_shape
                if types.setdefault(state, taken) != taken:
                    raise CompileError(
                        f"one method reaches the storage of '{self._names[state]}' with "
                        "`as_strided`, and another takes it as a tensor: use `view`, `unfold` or "
                        "indexing"
                    )


def _memories(output: Output) -> Iterator[tuple[str, int | None]]:
    """What the value may be, or be a view of."""
    if not (view := output.view):
        yield ("result", output.result) if output.leaf is None else ("leaf", output.leaf)
    while view:
        if view.weight:
            yield "weight", id(view.weight())
        else:
            yield ("result", view.result) if view.leaf is None else ("leaf", view.leaf)
        view = view.otherwise
