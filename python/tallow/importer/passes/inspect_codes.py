"""Tells the compiler, which never sees a weight's values, what those of quantised weights allow.

Zero points that are all equal become one number. A range of codes grows to hold those that a weight
really has. Equal weights become one, since quantising two tied layers gives each its own copy.
A node's `meta["inspected"]` is the tensor that was read for this, and so must be guarded.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from tallow import _torch
from tallow._torch import OpOverload, schema_of
from tallow.importer.analysis.aliasing import is_plain_dense
from tallow.importer.analysis.nodes import (
    aten,
    example,
    named_arguments,
    op_name,
    placeholders,
    pop_keyword_only,
)

_QUANTIZING = ("tallow.dequantize", "torchao.", "quantized_decomposed.")
_ORDERED = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32)
_PREFIX_BYTES = 64  # by which weights are sorted before any two are compared whole

Sources = dict[Node, Node]  # for each view of a weight, that weight's node


def inspect_codes(graphs: Iterable[Graph]) -> None:
    equals: dict[Any, list[tuple[str, torch.Tensor]]] = collections.defaultdict(list)
    for graph in graphs:
        sources: Sources = {}
        for node in _nodes_with_sources(graph, sources):
            is_quantizing = op_name(node.target).startswith(_QUANTIZING)
            if is_quantizing:
                _inspect_op(node, sources)
            for weight in (sources[x] for x in node.all_input_nodes if x in sources):
                if is_quantizing or _is_codes(weight.meta["weight"][1]):
                    _share(weight, equals)


def _is_codes(tensor: torch.Tensor) -> bool:
    return tensor.element_size() == 1 and tensor.dtype is not torch.bool


def _nodes_with_sources(graph: Graph, sources: Sources) -> Iterator[Node]:
    """Those of the branches too. `sources` is filled in on the way."""
    for node in list(graph.nodes):
        op, operands = node.target, node.all_input_nodes
        if "weight" in node.meta and is_plain_dense(node.meta["weight"][1]):
            sources[node] = node
        elif op is torch.ops.higher_order.cond:
            _, *regions, given = node.args
            for region in regions:
                assert isinstance(region, Graph) and isinstance(given, list | tuple)
                pairs = zip(placeholders(region), given, strict=True)
                sources |= {x: sources[y] for x, y in pairs if isinstance(y, Node) and y in sources}
                yield from _nodes_with_sources(region, sources)
        elif isinstance(op, OpOverload):
            yield node
            is_view = op.is_view and operands[0] in sources and torch.is_tensor(example(node))
            if is_view and example(node).dtype == example(operands[0]).dtype:
                sources[node] = sources[operands[0]]


def _extremes(weight: Node) -> tuple[Any, Any] | None:
    tensor = weight.meta.setdefault("inspected", weight.meta["weight"][1])
    if not tensor.numel() or tensor.dtype not in _ORDERED:
        return None
    if "extremes" not in weight.meta:
        with _torch.disable_dispatch_modes():
            weight.meta["extremes"] = tuple(x.item() for x in torch.aminmax(tensor))
    return weight.meta["extremes"]  # type: ignore[no-any-return]


def _inspect_op(node: Node, sources: Sources) -> None:
    op = node.target
    assert isinstance(op, OpOverload)
    given = named_arguments(op, node.args, node.kwargs)

    def extremes(name: str) -> tuple[Any, Any] | None:
        operand: Any = given.get(name)
        is_weight = isinstance(operand, Node) and operand in sources
        return _extremes(sources[operand]) if is_weight else None

    for name in ("zero_point", "zero_points"):
        if (found := extremes(name)) and found[0] == found[1]:
            value = example(given[name])
            if all(isinstance(size, int) for size in value.shape):
                with node.graph.inserting_before(node):
                    arguments = list(value.shape), found[0]
                    full = node.graph.call_function(aten.full.default, arguments)
                full.kwargs, full.meta["val"] = {"dtype": value.dtype}, value
                given[name] = full
    if "dequantize" in op_name(op) and (found := extremes(schema_of(op).arguments[0].name)):
        for name, bound, pick in zip(("quant_min", "quant_max"), found, (min, max), strict=True):
            if isinstance(given.get(name), int):
                given[name] = pick(given[name], int(bound))
    keywords = pop_keyword_only(op, given)
    node.args, node.kwargs = tuple(given.values()), keywords


def _share(weight: Node, equals: dict[Any, list[tuple[str, torch.Tensor]]]) -> None:
    """The printer gives the nodes that have one tensor one literal."""
    _, tensor = weight.meta["weight"]
    if "is_shared" in weight.meta or not tensor.is_contiguous() or tensor.dim() < 2:
        return
    with _torch.disable_dispatch_modes():
        data = _bytes_of(tensor)
        others = equals[tensor.dtype, tensor.shape, tensor.device, *data[:_PREFIX_BYTES].tolist()]
        first = next((x for x in others if torch.equal(_bytes_of(x[1]), data)), None)
    weight.meta["is_shared"] = True
    if first is None:
        others.append(weight.meta["weight"])
    else:
        weight.meta |= {"inspected": tensor, "weight": first}


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().reshape(-1).view(torch.uint8)
