"""Reads symbolic sizes: their expressions, their ranges, and the guards of their ShapeEnv."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node

from tallow._bindings import abi
from tallow._call.constraints import Size
from tallow._torch import pytree
from tallow.importer.analysis.nodes import SYMBOLIC, aten, example, inputs_of, packet_of

Axis = tuple[int, int]  # a leaf of the arguments, and one of its dims


def size_expr(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def static_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """With `abi.DYNAMIC` for each size that is not a number."""
    sizes = (size if isinstance(size, int) else size_expr(size) for size in tensor.shape)
    return tuple(int(n) if isinstance(n, int | sympy.Integer) else abi.DYNAMIC for n in sizes)


def python_type(number: Any) -> type:
    """Such as `int` for a `SymInt`."""
    return number.node.pytype if isinstance(number, SYMBOLIC) else type(number)


def argument_nodes(program: ExportedProgram, graph: Graph) -> dict[int, Node]:
    """The graph's placeholders for the program's arguments, by leaf."""
    pairs = inputs_of(program, graph)
    return dict(enumerate(node for spec, node in pairs if spec.kind is InputKind.USER_INPUT))


def dims_of(node: Node) -> Iterator[tuple[int | None, Any]]:
    """A tensor's sizes by dim, or else the number that the node is."""
    value = example(node)
    if isinstance(value, torch.Tensor):
        yield from enumerate(value.shape)
    elif type(value) in (int, torch.SymInt):
        yield None, value


def sizes_by_axis(nodes: Mapping[int, Node]) -> dict[Axis, sympy.Expr]:
    dims = ((leaf, dim, size) for leaf, node in nodes.items() for dim, size in dims_of(node))
    return {(leaf, dim): size_expr(size) for leaf, dim, size in dims if dim is not None}


def dynamic_sizes(nodes: Mapping[int, Node], names: Mapping[int, str]) -> list[Size]:
    return [
        Size(names.get(leaf, ""), leaf, dim, size_expr(size))
        for leaf, node in nodes.items()
        for dim, size in dims_of(node)
        if not size_expr(size).is_number
    ]


def shape_env_of(program: ExportedProgram) -> Any:
    """None if no argument has a dynamic size."""
    nodes = argument_nodes(program, program.graph).values()
    sizes = (size for node in nodes for _, size in dims_of(node))
    return next((x.node.shape_env for x in sizes if not size_expr(x).is_number), None)


def ranges_of(
    program: ExportedProgram, *, has_exact_minimums: bool
) -> dict[sympy.Symbol, tuple[int, float]]:
    """The tracer gives a size that it kept dynamic a minimum of 2, and does not mean it."""
    sizes = dynamic_sizes(argument_nodes(program, program.graph), {})
    ranges: dict[sympy.Symbol, tuple[int, float]] = {}
    for symbol in sorted({symbol for size in sizes for symbol in size.expr.free_symbols}, key=str):
        bounds = program.range_constraints.get(symbol) or shape_env_of(program).var_to_range[symbol]
        lowest = int(bounds.lower) if bounds.lower.is_Integer else -(2**63)
        if lowest == 2 and not has_exact_minimums and symbol.is_nonnegative:
            lowest = 0
        ranges[symbol] = lowest, int(bounds.upper) if bounds.upper.is_Integer else math.inf
    return ranges


def guards_of(program: ExportedProgram, symbols: set[sympy.Symbol]) -> list[sympy.Basic]:
    env = shape_env_of(program)
    guards = [guard.expr for guard in env.guards] + getattr(env, "extra_guards", [])
    return [x for x in map(env.replace, guards) if x.free_symbols and x.free_symbols <= symbols]


def squeezes(graph: Graph) -> list[sympy.Basic]:
    """The tracer takes a dynamic size not to be 1, and here that decides the result's rank."""
    guards = []
    for node in graph.nodes:
        if packet_of(node) is aten.squeeze:
            shape = example(node.args[0]).shape
            dims = pytree.tree_leaves(node.args[1:]) if node.args[1:] else range(len(shape))
            guards += [sympy.Ne(size_expr(shape[dim]), 1) for dim in dims if shape]
    return guards
