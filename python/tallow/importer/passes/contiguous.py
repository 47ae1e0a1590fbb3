"""Finds where a write could tell whether `contiguous` or `reshape` made a copy."""

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from tallow._bindings import abi
from tallow._call.signature import Storage
from tallow.importer.analysis.aliasing import gives_view
from tallow.importer.analysis.nodes import aten, example, graphs_in, placeholders, tensors_in
from tallow.importer.analysis.storages import storages, written_by, written_in
from tallow.importer.emit.syntax import static_shape
from tallow.importer.passes.as_strided import VIEWS_IF_POSSIBLE, reads_storage
from tallow.importer.passes.functionalize import Layouts


def drop_idle_contiguous(program: ExportedProgram) -> None:
    """Removes those that did nothing to the example, and that no write could tell from a copy.

    `Probe` traces each as `contiguous(alias(x))`, so that `x` keeps a node of its own.
    """
    module = program.graph_module
    with module._set_replace_hook(program.graph_signature.get_replace_hook()):
        for graph in graphs_in(module):
            written = written_in(graph)
            for node in graph.find_nodes(op="call_function", target=aten.contiguous.default):
                alias = node.args[0]
                if alias.target is not aten.alias.default or len(alias.users) > 1:
                    continue
                if gives_view(node) and written and _could_shield(node, graph):
                    continue
                is_idle = gives_view(node) and not reads_storage(graph)
                for dropped in (node, alias) if is_idle else (alias,):
                    dropped.replace_all_uses_with(dropped.args[0])
                    graph.erase_node(dropped)
    module.recompile()


def _could_shield(node: Node, graph: Graph) -> bool:
    """Whether its result is written afterwards, and its operand's memory then seen by others."""
    position = {x: i for i, x in enumerate(graph.nodes)}
    later = [x for x in graph.nodes if position[x] > position[node]]
    memory, source = storages(node), storages(node.args[0])
    if not any((memory | source) & written_by(x) for x in later):
        return False
    older = (x for x in graph.nodes if position[x] < position[node] and source & storages(x))
    return any(
        x.op == "placeholder" or any(position[user] > position[node] for user in x.users)
        for x in older
    )


def layouts_behind_copies(graph: Graph) -> Layouts:
    """For the inputs upstream of a copy that another layout would make a view."""
    written = written_in(graph)
    upstream: set[Node] = set()
    for node in reversed(graph.nodes) if written else ():
        may_copy = getattr(node.target, "overloadpacket", None) in VIEWS_IF_POSSIBLE
        if node in upstream:
            upstream.update(x for x in node.all_input_nodes if tensors_in(example(x)))
        elif may_copy and storages(node) & written and _could_shield(node, graph):
            upstream.add(node.all_input_nodes[0])
    inputs = ((i, example(x)) for i, x in enumerate(placeholders(graph)) if x in upstream)
    return {i: (x, layout_of(x)) for i, x in inputs if x.layout is torch.strided}


def layout_of(tensor: torch.Tensor) -> Storage:
    return Storage(None if abi.DYNAMIC in static_shape(tensor) else tensor.stride())
