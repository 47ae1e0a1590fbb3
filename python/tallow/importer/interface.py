"""Decides what each placeholder and output of a graph is to the compiled function's caller."""

import itertools
import math
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from tallow.constraints import Constraints, Size
from tallow.errors import CompileError
from tallow.importer.capture import Captured
from tallow.importer.guards import assert_guards
from tallow.importer.nodes import (
    SYMBOLIC,
    add_call,
    aten,
    example,
    first_op,
    placeholders,
    redirect,
)
from tallow.importer.sparse import split_sparse_inputs
from tallow.importer.storage import inverse, memory_order
from tallow.importer.syntax import size_expr, static_shape
from tallow.signature import BakedInput, Output, ScalarInput, Signature, Storage, TensorInput
from tallow.sparse import is_sparse

_PYTHON_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_MUTATIONS = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
)


def bind_interface(captured: Captured, graph: Graph, *, keep_layouts: bool) -> Signature:
    """Marks the placeholders for the printer, and leaves the graph only the outputs to compute."""
    program = captured.program
    by_position, by_keyword = program.call_spec.in_spec.children()
    signature = Signature(
        names=[*captured.names, *by_keyword.context],
        positional=by_position.num_children,
        structures=[*by_position.children(), *by_keyword.children()],
        output_structure=program.call_spec.out_spec,
    )
    leaves = _bind_inputs(captured, graph, signature)
    _bind_outputs(captured, graph, signature, leaves, keep_layouts=keep_layouts)
    nodes = {leaves[key]: node for key, node in _keyed(captured, graph).items() if key in leaves}
    _constrain(captured, graph, signature, nodes)
    if keep_layouts:
        for leaf, spec in signature.inputs.items():
            if isinstance(spec, TensorInput) and not is_sparse(example(nodes[leaf])):
                spec.order = take_in_memory_order(nodes[leaf])
    split_sparse_inputs(graph, signature, nodes)
    return signature


def _keyed(captured: Captured, graph: Graph) -> dict[str, Node]:
    """The placeholders, by the names under which the program's outputs write to them."""
    specs = captured.program.graph_signature.input_specs
    pairs = zip(specs, placeholders(graph), strict=True)
    return {
        _key(spec.kind is InputKind.USER_INPUT, spec.target or spec.arg.name): node
        for spec, node in pairs
    }


def _key(is_argument: bool, name: str | None) -> str:
    return f"{'argument' if is_argument else 'state'} {name}"


def _leaf_names(name: str, structure: pytree.TreeSpec) -> list[str]:
    if structure.is_leaf():
        return [name]
    children = structure.children()
    is_keyed = isinstance(structure.context, list) and len(structure.context) == len(children)
    pairs = zip(structure.context if is_keyed else range(len(children)), children, strict=True)
    return [leaf for key, child in pairs for leaf in _leaf_names(f"{name}[{key!r}]", child)]


def _bind_inputs(captured: Captured, graph: Graph, signature: Signature) -> dict[str, int]:
    """Gives the leaf of each placeholder that a call supplies, by its key."""
    program = captured.program
    tensors = program.state_dict | program.constants
    written = {
        spec.target
        for spec in program.graph_signature.output_specs
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    }
    names = list(itertools.chain(*map(_leaf_names, signature.names, signature.structures)))
    arguments = iter(enumerate(names))
    leaves = {}
    for i, (key, node) in enumerate(_keyed(captured, graph).items()):
        spec = program.graph_signature.input_specs[i]
        value, storage = captured.layouts.get(i, (example(node), None))
        if spec.kind is InputKind.USER_INPUT:
            leaf, name = next(arguments)
        elif spec.kind not in _STATE:
            raise CompileError(f"programs with a {spec.kind.name.lower()} input are not supported")
        elif spec.target in written:
            leaf, name = len(names) + len(signature.state), str(spec.target)
            signature.state.append(tensors[name])
        else:
            tensor = tensors[str(spec.target)]
            if storage and storage.extent is not None:
                tensor = tensor.as_strided((storage.extent,), (1,), 0)
            node.meta["weight"] = spec.target, tensor
            continue

        if isinstance(spec.arg, ConstantArgument):
            signature.baked[leaf] = BakedInput(name, spec.arg.value)
            continue
        signature.inputs[leaf] = input_like(name, value, storage)
        node.meta["input"] = name
        leaves[key] = leaf
    return leaves


