"""Says which storages a graph's nodes lie in, and which they write to."""

from typing import Any

from torch.fx import Graph, Node

from tallow.importer.analysis.aliasing import storage_id, writes, written_operands
from tallow.importer.analysis.nodes import example, named_arguments, tensors_in

# The arguments that some ops write to without saying so in their schemas.
_STATISTICS = ("running_mean", "running_var", "running_min", "running_max", "scale", "zero_point")


def storages(nodes: Any) -> set[int]:
    return set(map(storage_id, tensors_in(example(nodes))))


def written_by(node: Node) -> set[int]:
    if not writes(node):
        return set()
    op: Any = node.target
    args, kwargs = example((node.args, node.kwargs))
    given = named_arguments(op, args, kwargs)
    tensors = written_operands(op, args, kwargs) or tensors_in(list(map(given.get, _STATISTICS)))
    return set(map(storage_id, tensors))


def written_in(graph: Graph) -> set[int]:
    return {storage for node in graph.nodes for storage in written_by(node)}
