"""Evaluates conditions on sizes, and puts them in plain words."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from tallow._torch import PythonPrinter

# PyTorch's functions of sizes raise these for a divisor of 0, and for a size that is negative.
UNDEFINED = ZeroDivisionError, AssertionError

Names = Mapping[Any, sympy.Expr]  # each symbol, in terms of the arguments' sizes

_SCANNED = 1 << 13  # sizes that are tried one by one. Larger ones are sampled
_MOST_RUNS = 3
_OPERATORS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_OPERATORS |= {"IntTrueDiv": "/", "FloatTrueDiv": "/", "PowByNatural": "**", "FloatPow": "**"}
_FUNCTIONS = {"TruncToInt": "int", "FloorToInt": "floor", "CeilToInt": "ceil", "ToFloat": "float"}
_FUNCTIONS |= {"RoundToInt": "round", "OpaqueUnaryFn_sqrt": "sqrt"}
_RELATIONS = {"==": "is", "!=": "is not", "<": "is less than", "<=": "is at most"}
_RELATIONS |= {">": "is more than", ">=": "is at least"}


def holds(condition: sympy.Basic, values: Mapping[sympy.Symbol, Any]) -> bool | None:
    """None if it depends on other symbols too."""
    try:
        truth = sympy.sympify(condition.xreplace({x: sympy.Integer(n) for x, n in values.items()}))
    except UNDEFINED:
        return False
    return bool(truth) if truth in (sympy.true, sympy.false) else None


def as_test(condition: sympy.Basic, symbols: Sequence[sympy.Symbol]) -> Callable[..., bool]:
    """As `holds`, for trying thousands of sizes. It takes the symbols' values in order."""
    names = {x: sympy.Symbol(f"s{i}", **x.assumptions0) for i, x in enumerate(symbols)}
    formula = sympy.to_nnf(condition.xreplace(names), simplify=False)
    modules = [{"math": math, "torch": torch}]
    function = sympy.lambdify(list(names.values()), formula, modules, printer=PythonPrinter())

    def test(*values: int) -> bool:
        try:
            return bool(function(*values))
        except (ArithmeticError, ValueError, TypeError):
            return False

    return test


def conclusion(guard: sympy.Basic) -> sympy.Basic:
    """What a guard asks of a call that fails it. A premise only says which trace the call takes."""
    return conclusion(guard.args[1]) if isinstance(guard, sympy.Implies) else guard


def spell(expr: sympy.Basic, names: Names) -> str:
    """As a person would write it in Python."""
    if expr in names:
        return spell(names[expr], {})
    if isinstance(expr, sympy.Not | sympy.Implies):
        expr = sympy.to_nnf(expr, simplify=False)
    if expr.is_Relational:
        return f"{spell(expr.lhs, names)} {expr.rel_op} {spell(expr.rhs, names)}"
    if isinstance(expr, sympy.And | sympy.Or):
        parts = (spell(x, names) if x.is_Relational else f"({spell(x, names)})" for x in expr.args)
        return f" {type(expr).__name__.lower()} ".join(parts)

    def operand(x: sympy.Expr) -> str:
        text = spell(x, names)
        return f"({text})" if " " in text else text

    kind = type(expr).__name__
    if expr.is_Add:
        terms = sorted(expr.as_ordered_terms(), key=lambda x: x.could_extract_minus_sign())
        return " + ".join(spell(x, names) for x in terms).replace("+ -", "- ")
    if expr.is_Mul and expr.could_extract_minus_sign():
        return f"-{spell(-expr, names) if (-expr).is_Mul else operand(-expr)}"
    if expr.is_Mul:
        return " * ".join(map(operand, expr.as_ordered_factors()))
    if expr.is_Pow or kind in _OPERATORS:
        return f" {_OPERATORS.get(kind, '**')} ".join(map(operand, expr.args))
    if expr.args:
        arguments = ", ".join(spell(x, names) for x in expr.args)
        return f"{_FUNCTIONS.get(kind, kind.lower())}({arguments})"
    return str(float(expr) if expr.is_Float else expr)


def in_words(condition: sympy.Basic, names: Names) -> str:
    """Such as "x.shape[0] is from 2 to 8 and x.shape[1] is a multiple of 3"."""
    if words := _as_intervals(condition, names):
        return words
    condition = sympy.to_nnf(condition, simplify=False)
    if isinstance(condition, sympy.And | sympy.Or):
        parts = []
        for symbols in dict.fromkeys(frozenset(x.free_symbols) for x in condition.args):
            alike = [x for x in condition.args if x.free_symbols == symbols]
            words = _as_intervals(condition.func(*alike), names)
            parts += [words] if words else [in_words(x, names) for x in alike]
        joint, other = (" and ", " or ") if isinstance(condition, sympy.And) else (" or ", " and ")
        return joint.join(sorted(f"({x})" if other in x else x for x in parts))
    if not condition.is_Relational:
        return str(condition)
    relation = condition.reversed if condition.lhs.is_number else condition
    left, verb = relation.lhs, _RELATIONS[relation.rel_op]
    is_remainder = _OPERATORS.get(type(left).__name__) == "%"
    if is_remainder and relation.rhs == 0 and relation.rel_op in ("==", "!="):
        return f"{spell(left.args[0], names)} {verb} a multiple of {spell(left.args[1], names)}"
    return f"{spell(left, names)} {verb} {spell(relation.rhs, names)}"


def _as_intervals(condition: sympy.Basic, names: Names) -> str | None:
    """For a condition on one size, that holds in a few stretches of its values."""
    if len(condition.free_symbols) != 1:
        return None
    [symbol] = condition.free_symbols
    if not names.get(symbol, symbol).is_Symbol or condition.atoms(sympy.Float):
        return None
    numbers = [abs(int(x)) for x in condition.atoms(sympy.Integer)]
    if not symbol.is_nonnegative or max(numbers, default=0) > _SCANNED // 2:
        return None
    test = as_test(condition, [symbol])
    groups = [(truth, list(run)) for truth, run in itertools.groupby(range(_SCANNED), test)]
    if any(test(_SCANNED << i) != groups[-1][0] for i in range(20)):
        return None
    runs, name = [(run[0], run[-1]) for truth, run in groups if truth], spell(symbol, names)
    if len(groups) == 3 and len(runs) == 2:
        return f"{name} is not {_interval(runs[0][1] + 1, runs[1][0] - 1)}"
    if not 0 < len(runs) <= _MOST_RUNS or len(groups) == 1:
        return None
    return f"{name} is {' or '.join(itertools.starmap(_interval, runs))}"


def _interval(first: int, last: int) -> str:
    if first == last:
        return str(first)
    if last == _SCANNED - 1:
        return f"at least {first}"
    return f"from {first} to {last}" if first else f"at most {last}"
