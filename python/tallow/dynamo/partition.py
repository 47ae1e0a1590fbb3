"""Chooses what a forward pass keeps for its backward pass."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tallow import _torch
from tallow._torch import OpOverload, functorch_config
from tallow.dynamo.norms import normalize_again
from tallow.importer.analysis.diagnostics import at_node
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    graphs_in,
    is_random,
    op_name,
    outputs_of,
    placeholders,
)

# With a budget of 0 the partitioner keeps only the inputs, even where it is told to keep more.
_LEAST_BUDGET = 1e-6
_DRAW = "draw"  # a keyword that tells random ops apart for a while


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """Within a budget, the partitioner cannot be told to keep one of an op's several results."""
    op = aten.native_dropout.default
    return (
        {op: _torch.decomposition_table[op]}
        if functorch_config.activation_memory_budget < 1
        else {}
    )


def partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """Cheap ops are computed again, because they fuse into the kernels that need them."""
    kept_by_eager = _kept_by_eager(joint)
    draws = [node for node in joint.graph.nodes if is_random(node) and not _is_backward(node)]
    for node in draws:
        # Even under a checkpoint: a second compiled function would draw other numbers.
        node.meta.pop("recompute", None)
        for result in [node] if isinstance(example(node), torch.Tensor) else node.users:
            result.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    budget = max(functorch_config.activation_memory_budget, _LEAST_BUDGET)
    if functorch_config.cse:
        _merge_equal_calls(joint)
    normalize_again(joint.graph, _is_backward)
    # A view that is kept may have gaps, and would be copied on its way into the backward pass.
    with functorch_config.patch(recompute_views=True, activation_memory_budget=budget, cse=False):
        forward, backward = _torch.min_cut_rematerialization_partition(joint, inputs, **options)
    _refuse_second_draws(backward, {node.name for node in draws})
    _keep_copies(forward, options["num_fwd_outputs"], kept_by_eager)
    return forward, backward


def _merge_equal_calls(joint: GraphModule) -> None:
    """The partitioner's own CSE takes `randn_like` and other random ops for pure."""
    joint.graph.eliminate_dead_code()
    for i, node in enumerate(filter(is_random, joint.graph.nodes)):
        node.update_kwarg(_DRAW, i)
    joint.graph = _torch.fx_graph_cse(joint.graph)
    for node in filter(is_random, joint.graph.nodes):
        node.kwargs = {name: x for name, x in node.kwargs.items() if name != _DRAW}


def _is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def _refuse_second_draws(backward: GraphModule, draws: set[str]) -> None:
    """The backward pass of a branch or of a loop runs the forward code again."""
    for graph in graphs_in(backward):
        for node in filter(is_random, graph.nodes):
            if graph is not backward.graph or node.name in draws:
                raise at_node(
                    f"the backward pass would repeat {op_name(node.target)} with other random "
                    "numbers: draw them outside of the branch, loop or region, and pass them in",
                    node,
                )


def _base(node: Node) -> Node:
    """The node whose memory this one views."""
    op = node.all_input_nodes[0].target if node.target is operator.getitem else node.target
    is_view = isinstance(op, OpOverload) and op.is_view
    return _base(node.all_input_nodes[0]) if is_view else node


def _kept_by_eager(joint: GraphModule) -> set[str]:
    """The names of the values that autograd, or a checkpoint, would hold on to."""
    return {
        _base(operand).name
        for node in joint.graph.nodes
        if (_is_backward(node) or "recompute" in node.meta) and node.target is not aten.sym_size.int
        for operand in node.all_input_nodes
    }


def _keep_copies(forward: GraphModule, result_count: int, kept_by_eager: set[str]) -> None:
    """An input or a result that eager does not keep may be written to before the backward pass."""
    graph, output = forward.graph, forward.graph.output_node()
    values = outputs_of(graph)
    results = (x for x in values[:result_count] if isinstance(x, Node))
    exposed = {
        x for x in (*placeholders(graph), *map(_base, results)) if x.name not in kept_by_eager
    }
    for i, kept in enumerate(values[result_count:], result_count):
        if isinstance(example(kept), torch.Tensor) and _base(kept) in exposed:
            is_input = kept.op == "placeholder"
            with graph.inserting_after(placeholders(graph)[-1] if is_input else kept):
                values[i] = add_call(graph, aten.clone.default, kept, origin=kept)
    output.args = (tuple(values),)
    forward.recompile()
