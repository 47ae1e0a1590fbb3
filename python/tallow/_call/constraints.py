"""Checks a call's dynamic sizes against what was assumed when the model was traced."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from tallow._call.conditions import conclusion, holds, spell
from tallow.errors import ArgumentError


@dataclass(frozen=True)
class Size:
    """A dynamic size of an argument, or the argument itself if `dim` is None."""

    name: str
    leaf: int
    dim: int | None
    expr: sympy.Expr

    def __str__(self) -> str:
        return self.name if self.dim is None else f"{self.name}.shape[{self.dim}]"


class Constraints:
    """The ranges of the sizes, the relations between them, and the tracer's other guards."""

    def __init__(
        self,
        sizes: Sequence[Size],
        ranges: Mapping[sympy.Expr, tuple[int, float]],
        guards: Mapping[sympy.Basic, str],
    ) -> None:
        # A size that is a plain symbol defines it; derived sizes are then checked against it.
        self.sizes = sorted(sizes, key=lambda x: (not x.expr.is_Symbol, not x.expr.is_polynomial()))
        self.ranges = ranges
        self.guards = guards  # each with what happens where it fails, if that is known
        self._check_once = functools.lru_cache(maxsize=4096)(self._check)

    def check(self, leaves: Sequence[Any]) -> None:
        sizes = [
            leaves[s.leaf] if s.dim is None else leaves[s.leaf].shape[s.dim] for s in self.sizes
        ]
        self._check_once(*sizes)

    def _check(self, *values: int) -> None:
        known: dict[sympy.Expr, sympy.Integer] = {}
        names: dict[sympy.Expr, sympy.Symbol] = {}
        for size, value in zip(self.sizes, values, strict=True):
            if expected := self._bind(size, value, known, names):
                raise ArgumentError(
                    f"argument '{size.name}': {size} is {value}, but {expected} was expected"
                )
        for guard, reason in self.guards.items():
            if holds(guard, known) is False:
                assumed = conclusion(guard)
                symbols = sorted(guard.free_symbols, key=lambda x: str(names[x]))
                given = ", ".join(f"{names[x]} = {known[x]}" for x in symbols)
                raise ArgumentError(
                    f"the model was traced assuming {spell(assumed, names)}, but {given}"
                    f"{f' ({reason})' if reason else ''}: compile it again for these sizes"
                )

    def _bind(
        self,
        size: Size,
        value: int,
        known: dict[sympy.Expr, sympy.Integer],
        names: dict[sympy.Expr, sympy.Symbol],
    ) -> str | None:
        """Learns the symbol in one size, or else says what the size should have been."""
        unknown = size.expr.free_symbols - known.keys()
        if not unknown:
            if holds(sympy.Eq(size.expr, value), known):
                return None
            return f"{size.expr.xreplace(names)} = {size.expr.xreplace(known)}"
        symbol = unknown.pop()
        expr = size.expr.xreplace(known)
        # PyTorch derives a size from another only as `scale * symbol + shift`.
        scale, shift = expr.coeff(symbol), expr.subs(symbol, 0)
        if (value - shift) % scale:
            return f"a size of the form {expr.xreplace({symbol: sympy.Symbol('n')})}"
        known[symbol] = (value - shift) // scale
        names[symbol] = (sympy.Symbol(str(size)) - shift) / scale
        lowest, highest = self.ranges.get(symbol, (0, math.inf))
        if known[symbol] < lowest:
            return f"at least {scale * lowest + shift}"
        if known[symbol] > highest:
            return f"at most {scale * highest + shift}"
        return None
