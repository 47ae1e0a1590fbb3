"""Searches for sizes, near the example's, at which a condition holds."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import sympy

from tallow._call.conditions import as_test

Sizes = dict[sympy.Symbol, int]
Ranges = Mapping[sympy.Symbol, tuple[int, float]]
_Change = dict[int, int]  # new sizes, by their symbols' positions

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

    # Hashing a symbol is slow, so from here each is its position.
    start, positions = [hints[x] for x in symbols], [symbols.index(x) for x in moved]
    bounds = {symbols.index(x): ranges[x] for x in moved}

    def suits(change: _Change) -> bool:
        sizes = start.copy()
        for position, n in change.items():
            if not bounds[position][0] <= n <= bounds[position][1]:
                return False
            sizes[position] = n
        return test(*sizes)

    for values in (usual, {1}, {0}):
        for change in filter(suits, _changes(positions, values, start)):
            # Just past a threshold, what is left over has a size of 1, which the tracer would fix.
            further = {i: n + _MARGIN * step for i, n in change.items()}
            chosen = further if suits(further) else change
            return hints | {symbols[i]: n for i, n in chosen.items()}
    return None


def _changes(positions: list[int], values: set[int], hints: list[int]) -> Iterator[_Change]:
    """Each symbol alone, then all to one value, then pairs."""
    falling = sorted(values, reverse=True)

    def by_distance(hint: int) -> list[int]:
        return sorted(falling, key=lambda n: abs(n - hint))

    nearest = {i: by_distance(hints[i]) for i in positions}
    for i in positions:
        yield from ({i: n} for n in nearest[i])
    if len(positions) > 1:
        yield from (dict.fromkeys(positions, n) for n in nearest[positions[0]])
    for i, j in itertools.combinations(positions, 2):
        grid = itertools.product(nearest[i][:_GRID], nearest[j][:_GRID])
        yield from ({i: m, j: n} for m, n in grid)
