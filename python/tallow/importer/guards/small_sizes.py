"""Finds the small sizes at which a trace does not hold.

A point gives values to some of the symbols. The model's own assumptions are evaluated at each
point. Each op is run there on the meta device, and must give the shape that the trace has for it.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from tallow._call.conditions import UNDEFINED, holds
from tallow._torch import OpOverload, evaluate_statically, pytree
from tallow.importer.analysis.aliasing import gives_view, storages, writes, written_in
from tallow.importer.analysis.nodes import SYMBOLIC, example, tensors_in
from tallow.importer.analysis.witnesses import Ranges
from tallow.importer.tracing.shape_env import RecordingShapeEnv

Point = frozenset[tuple[sympy.Symbol, int]]

_FEW = 4  # the most points of one assumption that are worth a trace each
_SEARCHED = 64  # sizes at each end of a symbol's values, up to its example's


class SmallSizes:
    def __init__(self, env: RecordingShapeEnv, ranges: Ranges, guards: list[sympy.Basic]) -> None:
        self._env, self._ranges = env, ranges
        self._hints = {x: int(env.backed_var_to_val[x]) for x in ranges}
        self._symbols = sorted((x for x in ranges if x.is_nonnegative), key=str)
        self._verdicts: dict[Any, bool | None] = {}
        self.guards = list(guards)  # It adds those that were left out, but turn out to matter.

    def find(self, graphs: Iterable[Graph]) -> list[Point]:
        """The points that need traces of their own."""
        ops = [op for graph in graphs for op in _distinct_ops(graph)]
        tiny = [frozenset({(x, value)}) for x in self._symbols for value in (1, 0)]
        found = []
        for fact in map(self._env.replace, self._env.unguarded):
            if not fact.free_symbols <= self._hints.keys():
                continue
            points = [x for x in self._violations(fact) if x not in tiny]
            tried = points[: _FEW // 2] + points[_FEW // 2 :][-_FEW // 2 :]
            verdicts = [self._agrees(ops, point) for point in tried]
            is_listed = len(points) <= _FEW and len(fact.free_symbols) == 1
            if any(x is None or not (x or is_listed) for x in verdicts):
                self.guards.append(fact)
            else:
                found += [
                    point for point, agrees in zip(tried, verdicts, strict=True) if not agrees
                ]
        # Where an op fails in eager, the compiled op has the same check.
        tiny.append(frozenset((x, 1) for x in self._symbols))
        found += [x for x in filter(self.admits, tiny) if self._agrees(ops, x) is False]
        for fact in map(self._env.replace, self._env.assumed):
            found += self._exceptions(fact)
        points = sorted(filter(self.admits, dict.fromkeys(found)), key=len)
        return [x for i, x in enumerate(points) if not any(y < x for y in points[:i])]

    def suits(self, graph: Graph, point: Point) -> bool:
        """Whether no op of the graph has another shape there."""
        return self._agrees(list(_distinct_ops(graph)), point) is not False

    def fails_at(self, graph: Graph, sizes: Mapping[sympy.Symbol, int]) -> bool:
        """Whether an op of the graph refuses those sizes, as it would in eager."""
        changed = frozenset((x, n) for x, n in sizes.items() if n != self._hints[x])
        ops = _distinct_ops(graph)
        return any(self._agrees([op], changed) is None for op in ops)

    def admits(self, point: Point) -> bool:
        """Whether any call could have those sizes."""
        values = dict(point)
        in_range = all(self._ranges[x][0] <= n <= self._ranges[x][1] for x, n in point)
        return in_range and all(holds(guard, values) is not False for guard in self.guards)

    def _violations(self, fact: sympy.Basic) -> list[Point]:
        symbols = sorted(fact.free_symbols, key=str)
        points = [frozenset((x, n) for x in symbols) for n in (2, 3) if len(symbols) > 1]
        for x in symbols:
            below = range(self._hints[x])
            points += [
                frozenset({(x, n)}) for n in sorted({*below[:_SEARCHED], *below[-_SEARCHED:]})
            ]
        return [x for x in points if not holds(fact, self._hints | dict(x)) and self.admits(x)]

    def _exceptions(self, fact: sympy.Basic) -> Iterator[Point]:
        """The points at which something that holds from 2 up may not."""
        symbols = sorted(fact.free_symbols & set(self._symbols), key=str)
        for count in range(1, len(symbols) + 1):
            for chosen in itertools.combinations(symbols, count):
                for values in itertools.product((1, 0), repeat=count):
                    point = frozenset(zip(chosen, values, strict=True))
                    verdict = holds(fact, dict(point))
                    if verdict is None:
                        rest = fact.xreplace({x: sympy.Integer(n) for x, n in point})
                        verdict = evaluate_statically(self._env, rest) == sympy.true
                    if not verdict:
                        yield point

    def _agrees(self, ops: list["_Op"], point: Point) -> bool | None:
        """None if an op fails there."""
        chosen = {x for x, _ in point}
        for op in ops:
            if op.symbols & chosen and op.symbols <= self._hints.keys():
                verdict = self._try(op, point)
                # An op may differ on the meta device whatever the sizes are.
                if not verdict and self._try(op, frozenset()):
                    return verdict
        return True

    def _try(self, op: "_Op", point: Point) -> bool | None:
        values = {x: sympy.Integer(dict(point).get(x, self._hints[x])) for x in op.symbols}
        key = op.key, frozenset(values.items())
        if key not in self._verdicts:
            self._verdicts[key] = op.agrees(values)
        return self._verdicts[key]


def _expr(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else size


def _hashable(value: Any) -> Hashable:
    """It tells 1 from 1.0 and from True. An expression is slow to print."""
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    return value if isinstance(value, sympy.Basic) else repr(value)


class _Op:
    """A node as far as shapes go."""

    def __init__(self, node: Node, written: set[int]) -> None:
        self._target: Any = node.target
        leaves, self._structure = pytree.tree_flatten(example((node.args, node.kwargs)))
        self._operands = list(map(self._describe, leaves))
        self._shapes = [tuple(map(_expr, x.shape)) for x in tensors_in(example(node))]
        sides = storages([node, leaves])
        # Whether it copies matters only to a write.
        self._is_view = gives_view(node) if sides & written and not writes(node) else None
        described = map(_hashable, (self._operands, self._shapes))
        self.key = self._target, str(self._structure), *described, self._is_view

    @functools.cached_property
    def symbols(self) -> set[sympy.Symbol]:
        sizes = pytree.tree_leaves([self._operands, self._shapes])
        return {x for size in sizes for x in getattr(size, "free_symbols", ())}

    @staticmethod
    def _describe(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return torch.device("meta") if isinstance(value, torch.device) else _expr(value)
        strides = value.stride() if value.layout is torch.strided else ()
        return tuple(map(_expr, value.shape)), tuple(map(_expr, strides)), value.dtype

    def agrees(self, values: Mapping[sympy.Symbol, sympy.Integer]) -> bool | None:
        def number(x: Any) -> Any:
            if not isinstance(x, sympy.Basic):
                return x
            x = sympy.sympify(x.xreplace(values))
            return int(x) if x.is_Integer else float(x) if x.is_number else bool(x)

        def operand(x: Any) -> Any:
            if not isinstance(x, tuple):
                return number(x)
            shape, strides, dtype = pytree.tree_map(number, x)
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")

        try:
            args, kwargs = self._structure.unflatten(map(operand, self._operands))
            results = tensors_in(self._target(*args, **kwargs))
        except Exception:  # Shape rules raise all kinds.
            return None
        try:
            expected = pytree.tree_map(number, self._shapes)
        except UNDEFINED:
            return False
        shares = not storages(results).isdisjoint(storages(args))
        is_empty = not any(map(math.prod, expected))
        return [tuple(x.shape) for x in results] == expected and (
            is_empty or self._is_view in (None, shares)
        )


def _distinct_ops(graph: Graph) -> Iterable[_Op]:
    written = written_in(graph)
    nodes = (x for x in graph.nodes if isinstance(x.target, OpOverload) and tensors_in(example(x)))
    distinct = {op.key: op for op in (_Op(node, written) for node in nodes)}
    return [op for op in distinct.values() if op.symbols]
