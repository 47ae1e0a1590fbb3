"""Finds how tensors lie in memory, and the inputs whose strides decide what a graph means."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow._bindings import abi
from tallow._call.signature import Storage
from tallow._torch import is_contiguous_or_false, is_non_overlapping_and_dense_or_false
from tallow.importer.analysis.aliasing import storages, writes
from tallow.importer.analysis.nodes import aten, example, packet_of, placeholders, tensors_in
from tallow.importer.analysis.sizes import static_shape

READS_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
)

# They copy unless the operand's strides allow a view, and a later write can tell which they did.
VIEWS_IF_POSSIBLE = (aten.contiguous, aten.flatten, aten.ravel, aten.reshape, aten.reshape_as)
# What a `reshape` that did or did not copy becomes in a post-dispatch trace.
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def reads_storage(graph: Graph) -> bool:
    return any(graph.find_nodes(op="call_function", target=op) for op in READS_STORAGE)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The permutation that makes a tensor row-major, or None if it has gaps or overlaps."""
    dims = range(tensor.dim())
    if is_contiguous_or_false(tensor):
        return tuple(dims)
    if not is_non_overlapping_and_dense_or_false(tensor):
        return None
    return tuple(sorted(dims, key=lambda dim: -optimization_hint(tensor.stride()[dim])))


def permuted_order(value: Any) -> tuple[int, ...] | None:
    """As `memory_order`, but None for a row-major tensor too, and for what is no tensor."""
    order = memory_order(value) if isinstance(value, torch.Tensor) else None
    return None if order is None or list(order) == sorted(order) else order


def inverse(order: tuple[int, ...]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def layout_of(tensor: torch.Tensor) -> Storage:
    return Storage(None if abi.DYNAMIC in static_shape(tensor) else tensor.stride())


def layouts_upstream(nodes: Iterable[Node], graph: Graph) -> dict[str, Storage]:
    """Those of the placeholders, by name, whose strides the strides of these nodes follow."""
    upstream = set(nodes)
    for node in reversed(graph.nodes):
        if node in upstream:
            upstream.update(x for x in node.all_input_nodes if tensors_in(example(x)))
    tensors = {node.name: example(node) for node in placeholders(graph) if node in upstream}
    return {name: layout_of(x) for name, x in tensors.items() if x.layout is torch.strided}


def assumed_strides(
    graph: Graph, *, has_visible_writes: bool, is_decomposed: bool = False
) -> dict[str, Storage]:
    """For the inputs behind an `as_strided`, or behind a `reshape` whose memory is then mutated.

    `is_decomposed` says that the graph has no composite ops left.
    """
    written: set[int] = set()
    sensitive = []
    for node in reversed(graph.nodes):
        if has_visible_writes and writes(node):
            written |= storages(node)
        may_alias = packet_of(node) in VIEWS_IF_POSSIBLE
        may_alias |= is_decomposed and node.target in _RESHAPES
        if node.target in READS_STORAGE or (may_alias and written & storages(_both_sides(node))):
            sensitive.append(node.all_input_nodes[0])
    return layouts_upstream(sensitive, graph)


def _both_sides(reshape: Node) -> list[Any]:
    operand = reshape.all_input_nodes[0]
    has_copied = reshape.target is aten._unsafe_view.default
    return [reshape, operand, *(operand.all_input_nodes if has_copied else ())]


def resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """An example of another shape, with its dims in the same order in memory."""
    if list(tensor.shape) == shape:
        return tensor
    if tensor.layout is not torch.strided:
        return torch.zeros(shape, dtype=tensor.dtype, device=tensor.device).to_sparse(
            layout=tensor.layout
        )
    order = memory_order(tensor) or range(tensor.dim())
    return torch.empty_permuted(shape, list(order), dtype=tensor.dtype, device=tensor.device)
