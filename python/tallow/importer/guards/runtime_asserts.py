"""Puts the guards on sizes into the graph as runtime asserts, for callers without Python."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from tallow._call.conditions import Names, conclusion, spell
from tallow._call.constraints import Constraints, Size
from tallow._torch import PythonReferenceAnalysis, sympy_interp
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten, first_op


def _rounding(function: Callable[..., Any]) -> Any:
    return staticmethod(
        lambda x, _dtype: x.tracer.create_proxy("call_function", function, (x,), {})
    )


class _Arithmetic(PythonReferenceAnalysis):
    """Adds what PyTorch's version cannot do to a proxy."""

    int_truediv = staticmethod(operator.truediv)
    trunc_to_int, round_to_int = _rounding(math.trunc), _rounding(round)
    floor_to_int, ceil_to_int = _rounding(math.floor), _rounding(math.ceil)

    @staticmethod
    def round_decimal(a: Any, b: Any) -> Any:
        return a.tracer.create_proxy("call_function", round, (a, b), {})


def _definitions(sizes: Sequence[Size]) -> dict[sympy.Symbol, Size]:
    """The size from which each symbol is computed."""
    definitions: dict[sympy.Symbol, Size] = {}
    for size in sorted(sizes, key=lambda size: not size.expr.is_Symbol):
        if len(size.expr.free_symbols) == 1 and size.expr.is_polynomial():
            definitions.setdefault(next(iter(size.expr.free_symbols)), size)
    return definitions


def names_of_symbols(sizes: Sequence[Size]) -> Names:
    return {
        symbol: (sympy.Symbol(str(size)) - size.expr.subs(symbol, 0)) / size.expr.coeff(symbol)
        for symbol, size in _definitions(sizes).items()
    }


class SizeValues:
    """Inserts the nodes that compute expressions of the symbols, from the inputs' sizes."""

    def __init__(self, graph: Graph, sizes: Sequence[Size], inputs: Mapping[int, Node]) -> None:
        self._graph, self._inputs = graph, inputs
        self._tracer = GraphAppendingTracer(graph)
        self._values: dict[sympy.Symbol, Any] = {}
        self.definitions = _definitions(sizes)

    def read(self, size: Size) -> Any:
        node = self._inputs[size.leaf]
        if size.dim is not None:
            node = self._graph.call_function(aten.sym_size.int, (node, size.dim))
        return Proxy(node, self._tracer)

    def compute(self, expr: sympy.Basic) -> Any:
        for symbol in sorted(expr.free_symbols - self._values.keys(), key=str):
            size = self.definitions[symbol]
            scale, shift = int(size.expr.coeff(symbol)), int(size.expr.subs(symbol, 0))
            self._values[symbol] = (self.read(size) - shift) // scale
        try:
            value = sympy_interp(_Arithmetic, self._values, expr)
        except (NotImplementedError, KeyError, TypeError, AttributeError, ValueError) as error:
            raise CompileError(f"cannot check the condition {expr} on sizes") from error
        return value.node if isinstance(value, Proxy) else value


def assert_guards(graph: Graph, constraints: Constraints, inputs: dict[int, Node]) -> None:
    """`inputs` has the placeholder of each leaf."""
    values = SizeValues(graph, constraints.sizes, inputs)
    names = names_of_symbols(constraints.sizes)

    def check(holds: Any, condition: str) -> None:
        message = f"the model was traced assuming {condition}"
        graph.call_function(aten._assert_scalar.default, (holds, message))

    # The function's type binds the other sizes, with their ranges.
    unbound = {x.leaf for x in constraints.sizes if x.dim is None or not x.expr.is_polynomial()}
    guards = list(constraints.guards)
    with graph.inserting_before(first_op(graph)):
        for size in (x for x in constraints.sizes if x.leaf in unbound):
            if size not in values.definitions.values():
                expected = Proxy(values.compute(size.expr), values.read(size).tracer)
                check((values.read(size) == expected).node, f"{size} == {spell(size.expr, names)}")
        for symbol, size in values.definitions.items():
            lowest, highest = constraints.ranges[symbol]
            if size.leaf in unbound:
                guards += [symbol >= lowest] if lowest > -(2**63) else []
                guards += [symbol <= highest] if highest < math.inf else []
        for guard in guards:
            if guard.free_symbols:
                check(values.compute(sympy.to_nnf(guard, False)), spell(conclusion(guard), names))
