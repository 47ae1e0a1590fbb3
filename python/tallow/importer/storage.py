"""Makes the storage that `as_strided` indexes into a value of the graph.

The torch dialect has values, not memory. So each `as_strided` is rewritten to index the tensor that
owns its storage, with that tensor's dims put in their order in memory.
"""

from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Graph, Node, Proxy
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tallow import abi
from tallow.errors import CompileError
from tallow.importer.aliasing import storage_id
from tallow.importer.nodes import add_call, aten, example, named_arguments, placeholders
from tallow.importer.syntax import size_expr, static_shape
from tallow.signature import Storage

READS_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
)


def reads_storage(graph: Graph) -> bool:
    return any(graph.find_nodes(op="call_function", target=op) for op in READS_STORAGE)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The permutation that makes a tensor row-major, or None if it has gaps or overlaps."""
    dims = range(tensor.dim())
    if torch._prims_common.is_contiguous_or_false(tensor):
        return tuple(dims)
    if not is_non_overlapping_and_dense_or_false(tensor):
        return None
    return tuple(sorted(dims, key=lambda dim: -optimization_hint(tensor.stride(dim))))


def expose_storage(graph: Graph) -> dict[str, Storage]:
    """Rewrites the graph, and gives the layouts that it now assumes of its placeholders."""
    layouts: dict[str, Storage] = {}
    if not reads_storage(graph):
        return layouts
    owners: dict[int, Node] = {}
    for node in list(graph.nodes):
        if node.target in READS_STORAGE:
            owner = owners[storage_id(example(node.args[0]))]
            if owner.op == "placeholder" and owner.name not in layouts:
                layouts[owner.name] = _take_whole_storage(owner)
            with graph.inserting_before(node):
                node = _index_owner(node, owner, owners)  # noqa: PLW2901
        if isinstance(example(node), torch.Tensor):
            owners.setdefault(storage_id(example(node)), node)
    return layouts


def _fills_storage(tensor: torch.Tensor) -> bool:
    held = tensor.untyped_storage().nbytes() // tensor.element_size()
    return memory_order(tensor) is not None and statically_known_true(held == tensor.numel())


def _take_whole_storage(node: Node) -> Storage:
    """Turns a placeholder that is a slice of something larger into that larger thing."""
    tensor, graph = example(node), node.graph
    is_dynamic = abi.DYNAMIC in static_shape(tensor)
    if _fills_storage(tensor) or (is_dynamic and memory_order(tensor) is not None):
        return Storage(None if is_dynamic else tensor.stride(), 0)
    if is_dynamic:
        raise CompileError(f"as_strided needs the dynamic input '{node.name}' to be dense")
    extent = tensor.untyped_storage().nbytes() // tensor.element_size()
    node.meta["argument"] = tensor
    node.meta["val"] = tensor.as_strided((extent,), (1,), 0)
    geometry = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
    with graph.inserting_after(placeholders(graph)[-1]):
        view = add_call(graph, aten.as_strided.default, node, *geometry, origin=node)
    node.replace_all_uses_with(view, delete_user_cb=lambda user: user is not view)
    return Storage(tensor.stride(), tensor.storage_offset(), extent)


def _index_owner(node: Node, owner: Node, owners: dict[int, Node]) -> Node:
    graph, op, view = node.graph, node.target, example(node.args[0])
    assert isinstance(op, torch._ops.OpOverload)
    order = memory_order(example(owner))
    if order is None or example(owner).element_size() != view.element_size():
        raise CompileError(f"{op} cannot see the storage of '{owner.name}':\n{node.stack_trace}")
    memory = owner
    if order != tuple(range(len(order))):
        memory = add_call(graph, aten.permute.default, memory, list(order), origin=node)
    if example(memory).dtype != view.dtype:
        memory = add_call(graph, aten.view.dtype, memory, view.dtype, origin=node)

    given = named_arguments(op, node.args, node.kwargs) | {"self": memory}
    if given["storage_offset"] is None:
        given["storage_offset"] = _compute(view.storage_offset(), node)
    result = add_call(graph, op, *given.values(), origin=node)
    if op is aten.as_strided_scatter.default and memory is not node.args[0]:
        # It gives a copy of the whole storage, seen as its operand was.
        owners[storage_id(example(result))] = result
        sizes = [_compute(size, node) for size in view.shape]
        strides = [_compute(stride, node) for stride in view.stride()]
        offset = _compute(view.storage_offset(), node)
        result = add_call(graph, aten.as_strided.default, result, sizes, strides, offset, origin=node)
    if op is not aten.as_strided.default:
        owners[storage_id(example(node))] = owners.get(storage_id(example(result)), result)
    result.name, node.name = node.name, result.name  # The program's signature may name the node.
    node.replace_all_uses_with(result)
    graph.erase_node(node)
    return result


def _compute(size: int | torch.SymInt, user: Node) -> Any:
    """Inserts the arithmetic that gives a symbolic size from the sizes of the inputs."""
    expr = size_expr(size)
    if expr.is_number:
        return int(expr)
    graph, symbols = user.graph, {}
    tracer = GraphAppendingTracer(graph)
    for node in placeholders(graph):
        value = example(node)
        if isinstance(value, torch.SymInt):
            symbols[size_expr(value)] = Proxy(node, tracer)
        for dim, length in enumerate(getattr(value, "shape", ())):
            if size_expr(length) in expr.free_symbols:
                read = add_call(graph, aten.sym_size.int, node, dim, origin=user)
                symbols[size_expr(length)] = Proxy(read, tracer)
    if not expr.free_symbols <= symbols.keys():
        raise CompileError(f"cannot compute {expr} from the inputs' sizes:\n{user.stack_trace}")
    computed = sympy_interp(PythonReferenceAnalysis, symbols, expr).node
    computed.meta["val"] = size
    return computed


def compute_geometry(graph: Graph) -> None:
    """Replaces each read of a stride or an offset, which a value does not have, by arithmetic."""
    for op in (aten.sym_stride.int, aten.sym_storage_offset.default):
        for node in graph.find_nodes(op="call_function", target=op):
            with graph.inserting_before(node):
                computed = _compute(example(node), node)
            for user in list(node.users):
                user.args, user.kwargs = torch.fx.node.map_arg(
                    (user.args, user.kwargs), lambda x: computed if x is node else x  # noqa: B023
                )
            graph.erase_node(node)
