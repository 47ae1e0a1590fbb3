"""Short names for reading and extending FX graphs."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def op_name(op: Any) -> str:
    """Such as "aten.add.Tensor", or "aten.relu" for a default overload."""
    if isinstance(op, OpOverload):
        return str(op).removesuffix(".default")
    return str(getattr(op, "__name__", op))


def example(argument: Any) -> Any:
    """The argument with each node replaced by the fake value that it had when it was traced."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def named_arguments(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of the schema, in its order, with defaults filled in."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(op._schema.arguments)
    }


def graphs_in(module: GraphModule) -> Iterator[Graph]:
    """The module's graph, and those of its branches, loop bodies and wrapped regions."""
    return (inner.graph for inner in module.modules() if isinstance(inner, GraphModule))


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def add_call(graph: Graph, op: Callable[..., Any], *args: Any, origin: Node, **kwargs: Any) -> Node:
    """Inserts a call, with its fake result and with the source location of `origin`."""
    node = graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*example(args), **example(kwargs))
    node.stack_trace = origin.stack_trace
    return node


def first_op(graph: Graph) -> Node:
    return placeholders(graph)[-1].next


def redirect(node: Node, view: Node) -> None:
    """Makes the other users of a node use a view of it."""
    node.replace_all_uses_with(view, delete_user_cb=lambda user: user is not view)


def substitute(node: Node, value: Any) -> None:
    """Makes the users of a node use another node, or a constant."""
    for user in list(node.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda x: value if x is node else x
        )


def is_random(node: Node) -> bool:
    """Dropout and attention have the tag even where they draw nothing."""
    op = node.target
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = named_arguments(op, node.args, node.kwargs)
    is_off = any(given.get(name, True) is False for name in ("train", "training"))
    return not is_off and all(given.get(name) != 0 for name in ("dropout", "dropout_p"))
