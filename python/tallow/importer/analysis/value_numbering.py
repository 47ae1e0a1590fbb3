"""Value numbering across traces: nodes with equal numbers are sure to have equal values.

It is how two traces of one model are compared. A mutation gives its storage a new version.
"""

import collections
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tallow._call.conditions import UNDEFINED
from tallow._call.weights import digest
from tallow._torch import pytree
from tallow.importer.analysis.aliasing import (
    gives_view,
    is_plain_dense,
    storages,
    writes,
    written_by,
    written_in,
)
from tallow.importer.analysis.nodes import (
    SYMBOLIC,
    aten,
    example,
    is_random,
    outputs_of,
    packet_of,
    placeholders,
    tensors_in,
)

EARLIER_CALL = "tallow.earlier_call"  # marks, in `meta["custom"]`, the nodes of a first call

_CHECKS = (aten._assert_scalar.default, aten._assert_async.msg, aten._assert_async.default)
# They give their operand's values whenever they give its shape and dtype.
_SHAPERS = (
    aten.alias,
    aten.slice,
    aten.expand,
    aten.view,
    aten.reshape,
    aten.detach,
    aten.contiguous,
    aten.to,
)


@dataclass
class Numbers:
    nodes: dict[Node, int] = field(default_factory=dict)
    # Equal for two graphs that return the same, write the same and check the same.
    fingerprint: tuple[Any, ...] = ()


class ValueNumbering:
    def __init__(self) -> None:
        self._table: dict[Hashable, int] = {}

    def number(self, key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def of(
        self,
        graph: Graph,
        inputs: Sequence[Hashable],
        sizes: Mapping[sympy.Symbol, sympy.Expr] | None = None,
        varying: Sequence[Hashable] = (),
    ) -> Numbers:
        """`inputs` names each placeholder, and `sizes` says what the graph's symbols stand for.

        What an earlier call computed from the inputs in `varying` is equal to nothing else.
        """
        return _Walk(self, graph, sizes or {}).run(inputs, varying)


class _Walk:
    def __init__(self, numbering: ValueNumbering, graph: Graph, sizes: Mapping[Any, Any]) -> None:
        self._numbering, self._graph, self._sizes = numbering, graph, sizes
        self._number = numbering.number
        self._nodes: dict[Node, int] = {}
        self._versions: dict[int, int] = {}  # of each storage: the number of the last write to it
        self._repeats: collections.Counter[Hashable] = collections.Counter()
        self._written = written_in(graph)

    def run(self, inputs: Sequence[Hashable], varying: Sequence[Hashable]) -> Numbers:
        names = dict(zip(placeholders(self._graph), inputs, strict=True))
        given = {x: name for node, name in names.items() for x in storages(node)}
        unsteady = {x for x, name in given.items() if name in varying or x in self._written}
        checks = set()
        for node in self._graph.nodes:
            is_earlier = EARLIER_CALL in node.meta.get("custom", ())
            if node.op == "output":
                continue
            key = self._size(example(node)) if _is_number(example(node)) else None
            if key is None and node in names:
                key = "input", names[node]
            elif (
                key is None
                and is_earlier
                and (is_random(node) or not unsteady.isdisjoint(storages(node.all_input_nodes)))
            ):
                # State has any values, so a write to it changes nothing that is known.
                is_update = written_by(node) & given.keys() and gives_view(node)
                self._nodes[node] = (
                    self._nodes[node.all_input_nodes[0]] if is_update else self._number(object())
                )
                continue
            elif key is None and self._is_identity(node):
                self._nodes[node] = self._nodes[node.all_input_nodes[0]]
                continue
            self._nodes[node] = number = self._number(key or self._key(node))
            if writes(node):
                self._versions |= dict.fromkeys(written_by(node), number)
            if node.target in _CHECKS and not is_earlier and not self._is_about_sizes(node):
                checks.add(self._operand(node.args[0]))
        results = tuple(map(self._operand, outputs_of(self._graph)))
        final = frozenset((given[x], n) for x, n in self._versions.items() if x in given)
        return Numbers(self._nodes, (results, final, frozenset(checks)))

    def _is_about_sizes(self, check: Node) -> bool:
        condition = example(check.args[0])
        return _is_number(condition) and self._size(condition) == _constant(True)

    def _is_identity(self, node: Node) -> bool:
        if packet_of(node) not in _SHAPERS:
            return False
        if not gives_view(node) and not self._written.isdisjoint(storages([node, node.args[0]])):
            return False
        shape = self._type(example(node))
        return shape == self._type(example(node.args[0])) and None not in shape[0][1]

    def _key(self, node: Node) -> Any:
        if node.op == "get_attr":
            value = (
                node.meta["weight"][1]
                if "weight" in node.meta
                else operator.attrgetter(str(node.target))(self._graph.owning_module)
            )
            return self._operand(value.graph if isinstance(value, GraphModule) else value)
        leaves, structure = pytree.tree_flatten((node.args, dict(node.kwargs)))
        if node.target in _CHECKS:
            leaves = leaves[:1]  # The message has the names of symbols.
        operands = tuple(map(self._operand, leaves))
        key = node.target, str(structure), operands, self._type(example(node))
        # Two such ops give two values, or two places to write to.
        is_fresh = not self._written.isdisjoint(storages(node)) and not gives_view(node)
        if is_random(node) or is_fresh:
            self._repeats[key] += 1
        return key, self._repeats[key]

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Node):
            versions = (self._versions[x] for x in storages(value) if x in self._versions)
            return self._nodes[value], tuple(sorted(versions))
        if isinstance(value, Graph):
            names = range(len(placeholders(value)))
            return self._numbering.of(value, names, self._sizes).fingerprint
        if isinstance(value, torch.Tensor):
            return literal(value)
        return self._number(_constant(value)), ()

    def _size(self, value: Any) -> Any:
        """None for a number that depends on data."""
        if not isinstance(value, SYMBOLIC):
            return _constant(value)
        if free_unbacked_symbols(value.node.expr):
            return None
        try:
            expr = sympy.sympify(value.node.expr.xreplace(self._sizes))
        except UNDEFINED:
            return object()
        return sympy.expand(expr) if expr.free_symbols else _constant(value.node.pytype(expr))

    def _type(self, value: Any) -> tuple[Any, ...]:
        return tuple((x.dtype, tuple(map(self._size, x.shape))) for x in tensors_in(value))


def literal(tensor: torch.Tensor) -> Hashable:
    """For a constant that each trace makes anew."""
    return digest(tensor) if is_plain_dense(tensor) else id(tensor)


def _constant(value: Any) -> Any:
    return type(value), repr(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, *SYMBOLIC))
