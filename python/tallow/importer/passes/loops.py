"""Brings `scan`, `map` and `associative_scan` to one form, which is printed as a counted loop."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Graph, Node

from tallow._torch import HigherOrderOperator
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    copy_origin,
    example,
    op_name,
    outputs_of,
    stacking_loop,
)
from tallow.importer.passes.as_strided import compute_size


def _loop(node: Node, body: Graph, *operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """`results` are the fake ones. A backward pass has None for each needless gradient."""
    graph, output = node.graph, body.output_node()
    given = outputs_of(body)
    output.args = ([x for x, value in zip(given, results, strict=True) if value is not None],)
    values = [x for x in results if x is not None]
    stacks = []
    for value in values[len(operands[0]) :]:
        sizes = [compute_size(size, node) for size in value.shape]
        stacks.append(
            graph.call_function(aten.empty.memory_format, (sizes,), {"dtype": value.dtype})
        )
        stacks[-1].meta["val"] = value
    args: Any = body, *operands, stacks
    loop = graph.call_function(stacking_loop, args)
    loop.meta["val"] = values
    copy_origin(loop, node)
    items = (add_call(graph, operator.getitem, loop, i, origin=node) for i in range(len(values)))
    return [None if value is None else next(items) for value in results]


def _scan(node: Node, body: Graph, *operands: Sequence[Any]) -> list[Any]:
    return _loop(node, body, *operands, results=example(node))


def _map(node: Node, body: Graph, *operands: Sequence[Any]) -> list[Any]:
    return _loop(node, body, [], *operands, results=example(node))


def _associative_scan(
    node: Node, body: Graph, sequences: Sequence[Node], captured: Sequence[Any]
) -> list[Any]:
    def call(op: Any, *args: Any) -> Node:
        return add_call(node.graph, op, *args, origin=node)

    body.output_node().args = (outputs_of(body) * 2,)
    firsts = [call(aten.select.int, x, 0, 0) for x in sequences]
    rests = [call(aten.slice.Tensor, x, 0, 1) for x in sequences]
    results = _loop(node, body, firsts, rests, captured, results=example([*firsts, *rests]))
    pairs = zip(firsts, results[len(firsts) :], strict=True)
    return [call(aten.cat.default, [call(aten.unsqueeze.default, x, 0), y]) for x, y in pairs]


_FORMS: dict[str, Callable[..., list[Any]]] = {
    "associative_scan": _associative_scan,
    "map_impl": _map,
    "scan": _scan,
}


def is_loop(node: Node) -> bool:
    return isinstance(node.target, HigherOrderOperator) and op_name(node.target) in _FORMS


def unify_loop(node: Node) -> list[Any]:
    """Removes a node that has no users yet, and gives the nodes of its results."""
    with node.graph.inserting_before(node):
        results = _FORMS[op_name(node.target)](node, *node.args, *node.kwargs.values())
    node.graph.erase_node(node)
    return results
