"""Sizes that are known only when the model runs, and their arithmetic.

There is no example to take a size from, so nothing is guessed: `==` and `at_least` are true only
for what holds at every size.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import sympy

from tallow._torch import FloorDiv, Max, Min, bound_sympy
from tallow.errors import CompileError


class NotConstant(CompileError):
    """An op needs a value or a size while compiling. `inputs` are those whose values decide it."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs = sorted(inputs)


Operator = Callable[["Symbolic", "Size"], "Size"]


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Operator, Operator]:
    """One for each order of the operands. They leave a tensor to its own operators."""

    def apply(x: Any, y: Any) -> Any:
        are_sizes = isinstance(x, int | Symbolic) and isinstance(y, int | Symbolic)
        return from_expr(function(expr_of(x), expr_of(y))) if are_sizes else NotImplemented

    return apply, lambda x, y: apply(y, x)


@dataclass(frozen=True)
class Symbolic:
    """An integer. A symbol for a tensor's dim is nonnegative, and one read from data is not."""

    expr: sympy.Expr

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(lambda x, y: sympy.expand(x * y, deep=False))
    __floordiv__, __rfloordiv__ = _operators(lambda x, y: _floor_divide(x, y))
    __mod__, __rmod__ = _operators(lambda x, y: x - sympy.expand(_floor_divide(x, y) * y))

    def __neg__(self) -> "Size":
        return from_expr(-self.expr)

    def __index__(self) -> int:
        raise NotConstant(f"the size {self} must be known while compiling")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __repr__(self) -> str:
        return str(self.expr)


Size = int | Symbolic
Shape = tuple[Size, ...]


def expr_of(size: Size) -> sympy.Expr:
    return size.expr if isinstance(size, Symbolic) else sympy.Integer(size)


def from_expr(expr: sympy.Expr) -> Size:
    return int(expr) if expr.is_Integer else Symbolic(expr)


def is_static(sizes: Iterable[Any]) -> bool:
    return not any(isinstance(size, Symbolic) for size in sizes)


def is_from_data(size: Size) -> bool:
    """Whether it depends on a tensor's elements, and so may be any integer."""
    return not all(symbol.is_nonnegative for symbol in expr_of(size).free_symbols)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = math.prod(sizes)
    return total


@functools.lru_cache(maxsize=4096)
def exact_quotient(x: Size, y: Size) -> Size | None:
    """None unless `y` divides `x` at every size."""
    if y == 0:
        return None
    quotient = expr_of(x) / expr_of(y)
    if isinstance(y, Symbolic) and not quotient.is_integer:
        quotient = sympy.cancel(quotient)
    return from_expr(quotient) if quotient.is_integer else None


def _floor_divide(x: sympy.Expr, y: sympy.Expr) -> sympy.Expr:
    quotient = exact_quotient(from_expr(x), from_expr(y))
    return FloorDiv(x, y) if quotient is None else expr_of(quotient)


def ceil_divide(x: Size, y: int) -> Size:
    return (x + (y - 1)) // y


@functools.lru_cache(maxsize=4096)
def _least(size: Symbolic) -> Any:
    return bound_sympy(size.expr).lower


def at_least(x: Size, y: Size) -> bool:
    difference = x - y
    return difference >= 0 if isinstance(difference, int) else bool(_least(difference) >= 0)


def size_max(x: Size, y: Size) -> Size:
    return x if at_least(x, y) else y if at_least(y, x) else from_expr(Max(*map(expr_of, (x, y))))


def size_min(x: Size, y: Size) -> Size:
    return y if at_least(x, y) else x if at_least(y, x) else from_expr(Min(*map(expr_of, (x, y))))


def one_if_at_least(x: Size, y: Size) -> Size:
    """And else 0. Conditions on sizes are such numbers, so that choices among sizes are sizes."""
    return 1 if at_least(x, y) else size_min(size_max(x - y + 1, 0), 1)


def one_if_equal(x: Size, y: Size) -> Size:
    return one_if_at_least(x, y) * one_if_at_least(y, x)


def choose(condition: Size, x: Size, y: Size) -> Size:
    return condition * (x - y) + y
