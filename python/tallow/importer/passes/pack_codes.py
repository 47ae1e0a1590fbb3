"""Replaces each weight of narrow codes by a packed copy, and the ops that unpack it.

This is for a GPU, whose module saves its weights as they were given. A CPU's saves them repacked.
"""

from collections.abc import Hashable, Iterable

import torch
from torch.fx import Graph, GraphModule, Node

from tallow import _torch
from tallow._quantize.ops import pack_codes, unpack_codes
from tallow.importer.analysis.nodes import add_call, aten, example, first_op, placeholders
from tallow.importer.passes.decompose import decompose

_MOST_BITS = 6


def pack_weights(graphs: Iterable[Graph]) -> None:
    """It takes the weights that `inspect_codes` has found to be codes."""
    nodes = [x for graph in graphs for x in placeholders(graph) if "weight" in x.meta and x.users]
    ranges = {_key(x): x.meta["codes"] for x in nodes if "codes" in x.meta}
    packed: dict[Hashable, torch.Tensor] = {}
    unpackers: dict[Hashable, Graph] = {}
    for node in nodes:
        if (key := _key(node)) not in ranges:
            continue
        (name, codes), (least, greatest) = node.meta["weight"], ranges[key]
        least = min(least, -1) if codes.dtype is torch.int8 else least  # The sign gives the dtype.
        bits = max(greatest - least, 1).bit_length()
        if bits > _MOST_BITS or codes.dim() < 2:
            continue
        if key not in packed:
            with _torch.disable_dispatch_modes():
                packed[key] = pack_codes(codes.flatten(1), bits, least)
        value = example(node).new_empty(packed[key].shape, dtype=torch.uint8)
        node.meta |= {"weight": (f"{name}.packed", packed[key]), "val": value}
        if (kind := (codes.shape, bits, least)) not in unpackers:
            unpackers[kind] = _unpacker(node, *kind)
        _insert(unpackers[kind], node)


def _key(node: Node) -> Hashable:
    """Equal for tied weights."""
    _, tensor = node.meta["weight"]
    is_dense = tensor.layout is torch.strided
    return (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype) if is_dense else None


def _unpacker(weight: Node, shape: torch.Size, bits: int, least: int) -> Graph:
    graph = Graph()
    packed = graph.placeholder("packed")
    packed.meta["val"] = example(weight)
    rows = add_call(graph, unpack_codes, packed, bits, least, shape[1:].numel(), origin=weight)
    graph.output(add_call(graph, aten.reshape.default, rows, list(shape), origin=weight))
    return decompose(GraphModule({}, graph))


def _insert(unpacker: Graph, weight: Node) -> None:
    graph, users = weight.graph, set(weight.users)
    with graph.inserting_before(first_op(graph)):
        codes = graph.graph_copy(unpacker, dict.fromkeys(placeholders(unpacker), weight))
    assert isinstance(codes, Node)
    weight.replace_all_uses_with(codes, delete_user_cb=users.__contains__)
