"""Specializes a model for each small size where its general trace does not hold.

Most such traces turn out to be the general one, and are dropped. The others become branches, and
one that cannot leaves a guard, with the reason.
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sympy
from torch.fx import Graph

from tallow.errors import CompileError
from tallow.importer.analysis.sizes import (
    guards_of,
    ranges_of,
    shape_env_of,
    squeezes,
)
from tallow.importer.capture.assumptions import Draws, Retracer, reads_assigned
from tallow.importer.capture.calls import export_call
from tallow.importer.capture.output_views import TracedView
from tallow.importer.capture.program import Captured, RawCapture
from tallow.importer.guards import variants
from tallow.importer.guards.branches import Branch
from tallow.importer.guards.small_sizes import Point, SmallSizes
from tallow.importer.passes.decompose import decompose
from tallow.importer.tracing.shape_env import RecordingShapeEnv

_MAX_TRACES = 32


@dataclass
class SizeRules:
    """What each call must keep to."""

    ranges: dict[sympy.Symbol, tuple[int, float]]
    guards: dict[sympy.Basic, str]  # with a reason, where one is known
    # The sizes that are refused although the model takes them, each with the reason.
    left_out: dict[sympy.Basic, str] = dataclasses.field(default_factory=dict)


@dataclass
class Cover:
    """What a graph needs to be right at all sizes."""

    rules: SizeRules
    small: SmallSizes | None = None  # unless the model cannot be traced again
    branches: list[Branch] = dataclasses.field(default_factory=list)
    views: variants.ViewCases = dataclasses.field(default_factory=list)


@dataclass
class _Outcome:
    """Of tracing at one point."""

    branch: Branch | None = None  # None if the general graph serves, or nothing does
    refusal: str | None = None
    fails_in_eager: bool = False
    guards: list[sympy.Basic] = dataclasses.field(default_factory=list)
    views: dict[int, TracedView] = dataclasses.field(default_factory=dict)  # if it has a branch


def cover_small_sizes(
    captured: Captured, graph: Graph, never_zero: Collection[sympy.Expr] = ()
) -> SizeRules | None:
    """Adds branches to the decomposed graph. Gives what calls must still keep to."""
    if not (cover := specialize(captured, graph, never_zero)):
        return None
    variants.join(captured, graph, cover.branches)
    variants.choose_views(captured, graph, cover.views)
    return cover.rules


def specialize(
    captured: Captured, graph: Graph, never_zero: Collection[sympy.Expr] = ()
) -> Cover | None:
    """Leaves the graph as it is. Gives None if no size is dynamic."""
    program, env = captured.program, shape_env_of(captured.program)
    if env is None:
        return None
    ranges = ranges_of(program, has_exact_minimums=captured.has_exact_minimums)
    ranges |= {x: (max(low, 1), high) for x, (low, high) in ranges.items() if x in never_zero}
    guards = guards_of(program, set(ranges))
    if not captured.call or not isinstance(env, RecordingShapeEnv):
        guards += [x for x in squeezes(graph) if x.free_symbols and x.free_symbols <= set(ranges)]
        return Cover(SizeRules(ranges, dict.fromkeys(guards, "")))
    general = SmallSizes(env, ranges, guards)
    pending = general.find([*captured.raw.graphs, graph])
    specializer = _Specializer(captured, graph, general)
    outcomes: dict[Point, _Outcome] = {}
    for point in pending:  # The list grows.
        if point not in outcomes and general.admits(point):
            if len(outcomes) < _MAX_TRACES:
                outcomes[point] = specializer.trace(point, pending)
            else:
                outcomes[point] = _Outcome(refusal="it takes too many paths at small sizes")
    cover = Cover(SizeRules(ranges, dict.fromkeys(general.guards, "")), general)
    _combine(outcomes, cover)
    return cover


def _is_at(point: Point) -> sympy.Basic:
    return sympy.And(*(sympy.Eq(symbol, value) for symbol, value in point))


def _combine(outcomes: dict[Point, _Outcome], cover: Cover) -> None:
    """A call belongs to the point that fixes the most of its sizes."""
    points = sorted(outcomes, key=lambda point: (-len(point), str(sorted(point, key=str))))
    rules = cover.rules
    for i, point in enumerate(points):
        outcome = outcomes[point]
        rivals = [x - point for x in points[:i] if len(dict(x | point)) == len(x | point)]
        condition = sympy.And(_is_at(point), *(sympy.Not(_is_at(x)) for x in rivals))
        if outcome.refusal:
            rules.guards[sympy.to_nnf(sympy.Not(condition))] = outcome.refusal
            if not outcome.fails_in_eager:
                rules.left_out[condition] = outcome.refusal
        for guard in outcome.guards:
            rules.guards.setdefault(sympy.Implies(condition, guard), "")
        if outcome.branch:
            cover.branches.append(dataclasses.replace(outcome.branch, condition=condition))
            cover.views.append((condition, outcome.views))


class _Specializer:
    def __init__(self, captured: Captured, graph: Graph, general: SmallSizes) -> None:
        self._captured, self._graph, self._general = captured, graph, general
        self._variants = variants.General(captured, graph)
        self._numbering = self._variants.numbering
        self._env = shape_env_of(captured.program)

    def trace(self, point: Point, pending: list[Point]) -> _Outcome:
        """Adds to `pending` the points within this one at which its trace does not hold."""
        values = {symbol: sympy.Integer(value) for symbol, value in point}
        try:
            call, draws = self._variants.call_at(values), Draws()
            raw = RawCapture.of(trace := export_call(call))
            symbols, guards = self._variants.correspondence(raw, values)
            outcome, graphs = _Outcome(guards=guards), list(raw.graphs)
            ours = self._captured.raw.fingerprint(self._numbering, values)
            is_same = ours == raw.fingerprint(self._numbering, symbols)
            if (
                not is_same
                or reads_assigned(trace) - self._captured.assigned_reads
                or self._env.decomposes_by_size
                or not self._general.suits(self._graph, point)
            ):
                retracer = Retracer(trace, raw.sources)
                retracer.check_repeatable(draws)
                retracer.check_after_others()
                self._captured.assumptions.add(retracer.assumptions())
                special = raw.finish()
                graphs.append(graph := decompose(special.program.graph_module))
                branch, is_same = self._variants.branch(special, graph, values, symbols)
                outcome.branch = None if is_same else branch
                outcome.views = special.views
            self._captured.reads.append(raw.sources)
        except CompileError as error:
            is_invalid = variants.fails_in_eager(error)
            return _Outcome(refusal=variants.reason_for(error), fails_in_eager=is_invalid)
        if env := shape_env_of(raw.program):
            ranges = ranges_of(raw.program, has_exact_minimums=False)
            own = SmallSizes(env, ranges, guards_of(raw.program, set(ranges)))
            for inner in own.find(graphs):
                self._translate(inner, symbols, point, pending, outcome)
            outcome.guards += [guard.xreplace(symbols) for guard in own.guards]
        # What the general trace requires anyway need not be said again.
        known = {guard.xreplace(values) for guard in self._general.guards} | {sympy.true}
        outcome.guards = [guard for guard in outcome.guards if guard not in known]
        return outcome

    @staticmethod
    def _translate(
        inner: Point, symbols: dict[Any, Any], point: Point, pending: list[Point], outcome: _Outcome
    ) -> None:
        condition = _is_at(inner).xreplace(symbols)
        free = sorted(condition.free_symbols, key=str)
        if all(len(symbols[x].free_symbols) == 1 and symbols[x].is_polynomial() for x, _ in inner):
            solutions = sympy.solve([symbols[x] - value for x, value in inner], free, dict=True)
            whole = (x for x in solutions if all(value.is_Integer for value in x.values()))
            pending += [point | {(x, int(value)) for x, value in found.items()} for found in whole]
        else:
            outcome.guards.append(sympy.Not(condition))
