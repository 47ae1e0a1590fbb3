"""Sorts a trace's guards: those with another side to compile, and those that leave sizes out."""

import bisect
import itertools
import math
from collections.abc import Iterable

import sympy
from torch.fx import Graph

from tallow._call.conditions import as_test
from tallow.importer.analysis.sizes import shape_env_of
from tallow.importer.analysis.witnesses import Sizes, find_witness
from tallow.importer.capture.program import Captured
from tallow.importer.guards.specialize import Cover

BY_NUMBER = "the model turns a size into a Python number"
_BY_OP = "PyTorch traces one of the ops in another way there"
_SCANNED = 1 << 12  # of a symbol's smallest values


def hints_of(captured: Captured, cover: Cover) -> Sizes:
    values = shape_env_of(captured.program).backed_var_to_val
    return {x: int(values[x]) for x in cover.rules.ranges}


def find_forks(captured: Captured, graph: Graph, cover: Cover) -> list[sympy.Basic]:
    """The guards whose other side is worth a trace. It notes the sizes that the rest leave out.

    An op's guard that only smaller sizes fail is not worth one. Those sizes are degenerate, such
    as an image of one patch, and a second copy of the model for them would double the compile time.
    """
    if not (small := cover.small):
        return []
    env, hints = shape_env_of(captured.program), hints_of(captured, cover)

    def about_sizes(facts: Iterable[sympy.Basic]) -> list[sympy.Basic]:
        distinct = (x for x in dict.fromkeys(map(env.replace, facts)) if x.free_symbols)
        return [x for x in distinct if all(s in hints and s.is_nonnegative for s in x.free_symbols)]

    forks, readings = about_sizes(env.decisions), about_sizes(env.readings)
    settled, minor = {*forks, *about_sizes(env.requirements)}, []
    larger = {x: (n, math.inf) for x, n in hints.items()}
    for guard in (x for x in about_sizes(small.guards) if x not in settled):
        others = [x for x in small.guards if x != guard]
        if guard in readings:
            cover.rules.left_out[~guard] = BY_NUMBER
        elif not (sizes := find_witness([~guard], hints, larger)):
            minor.append(guard)
        elif not small.fails_at(graph, find_witness([*others, ~guard], hints, larger) or sizes):
            forks.append(guard)
    for symbol in hints:
        if own := [x for x in minor if symbol in x.free_symbols]:
            _note_smaller_sizes(symbol, sympy.And(*own), hints, graph, cover)
    return forks


def _note_smaller_sizes(
    symbol: sympy.Symbol, guard: sympy.Basic, hints: Sizes, graph: Graph, cover: Cover
) -> None:
    """Those that the guard refuses and the ops take, with the other sizes at the example's."""
    small, symbols = cover.small, list(hints)
    test = as_test(guard, symbols)
    assert small

    def is_refused(n: int) -> bool:
        return not test(*(hints | {symbol: n}).values())

    def is_valid(n: int) -> bool:
        return not small.fails_at(graph, {symbol: n})

    for refuses, group in itertools.groupby(range(1, min(hints[symbol], _SCANNED)), is_refused):
        if refuses and is_valid((run := list(group))[-1]):
            first = run[bisect.bisect_left(run, True, key=is_valid)]
            cover.rules.left_out[(symbol >= first) & (symbol <= run[-1])] = _BY_OP
