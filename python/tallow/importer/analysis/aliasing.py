"""Alias and mutation analysis, by the storages of a graph's fake tensors.

Most models mutate only a fresh tensor, as in `x += residual`. No alias can see that, so the op can
simply become its functional twin, which saves functionalizing the model by a second trace.
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow._call.memory import Geometry
from tallow._call.weights import can_watch
from tallow._torch import OpOverload, disable_dispatch_modes, impl_address, schema_of
from tallow.importer.analysis.nodes import aten, example, named_arguments, tensors_in

# Their schemas claim a write, but they change nothing that inference can see.
HARMLESS = (aten.detach_.default, aten.requires_grad_.default)
# The arguments that some ops write to without saying so in their schemas.
_STATISTICS = ("running_mean", "running_var", "running_min", "running_max", "scale", "zero_point")


def storage_id(tensor: torch.Tensor) -> int:
    return impl_address(tensor.untyped_storage()) if tensor.layout is torch.strided else id(tensor)


def is_plain_dense(tensor: torch.Tensor) -> bool:
    """Whether it is strided, and has memory of its own on a CPU or a GPU."""
    return tensor.layout is torch.strided and can_watch(tensor)


def overlaps_itself(view: torch.Tensor) -> bool:
    """Whether two of its elements share memory, at the sizes of the example."""
    if view.layout is not torch.strided:
        return False
    with disable_dispatch_modes():
        return example_geometry(view).overlaps_itself()


def example_geometry(tensor: torch.Tensor) -> Geometry:
    """Within its storage, at the sizes of the example."""
    width = tensor.element_size()
    start, *shape = map(optimization_hint, (tensor.storage_offset(), *tensor.shape))
    strides = tuple(optimization_hint(step) * width for step in tensor.stride())
    return Geometry(start * width, tuple(shape), strides, width)


def gives_view(node: Node) -> bool:
    """Whether the op's result shares storage with one of its operands."""
    is_op = isinstance(node.target, OpOverload)
    return is_op and not storages(node).isdisjoint(storages(node.all_input_nodes))


def written_operands(op: OpOverload, args: Any, kwargs: Any) -> list[torch.Tensor]:
    """Those that the op's schema says it writes to."""
    given = named_arguments(op, args, kwargs)
    written = (a.name for a in schema_of(op).arguments if a.alias_info and a.alias_info.is_write)
    return tensors_in([given[name] for name in written])


def writes(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or op in HARMLESS:
        return False
    if schema_of(op).is_mutable:
        return True
    if op is aten.fused_moving_avg_obs_fake_quant.default:
        return True
    # The norms update their running statistics without saying so in their schemas.
    if not any(argument.name == "running_mean" for argument in schema_of(op).arguments):
        return False
    given = named_arguments(op, node.args, node.kwargs)
    flags = [given[name] for name in ("training", "train", "use_input_stats") if name in given]
    always = op is aten.batch_norm_update_stats.default
    return given["running_mean"] is not None and "momentum" in given and (always or any(flags))


def _writes_only_its_first_argument(node: Node) -> bool:
    op = node.target
    assert isinstance(op, OpOverload)
    written = [a.alias_info is not None and a.alias_info.is_write for a in schema_of(op).arguments]
    return (
        written[0]
        and not any(written[1:])
        and torch.Tag.inplace_view not in op.tags
        and isinstance(example(node), torch.Tensor)
    )


def has_visible_writes(graph: Graph) -> bool:
    """The graph's fake tensors must share storage wherever the real ones would."""
    position = {node: i for i, node in enumerate(graph.nodes)}
    last_read: dict[int, int] = {}  # of each storage, through the nodes so far
    for node in graph.nodes:
        if writes(node) and not (
            _writes_only_its_first_argument(node)
            and last_read[storage_id(example(node.args[0]))] == position[node]
            and not overlaps_itself(example(node.args[0]))
        ):
            return True
        reads = [position[user] for user in node.users if user.target is not aten.sym_size.int]
        if node.op != "call_function":
            reads.append(len(position))  # The caller can read it.
        for key in storages(node):
            last_read[key] = max([last_read.get(key, 0), *reads])
    return False


def storages(nodes: Any) -> set[int]:
    """Those of the tensors among the values: nodes, tensors, or containers of them."""
    return set(map(storage_id, tensors_in(example(nodes))))


def written_by(node: Node) -> set[int]:
    if not writes(node):
        return set()
    op: Any = node.target
    args, kwargs = example((node.args, node.kwargs))
    given = named_arguments(op, args, kwargs)
    tensors = written_operands(op, args, kwargs) or tensors_in(list(map(given.get, _STATISTICS)))
    return set(map(storage_id, tensors))


def written_in(graph: Graph) -> set[int]:
    return {storage for node in graph.nodes for storage in written_by(node)}
