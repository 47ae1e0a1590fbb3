"""Makes the storage that `as_strided` indexes into a value of the graph.

The torch dialect has values, not memory. So each `as_strided` is rewritten to index the tensor that
owns its storage, with that tensor's dims put in their order in memory.
"""

import itertools
import operator
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.fx.proxy import GraphAppendingTracer

from tallow._bindings import abi
from tallow._call.signature import Storage
from tallow._torch import OpOverload, PythonReferenceAnalysis, sympy_interp
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import gives_view, storage_id, writes
from tallow.importer.analysis.layouts import READS_STORAGE, inverse, memory_order, reads_storage
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    first_op,
    named_arguments,
    redirect,
    substitute,
)
from tallow.importer.analysis.sizes import size_expr, static_shape


def expose_storage(graph: Graph) -> dict[str, Storage]:
    """Rewrites the graph, and gives the layouts that it now assumes of its placeholders."""
    for node in list(filter(_writes_through_as_strided, graph.nodes)):
        with graph.inserting_before(node):
            node.update_arg(0, _view_like(node.args[0], example(node.args[0]), node))
    if not reads_storage(graph):
        return {}
    is_written = any(map(writes, graph.nodes))
    layouts: dict[str, Storage] = {}
    owners: dict[int, Node] = {}
    for node in list(graph.nodes):
        result = node
        if node.target in READS_STORAGE:
            key = storage_id(example(node.args[0]))
            if owners[key].op == "placeholder" and owners[key].name not in layouts:
                layouts[owners[key].name] = _pin(owners[key], is_written)
            memory = _in_memory_order(owners[key], is_written, node)
            owners[key] = owners[storage_id(example(memory))] = memory
            with graph.inserting_before(node):
                result = _index(node, memory)
        if isinstance(example(node), torch.Tensor):
            for tensor in (example(node), example(result)):
                owners.setdefault(storage_id(tensor), result.meta.get("owner", result))
    return layouts


def _writes_through_as_strided(node: Node) -> bool:
    view: Any = node.args[0] if writes(node) else None
    while isinstance(view, Node) and (gives_view(view) or view.target is operator.getitem):
        if view.target is aten.as_strided.default:
            return True
        view = view.all_input_nodes[0]
    return False


def _view_like(memory: Any, view: torch.Tensor, user: Node) -> Node:
    sizes = [compute_size(size, user) for size in view.shape]
    strides = [compute_size(stride, user) for stride in view.stride()]
    offset = compute_size(view.storage_offset(), user)
    return add_call(
        user.graph, aten.as_strided.default, memory, sizes, strides, offset, origin=user
    )


def _pin(node: Node, is_written: bool) -> Storage:
    """Fixes a placeholder's layout. One that is a slice of something larger becomes that thing."""
    tensor = example(node)
    order = memory_order(tensor)
    if abi.DYNAMIC in static_shape(tensor):
        if order is None or optimization_hint(tensor.storage_offset()):
            raise CompileError(f"as_strided needs the dynamic input '{node.name}' to be dense")
        return Storage(None, 0)
    extent = tensor.untyped_storage().nbytes() // tensor.element_size()
    # PyTorch follows a write through `as_strided` only if no other view comes before it.
    if (
        order is not None
        and extent == tensor.numel()
        and (tensor.is_contiguous() or not is_written)
    ):
        return Storage(tensor.stride(), 0)
    node.meta["val"] = tensor.as_strided((extent,), (1,), 0)
    with node.graph.inserting_before(first_op(node.graph)):
        redirect(node, _view_like(node, tensor, node))
    return Storage(tensor.stride(), tensor.storage_offset(), extent)


def _in_memory_order(owner: Node, is_written: bool, user: Node) -> Node:
    """A row-major tensor that holds the owner's storage."""
    graph, order = owner.graph, memory_order(example(owner))
    if order is None or size_expr(example(owner).storage_offset()) != 0:
        raise CompileError(f"as_strided cannot see the storage of {owner}:\n{user.stack_trace}")
    if order == tuple(sorted(order)):
        return owner
    is_input = owner.op == "placeholder"
    with graph.inserting_before(first_op(graph) if is_input else owner.next):
        memory = add_call(graph, aten.permute.default, owner, list(order), origin=owner)
        if is_input or not is_written:
            return memory
        copy = add_call(graph, aten.clone.default, memory, origin=owner)
        view = add_call(graph, aten.permute.default, copy, inverse(order), origin=owner)
    owner.replace_all_uses_with(view, delete_user_cb=lambda user: user is not memory)
    return copy


def _index(node: Node, memory: Node) -> Node:
    """Replaces an op that reads its operand's storage by one that reads `memory`."""
    graph, op, view = node.graph, node.target, example(node.args[0])
    assert isinstance(op, OpOverload)
    if example(memory).dtype != view.dtype:
        raise CompileError(f"as_strided cannot see storage as {view.dtype}:\n{node.stack_trace}")
    given = named_arguments(op, node.args, node.kwargs) | {"self": memory}
    if given["storage_offset"] is None:
        given["storage_offset"] = compute_size(view.storage_offset(), node)
    result = add_call(graph, op, *given.values(), origin=node)
    if op is aten.as_strided_scatter.default and memory is not node.args[0]:
        # It gives a copy of the whole storage, seen as its operand was.
        whole, result = result, _view_like(result, view, node)
        result.meta["owner"] = whole
    node.replace_all_uses_with(result)
    graph.erase_node(node)
    return result


def compute_size(size: int | torch.SymInt, user: Node) -> Any:
    """Inserts the arithmetic that gives a symbolic size from the sizes of earlier nodes."""
    expr = size_expr(size)
    if expr.is_number:
        return int(expr)
    graph = user.graph
    symbols: dict[Any, Proxy] = {}
    tracer = GraphAppendingTracer(graph)
    for node in list(itertools.takewhile(lambda node: node is not user, graph.nodes)):
        value = example(node)
        if isinstance(value, torch.SymInt):
            symbols.setdefault(size_expr(value), Proxy(node, tracer))
        for dim, length in enumerate(getattr(value, "shape", ())):
            if size_expr(length) in expr.free_symbols - symbols.keys():
                read = add_call(graph, aten.sym_size.int, node, dim, origin=user)
                symbols[size_expr(length)] = Proxy(read, tracer)
    if not expr.free_symbols <= symbols.keys():
        raise CompileError(f"cannot compute the stride or offset {expr}:\n{user.stack_trace}")
    computed = sympy_interp(PythonReferenceAnalysis, symbols, expr).node
    computed.meta["val"] = size
    return computed


def compute_geometry(graph: Graph) -> None:
    """Replaces each read of a stride or an offset, which a value does not have, by arithmetic."""
    for op in (aten.sym_stride.int, aten.sym_storage_offset.default):
        for node in graph.find_nodes(op="call_function", target=op):
            with graph.inserting_before(node):
                substitute(node, compute_size(example(node), node))
            graph.erase_node(node)
