"""Turns a PyTorch model into the torch dialect."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from tallow._bindings import process
from tallow._call.signature import Signature
from tallow._call.watch import TRACING, Reads
from tallow.importer.capture.program import capture_model
from tallow.importer.capture.state import check_apart
from tallow.importer.decompositions.table import corrected_shape_rules
from tallow.importer.emit.printer import print_module
from tallow.importer.guards.objects import collect_reads
from tallow.importer.guards.specialize import cover_small_sizes
from tallow.importer.interface import Interface
from tallow.importer.passes.decompose import decompose
from tallow.importer.passes.sparsify import sparsify_weights
from tallow.importer.region import bind_region, settle_region
from tallow.importer.tracing.shape_env import clamping_slices
from tallow.importer.tracing.sparse import sparse_shape_rules


@dataclass(frozen=True)
class Imported:
    text: str
    weights: dict[str, torch.Tensor]  # by the names of their `dense_resource`s
    signature: Signature
    reads: Reads | None = None


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What `capture_model` and `decompose` must run under."""
    with (
        process.compiling(),
        TRACING,
        torch.no_grad(),
        corrected_shape_rules(),
        clamping_slices(),
        sparse_shape_rules(),
    ):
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
        graph = decompose(captured.program.graph_module)
        rules = cover_small_sizes(captured, graph)
        interface = Interface(captured, graph, rules, is_callable=keep_layouts)
        reads = collect_reads(captured, graph, interface.followed)
        if sparsify:
            sparsify_weights(graph)
        text, weights = print_module(graph)
    check_apart(interface.signature, reads.weights)
    return Imported(text, weights, interface.signature, reads)


def import_region(module: GraphModule) -> Imported:
    """For a functional graph whose caller guards its sizes. It takes and gives flat values."""
    with importing():
        inputs = settle_region(module)
        graph = decompose(module)
        signature = bind_region(graph, inputs)
        text, weights = print_module(graph)
    return Imported(text, weights, signature)
