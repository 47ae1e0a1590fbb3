"""Exports one call of a model, with its side effects on Python's values as further outputs."""

import contextlib
import copy
import inspect
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from tallow import _torch
from tallow._call.caches import as_caches, as_fields
from tallow._call.places import ABSENT, store
from tallow._torch import HigherOrderOperator, pytree
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import TRACED, node_of, strip_module_names, tensors_in
from tallow.importer.analysis.value_numbering import EARLIER_CALL
from tallow.importer.capture import side_effects
from tallow.importer.capture.function_tracker import FunctionTracker, Refusal
from tallow.importer.capture.object_tracker import ObjectTracker
from tallow.importer.capture.side_effects import Address, Change
from tallow.importer.passes.unwrap_subclasses import unwrap_subclasses
from tallow.importer.tracing.export import run_tracer
from tallow.importer.tracing.shape_env import RecordingShapeEnv, run_model
from tallow.importer.tracing.sparse import support_sparse

PREFIX = "model."  # of the names of parameters and buffers in a program
EXTRA = "extra_input_{}"  # is the name there of each of a call's `extra_inputs`


@dataclass(frozen=True)
class Shared:
    """What several methods, taken together, do to their model. It is empty for a lone call."""

    assigned: frozenset[Address] = frozenset()  # the places that some method assigns to
    state_places: frozenset[Address] = frozenset()  # those of them whose tensors are state
    # The identities of the tensors that some method replaces, and of those of them that are state.
    swapped: frozenset[Hashable] = frozenset()
    replaced: frozenset[Hashable] = frozenset()
    written: frozenset[int] = frozenset()  # the storages that some method may write to
    # All that may be state, with names, by identity.
    tensors: Mapping[Hashable, tuple[str, torch.Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """What to trace. All but the first seven fields make it differ from the user's example."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any
    owner: Any  # whose parameters and buffers the model uses
    names: list[str]  # of `args`
    # Empty mappings like those, such as a `BatchEncoding`, that dicts stand for, by argument.
    mappings: Mapping[str, UserDict[Any, Any]]
    leaves: tuple[Any, ...] | None = None  # take the examples' place; `dynamic_shapes` is for them
    # The example's own sizes, by leaf and dim, where `args` and `kwargs` now have others.
    moved: Mapping[tuple[int, int], int] = field(default_factory=dict)
    reorder: Callable[[list[Any]], list[Any]] | None = None  # is applied to the keys of each dict
    flipped: str | None = None  # a query that gets the other answer
    is_second: bool = False  # whether other calls come first: those in `after`, or else the same
    after: tuple["Call", ...] = ()
    clamps_slices: bool = True
    mutable: frozenset[int] = frozenset()  # the storages of real tensors that are not constant
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    shared: Shared = field(default_factory=Shared)
    others: Mapping[str, "Trace"] = field(default_factory=dict)  # of the model's other methods
    # State that this method may not read, but that must have placeholders all the same.
    extra_inputs: tuple[tuple[str, torch.Tensor], ...] = ()

    def run(self, args: Any, kwargs: dict[str, Any]) -> Any:
        def as_given(name: str, value: Any) -> Any:
            if name not in self.mappings:
                return value
            (mapping := copy.copy(self.mappings[name])).data = value
            return mapping

        keywords = {name: as_given(name, value) for name, value in kwargs.items()}
        return run_model(self.model, *map(as_given, self.names, args), **keywords)


@dataclass
class OutputGroup:
    """Some neighbouring outputs of a program, which make up one Python value."""

    target: Change | int | None  # what is left in a variable or an argument, or else returned
    structure: pytree.TreeSpec
    positions: range
    constants: dict[int, Any] = field(default_factory=dict)  # those that no graph can hold

    @property
    def key(self) -> Hashable:
        target = self.target.name if isinstance(self.target, Change) else self.target
        return target, str(self.structure), repr(self.constants)


@dataclass
class Trace:
    """An exported call, with what was observed while the model ran."""

    call: Call
    program: ExportedProgram
    env: RecordingShapeEnv
    groups: list[OutputGroup]
    changes: list[Change]  # all of them, replayed or not
    objects: ObjectTracker
    functions: FunctionTracker

    @property
    def replayed(self) -> list[Change]:
        return [group.target for group in self.groups if isinstance(group.target, Change)]


def export_call(call: Call) -> Trace:
    found: list[Any] = []  # The tracer may run the model again, and then the last run counts.
    nesting = pytree.tree_structure((call.args, call.kwargs))
    envs: list[RecordingShapeEnv] = []

    def new_env(_: Any, **options: Any) -> RecordingShapeEnv:
        envs.append(RecordingShapeEnv(call.clamps_slices, **options))
        return envs[-1]

    def forward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if call.leaves is not None:
            args, kwargs = nesting.unflatten(args)
        envs[-1].note_arguments(pytree.tree_leaves((args, {x: kwargs[x] for x in call.kwargs})))
        with call.around():
            outputs, *found[:] = (_run_twice if call.is_second else _run)(call, args, kwargs)
        return tuple(outputs)

    root, shapes = nn.Module(), call.dynamic_shapes
    if isinstance(call.owner, nn.Module):
        root.add_module(PREFIX.rstrip("."), call.owner)
    for i, (_, tensor) in enumerate(call.extra_inputs):
        root.register_buffer(EXTRA.format(i), tensor)
    if isinstance(call.model, nn.Module) and call.leaves is None:
        forward.__signature__ = inspect.signature(call.model.forward)  # type: ignore[attr-defined]
    elif call.leaves is None and call.kwargs and shapes:
        forward.__signature__, shapes = _spelled_out(call)  # type: ignore[attr-defined]
    root.forward = forward
    examples = (call.args, call.kwargs) if call.leaves is None else (call.leaves, {})
    # An export that fails leaves its marks of dynamic dims on the tensors.
    examples = pytree.tree_map_only(torch.Tensor, torch.detach, examples)
    inputs = [*tensors_in(examples), *root.parameters(), *root.buffers()]
    if not inputs:  # Export puts constants ahead of the first placeholder, so there must be one.
        root.register_buffer("unused", torch.empty(0, device="cpu"))
    support_sparse(inputs)
    try:
        with (
            _torch.patch_export_shape_env(new_env),
            # It would leave copies in place of the model's lists and dicts.
            _torch.patch_export_assignment_check(lambda *_: contextlib.nullcontext()),
        ):
            program = run_tracer(torch.export.export, root, *examples, dynamic_shapes=shapes)
    except Refusal as refusal:
        raise CompileError(str(refusal)) from None
    strip_module_names(program.graph_module, PREFIX.rstrip("."))
    unwrap_subclasses(program)
    return Trace(call, program, envs[-1], *found)


def _spelled_out(call: Call) -> tuple[inspect.Signature, dict[str, Any]]:
    """Export cannot match dynamic shapes with `**kwargs`, so each keyword gets a parameter."""
    rest, kinds = "_".join(["args", *call.kwargs]), inspect.Parameter  # a name that none has
    parameters = [kinds(rest, kinds.VAR_POSITIONAL)]
    parameters += [kinds(name, kinds.KEYWORD_ONLY) for name in call.kwargs]
    shapes = {rest: call.dynamic_shapes["args"]} if call.args else {}
    return inspect.Signature(parameters), shapes | call.dynamic_shapes["kwargs"]


def _run(call: Call, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The outputs, and then the fields of a `Trace` after `env`."""
    names = list(kwargs)
    if call.reorder:
        args, kwargs = _reordered((args, kwargs), call.reorder)
    args, kwargs = as_caches((args, kwargs))
    values = [*args, *(kwargs[name] for name in names)]
    before = [pytree.tree_flatten(as_fields(value)) for value in values]
    tensors = (x for leaves, _ in before for x in leaves if isinstance(x, torch.Tensor))
    arguments = list(filter(None, map(node_of, tensors)))
    functions = FunctionTracker(call.flipped, call.mutable)
    with ObjectTracker(call.model) as objects:
        with functions.tracking():
            returned = call.run(args, kwargs)
        results: list[tuple[Change | int | None, Any]] = [(None, as_fields(returned))]
        for i, (value, (leaves, structure)) in enumerate(zip(values, before, strict=True)):
            now, nesting = pytree.tree_flatten(value := as_fields(value))
            if nesting != structure or not all(map(side_effects.is_same, leaves, now)):
                results.append((i, value))
        changes = side_effects.changes_in(objects)
        used = functions.used
        used |= {id(x): x for _, value in results for x in pytree.tree_leaves(value)}
        replayed = side_effects.choose_replayed(changes, used, arguments, call.shared.state_places)
        results += [(change, change.new) for change in replayed]
        outputs, groups = _flatten(results)
        # TorchDynamo traces branches and loop bodies, without running them.
        nodes = side_effects.traced_graph().nodes
        if any(isinstance(node.target, HigherOrderOperator) for node in nodes):
            objects.read_everything()
    return outputs, groups, changes, objects, functions


def _run_twice(call: Call, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    with contextlib.ExitStack() as stack:
        earlier = [(x, x.args, x.kwargs) for x in call.after] or [(call, args, kwargs)]
        for other, *inputs in earlier:
            objects = stack.enter_context(ObjectTracker(other.model))
            with FunctionTracker(mutable=call.mutable):
                other.run(*as_caches(pytree.tree_map_only(torch.Tensor, torch.clone, inputs)))
            first = side_effects.changes_in(objects)
            for change in filter(Change.swaps_tensors, first):
                store(change.snapshot.target, change.place.steps[-1], change.old)
        for node in side_effects.traced_graph().nodes:
            if node.op == "call_function":
                node.meta["custom"] = node.meta.get("custom", {}) | {EARLIER_CALL: True}
        _, _, second, later, _ = results = _run(call, args, kwargs)
        if not call.after:
            side_effects.check_settled(first, second, later)
        return results


def _flatten(results: list[tuple[Any, Any]]) -> tuple[list[Any], list[OutputGroup]]:
    outputs: list[Any] = []
    groups = []
    for target, value in results:
        leaves, structure = pytree.tree_flatten(value)
        group = OutputGroup(target, structure, range(len(outputs), len(outputs) + len(leaves)))
        groups.append(group)
        for leaf in leaves:
            is_traced = isinstance(leaf, TRACED) or type(leaf) in (bool, int, float)
            if not is_traced and (leaf is ABSENT or side_effects.can_replay(leaf)):
                group.constants[len(outputs)], leaf = leaf, None
            outputs.append(leaf)
    return outputs, groups


def _reordered(value: Any, reorder: Callable[[list[Any]], list[Any]]) -> Any:
    def rebuild(mapping: Any) -> Any:
        if not is_orderless(mapping):
            return mapping
        (other := mapping.copy()).clear()
        other.update({key: _reordered(mapping[key], reorder) for key in reorder(list(mapping))})
        return other

    return pytree.tree_map(rebuild, value, is_leaf=is_orderless)


def is_orderless(value: Any) -> bool:
    """Whether a call may give its keys in another order than the example did."""
    return type(value) in pytree.STANDARD_DICT_TYPES
