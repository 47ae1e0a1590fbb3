"""Hands the images that a forward pass keeps to the backward pass with their channels innermost.

That is how a CPU's convolutions store them. Results and arguments are row-major, so each would
otherwise be transposed on its way out, and again on its way in.
"""

import operator

import torch
from torch.fx import GraphModule, Node

from tallow._torch import OpOverload
from tallow.importer.analysis.layouts import inverse, permuted_order
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    first_op,
    outputs_of,
    placeholders,
)


def keep_channels_last(forward: GraphModule, backward: GraphModule, result_count: int) -> None:
    values, images = outputs_of(forward.graph), _images(forward)
    inputs = {node.name: node for node in placeholders(backward.graph)}
    for i, kept in enumerate(values[result_count:], result_count):
        is_private = kept in images and kept.name in inputs and kept not in values[:result_count]
        if not is_private or permuted_order(example(kept)):
            continue
        order = (0, *range(2, example(kept).dim()), 1)
        readers = [x for x in kept.users if x.op != "output"]
        with forward.graph.inserting_before(kept.next):
            values[i] = _permuted(kept, list(order))
            # Were it read as it was, it would be stored twice.
            _read_permuted(readers, kept, values[i], order)
        taken = inputs[kept.name]
        taken.meta["val"] = example(values[i])
        with backward.graph.inserting_before(first_op(backward.graph)):
            _read_permuted(list(taken.users), taken, taken, order)
    forward.graph.output_node().args = (tuple(values),)
    forward.recompile()
    backward.recompile()


def _images(module: GraphModule) -> set[Node]:
    """The results of convolutions, and the tensors of their rank that are computed from them."""
    ranks: dict[Node, int] = {}
    for node in module.graph.nodes:
        is_op = isinstance(node.target, OpOverload) and not node.target.is_view
        sources = [ranks[x] for x in node.all_input_nodes if x in ranks]
        if node.target is aten.convolution.default:
            ranks[node] = example(node).dim()
        elif sources and (is_op or node.target is operator.getitem):
            has_rank = isinstance(example(node), tuple | list) or _rank(node) in sources
            ranks |= {node: sources[0]} if has_rank else {}
    return {node for node, rank in ranks.items() if _rank(node) == rank}


def _rank(node: Node) -> int | None:
    return value.dim() if isinstance(value := example(node), torch.Tensor) else None


def _permuted(node: Node, order: list[int]) -> Node:
    """The copy makes it row-major to PyTorch, and costs nothing in compiled code."""
    view = add_call(node.graph, aten.permute.default, node, order, origin=node)
    return add_call(
        node.graph, aten.clone.default, view, origin=node, memory_format=torch.contiguous_format
    )


def _read_permuted(readers: list[Node], old: Node, stored: Node, order: tuple[int, ...]) -> None:
    restored = _permuted(stored, inverse(order))
    for reader in readers:
        reader.replace_input_with(old, restored)
