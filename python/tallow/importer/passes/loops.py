"""Brings `scan`, `map` and `associative_scan` to one form, which is printed as a counted loop."""

import importlib
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from tallow.importer.analysis.nodes import add_call, aten, example, op_name
from tallow.importer.passes.as_strided import compute_size


def stacking_loop(
    body: Graph,
    initial: Sequence[Any],
    sequences: Sequence[Any],
    captured: Sequence[Any],
    stacks: Sequence[Any],
) -> Any:
    """The target of such a node. It is never called.

    The body takes what is carried, one row of each sequence, and what is captured. It gives what is
    carried on, and one row for each stack. The results are the last values carried, and the stacks.
    """
    raise NotImplementedError


def _loop(node: Node, body: Graph, *operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """`results` are the fake ones. A backward pass has None for each needless gradient."""
    graph, output = node.graph, body.output_node()
    given = pytree.tree_leaves(output.args[0])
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
    loop.meta["val"], loop.stack_trace = values, node.stack_trace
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

    output = body.output_node()
    output.args = (pytree.tree_leaves(output.args[0]) * 2,)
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


def scanning_dynamic_lengths() -> AbstractContextManager[Any]:
    """PyTorch's generic `associative_scan` reads every size in Python, which fixes it."""
    module = importlib.import_module("torch._higher_order_ops.associative_scan")
    by_halving = module.generic_associative_scan

    def in_order(combine: Callable[..., Any], leaves: Sequence[Tensor], **options: Any) -> Any:
        is_static = all(isinstance(size, int) for x in leaves for size in x.shape)
        if is_static or options.get("additional_inputs"):
            return by_halving(combine, leaves, **options)

        def step(state: Any, rows: Any) -> Any:
            is_first, totals = state
            combined = pytree.tree_leaves(combine(*[x[None] for x in (*totals, *rows)]))
            totals = [row.where(is_first, x[0]) for row, x in zip(rows, combined, strict=True)]
            return (torch.zeros_like(is_first), totals), [x.clone() for x in totals]

        is_first = leaves[0].new_ones((), dtype=torch.bool)
        rows = [x.clone(memory_format=torch.contiguous_format) for x in leaves]
        return scan(step, (is_first, [x[0].clone() for x in rows]), rows)[1]

    patch: AbstractContextManager[Any] = mock.patch.object(
        module, "generic_associative_scan", in_order
    )
    return patch


def is_loop(node: Node) -> bool:
    return (
        isinstance(node.target, torch._ops.HigherOrderOperator) and op_name(node.target) in _FORMS
    )


def unify_loop(node: Node) -> list[Any]:
    """Removes a node that has no users yet, and gives the nodes of its results."""
    with node.graph.inserting_before(node):
        results = _FORMS[op_name(node.target)](node, *node.args, *node.kwargs.values())
    node.graph.erase_node(node)
    return results
