"""Searches for sizes, near the example's, at which a condition holds."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import sympy

from tallow._call.conditions import as_test

Sizes = dict[sympy.Symbol, int]
Ranges = Mapping[sympy.Symbol, tuple[int, float]]

_LARGEST = 1 << 13  # but for sizes that the condition itself names
_MARGIN = 4
_GRID = 96  # values of each of two symbols that are tried in all combinations


def find_witness(
    facts: Sequence[sympy.Basic], hints: Sizes, ranges: Ranges, step: int = 1
) -> Sizes | None:
    """It moves the symbols of the last fact, to multiples of `step`. It may miss a rare witness.

    Sizes of 0 and 1 come last, since a trace at those holds for no other.
    """
    condition = sympy.And(*facts)
    if condition == sympy.false:
        return None
    symbols = sorted(set().union(*(x.free_symbols for x in facts)), key=str)
    test, moved = as_test(condition, symbols), sorted(facts[-1].free_symbols, key=str)
    named = {abs(int(x)) + offset for x in condition.atoms(sympy.Integer) for offset in (-1, 0, 1)}
    usual = {n for n in {*range(_LARGEST), *named} if n >= 2 and n % step == 0}

    def suits(change: Sizes) -> bool:
        is_in_range = all(ranges[x][0] <= n <= ranges[x][1] for x, n in change.items())
        return is_in_range and test(*(change.get(x, hints[x]) for x in symbols))

    for values in (usual, {1}, {0}):
        for change in filter(suits, _changes(moved, values, hints)):
            # Just past a threshold, what is left over has a size of 1, which the tracer would fix.
            further = {x: n + _MARGIN * step for x, n in change.items()}
            return hints | (further if suits(further) else change)
    return None


def _changes(symbols: list[sympy.Symbol], values: set[int], hints: Sizes) -> Iterator[Sizes]:
    """Each symbol alone, then all to one value, then pairs."""

    def by_distance(hint: int) -> list[int]:
        return sorted(values, key=lambda n: (abs(n - hint), -n))

    nearest = {x: by_distance(hints[x]) for x in symbols}
    for symbol in symbols:
        yield from ({symbol: n} for n in nearest[symbol])
    if len(symbols) > 1:
        yield from (dict.fromkeys(symbols, n) for n in nearest[symbols[0]])
    for x, y in itertools.combinations(symbols, 2):
        grid = itertools.product(nearest[x][:_GRID], nearest[y][:_GRID])
        yield from ({x: m, y: n} for m, n in grid)
