"""Puts the guards on sizes into the graph as runtime asserts, for callers without Python."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from tallow._call.constraints import Constraints, Size, spell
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


class SizeValues:
    """Inserts the nodes that compute expressions of the symbols, from the inputs' sizes."""

    def __init__(self, graph: Graph, sizes: Sequence[Size], inputs: Mapping[int, Node]) -> None:
        self._graph, self._inputs = graph, inputs
        self._tracer = GraphAppendingTracer(graph)
        self._values: dict[sympy.Symbol, Any] = {}
        self.definitions: dict[sympy.Symbol, Size] = {}
        for size in sorted(sizes, key=lambda size: not size.expr.is_Symbol):
            if len(size.expr.free_symbols) == 1 and size.expr.is_polynomial():
                self.definitions.setdefault(next(iter(size.expr.free_symbols)), size)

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
    names = {}
    for symbol, size in values.definitions.items():
        scale, shift = size.expr.coeff(symbol), size.expr.subs(symbol, 0)
        names[symbol] = (sympy.Symbol(str(size)) - shift) / scale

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
                check(values.compute(guard), spell(guard, names))
