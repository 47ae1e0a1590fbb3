"""Puts the tracer's guards into the graph, so that the code refuses what Python's checks would."""

from typing import Any

import sympy
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.functions import RoundDecimal, RoundToInt
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tallow.constraints import Constraints
from tallow.importer.nodes import aten, first_op


def assert_guards(graph: Graph, constraints: Constraints, inputs: dict[int, Node]) -> None:
    """`inputs` has the placeholder of each leaf."""
    needed = {symbol for guard in constraints.guards for symbol in guard.free_symbols}
    tracer = GraphAppendingTracer(graph)
    values: dict[sympy.Symbol, Any] = {}
    names: dict[sympy.Symbol, sympy.Expr] = {}
    with graph.inserting_before(first_op(graph)):
        for size in constraints.sizes:
            symbol, *others = size.expr.free_symbols
            if others or symbol not in needed or symbol in values:
                continue
            node = inputs[size.leaf]
            if size.dim is not None:
                node = graph.call_function(aten.sym_size.int, (node, size.dim))
            scale, shift = int(size.expr.coeff(symbol)), int(size.expr.subs(symbol, 0))
            given: Any = Proxy(node, tracer)
            values[symbol] = (given - shift) // scale
            names[symbol] = (sympy.Symbol(str(size)) - shift) / scale
        for guard in constraints.guards:
            if guard.has(RoundToInt, RoundDecimal):  # The dialect has no rounding of numbers.
                continue
            holds = sympy_interp(PythonReferenceAnalysis, values, guard)
            message = f"the model was traced assuming {guard.xreplace(names)}"
            graph.call_function(aten._assert_scalar.default, (holds.node, message))
