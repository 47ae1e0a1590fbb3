"""Compiles the other side of each test that the model makes on a dynamic size.

A trace follows one path through the model's Python. For each test on that path, the model is traced
again at sizes that pass the tests before it and fail that one. Such a trace becomes a branch, with
its own small sizes, and its further tests are followed in turn.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch.fx import Graph, Node

from tallow.errors import CompileError
from tallow.importer.analysis.diagnostics import is_raised_by_model
from tallow.importer.analysis.sizes import shape_env_of, sizes_by_axis
from tallow.importer.analysis.witnesses import Sizes, find_witness
from tallow.importer.capture.assumptions import Draws
from tallow.importer.capture.calls import export_call
from tallow.importer.capture.program import Captured, examine
from tallow.importer.guards import branches, variants
from tallow.importer.guards.forks import find_forks, hints_of
from tallow.importer.guards.specialize import Cover, SizeRules, specialize
from tallow.importer.passes.decompose import decompose

Path = tuple[sympy.Basic, ...]  # the outcomes of some tests, in the general trace's symbols

_MAX_SIDES = 6
_MAX_TRACES = 24
_STEPS = 1, 32, 60  # An op on the other side may need its size to be a multiple of something.


@dataclass
class _Side:
    """A trace along another path."""

    path: Path
    sizes: Sizes  # at which it was traced
    captured: Captured
    graph: Graph
    cover: Cover  # of its small sizes
    symbols: dict[Any, Any]  # what its own are in the general trace's
    guards: dict[sympy.Basic, str]
    branch: branches.Branch
    is_same: bool  # whether it computes what the general graph does

    @property
    def condition(self) -> sympy.Basic:
        return sympy.And(*self.path)


def cover_sizes(captured: Captured, graph: Graph) -> SizeRules | None:
    """Adds branches for small sizes and for other paths. Gives what calls must still keep to."""
    if not (cover := specialize(captured, graph)):
        return None
    sides = _Explorer(captured, graph, cover).explore() if cover.small else []
    variants.join(captured, graph, cover.branches)
    views = cover.views
    if sides:
        needed = [x for x in sides if not x.is_same or x.cover.branches or cover.branches]
        variants.join(captured, graph, [_finish(x, captured, graph) for x in needed])
        views = _view_cases(cover.views, sides)
    variants.choose_views(captured, graph, views)
    return cover.rules


def _flips(known: Path, facts: Sequence[sympy.Basic]) -> Iterator[Path]:
    """The paths that leave this one at each of its further tests."""
    for i, fact in enumerate(facts):
        yield (*known, *facts[:i], ~fact)


def _new_facts(facts: Sequence[sympy.Basic], known: Path = ()) -> list[sympy.Basic]:
    return [x for x in dict.fromkeys(facts) if x.free_symbols and x not in known]


class _Explorer:
    """The general trace's path, the sides' and the refused ones cover all sizes, each once."""

    def __init__(self, captured: Captured, graph: Graph, cover: Cover) -> None:
        assert cover.small
        self._captured, self._rules, self._small = captured, cover.rules, cover.small
        self._general = variants.General(captured, graph)
        self._ranges = _undecided_ranges(captured, cover.rules)
        self._hints = hints_of(captured, cover)
        self._path = tuple(find_forks(captured, graph, cover))
        self._refused: dict[Path, str] = {}  # with the reasons
        self._traces = 0

    def explore(self) -> list[_Side]:
        """It changes the rules, so that they admit the sides."""
        sides: list[_Side] = []
        # Each path comes with the sizes of the trace that it leaves, near which to search.
        pending = [(path, self._hints) for path in _flips((), self._path)]
        for path, near in pending:  # The list grows.
            if not self._witness(path, near):
                self._refused[path] = ""
            elif len(sides) == _MAX_SIDES or self._traces >= _MAX_TRACES:
                self._leave_out(path, "the model takes too many paths")
            elif side := self._follow(path, near):
                sides.append(side)
                pending += [(x, side.sizes) for x in _flips(path, side.path[len(path) :])]
        if sides:
            self._widen(sides)
        else:
            self._rules.guards |= {~path[-1]: why for path, why in self._refused.items()}
        return sides

    def _leave_out(self, path: Path, reason: str) -> None:
        self._refused[path] = self._rules.left_out[sympy.And(*path)] = reason

    def _witness(self, path: Path, near: Sizes, step: int = 1) -> Sizes | None:
        """If possible, one that also has what the ops of the general trace need."""
        needs = [x for x in self._small.guards if x not in self._path]
        best = None
        for facts in dict.fromkeys([(*needs, *path), path]):
            sizes = find_witness(facts, near, self._ranges, step)
            if sizes and min(sizes.values()) >= 2:
                return sizes
            best = best or sizes
        return best

    def _follow(self, path: Path, near: Sizes) -> _Side | None:
        tried: list[Sizes] = []
        for step in _STEPS:
            if not (sizes := self._witness(path, near, step)) or sizes in tried:
                continue
            tried.append(sizes)
            self._traces += 1
            try:
                side = self._trace(path, sizes)
            except CompileError as error:
                reason = self._refused.setdefault(path, variants.reason_for(error))
                if is_raised_by_model(error):
                    return None
                if not variants.fails_in_eager(error):
                    self._leave_out(path, reason)
                    return None
            else:
                self._refused.pop(path, None)
                return side
        # An op refused each of the sizes, which is no loss if the general trace's ops do too.
        if not self._small.fails_at(self._general.graph, tried[0]):
            self._leave_out(path, reason)
        return None

    def _widen(self, sides: Sequence[_Side]) -> None:
        """Each trace's guards now hold only along its own path."""
        own = _range_guards(self._rules.ranges, self._ranges) | self._rules.guards
        guards = {x: why for x, why in own.items() if all(x in side.guards for side in sides)}
        shared = set(guards)
        for path, facts in [(self._path, own), *((x.path, x.guards) for x in sides)]:
            further = ((x, why) for x, why in facts.items() if x not in shared and x not in path)
            guards |= {sympy.Implies(sympy.And(*path), x): why for x, why in further}
        for path, why in self._refused.items():
            guards[sympy.Implies(sympy.And(*path[:-1]), ~path[-1])] = why
        self._rules.ranges = self._ranges
        self._rules.guards = {x: why for x, why in guards.items() if x != sympy.true}

    def _trace(self, path: Path, sizes: Sizes) -> _Side:
        general = self._general
        small = {x: sympy.Integer(n) for x, n in sizes.items() if n < 2}
        trace = export_call(general.call_at(small, sizes))
        special = examine(trace, Draws())
        symbols, ties = general.correspondence(special.raw, {})
        graph = decompose(special.program.graph_module)
        branch, is_same = general.branch(special, graph, {}, symbols)
        cover = specialize(special, graph) or Cover(SizeRules({}, {}))
        self._captured.assumptions.add(special.assumptions)
        self._captured.reads += special.reads

        by_axis = sizes_by_axis(general.arguments)
        original = {x: by_axis[axis] for axis, x in trace.env.arguments.items()}
        decisions = [x.xreplace(original) for x in trace.env.decisions]
        forks = find_forks(special, graph, cover)
        known = {trace.env.replace(x) for x in trace.env.decisions}
        decisions += [x.xreplace(symbols) for x in forks if x not in known]
        # The tracer makes a number of a size that can be no more than 2.
        fixed = [x for x in ties if x.free_symbols and x.rhs.is_number and x.rhs <= 2]
        path += tuple(_new_facts([*decisions, *fixed], path))
        own = _range_guards(cover.rules.ranges, {}) | cover.rules.guards
        guards = dict.fromkeys(ties, "") | {x.xreplace(symbols): why for x, why in own.items()}
        for condition, reason in cover.rules.left_out.items():
            if (ours := condition.xreplace(symbols)) not in self._rules.left_out:
                self._rules.left_out[sympy.And(*path, ours)] = reason
        return _Side(path, sizes, special, graph, cover, symbols, guards, branch, is_same)


