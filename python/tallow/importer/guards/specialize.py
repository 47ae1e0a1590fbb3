"""Specializes a model for each small size where its general trace does not hold.

Most such traces turn out to be the general one, and are dropped. The others become branches, and
one that cannot leaves a guard, with the reason.
"""

import dataclasses
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, Node

from tallow._call.views import has_operands
from tallow._torch import pytree
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.analysis.layouts import memory_order
from tallow.importer.analysis.nodes import (
    TRACED,
    add_call,
    aten,
    example,
    inputs_of,
    outputs_of,
    placeholders,
)
from tallow.importer.analysis.sizes import (
    argument_nodes,
    dims_of,
    dynamic_sizes,
    guards_of,
    ranges_of,
    shape_env_of,
    size_expr,
    squeezes,
    static_shape,
)
from tallow.importer.analysis.value_numbering import ValueNumbering
from tallow.importer.capture.assumptions import Draws, Retracer, reads_assigned
from tallow.importer.capture.calls import Call, export_call
from tallow.importer.capture.output_views import TracedView
from tallow.importer.capture.program import Captured, RawCapture
from tallow.importer.capture.sources import identity
from tallow.importer.guards import branches
from tallow.importer.guards.runtime_asserts import SizeValues
from tallow.importer.guards.small_sizes import Point, SmallSizes
from tallow.importer.passes.decompose import decompose
from tallow.importer.tracing.shape_env import RecordingShapeEnv

_MAX_TRACES = 32


@dataclass
class SizeRules:
    """What each call must keep to."""

    ranges: dict[sympy.Symbol, tuple[int, float]]
    guards: dict[sympy.Basic, str]  # with a reason, where one is known


@dataclass
class _Outcome:
    """Of tracing at one point."""

    branch: branches.Branch | None = None  # None if the general graph serves, or nothing does
    refusal: str | None = None
    guards: list[sympy.Basic] = dataclasses.field(default_factory=list)
    views: dict[int, TracedView] = dataclasses.field(default_factory=dict)  # if it has a branch


def cover_small_sizes(
    captured: Captured, graph: Graph, never_zero: Collection[sympy.Expr] = ()
) -> SizeRules | None:
    """Adds branches to the decomposed graph. Gives what calls must still keep to."""
    program, env = captured.program, shape_env_of(captured.program)
    if env is None:
        return None
    ranges = ranges_of(program, has_exact_minimums=captured.has_exact_minimums)
    ranges |= {x: (max(low, 1), high) for x, (low, high) in ranges.items() if x in never_zero}
    guards = guards_of(program, set(ranges))
    if not captured.call or not isinstance(env, RecordingShapeEnv):
        guards += [x for x in squeezes(graph) if x.free_symbols and x.free_symbols <= set(ranges)]
        return SizeRules(ranges, dict.fromkeys(guards, ""))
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
    rules = SizeRules(ranges, dict.fromkeys(general.guards, ""))
    _combine(captured, graph, outcomes, rules)
    return rules


def _is_at(point: Point) -> sympy.Basic:
    return sympy.And(*(sympy.Eq(symbol, value) for symbol, value in point))


def _combine(
    captured: Captured, graph: Graph, outcomes: dict[Point, _Outcome], rules: SizeRules
) -> None:
    """A call belongs to the point that fixes the most of its sizes."""
    points = sorted(outcomes, key=lambda point: (-len(point), str(sorted(point, key=str))))
    joined, views = [], []
    for i, point in enumerate(points):
        outcome = outcomes[point]
        rivals = [x - point for x in points[:i] if len(dict(x | point)) == len(x | point)]
        condition = sympy.And(_is_at(point), *(sympy.Not(_is_at(x)) for x in rivals))
        if outcome.refusal:
            rules.guards[sympy.to_nnf(sympy.Not(condition))] = outcome.refusal
        for guard in outcome.guards:
            rules.guards.setdefault(sympy.Or(sympy.to_nnf(sympy.Not(condition)), guard), "")
        if outcome.branch:
            joined.append(dataclasses.replace(outcome.branch, condition=condition))
            views.append((condition, outcome.views))
    if joined:
        nodes = argument_nodes(captured.program, graph)
        sizes = SizeValues(graph, dynamic_sizes(nodes, {}), nodes)
        branches.join(graph, joined, sizes)
        with graph.inserting_before(graph.output_node()):
            _choose_views(captured, views, sizes)


