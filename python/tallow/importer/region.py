"""Binds the interface of a graph from `torch.compile`, whose weights come as arguments."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from tallow._call.signature import Output, ScalarInput, Signature, TensorInput
from tallow._torch import pytree
from tallow.importer.analysis.diagnostics import at_node
from tallow.importer.analysis.layouts import assumed_strides
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    first_op,
    graphs_in,
    named_arguments,
    placeholders,
    substitute,
    tensors_in,
)
from tallow.importer.analysis.sizes import size_expr
from tallow.importer.emit.printer import print_module
from tallow.importer.interface import input_like, take_in_memory_order
from tallow.importer.passes.as_strided import expose_storage
from tallow.importer.passes.inspect_codes import inspect_codes
from tallow.importer.passes.tf32 import mark_tf32
from tallow.importer.tracing.sparse import support_sparse_in
from tallow.importer.tracing.twins import replace_twins

Input = TensorInput | ScalarInput


class Printed(NamedTuple):
    text: str
    constants: dict[str, torch.Tensor]  # the resources that are not among the weights
    depends_on_values: bool  # If not, the text is the same for any values of the weights.


@dataclasses.dataclass(frozen=True)
class Region:
    """A decomposed graph. Any of its tensors of static shape can be made weights."""

    graph: Graph
    signature: Signature

    def signature_without(self, leaves: Collection[int]) -> Signature:
        whole = self.signature
        rest = [leaf for leaf in range(whole.positional) if leaf not in leaves]
        return dataclasses.replace(
            whole,
            names=[whole.names[leaf] for leaf in rest],
            positional=len(rest),
            structures=whole.structures[: len(rest)],
            inputs={i: whole.inputs[leaf] for i, leaf in enumerate(rest) if leaf in whole.inputs},
        )

    def with_tf32(self, settings: Collection[str]) -> "Region":
        mark_tf32(graph := _copy(self.graph), settings)
        return Region(graph, self.signature)

    def print(self, function: str, weights: Mapping[str, torch.Tensor]) -> Printed:
        """`weights` has the values of some inputs, as the function would take them, by name."""
        graph = _copy(self.graph)
        nodes = [x for x in placeholders(graph) if x.meta.get("input") in weights]
        for node in nodes:
            name = node.meta.pop("input")
            node.meta |= {"weight": (name, weights[name]), "replaceable": True}
        inspect_codes([graph])
        text, resources = print_module({function: graph})
        constants = {name: x for name, x in resources.items() if name not in weights}
        # A constant may have been merged with an equal weight.
        is_merged = not set(map(id, constants.values())).isdisjoint(map(id, weights.values()))
        return Printed(text, constants, is_merged or any("inspected" in x.meta for x in nodes))


def _copy(graph: Graph) -> Graph:
    """With the graphs of its branches and loops."""

    def copy_body(argument: Any) -> Any:
        return _copy(argument) if isinstance(argument, Graph) else argument

    copy, copies = Graph(), dict[Node, Node]()
    for node in graph.nodes:
        copies[node] = copy.node_copy(node, copies.__getitem__)
        if any(isinstance(x, Graph) for x in node.args):
            copies[node].args = tuple(map(copy_body, copies[node].args))
    return copy


def _check_devices(graph: Graph) -> None:
    for node in graph.nodes:
        for x in tensors_in(example(node)):
            if not (x.is_cpu or x.is_cuda):
                fault = f"tensors must be on the CPU or CUDA, but '{node.name}' is on {x.device}"
                raise at_node(fault, node)


def _fix_windows(graph: Graph) -> None:
    """Convolutions need these as constants. Asking for a value makes PyTorch guard it."""
    for node in graph.nodes:
        if node.target not in (aten.convolution.default, aten.convolution_backward.default):
            continue
        given = named_arguments(node.target, node.args, node.kwargs)
        for number in pytree.tree_leaves([given[x] for x in ("stride", "dilation", "groups")]):
            if isinstance(number, Node) and not has_free_unbacked_symbols(example(number)):
                substitute(number, int(example(number)))


def prepare_region(module: GraphModule) -> list[Input]:
    """Makes the graph independent of storage, and describes what its placeholders take."""
    _check_devices(module.graph)
    support_sparse_in(module)
    for graph in graphs_in(module):
        _fix_windows(graph)
        replace_twins(graph)
    values = {node.name: example(node) for node in placeholders(module.graph)}
    layouts = assumed_strides(module.graph, has_visible_writes=False)
    pinned, *_ = [expose_storage(graph) for graph in graphs_in(module)]
    layouts |= pinned
    return [input_like(name, value, layouts.get(name)) for name, value in values.items()]


def bind_region(graph: Graph, inputs: Sequence[Input]) -> Signature:
    """Marks the placeholders for the printer."""
    results = graph.output_node().args[0]
    assert isinstance(results, tuple)
    signature = Signature(
        names=[spec.name for spec in inputs],
        positional=len(inputs),
        structures=[pytree.tree_structure(0)] * len(inputs),
        output_structure=pytree.tree_structure((0,) * len(results)),
        outputs=[Output(i, not tensors_in(example(x))) for i, x in enumerate(results)],
    )
    _read_sizes_from_tensors(graph)
    for leaf, (node, spec) in enumerate(zip(placeholders(graph), inputs, strict=True)):
        if node.users:
            node.meta |= {"input": spec.name, "ranges": defaultdict(lambda: (0, math.inf))}
            signature.inputs[leaf] = spec
            if isinstance(spec, TensorInput):
                spec.order = take_in_memory_order(node)
    return signature


def _read_sizes_from_tensors(graph: Graph) -> None:
    """A size that came as a number of its own would not be known to equal the tensor's."""
    dims = {
        size_expr(size): (node, dim)
        for node in placeholders(graph)
        for dim, size in enumerate(getattr(example(node), "shape", ()))
    }
    for node in placeholders(graph):
        if not isinstance(value := example(node), int | torch.SymInt):
            continue
        if (expr := size_expr(value)).is_number:
            substitute(node, int(expr))
        elif expr in dims:
            with graph.inserting_before(first_op(graph)):
                substitute(node, add_call(graph, aten.sym_size.int, *dims[expr], origin=node))
