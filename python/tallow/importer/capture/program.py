"""Captures a model, or several methods of one: traces until stable, then functionalizes."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec
from torch.fx import Graph

from tallow._torch import DimHint, pytree, update_program
from tallow.errors import ArgumentError, Error
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.analysis.nodes import graphs_in, keep_names
from tallow.importer.analysis.sizes import Axis, shape_env_of
from tallow.importer.analysis.value_numbering import ValueNumbering
from tallow.importer.capture.assumptions import Assumptions, Draws, Retracer, reads_assigned
from tallow.importer.capture.calls import Call, OutputGroup, Trace, export_call
from tallow.importer.capture.dtype_settings import settings_that_matter
from tallow.importer.capture.examples import check_examples, example_call
from tallow.importer.capture.generalize import Generalizer
from tallow.importer.capture.output_views import TracedView, find_views
from tallow.importer.capture.sharing import find_shared, with_shared
from tallow.importer.capture.side_effects import Address, Change
from tallow.importer.capture.sources import Sources, aliased_assignments, tensors_of, unaliased
from tallow.importer.capture.state import mutable_constants, separate_state
from tallow.importer.passes.contiguous import drop_idle_contiguous
from tallow.importer.passes.functionalize import Layouts, functionalize, with_aliases
from tallow.importer.passes.unwrap_subclasses import unwrap_subclasses
from tallow.importer.tracing.sparse import support_sparse_in


@dataclass
class RawCapture:
    """A program as it was exported, before any pass has run."""

    program: ExportedProgram
    groups: list[OutputGroup]
    sources: Sources
    changes: list[Change] = field(default_factory=list)
    # With dynamic sizes, the main graph and the inner ones as they are before `finish`.
    graphs: list[Graph] = field(init=False)
    _keys: list[Hashable] = field(init=False)

    def __post_init__(self) -> None:
        self.graphs = graphs_in(self.program.graph_module)
        self._keys = self.sources.input_keys(self.program)
        if shape_env_of(self.program):
            self.graphs[0] = copy.deepcopy(self.graphs[0])
            self.graphs[0].owning_module = self.program.graph_module

    @classmethod
    def of(cls, trace: Trace) -> "RawCapture":
        return cls(trace.program, trace.groups, Sources.of_trace(trace), trace.changes)

    def fingerprint(self, numbering: ValueNumbering, sizes: Mapping[Any, Any]) -> Hashable:
        numbers = numbering.of(self.graphs[0], self._keys, sizes)
        return [group.key for group in self.groups], numbers.fingerprint  # type: ignore[return-value]

    def finish(self) -> "Captured":
        """Changes the program, which is no longer to be used."""
        drop_idle_contiguous(self.program)
        separate_state(self.program, self.sources)
        views = find_views(self.program, self.sources)
        program, layouts = functionalize(self.program)
        return Captured(program, layouts, self, views, reads=[self.sources])


@dataclass
class Captured:
    """A functionalized program, and all that a call of it needs besides."""

    program: ExportedProgram  # functional, and with flat outputs
    layouts: Layouts
    raw: RawCapture
    views: dict[int, TracedView]
    reads: list[Sources]  # of this trace, and of those at small sizes
    names: list[str] = field(default_factory=list)  # of the arguments that were given by position
    call: Call | None = None  # unless the program was exported elsewhere
    assumptions: Assumptions = field(default_factory=Assumptions)
    has_exact_minimums: bool = False
    fixed_axes: list[Axis] = field(default_factory=list)  # although all were to be free
    # Among several methods: see `Retracer.check_after_others` and `reads_assigned`.
    hidden_changes: list[Change] = field(default_factory=list)
    assigned_reads: set[Address] = field(default_factory=set)

    @property
    def groups(self) -> list[OutputGroup]:
        return self.raw.groups

    @property
    def sources(self) -> Sources:
        return self.raw.sources

    @property
    def nesting(self) -> pytree.TreeSpec:
        """Of the positional arguments and the keywords, which the program may take flat."""
        if self.call:
            return pytree.tree_structure((self.call.args, self.call.kwargs))
        exported: pytree.TreeSpec = self.program.call_spec.in_spec
        return exported

    def weight(self, spec: InputSpec) -> tuple[str, Any]:
        """The name and the real tensor of an input that is no argument."""
        target, sources = str(spec.target), self.sources
        if target in sources.tensors:
            return sources.names[target], sources.tensors[target]
        return target, tensors_of(self.program)[target]


@contextlib.contextmanager
def capture_model(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    generalizer: Generalizer | None = None,
) -> Iterator[dict[str, Captured]]:
    """As a lone method without a name. Within the context, it can be traced again as it was."""
    if isinstance(model, ExportedProgram):
        check_examples(args, kwargs)
        if dynamic_shapes not in (None, False):
            raise ArgumentError("an ExportedProgram already has its dynamic shapes")
        yield {"": _adopt(model)}
        return
    owner = getattr(model, "__self__", model)  # A method's weights are its object's.
    call = example_call(model, args, kwargs, dynamic_shapes, owner)
    yield from _capture_all({"": call}, generalizer or Generalizer(moves_sizes=False))


@contextlib.contextmanager
def capture_methods(
    model: Any,
    examples: Mapping[str, tuple[Any, Any]],
    dynamic_shapes: Mapping[str, Any],
    generalizer: Generalizer,
) -> Iterator[dict[str, Captured]]:
    calls = {}
    for name, example in examples.items():
        is_module = name == "__call__" and isinstance(model, torch.nn.Module)
        method = model if is_module else getattr(model, name)
        with in_method(name):
            calls[name] = example_call(method, *example, dynamic_shapes.get(name), model)
    yield from _capture_all(calls, generalizer)


@contextlib.contextmanager
def in_method(name: str) -> Iterator[None]:
    """Names the method, if there is one, in what goes wrong."""
    try:
        yield
    except Error as error:
        if name:
            error.args = (f"method '{name}': {error}",)
        raise


def _capture_all(
    calls: Mapping[str, Call], generalizer: Generalizer
) -> Iterator[dict[str, Captured]]:
    """Captures methods of one model, so that what any of them changes is an input of the others."""
    draws, captures = Draws(), {}
    with contextlib.ExitStack() as stack:
        traces = _trace_until_settled(dict(calls), generalizer, stack)
        for name, trace in traces.items():
            others = {key: other for key, other in traces.items() if key != name}
            call = dataclasses.replace(trace.call, others=others)
            with in_method(name):
                captures[name] = examine(dataclasses.replace(trace, call=call), draws)
        yield captures


def _trace_until_settled(
    calls: dict[str, Call], generalizer: Generalizer, stack: contextlib.ExitStack
) -> dict[str, Trace]:
    """What a trace finds can call for another, in which the tracer is told of it."""
    traces: dict[str, Trace] = {}
    outdated = list(calls)
    while outdated:
        for name in outdated:
            with in_method(name):
                call = calls[name]
                traces[name] = (
                    export_call(call) if name in traces else generalizer.trace(name, call)
                )
        everything, views = list(traces.values()), list(map(Sources.of_trace, traces.values()))
        copies = stack.enter_context(unaliased(aliased_assignments(everything, views)))
        shared = find_shared(everything, views) if len(calls) > 1 and not copies else None
        outdated = []
        for (name, trace), sources in zip(traces.items(), views, strict=True):
            call, differs = with_shared(trace, sources, shared) if shared else (trace.call, False)
            mutable = mutable_constants(trace.program, sources) | frozenset(map(storage_id, copies))
            env = shape_env_of(trace.program)
            clamps = call.clamps_slices and not (env and env.needs_constant_slice)
            if differs or not mutable <= trace.call.mutable or clamps != call.clamps_slices:
                outdated.append(name)
            calls[name] = trace.call = dataclasses.replace(
                call, mutable=call.mutable | mutable, clamps_slices=clamps
            )
    return traces


def examine(trace: Trace, draws: Draws) -> Captured:
    """Finds what the trace assumes, and functionalizes it."""
    call, raw = trace.call, RawCapture.of(trace)
    retracer = Retracer(trace, raw.sources)
    retracer.check_repeatable(draws)
    hidden_changes, assumptions = retracer.check_after_others(), retracer.assumptions()
    hints = pytree.tree_leaves(call.dynamic_shapes)
    return dataclasses.replace(
        raw.finish(),
        names=call.names,
        call=call,
        assumptions=assumptions,
        has_exact_minimums=not any(isinstance(hint, DimHint) for hint in hints),
        fixed_axes=trace.env.fixed_by_reading() if call.leaves else [],
        hidden_changes=hidden_changes,
        assigned_reads=reads_assigned(trace),
    )


def _copy_of(program: ExportedProgram) -> ExportedProgram:
    """It shares the regions and the tensors."""
    graph = copy.deepcopy(program.graph)
    keep_names(program.graph, graph)
    module = torch.fx.GraphModule(program.graph_module, graph)
    stores: Any = {"state_dict": dict(program.state_dict), "constants": dict(program.constants)}
    return update_program(program, module, copy.deepcopy(program.graph_signature), **stores)


def _adopt(original: ExportedProgram) -> Captured:
    entry = original.module_call_graph[0].signature
    count = original.call_spec.in_spec.child(0).num_children
    names = (entry and entry.forward_arg_names) or [f"args[{i}]" for i in range(count)]
    nesting = original.call_spec.out_spec
    support_sparse_in(original.graph_module)
    unwrap_subclasses(program := _copy_of(original))
    program = with_aliases(program)
    assumptions = Assumptions(settings_that_matter(program, set()))
    groups = [OutputGroup(None, nesting, range(nesting.num_leaves))]
    captured = RawCapture(program, groups, Sources.of_program(program)).finish()
    return dataclasses.replace(captured, names=names[:count], assumptions=assumptions)
