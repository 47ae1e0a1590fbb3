"""Short names for reading and extending FX graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.node import map_arg

from tallow._torch import OpOverload, TorchDispatchMode, pytree, schema_of

# Keys of a node's `meta`.
MODULE_STACK = "nn_module_stack"
EXPANDED_OP = "expanded_op"  # the op of which the node is a part, after decomposing
ALLOWS_TF32 = "allows_tf32"

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
TRACED = (torch.Tensor, *SYMBOLIC)  # the values that a node computes, where others are constants


def op_name(op: Any) -> str:
    """Such as "aten.add.Tensor", or "aten.relu" for a default overload."""
    if isinstance(op, OpOverload):
        return str(op).removesuffix(".default")
    return str(getattr(op, "__name__", op))


def example(argument: Any) -> Any:
    """The argument with each node replaced by the fake value that it had when it was traced."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def node_of(tensor: torch.Tensor) -> Node | None:
    slot = get_proxy_slot(tensor, get_proxy_mode().tracer, None)  # type: ignore[union-attr]
    return slot and slot.proxy.node  # type: ignore[return-value]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def named_arguments(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of the schema, in its order, with defaults filled in."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(schema_of(op).arguments)
    }


def pop_keyword_only(op: OpOverload, given: dict[str, Any]) -> dict[str, Any]:
    return {a.name: given.pop(a.name) for a in schema_of(op).arguments if a.kwarg_only}


def packet_of(node: Node) -> Any:
    """The node's op without its overload, or else its target."""
    return getattr(node.target, "overloadpacket", node.target)


def modules_in(root: GraphModule) -> list[GraphModule]:
    """The module, and then its branches, loop bodies and wrapped regions."""
    return [module for module in root.modules() if isinstance(module, GraphModule)]


def graphs_in(root: GraphModule) -> list[Graph]:
    return [module.graph for module in modules_in(root)]


def nodes_in(root: GraphModule) -> list[Node]:
    return [node for graph in graphs_in(root) for node in graph.nodes]


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def outputs_of(graph: Graph) -> list[Any]:
    return pytree.tree_leaves(graph.output_node().args[0])


def inputs_of(program: ExportedProgram, graph: Graph | None = None) -> list[tuple[InputSpec, Node]]:
    """Each input's spec and its placeholder, in the program's graph or in one made from that."""
    nodes = placeholders(graph or program.graph)
    return list(zip(program.graph_signature.input_specs, nodes, strict=True))


def add_call(graph: Graph, op: Callable[..., Any], *args: Any, origin: Node, **kwargs: Any) -> Node:
    """Inserts a call, with its fake result and with the source location of `origin`."""
    node = graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*example(args), **example(kwargs))
    copy_origin(node, origin)
    return node


def copy_origin(node: Node, origin: Node) -> None:
    """Gives a node the source lines and the module of another."""
    node.stack_trace = origin.stack_trace
    node.meta[MODULE_STACK] = origin.meta.get(MODULE_STACK, {})


def module_name(node: Node) -> str:
    """That of the innermost module that made the node, such as "layers.3.mlp"; or empty."""
    return next((path for path, _ in reversed(node.meta.get(MODULE_STACK, {}).values())), "")


def strip_module_names(module: GraphModule, owner: str) -> None:
    """Makes each node's `module_name` relative to that submodule."""
    for node in nodes_in(module):
        if stack := node.meta.get(MODULE_STACK):
            node.meta[MODULE_STACK] = {
                key: (path.removeprefix(owner).removeprefix("."), kind)
                for key, (path, kind) in stack.items()
            }


def keep_names(original: Graph, copy: Graph) -> None:
    """A copy avoids names such as `input`, which a program's signature has."""
    for node, own in zip(original.nodes, copy.nodes, strict=True):
        own.name = node.name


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


class OpLog(TorchDispatchMode):
    """Keeps each op that is called, with its arguments and its result."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append((op, args, kwargs or {}, result := op(*args, **kwargs or {})))
        return result


def stacking_loop(
    body: Graph,
    initial: Sequence[Any],
    sequences: Sequence[Any],
    captured: Sequence[Any],
    stacks: Sequence[Any],
) -> Any:
    """The target of the node that `scan` and `map` become. It is never called.

    The body takes what is carried, one row of each sequence, and what is captured. It gives what is
    carried on, and one row for each stack. The results are the last values carried, and the stacks.
    """
    raise NotImplementedError