def _choose_views(
    captured: Captured, cases: list[tuple[sympy.Basic, dict[int, TracedView]]], sizes: SizeValues
) -> None:
    """An output may be another view, or none, at some sizes."""
    count = captured.groups[-1].positions.stop

    def applying(view: TracedView, condition: sympy.Basic, otherwise: Any) -> TracedView:
        node = sizes.compute(sympy.to_nnf(condition))
        node.meta["val"] = shape_env_of(captured.program).create_symboolnode(condition)
        return dataclasses.replace(view, when=node, otherwise=otherwise)

    for i in range(count):
        general = captured.views.get(i)
        others = [
            (condition, views.get(i)) for condition, views in cases if views.get(i) != general
        ]
        if not others:
            continue
        chosen = general and applying(general, ~sympy.Or(*(x for x, _ in others)), None)
        for condition, view in others:
            # A specialization's further outputs are not in the graph.
            if view and (view.output or 0) < count and not has_operands(view.steps):
                chosen = applying(view, condition, chosen)
        if chosen:
            captured.views[i] = chosen


class _Specializer:
    def __init__(self, captured: Captured, graph: Graph, general: SmallSizes) -> None:
        assert captured.call
        self._captured, self._call = captured, captured.call
        self._graph, self._general = graph, general
        self._numbering = ValueNumbering()
        self._env = shape_env_of(captured.program)
        self._arguments = argument_nodes(captured.raw.program, captured.raw.graphs[0])

    def trace(self, point: Point, pending: list[Point]) -> _Outcome:
        """Adds to `pending` the points within this one at which its trace does not hold."""
        values = {symbol: sympy.Integer(value) for symbol, value in point}
        try:
            call, draws = self._call_at(values), Draws()
            raw = RawCapture.of(trace := export_call(call))
            symbols, guards = self._correspondence(raw, values)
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
                outcome.branch = self._branch(special, graph, values, symbols)
                outcome.views = special.views
            self._captured.reads.append(raw.sources)
        except CompileError as error:
            # The reason is saved with the module, so it must hold no path.
            reason = str(error.__cause__ or error).partition("\n")[0]
            return _Outcome(refusal=re.sub(r"\S*/\S+\.py\S*", "", reason))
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

    def _call_at(self, values: dict[sympy.Symbol, Any]) -> Call:
        leaves = pytree.tree_leaves((self._call.args, self._call.kwargs))
        shapes: list[Any] = [None] * len(leaves)
        for leaf, node in self._arguments.items():
            exprs = {
                dim: sympy.sympify(size_expr(size).xreplace(values)) for dim, size in dims_of(node)
            }
            sizes = [int(x.xreplace(self._env.backed_var_to_val)) for x in exprs.values()]
            dynamic = {dim: Dim.AUTO for dim, x in exprs.items() if x.free_symbols}
            if None in exprs:
                leaves[leaf], shapes[leaf] = sizes[0], dynamic.get(None)
            elif exprs:
                leaves[leaf], shapes[leaf] = _resized(leaves[leaf], sizes), dynamic or None
        return dataclasses.replace(
            self._call, leaves=tuple(leaves), dynamic_shapes=(tuple(shapes),)
        )

    def _correspondence(
        self, raw: RawCapture, values: dict[sympy.Symbol, Any]
    ) -> tuple[dict[Any, Any], list[Any]]:
        """What a specialization's symbols are in the general trace's, and the sizes it ties."""
        theirs = argument_nodes(raw.program, raw.graphs[0])
        pairs = [
            (sympy.sympify(size_expr(ours).xreplace(values)), size_expr(size))
            for leaf, node in self._arguments.items()
            for (_, ours), (_, size) in zip(dims_of(node), dims_of(theirs[leaf]), strict=True)
        ]
        symbols = {size: ours for ours, size in reversed(pairs) if size.is_Symbol}
        if any(not size.free_symbols <= symbols.keys() for _, size in pairs):
            raise CompileError("its other sizes are then related in another way")
        return symbols, [sympy.Eq(ours, size.xreplace(symbols)) for ours, size in pairs]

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

    def _branch(
        self, special: Captured, graph: Graph, values: dict[Any, Any], symbols: dict[Any, Any]
    ) -> branches.Branch | None:
        captured = self._captured
        our_keys, their_keys = (x.sources.input_keys(x.program) for x in (captured, special))
        outputs = _outputs_in_order(captured, self._graph, special, graph)
        for spec, node in inputs_of(special.program, graph):
            node.meta["weight"] = special.weight(spec) if spec.target else None
        if not _layouts_suit(captured, our_keys, special, their_keys):
            raise CompileError("it then depends on how other tensors are laid out")
        if not special.sources.replaced <= captured.sources.replaced:
            raise CompileError("it then replaces other state")
        ours = self._numbering.of(self._graph, our_keys, values)
        theirs = self._numbering.of(graph, their_keys, symbols)
        valid = branches.valid_nodes(self._graph, ours.nodes, set(theirs.nodes.values()))
        # Only a tensor or a number can be a region's operand.
        usable = (x for x in reversed(self._graph.nodes) if isinstance(example(x), TRACED))
        by_number = {ours.nodes[x]: x for x in usable if x in valid}
        pairs = ((x, n) for x, n in theirs.nodes.items() if isinstance(example(x), TRACED))
        equals = {x: by_number[n] for x, n in pairs if n in by_number}
        shared = captured.sources.shared
        for node in placeholders(graph):
            if node.users and node not in equals and node.meta["weight"]:
                name, tensor = node.meta["weight"]
                if identity(tensor) in shared.swapped or storage_id(tensor) in shared.written:
                    raise CompileError(f"only then does it read '{name}', which a method changes")
        is_same = ours.fingerprint == theirs.fingerprint and len(valid) == len(ours.nodes)
        return None if is_same else branches.Branch(sympy.true, graph, outputs, equals, valid)


