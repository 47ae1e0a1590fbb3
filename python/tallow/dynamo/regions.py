"""Cuts a graph of AOTAutograd's into compiled regions, and what PyTorch runs between them.

PyTorch computes nothing. It runs the collectives, prints, writes to inputs, copies of results to
another device, and views that leave a region, so that results share memory just as AOTAutograd was
told that they do.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tallow._torch import OpOverload
from tallow.importer.analysis.layouts import inverse, permuted_order
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    op_name,
    packet_of,
    placeholders,
    tensors_in,
)

Compiler = Callable[[GraphModule], Callable[..., Any]]

_DISTRIBUTED = ("c10d", "c10d_functional", "_c10d_functional", "_dtensor", "device_mesh")
_PRINTS = ("aten._print", "print")
# What `x.data = y` becomes, in one version of PyTorch or another.
DATA_ASSIGNMENTS = ("set_", "shallow_copy_data_")


def compile_regions(module: GraphModule, compile_region: Compiler) -> GraphModule:
    """An equivalent module. A region takes and gives flat tensors and numbers."""
    _remove_tokens(module.graph)
    outer = _Outer()
    for node in placeholders(module.graph):
        outer.add(node)
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    ops = (node for node in calls if not _is_free(node) and not _is_item(node))
    for is_for_pytorch, group in itertools.groupby(ops, _is_for_pytorch):
        if is_for_pytorch:
            for node in group:
                outer.add(node)
        else:
            region = _Region(list(group))
            outer.call(compile_region(GraphModule(module, region.graph)), region)
    outer.add(module.graph.output_node())
    return GraphModule(module, outer.graph)


def _remove_tokens(graph: Graph) -> None:
    """AOTAutograd orders ops with effects by a token, which is not a tensor when it runs."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, op, *args = node.args
        _, *values = example(node)
        has_one_result = len(values) == 1  # An op that returns nothing gives None.
        node.target, node.args = op, tuple(args)
        node.meta["val"] = values[0] if has_one_result else tuple(values)
        for item in list(node.users):
            position = item.args[1] - 1
            if position < 0 or has_one_result:
                item.replace_all_uses_with(token if position < 0 else node)
                graph.erase_node(item)
            else:
                item.update_arg(1, position)


def _is_for_pytorch(node: Node) -> bool:
    op = node.target
    if op_name(op) in _PRINTS:
        return True
    is_write = op_name(packet_of(node)) in ("copy_", *DATA_ASSIGNMENTS)
    return isinstance(op, OpOverload) and (op.namespace in _DISTRIBUTED or is_write)


def _is_item(node: Node) -> bool:
    """Whether it picks one of an op's results."""
    return node.target is operator.getitem


def _is_free(node: Node) -> bool:
    """Whether it is a view or a constant, which is repeated wherever it is needed."""
    op = node.target
    if _is_item(node):
        return _is_free(node.all_input_nodes[0])
    is_view = isinstance(op, OpOverload) and (op.is_view or op is aten._unsafe_view.default)
    return (is_view and not _is_for_pytorch(node)) or node.op == "get_attr"


def _with_items(node: Node) -> list[Node]:
    return [node, *(x for item in filter(_is_item, node.users) for x in _with_items(item))]


class _Region:
    """Neighbouring ops as a graph of their own. Its results have their dims in memory order."""

    def __init__(self, ops: Sequence[Node]) -> None:
        nodes = [node for op in ops for node in _with_items(op)]
        self._members = set(nodes)
        self._copies: dict[Node, Node] = {}
        self.graph = Graph()
        self.operands: list[Node] = []
        self.results = {x: permuted_order(example(x)) for x in nodes if self._is_needed_outside(x)}
        for node in nodes:
            self._copy(node)
        self.graph.output(tuple(map(self._in_memory_order, self.results)))

    def _is_needed_outside(self, node: Node) -> bool:
        return any(
            self._is_needed_outside(user) if _is_free(user) else user not in self._members
            for user in node.users
        )

    def _copy(self, node: Node) -> Node:
        if node in self._copies:
            return self._copies[node]
        if node in self._members or _is_free(node):
            copy = self.graph.node_copy(node, self._copy)
        else:
            with self.graph.inserting_before():
                copy = self.graph.placeholder(node.name)
            copy.meta["val"] = example(node)
            self.operands.insert(0, node)
        self._copies[node] = copy
        return copy

    def _in_memory_order(self, result: Node) -> Node:
        copy, order = self._copies[result], self.results[result]
        if order is None:
            return copy
        return add_call(self.graph, aten.permute.default, copy, list(order), origin=copy)


def to_device(result: torch.Tensor, device: torch.device) -> torch.Tensor:
    return result.to(device)


class _Outer:
    """The graph that PyTorch runs."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._copies: dict[Node, Node] = {}

    def add(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self.add)
        return self._copies[node]

    def call(self, compiled: Callable[..., Any], region: _Region) -> None:
        def run_region(*operands: Any) -> Any:  # FX calls only what has a name.
            return compiled(*operands)

        results = self.graph.call_function(run_region, tuple(map(self.add, region.operands)))
        # A call gives all its results on the GPU if it reads a tensor there, and else on the CPU.
        has_gpu = any(x.is_cuda for x in tensors_in(example(list(region.graph.nodes))))
        for i, (node, order) in enumerate(region.results.items()):
            result = self.graph.call_function(operator.getitem, (results, i))
            if has_gpu and isinstance(value := example(node), torch.Tensor):
                result = self.graph.call_function(to_device, (result, value.device))
            if order:
                view = self.graph.call_method("permute", (result, inverse(order)))
                # Autograd forbids writes to a result that it knows to be a view.
                result = self.graph.call_method("detach", (view,))
            self._copies[node] = result
