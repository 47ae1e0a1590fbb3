"""Drops each `contiguous` that did nothing, unless a mutation could tell it from a copy."""

from torch.export import ExportedProgram
from torch.fx import Graph, Node

from tallow._call.signature import Storage
from tallow._torch import updating_signature
from tallow.importer.analysis.aliasing import gives_view, storages, written_by, written_in
from tallow.importer.analysis.layouts import VIEWS_IF_POSSIBLE, layouts_upstream, reads_storage
from tallow.importer.analysis.nodes import aten, graphs_in, packet_of


def drop_idle_contiguous(program: ExportedProgram) -> None:
    """Removes those that did nothing to the example, and that no write could tell from a copy.

    `FunctionTracker` traces each as `contiguous(alias(x))`, so that `x` keeps a node of its own.
    """
    module = program.graph_module
    with updating_signature(program):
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


def layouts_behind_copies(graph: Graph) -> dict[str, Storage]:
    """For the inputs upstream of a copy that another layout would make a view."""
    written = written_in(graph)
    copies = (x for x in graph.nodes if packet_of(x) in VIEWS_IF_POSSIBLE and storages(x) & written)
    return layouts_upstream(
        (x.all_input_nodes[0] for x in copies if _could_shield(x, graph)), graph
    )
