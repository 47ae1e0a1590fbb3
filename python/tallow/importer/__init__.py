"""Turns a PyTorch model into the torch dialect.

`capture` exports the model under `tracing`'s corrections, `passes` functionalize and decompose the
FX graph, `guards` cover what the trace assumed, `interface` binds the inputs and outputs, and
`emit` prints the result. `analysis` and `decompositions` serve them all.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from tallow._bindings.lifetimes import collecting_afterwards
from tallow._call.signature import Signature
from tallow._call.watch import Reads
from tallow._progress import Stage, progress_bar, stage
from tallow.errors import CompileError
from tallow.importer.analysis.diagnostics import warn_user
from tallow.importer.analysis.sizes import Axis
from tallow.importer.capture.generalize import Generalizer
from tallow.importer.capture.program import Captured, capture_methods, capture_model, in_method
from tallow.importer.emit.printer import print_module
from tallow.importer.guards.conditions import cover_sizes
from tallow.importer.guards.left_out import describe_left_out, misfits
from tallow.importer.guards.objects import collect_reads
from tallow.importer.interface import Interface
from tallow.importer.module_state import ModuleState
from tallow.importer.passes.decompose import decompose
from tallow.importer.passes.inspect_codes import inspect_codes
from tallow.importer.passes.pack_codes import pack_weights
from tallow.importer.passes.sparsify import sparsify_weights
from tallow.importer.passes.tf32 import mark_tf32, switched_on, tf32_settings
from tallow.importer.region import Region, bind_region, prepare_region
from tallow.importer.tracing.export import tracing
from tallow.importer.tracing.isolation import forgetting_real_tensors

MAIN = "main"  # is the function of a model that is compiled alone

Capturing = AbstractContextManager[dict[str, Captured]]


class Example(NamedTuple):
    """A call of a method."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Imported:
    text: str
    weights: dict[str, torch.Tensor]  # by the names of their `dense_resource`s
    signatures: dict[str, Signature]  # by function
    reads: Reads | None = None

    @property
    def signature(self) -> Signature:
        return self.signatures[MAIN]


@contextmanager
def importing() -> Iterator[None]:
    """What `capture_model` and `decompose` must run under."""
    with tracing(), forgetting_real_tensors(), torch.no_grad():
        yield


@contextmanager
def importing_captures(
    capturing: AbstractContextManager[dict[str, Captured]],
) -> Iterator[dict[str, Captured]]:
    """Traces, and reports that stage and the one that the block is."""
    with progress_bar(), importing(), ExitStack() as stack:
        with stage(Stage.TRACING):
            captures = stack.enter_context(capturing)
        with stage(Stage.IMPORTING):
            yield captures


def import_model(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    *,
    keep_layouts: bool,
    sparsify: bool = False,
    for_gpu: bool = False,
    has_tf32: bool = False,
) -> Imported:
    """With `keep_layouts` the function takes each input's dims in their order in memory."""
    capture = functools.partial(capture_model, model, args, kwargs, dynamic_shapes)
    target = {"for_gpu": for_gpu, "has_tf32": has_tf32}
    return _import(capture, keep_layouts=keep_layouts, sparsify=sparsify, **target)


def import_methods(
    model: Any,
    examples: Mapping[str, Example],
    dynamic_shapes: Mapping[str, Any],
    *,
    sparsify: bool,
    for_gpu: bool,
    has_tf32: bool,
) -> Imported:
    """Gives one module, with a function for each method."""
    capture = functools.partial(capture_methods, model, examples, dynamic_shapes)
    return _import(
        capture, keep_layouts=True, sparsify=sparsify, for_gpu=for_gpu, has_tf32=has_tf32
    )


class _MisfitError(CompileError):
    """A trace at other sizes than the example's does not hold for the example."""

    def __init__(self, method: str, axes: set[Axis]) -> None:
        super().__init__("the model cannot be compiled for the example's sizes")
        self.method, self.axes = method, axes


@collecting_afterwards()
def _import(capture: Callable[[Generalizer], Capturing], **options: bool) -> Imported:
    """Whatever fails at sizes that the user did not choose is tried again at the example's."""
    generalizer = Generalizer()
    while True:
        try:
            return _attempt(capture(generalizer), **options)
        except CompileError as error:
            suspects = (error.method, error.axes) if isinstance(error, _MisfitError) else ()
            if not generalizer.retreat(*suspects):
                raise


def _attempt(
    capturing: Capturing,
    *,
    keep_layouts: bool,
    sparsify: bool,
    for_gpu: bool,
    has_tf32: bool,
) -> Imported:
    notes = []
    with importing_captures(capturing) as captures:
        state, graphs, signatures = ModuleState(list(captures.values())), {}, {}
        for name, captured in captures.items():
            with in_method(name):
                graphs[name or MAIN] = graph = decompose(captured.program.graph_module)
                rules = cover_sizes(captured, graph)
                if axes := misfits(captured, graph, rules):
                    raise _MisfitError(name, axes)
                interface = Interface(captured, graph, rules, state, is_callable=keep_layouts)
                signatures[name or MAIN] = interface.signature
                interface.signature.is_method = bool(name)
                if has_tf32:
                    mark_tf32(graph, allowed := switched_on(tf32_settings(graph)))
                    interface.signature.settings |= dict.fromkeys(allowed, True)
                notes.append(describe_left_out(name, captured, rules, interface.signature))
        traced = list(zip(captures.values(), graphs.values(), strict=True))
        inspect_codes(graphs.values())
        reads = collect_reads(traced, state.followed)
        if sparsify:
            sparsify_weights(graphs.values())
        if for_gpu:
            pack_weights(graphs.values())
        text, weights = print_module(graphs)
    state.check(list(signatures.values()), reads.weights)
    for note in filter(None, notes):
        warn_user(note)
    return Imported(text, weights, signatures, reads)


def import_region(module: GraphModule) -> Region:
    """For a functional graph whose caller guards its sizes. It takes and gives flat values."""
    with importing():
        inputs = prepare_region(module)
        graph = decompose(module)
        return Region(graph, bind_region(graph, inputs))