def _layouts_suit(
    general: Captured, our_keys: list[Hashable], special: Captured, their_keys: list[Hashable]
) -> bool:
    """Whether the general trace requires all that the other does of each input's layout."""
    ours = {our_keys[i]: storage for i, (_, storage) in general.layouts.items()}
    theirs = {their_keys[i]: storage for i, (_, storage) in special.layouts.items()}
    extents = [
        {key: x.extent for key, x in side.items() if x.extent is not None}
        for side in (ours, theirs)
    ]
    arguments = {key for key in theirs if isinstance(key, int)}
    return extents[0] == extents[1] and arguments <= ours.keys()


def _outputs_in_order(
    general: Captured, ours: Graph, special: Captured, theirs: Graph
) -> list[Any]:
    """The specialization's value for each output of the general graph."""

    def by_key(captured: Captured, graph: Graph) -> tuple[dict[Any, Any], dict[Any, Node]]:
        signature = captured.program.graph_signature
        keys = captured.sources.input_keys(captured.program)
        names = {
            spec.target or spec.arg.name: key
            for spec, key in zip(signature.input_specs, keys, strict=True)
        }
        positions = iter(range(len(signature.output_specs)))
        labels = [
            next(positions) if spec.kind is OutputKind.USER_OUTPUT else (names[str(spec.target)],)
            for spec in signature.output_specs
        ]
        inputs = {(key,): node for key, node in zip(keys, placeholders(graph), strict=True)}
        return dict(zip(labels, outputs_of(graph), strict=True)), inputs

    (wanted, _), (given, inputs) = by_key(general, ours), by_key(special, theirs)
    if not {x for x in given if isinstance(x, tuple)} <= wanted.keys():
        raise CompileError("it then writes to other tensors")
    # Further outputs only serve views. Where it takes other views, any such value will do.
    if special.views != general.views:
        count = general.groups[-1].positions.stop
        given |= {
            x: _any_like(y, theirs) for x, y in wanted.items() if isinstance(x, int) and x >= count
        }
    given = inputs | given
    if [x.key for x in general.groups] != [x.key for x in special.groups] or not all(
        key in given and branches.can_join(x, given[key]) for key, x in wanted.items()
    ):
        raise CompileError("its results then have another form")
    return [given[key] for key in wanted]


def _any_like(output: Any, graph: Graph) -> Any:
    value = example(output)
    if not isinstance(value, torch.Tensor):
        return 0
    with graph.inserting_before(graph.output_node()), value.fake_mode:  # type: ignore[attr-defined]
        shape = [max(size, 0) for size in static_shape(value)]
        return add_call(graph, aten.zeros.default, shape, dtype=value.dtype, origin=output)


def _resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    if list(tensor.shape) == shape:
        return tensor
    if tensor.layout is not torch.strided:
        return torch.zeros(shape, dtype=tensor.dtype, device=tensor.device).to_sparse(
            layout=tensor.layout
        )
    order = memory_order(tensor) or range(tensor.dim())
    return torch.empty_permuted(shape, list(order), dtype=tensor.dtype, device=tensor.device)
