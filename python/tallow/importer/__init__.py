"""Turns a PyTorch model into the torch dialect.

`capture` exports the model under `tracing`'s corrections, `passes` functionalize and decompose the
FX graph, `guards` cover what the trace assumed, `interface` binds the inputs and outputs, and
`emit` prints the result. `analysis` and `decompositions` serve them all.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from tallow._call.signature import Signature
from tallow._call.watch import Reads
from tallow.importer.capture.program import (
    Captured,
    capture_all,
    capture_model,
    example_call,
    in_method,
)
from tallow.importer.emit.printer import print_module
from tallow.importer.guards.objects import collect_reads
from tallow.importer.guards.specialize import cover_small_sizes
from tallow.importer.interface import Interface
from tallow.importer.module_state import ModuleState
from tallow.importer.passes.decompose import decompose
from tallow.importer.passes.sparsify import sparsify_weights
from tallow.importer.region import bind_region, prepare_region
from tallow.importer.tracing.export import tracing

MAIN = "main"  # is the function of a model that is compiled alone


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


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What `capture_model` and `decompose` must run under."""
    with tracing(), torch.no_grad():
        yield


def import_model(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    *,
    keep_layouts: bool,
    sparsify: bool = False,
) -> Imported:
    """With `keep_layouts` the function takes each input's dims in their order in memory."""
    with importing(), capture_model(model, args, kwargs, dynamic_shapes) as captured:
        imported, state = _lower({"": captured}, keep_layouts=keep_layouts, sparsify=sparsify)
    return _checked(imported, state)


def import_methods(
    model: Any,
    examples: Mapping[str, Example],
    dynamic_shapes: Mapping[str, Any],
    *,
    sparsify: bool,
) -> Imported:
    """Gives one module, with a function for each method."""
    with importing():
        calls = {}
        for name, example in examples.items():
            is_module = name == "__call__" and isinstance(model, torch.nn.Module)
            method = model if is_module else getattr(model, name)
            with in_method(name):
                calls[name] = example_call(method, *example, dynamic_shapes.get(name), model)
        with capture_all(calls) as captures:
            imported, state = _lower(captures, keep_layouts=True, sparsify=sparsify)
    return _checked(imported, state)


def _lower(
    captures: Mapping[str, Captured], *, keep_layouts: bool, sparsify: bool
) -> tuple[Imported, ModuleState]:
    state, graphs, signatures = ModuleState(list(captures.values())), {}, {}
    for name, captured in captures.items():
        with in_method(name):
            graphs[name or MAIN] = graph = decompose(captured.program.graph_module)
            rules = cover_small_sizes(captured, graph)
            interface = Interface(captured, graph, rules, state, is_callable=keep_layouts)
            signatures[name or MAIN] = interface.signature
            interface.signature.is_method = bool(name)
    traced = list(zip(captures.values(), graphs.values(), strict=True))
    reads = collect_reads(traced, state.followed)
    if sparsify:
        sparsify_weights(graphs.values())
    return Imported(*print_module(graphs), signatures, reads), state


def _checked(imported: Imported, state: ModuleState) -> Imported:
    assert imported.reads
    state.check(list(imported.signatures.values()), imported.reads.weights)
    return imported


def import_region(module: GraphModule) -> Imported:
    """For a functional graph whose caller guards its sizes. It takes and gives flat values."""
    with importing():
        inputs = prepare_region(module)
        graph = decompose(module)
        signature = bind_region(graph, inputs)
        text, weights = print_module({MAIN: graph})
    return Imported(text, weights, {MAIN: signature})