def _undecided_ranges(captured: Captured, rules: SizeRules) -> dict[Any, tuple[int, float]]:
    """The ranges as they were before the model's first test narrowed any."""
    env, ranges = shape_env_of(captured.program), dict(rules.ranges)
    for symbol, (lowest, highest) in ranges.items():
        now = env.var_to_range[symbol]
        before = env.undecided_ranges.get(symbol, now)
        if before.lower < now.lower == lowest:
            lowest = int(before.lower) if before.lower > 2 else 0
        if before.upper > now.upper == highest:
            highest = int(before.upper) if before.upper.is_Integer else math.inf
        ranges[symbol] = lowest, highest
    return ranges


def _range_guards(ranges: Any, wider: Any) -> dict[sympy.Basic, str]:
    """What `ranges` say that the wider ones do not."""
    guards = []
    for symbol, (lowest, highest) in ranges.items():
        least, most = wider.get(symbol, (0 if symbol.is_nonnegative else -(2**63), math.inf))
        guards += [symbol >= lowest] if lowest > least else []
        guards += [symbol <= highest] if highest < most else []
    return dict.fromkeys(guards, "")


def _finish(side: _Side, captured: Captured, graph: Graph) -> branches.Branch:
    """Gives the side its own branches. The general graph has its own already."""
    variants.join(side.captured, side.graph, side.cover.branches)
    # What has moved into a branch on either side cannot be run ahead of them all.
    remaining = set(side.graph.nodes)
    moved = {ours for theirs, ours in side.branch.equals.items() if theirs not in remaining}
    valid: set[Node] = set()
    for node in graph.nodes:
        if node in side.branch.valid and node not in moved and valid >= set(node.all_input_nodes):
            valid.add(node)
    outputs = variants.outputs_in_order(captured, graph, side.captured, side.graph)
    return dataclasses.replace(side.branch, condition=side.condition, outputs=outputs, valid=valid)


def _view_cases(own: variants.ViewCases, sides: Sequence[_Side]) -> variants.ViewCases:
    is_here = ~sympy.Or(*(side.condition for side in sides))
    cases = [(condition & is_here, views) for condition, views in own]
    for side in sides:
        small = [(condition.xreplace(side.symbols), x) for condition, x in side.cover.views]
        cases.append((side.condition & ~sympy.Or(*(x for x, _ in small)), side.captured.views))
        cases += [(side.condition & condition, views) for condition, views in small]
    return cases
