"""Joins a model's specializations for small sizes to its general graph, as `cond` branches."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from tallow._torch import detect_fake_mode
from tallow.importer.analysis.nodes import SYMBOLIC, example, placeholders, tensors_in
from tallow.importer.analysis.sizes import python_type, static_shape
from tallow.importer.guards.runtime_asserts import SizeValues


@dataclass
class Branch:
    condition: sympy.Basic
    graph: Graph
    outputs: list[Any]  # in the general graph's order
    equals: dict[Node, Node]  # for some of its nodes, one of the general graph's with that value
    valid: set[Node]  # the general graph's nodes that can be run at these sizes


def can_join(ours: Any, theirs: Any) -> bool:
    """Whether one result of the function can hold either output."""
    x, y = example((ours, theirs))
    if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
        return (x.dtype, x.dim(), x.layout) == (y.dtype, y.dim(), y.layout)
    return python_type(x) is python_type(y) and (python_type(x) in (bool, int, float) or x == y)


def valid_nodes(graph: Graph, numbers: dict[Node, int], theirs: set[int]) -> set[Node]:
    """Those that the other graph has too, and the arithmetic on sizes that they need."""
    valid = set(placeholders(graph))
    for node in graph.nodes:
        if node in numbers and valid.issuperset(node.all_input_nodes):
            divides = node.target in (operator.floordiv, operator.mod, operator.truediv)
            is_size = isinstance(example(node), SYMBOLIC) and not has_free_unbacked_symbols(
                example(node)
            )
            is_safe = is_size and not (divides and isinstance(node.args[1], Node))
            if numbers[node] in theirs or is_safe:
                valid.add(node)
    return valid


def join(graph: Graph, branches: Sequence[Branch], sizes: SizeValues) -> None:
    """What all the graphs have in common stays outside of the branches."""
    output = graph.output_node()
    common = set.intersection(*(branch.valid for branch in branches))
    own = [node for node in graph.nodes if node not in common and node is not output]
    outputs = list(output.args[0])  # type: ignore[arg-type]
    shared = [{x: y for x, y in branch.equals.items() if y in common} for branch in branches]

    def is_agreed(i: int) -> bool:
        if not isinstance(outputs[i], Node):
            return all(branch.outputs[i] == outputs[i] for branch in branches)
        pairs = zip(branches, shared, strict=True)
        return all(
            isinstance(x := b.outputs[i], Node) and equals.get(x) is outputs[i]
            for b, equals in pairs
        )

    differing = [i for i in range(len(outputs)) if not is_agreed(i)]
    with graph.inserting_before(output):
        conditions = [sizes.compute(branch.condition) for branch in branches]
    used = [x for node in own for x in node.all_input_nodes] + [outputs[i] for i in differing]
    for branch, equals in zip(branches, shared, strict=True):
        needed = [x for node in _own_nodes(branch, equals) for x in node.all_input_nodes]
        needed += [branch.outputs[i] for i in differing]
        used += [equals[x] for x in needed if isinstance(x, Node) and x in equals]
    operands = list(
        dict.fromkeys([x for x in used if isinstance(x, Node) and x in common] + conditions)
    )
    examples = [_joined([outputs[i], *(x.outputs[i] for x in branches)], graph) for i in differing]

    region = _region(operands, {x: x for x in operands}, own, [outputs[i] for i in differing])
    for i, (branch, equals) in reversed(list(enumerate(zip(branches, shared, strict=True)))):
        nodes = _own_nodes(branch, equals)
        chosen = _region(operands, equals, nodes, [branch.outputs[j] for j in differing])
        if i:  # The other branch of the one before it.
            outer = _region(operands, {x: x for x in operands}, [], [])
            inner = dict(zip(operands, placeholders(outer), strict=True))
            results = _cond(
                outer, inner[conditions[i]], chosen, region, list(inner.values()), examples
            )
            outer.output_node().args = (tuple(results),)
            region = outer
    results = _cond(graph, conditions[0], chosen, region, operands, examples)
    for i, result in zip(differing, results, strict=True):
        outputs[i] = result
    output.args = (tuple(outputs),)
    for node in reversed(own):
        graph.erase_node(node)


def _own_nodes(branch: Branch, equals: dict[Node, Node]) -> list[Node]:
    return [x for x in branch.graph.nodes if x not in equals and x.op != "output"]


def _cond(
    graph: Graph,
    condition: Node,
    chosen: Graph,
    other: Graph,
    operands: list[Node],
    examples: list[Any],
) -> list[Node]:
    with graph.inserting_before(graph.output_node()):
        arguments: Any = condition, chosen, other, operands
        node = graph.call_function(torch.ops.higher_order.cond, arguments)
        node.meta["val"] = tuple(examples)
        results = [graph.call_function(operator.getitem, (node, i)) for i in range(len(examples))]
    for result, value in zip(results, examples, strict=True):
        result.meta["val"] = value
    return results


def _region(
    operands: list[Node], equals: dict[Node, Node], nodes: list[Node], outputs: list[Any]
) -> Graph:
    """`equals` gives the operand for each value that `nodes` take from outside."""
    region = Graph()
    inputs = {node: region.placeholder(f"operand_{i}") for i, node in enumerate(operands)}
    for operand, node in inputs.items():
        node.meta["val"] = operand.meta.get("val", True)  # A condition has no example.
    copies = {node: inputs[operand] for node, operand in equals.items() if operand in inputs}
    for node, copy in copies.items():
        copy.meta["val"] = node.meta.get("val", True)
    for node in nodes:
        if node.op != "placeholder":
            copies[node] = region.node_copy(node, copies.__getitem__)
        elif node.users:  # It is a weight that the general graph lacks.
            copies[node] = region.create_node("get_attr", node.name)
            copies[node].meta = dict(node.meta)
    region.output(map_arg(tuple(outputs), copies.__getitem__))
    return region


def _joined(outputs: list[Any], graph: Graph) -> Any:
    """An example whose type holds each of the outputs."""
    first, *others = example(outputs)
    mode: Any = detect_fake_mode(tensors_in(example(placeholders(graph))))
    env = mode.shape_env
    with mode, env.ignore_fresh_unbacked_symbols():
        if not isinstance(first, torch.Tensor):
            makers = {
                bool: env.create_unbacked_symbool,
                int: env.create_unbacked_symint,
                float: env.create_unbacked_symfloat,
            }
            return makers[python_type(first)]()
        dims = zip(first.shape, *map(static_shape, (first, *others)), strict=True)
        shape = [
            size if len(set(static)) == 1 else env.create_unbacked_symint()
            for size, *static in dims
        ]
        return torch.empty(shape, dtype=first.dtype, device=first.device)