def input_like(name: str, value: Any, storage: Storage | None) -> TensorInput | ScalarInput:
    if isinstance(value, torch.Tensor):
        return TensorInput(name, value.dtype, static_shape(value), storage=storage)
    return ScalarInput(name, _PYTHON_TYPES.get(type(value), type(value)))


def _bind_outputs(
    captured: Captured,
    graph: Graph,
    signature: Signature,
    leaves: dict[str, int],
    *,
    keep_layouts: bool,
) -> None:
    results: dict[Node, int] = {}
    # An argument that is returned, with or without a write to it, is returned as the same object.
    keyed = _keyed(captured, graph)
    same = {keyed[key]: leaf for key, leaf in leaves.items()} if keep_layouts else {}
    output = graph.output_node()
    specs = captured.program.graph_signature.output_specs
    for spec, node in zip(specs, pytree.tree_leaves(output.args[0]), strict=True):
        if spec.kind in _MUTATIONS:
            leaf = leaves[_key(spec.kind is OutputKind.USER_INPUT_MUTATION, spec.target)]
            signature.writes[leaf] = results.setdefault(node, len(results))
            same = {other: position for other, position in same.items() if position != leaf}
            if keep_layouts:
                same[node] = leaf
        elif spec.kind is not OutputKind.USER_OUTPUT:
            raise CompileError(f"programs with a {spec.kind.name.lower()} output are not supported")
        elif not isinstance(node, Node) or not isinstance(example(node), (torch.Tensor, *SYMBOLIC)):
            signature.outputs.append(Output(constant=example(node)))
        elif node in same:
            signature.outputs.append(Output(leaf=same[node]))
        else:
            position = results.setdefault(node, len(results))
            signature.outputs.append(Output(position, isinstance(example(node), SYMBOLIC)))
    output.args = (tuple(results),)


def _constrain(
    captured: Captured, graph: Graph, signature: Signature, nodes: dict[int, Node]
) -> None:
    sizes, shape_env = [], None
    for leaf, spec in signature.inputs.items():
        value = example(nodes[leaf])
        dims: Any = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for dim, size in dims:
            if isinstance(size, torch.SymInt) and not size_expr(size).is_number:
                sizes.append(Size(spec.name, leaf, dim, size_expr(size)))
                shape_env = size.node.shape_env
    if shape_env is None:
        return

    symbols = {symbol for size in sizes for symbol in size.expr.free_symbols}
    ranges = {}
    for symbol in symbols:
        bounds = captured.program.range_constraints.get(symbol) or shape_env.var_to_range[symbol]
        lowest = int(bounds.lower) if bounds.lower.is_Integer else -(2**63)
        if lowest == 2 and not captured.has_exact_minimums:
            lowest = 0
        ranges[symbol] = lowest, int(bounds.upper) if bounds.upper.is_Integer else math.inf
    for node in nodes.values():
        node.meta["ranges"] = ranges
    guards = [shape_env.replace(guard.expr) for guard in shape_env.guards] + _squeezes(graph)
    guards = [guard for guard in guards if guard.free_symbols and guard.free_symbols <= symbols]
    signature.constraints = Constraints(sizes, ranges, list(dict.fromkeys(guards)))
    assert_guards(graph, signature.constraints, nodes)


def _squeezes(graph: Graph) -> list[sympy.Basic]:
    """The tracer takes a dynamic size not to be 1, and here that decides the result's rank."""
    guards = []
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) is aten.squeeze:
            shape = example(node.args[0]).shape
            dims = pytree.tree_leaves(node.args[1:]) if node.args[1:] else range(len(shape))
            guards += [sympy.Ne(size_expr(shape[dim]), 1) for dim in dims if shape]
    return guards


def take_in_memory_order(node: Node) -> tuple[int, ...] | None:
    """Lets a tensor laid out like the example, such as channels-last, pass without a copy."""
    order, graph = memory_order(example(node)), node.graph
    if order is None or order == tuple(sorted(order)):
        return None
    node.meta["val"] = example(node).permute(order)
    with graph.inserting_before(first_op(graph)):
        redirect(node, add_call(graph, aten.permute.default, node, inverse(order), origin=node))
    return order
