"""Tells the compiler, which never sees a weight's values, what those of quantised weights allow.

Zero points that are all equal become one number. Equal weights become one, since quantising two
tied layers gives each its own copy. Eager mode ignores the range that a dequantising op states, so
that grows to hold the codes that may really come.

A node's `meta["inspected"]` is a tensor that was read for this, and so must be guarded. A weight
that is dequantised has its least and its greatest code in `meta["codes"]`.
"""

import collections
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from tallow import _torch
from tallow._quantized_ops import MAX_PAIR, dequantize, dequantize_paired
from tallow._torch import OpOverload
from tallow.importer.analysis.aliasing import is_plain_dense
from tallow.importer.analysis.nodes import (
    aten,
    example,
    named_arguments,
    op_name,
    placeholders,
    pop_keyword_only,
)

_LIBRARIES = ("torchao", "quantized_decomposed")
_BOUNDS = ("quant_min", "quant_max")
_ORDERED = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32)
_CHUNKS = 16  # so that most weights are soon found not to be paired
_PREFIX_BYTES = 64  # by which weights are sorted before any two are compared whole


def inspect_codes(graphs: Iterable[Graph]) -> None:
    """For the functions of one module, whose weights have been marked."""
    inspector = _Inspector()
    for graph in graphs:
        inspector.visit(graph)


class _Inspector:
    def __init__(self) -> None:
        self._bases: dict[Node, Node] = {}  # of views, and of the placeholders of branches
        self._constants: set[Node] = set()  # which depend on weights alone
        self._shared: set[Node] = set()
        self._firsts: dict[Any, list[tuple[str, torch.Tensor]]] = collections.defaultdict(list)

    def visit(self, graph: Graph) -> None:
        for node in list(graph.nodes):
            if "weight" in node.meta:
                self._constants.add(node)
            elif node.target is torch.ops.higher_order.cond:
                self._visit_branches(*node.args[1:])
            elif isinstance(node.target, OpOverload):
                self._visit_op(node, node.target)

    def _visit_branches(self, *arguments: Any) -> None:
        *regions, operands = arguments
        for region in regions:
            pairs = zip(placeholders(region), operands, strict=True)
            self._bases |= {x: self._base(y) for x, y in pairs if isinstance(y, Node)}
            self.visit(region)

    def _base(self, node: Node) -> Node:
        return self._bases.get(node, node)

    def _visit_op(self, node: Node, op: OpOverload) -> None:
        is_quantizing = op is dequantize or op.namespace in _LIBRARIES
        if is_quantizing:
            given = named_arguments(op, node.args, node.kwargs)
            self._fold_zero_points(node, given)
            if "dequantize" in op_name(op):
                self._widen_range(op, given)
            node.kwargs = pop_keyword_only(op, given)
            node.args = tuple(given.values())
        if op is dequantize and (dim := _paired_dim(node.args[0])) is not None:
            node.target, node.args = dequantize_paired, (*node.args, dim)
        bases = list(map(self._base, node.all_input_nodes))
        for base in bases:
            if (tensor := _weight_of(base)) is not None and (is_quantizing or _is_codes(tensor)):
                self._share(base, tensor)
        if self._constants.issuperset(bases):
            self._constants.add(node)
        value = example(node)
        if op.is_view and torch.is_tensor(value) and value.dtype == example(node.args[0]).dtype:
            self._bases[node] = bases[0]

    def _fold_zero_points(self, node: Node, given: dict[str, Any]) -> None:
        name = "zero_points" if "zero_points" in given else "zero_point"
        if not isinstance(given.get(name), Node):
            return
        value, extremes = example(given[name]), _extremes(self._base(given[name]))
        if extremes and extremes[0] == extremes[1] and all(type(n) is int for n in value.shape):
            with node.graph.inserting_before(node):
                given[name] = full = node.graph.call_function(
                    aten.full.default, (list(value.shape), extremes[0]), {"dtype": value.dtype}
                )
            full.meta["val"] = value

    def _widen_range(self, op: OpOverload, given: dict[str, Any]) -> None:
        """The range is believed for codes that a model unpacks from its weights."""
        codes = next(iter(given.values()))
        base, dtype = self._base(codes), example(codes).dtype
        if dtype not in (torch.int8, torch.uint8):
            return
        if extremes := _extremes(base):
            base.meta["codes"] = extremes
        possible = extremes or _quantized_range(base)
        if not possible and op is not dequantize and base not in self._constants:
            possible = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        for name, bound, outer in zip(_BOUNDS, possible or (), (min, max), strict=False):
            if isinstance(given.get(name), int):
                given[name] = outer(given[name], bound)

    def _share(self, weight: Node, tensor: torch.Tensor) -> None:
        """The printer gives one literal to the nodes that have one tensor."""
        if weight in self._shared or not tensor.is_contiguous() or tensor.numel() < 2:
            return
        self._shared.add(weight)
        with _torch.disable_dispatch_modes():
            data = _bytes_of(tensor)
            key = tensor.dtype, tensor.shape, tensor.device, *data[:_PREFIX_BYTES].tolist()
            first = next((x for x in self._firsts[key] if _bytes_of(x[1]).equal(data)), None)
        if first:
            weight.meta |= {"inspected": tensor, "weight": first}
        else:
            self._firsts[key].append(weight.meta["weight"])


def _weight_of(node: Node) -> torch.Tensor | None:
    _, tensor = node.meta.get("weight", (None, None))
    return tensor if tensor is not None and is_plain_dense(tensor) else None


def _is_codes(tensor: torch.Tensor) -> bool:
    return tensor.element_size() == 1 and tensor.dtype is not torch.bool


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().reshape(-1).view(torch.uint8)


def _extremes(node: Node) -> tuple[Any, ...] | None:
    """The least and the greatest element, if the node is a weight."""
    tensor = _weight_of(node)
    if tensor is None or not tensor.numel() or tensor.dtype not in _ORDERED:
        return None
    node.meta.setdefault("inspected", tensor)
    with _torch.disable_dispatch_modes():
        return tuple(x.item() for x in torch.aminmax(tensor))


def _paired_dim(codes: Any) -> int | None:
    """Of the two along which a layer's inputs may run. Codes of 7 bits need no such help."""
    tensor, (least, greatest) = _weight_of(codes), codes.meta.get("codes", (0, 0))
    if tensor is None or tensor.dtype is not torch.int8 or greatest - least < MAX_PAIR:
        return None
    with _torch.disable_dispatch_modes():
        return next((dim for dim in (1, 0) if dim < tensor.dim() and _is_paired(tensor, dim)), None)


def _is_paired(codes: torch.Tensor, dim: int) -> bool:
    pairs = codes.movedim(dim, -1)[..., : codes.shape[dim] // 2 * 2]
    return all(
        bool(((x[..., ::2].short() + x[..., 1::2]).abs() <= MAX_PAIR).all())
        for x in (pairs.chunk(_CHUNKS) if pairs.dim() > 1 else [pairs])
    )


def _quantized_range(node: Node) -> tuple[Any, ...] | None:
    """That to which the node clamps its codes, if it quantises."""
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace not in _LIBRARIES:
        return None
    bounds = tuple(map(named_arguments(op, node.args, node.kwargs).get, _BOUNDS))
    return bounds if all(isinstance(x, int) for x in bounds) else None
