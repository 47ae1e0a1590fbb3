"""Relates a trace of a model at other sizes to its general trace, so that it can be a branch."""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, Node

from tallow._call.views import has_operands
from tallow._torch import pytree
from tallow.errors import CompileError, ExportError
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.analysis.layouts import resized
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
    shape_env_of,
    size_expr,
    static_shape,
)
from tallow.importer.analysis.value_numbering import ValueNumbering
from tallow.importer.capture.calls import Call
from tallow.importer.capture.output_views import TracedView
from tallow.importer.capture.program import Captured, RawCapture
from tallow.importer.capture.sources import identity
from tallow.importer.guards import branches
from tallow.importer.guards.runtime_asserts import SizeValues

ViewCases = list[tuple[sympy.Basic, dict[int, TracedView]]]  # the outputs' views, by condition


def reason_for(error: CompileError) -> str:
    """It is saved with the module, so it must hold no path."""
    reason = str(error.__cause__ or error).partition("\n")[0]
    return re.sub(r"\S*/\S+\.py\S*", "", reason)


def fails_in_eager(error: CompileError) -> bool:
    """Whether the model or an op refused its input. The tracer has exceptions of its own."""
    refusals = RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError
    return isinstance(error, ExportError) and type(error.__cause__) in refusals


def _size_values(captured: Captured, graph: Graph) -> SizeValues:
    nodes = argument_nodes(captured.program, graph)
    return SizeValues(graph, dynamic_sizes(nodes, {}), nodes)


def join(captured: Captured, graph: Graph, others: Sequence[branches.Branch]) -> None:
    if others:
        branches.join(graph, others, _size_values(captured, graph))


def choose_views(captured: Captured, graph: Graph, cases: ViewCases) -> None:
    """An output may be another view, or none, at some sizes."""
    count, sizes = captured.groups[-1].positions.stop, _size_values(captured, graph)

    def applying(view: TracedView, condition: sympy.Basic, otherwise: Any) -> TracedView:
        with graph.inserting_before(graph.output_node()):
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


class General:
    """The general trace, with its decomposed graph as it is before any branch is joined."""

    def __init__(self, captured: Captured, graph: Graph) -> None:
        assert captured.call
        self._captured, self._call, self.graph = captured, captured.call, graph
        self._env, self.numbering = shape_env_of(captured.program), ValueNumbering()
        self.arguments = argument_nodes(captured.raw.program, captured.raw.graphs[0])

    def call_at(self, values: Mapping[Any, Any], hints: Mapping[Any, int] | None = None) -> Call:
        """With fixed `values` for some symbols. The others stay dynamic, at their hints."""
        hints = self._env.backed_var_to_val | {
            x: sympy.Integer(n) for x, n in (hints or {}).items()
        }
        leaves = pytree.tree_leaves((self._call.args, self._call.kwargs))
        shapes: list[Any] = [None] * len(leaves)
        for leaf, node in self.arguments.items():
            exprs = {
                dim: sympy.sympify(size_expr(size).xreplace(values)) for dim, size in dims_of(node)
            }
            sizes = [int(x.xreplace(hints)) for x in exprs.values()]
            dynamic = {dim: Dim.AUTO for dim, x in exprs.items() if x.free_symbols}
            if None in exprs:
                leaves[leaf], shapes[leaf] = sizes[0], dynamic.get(None)
            elif exprs:
                leaves[leaf], shapes[leaf] = resized(leaves[leaf], sizes), dynamic or None
        return dataclasses.replace(
            self._call, leaves=tuple(leaves), dynamic_shapes=(tuple(shapes),)
        )

    def correspondence(
        self, raw: RawCapture, values: dict[sympy.Symbol, Any]
    ) -> tuple[dict[Any, Any], list[Any]]:
        """What a specialization's symbols are in the general trace's, and the sizes it ties."""
        theirs = argument_nodes(raw.program, raw.graphs[0])
        pairs = [
            (sympy.sympify(size_expr(ours).xreplace(values)), size_expr(size))
            for leaf, node in self.arguments.items()
            for (_, ours), (_, size) in zip(dims_of(node), dims_of(theirs[leaf]), strict=True)
        ]
        symbols = {size: ours for ours, size in reversed(pairs) if size.is_Symbol}
        if any(not size.free_symbols <= symbols.keys() for _, size in pairs):
            raise CompileError("its other sizes are then related in another way")
        return symbols, [sympy.Eq(ours, size.xreplace(symbols)) for ours, size in pairs]

    def branch(
        self, special: Captured, graph: Graph, values: dict[Any, Any], symbols: dict[Any, Any]
    ) -> tuple[branches.Branch, bool]:
        """Also says whether the general graph computes the same."""
        captured = self._captured
        our_keys, their_keys = (x.sources.input_keys(x.program) for x in (captured, special))
        outputs = outputs_in_order(captured, self.graph, special, graph)
        for spec, node in inputs_of(special.program, graph):
            node.meta["weight"] = special.weight(spec) if spec.target else None
        if not _layouts_suit(captured, our_keys, special, their_keys):
            raise CompileError("it then depends on how other tensors are laid out")
        if not special.sources.replaced <= captured.sources.replaced:
            raise CompileError("it then replaces other state")
        ours = self.numbering.of(self.graph, our_keys, values)
        theirs = self.numbering.of(graph, their_keys, symbols)
        valid = branches.valid_nodes(self.graph, ours.nodes, set(theirs.nodes.values()))
        # Only a tensor or a number can be a region's operand.
        usable = (x for x in reversed(self.graph.nodes) if isinstance(example(x), TRACED))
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
        return branches.Branch(sympy.true, graph, outputs, equals, valid), is_same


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


def outputs_in_order(general: Captured, ours: Graph, special: Captured, theirs: Graph) -> list[Any]:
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
