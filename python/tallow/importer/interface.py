"""Decides what each placeholder and output of a graph is to the compiled function's caller."""

import itertools
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from tallow._call.constraints import Constraints
from tallow._call.places import Place, State, Variable
from tallow._call.signature import (
    Assignment,
    BakedInput,
    Output,
    ScalarInput,
    Signature,
    Storage,
    TensorInput,
)
from tallow._call.sparse import is_sparse
from tallow._call.views import View, replace_operands
from tallow._serialize.signature_json import state_inputs
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import (
    SYMBOLIC,
    add_call,
    aten,
    example,
    first_op,
    placeholders,
    redirect,
)
from tallow.importer.analysis.sizes import dynamic_sizes
from tallow.importer.capture.output_views import TracedView
from tallow.importer.capture.program import Captured
from tallow.importer.capture.side_effects import Change
from tallow.importer.capture.sources import identity
from tallow.importer.emit.syntax import static_shape
from tallow.importer.guards.runtime_asserts import assert_guards
from tallow.importer.guards.specialize import SizeRules
from tallow.importer.passes.as_strided import inverse, memory_order
from tallow.importer.passes.contiguous import layout_of
from tallow.importer.tracing.sparse import split_sparse_inputs

_PYTHON_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_STATE_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


class Interface:
    """Marks the placeholders for the printer, and leaves the graph only the outputs to compute.

    Without `is_callable` the graph is for its text alone. It then takes row-major tensors, and has
    a result for each output.
    """

    def __init__(
        self, captured: Captured, graph: Graph, rules: SizeRules | None, *, is_callable: bool
    ) -> None:
        self._captured, self._graph, self._is_callable = captured, graph, is_callable
        by_position, by_keyword = captured.program.call_spec.in_spec.children()
        dependence = captured.dependence
        self.signature = signature = Signature(
            names=[*captured.names, *by_keyword.context],
            positional=by_position.num_children,
            structures=[*by_position.children(), *by_keyword.children()],
            output_structure=captured.groups[0].structure,
            settings=dependence.settings,
            ordered_keywords=dependence.ordered_keywords,
            takes_conjugates=dependence.takes_conjugates,
            takes_gradients=dependence.takes_gradients,
        )
        self.followed: list[Place] = []  # those in which each call looks its state up
        self._variables = {
            group.target.name: Variable(None, group.target.place)
            for group in captured.groups
            if isinstance(group.target, Change)
        }
        self._leaves: dict[str, int] = {}  # of each placeholder that a call supplies, by its key
        self._state_leaves: dict[Hashable, int] = {}  # by their tensors' identities
        self._nodes: dict[int, Node] = {}  # by leaf
        self._results: dict[Node, int] = {}
        self._outputs: list[Any] = []
        self._bind_inputs()
        self._bind_writes()
        self._bind_groups()
        graph.output_node().args = (tuple(self._results),)
        if rules:
            self._constrain(rules)
        for leaf, spec in signature.inputs.items() if is_callable else ():
            if isinstance(spec, TensorInput) and not is_sparse(example(self._nodes[leaf])):
                spec.order = take_in_memory_order(self._nodes[leaf])
        split_sparse_inputs(graph, signature, self._nodes)

    def _bind_inputs(self) -> None:
        captured, signature = self._captured, self.signature
        specs = captured.program.graph_signature
        written = {spec.target for spec in specs.output_specs if spec.kind in _STATE_MUTATIONS}
        names = list(itertools.chain(*map(_leaf_names, signature.names, signature.structures)))
        arguments = iter(enumerate(names))
        pairs = zip(specs.input_specs, placeholders(self._graph), strict=True)
        for i, (spec, node) in enumerate(pairs):
            value, storage = captured.layouts.get(i, (example(node), None))
            if spec.kind is InputKind.USER_INPUT:
                leaf, name = next(arguments)
                if (
                    captured.dependence.needs_layouts
                    and getattr(value, "layout", None) is torch.strided
                ):
                    storage = storage or layout_of(value)
            elif spec.kind not in _STATE:
                raise CompileError(
                    f"programs with a {spec.kind.name.lower()} input are not supported"
                )
            else:
                name, tensor = captured.weight(spec)
                if not (state := self._state(tensor, is_written=spec.target in written)):
                    if storage and storage.extent is not None:
                        tensor = tensor.as_strided((storage.extent,), (1,), 0)
                    node.meta["weight"] = name, tensor
                    continue
                while name in (x.name for x in signature.inputs.values()):
                    name += "_"
                leaf = len(names) + len(signature.state)
                signature.state.append(state)
                self._state_leaves[identity(tensor)] = leaf

            if isinstance(spec.arg, ConstantArgument):
                signature.baked[leaf] = BakedInput(name, spec.arg.value)
                continue
            signature.inputs[leaf] = input_like(name, value, storage)
            node.meta["input"] = name
            self._leaves[_key(spec.kind is InputKind.USER_INPUT, spec.target or spec.arg.name)] = (
                leaf
            )
            self._nodes[leaf] = node

    def _state(self, tensor: torch.Tensor, *, is_written: bool) -> State | None:
        sources = self._captured.sources
        if replaced := sources.replaced.get(identity(tensor)):
            return State(self._variables[replaced[0]], replaced[1])
        if not is_written:
            return None
        state, place = sources.state_for(tensor)
        self.followed += [place] if place else []
        return state

    def _result(self, node: Node) -> int:
        return self._results.setdefault(node, len(self._results))

    def _bind_writes(self) -> None:
        specs = self._captured.program.graph_signature.output_specs
        nodes = pytree.tree_leaves(self._graph.output_node().args[0])
        for spec, node in zip(specs, nodes, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                self._outputs.append(node)
                continue
            if spec.kind not in (*_STATE_MUTATIONS, OutputKind.USER_INPUT_MUTATION):
                raise CompileError(
                    f"programs with a {spec.kind.name.lower()} output are not supported"
                )
            leaf = self._leaves[_key(spec.kind is OutputKind.USER_INPUT_MUTATION, spec.target)]
            self.signature.writes[leaf] = self._result(node)

    def _bind_groups(self) -> None:
        signature, groups = self.signature, self._captured.groups
        for leaf, state in state_inputs(signature).items():
            for group in groups:
                if (
                    isinstance(group.target, Change)
                    and self._variables[group.target.name] is state.variable
                ):
                    signature.replaced[leaf] = self._result(
                        self._outputs[group.positions[state.position]]
                    )
        for group in groups:
            target = (
                self._variables[group.target.name]
                if isinstance(group.target, Change)
                else group.target
            )
            if isinstance(target, Variable) and not self._is_callable:
                continue
            outputs = [
                Output(constant=group.constants[i]) if i in group.constants else self._output(i)
                for i in group.positions
            ]
            if target is None:
                signature.outputs = outputs
            else:
                signature.assignments.append(Assignment(target, group.structure, outputs))

    def _output(self, position: int) -> Output:
        node = self._outputs[position]
        if not isinstance(node, Node) or not isinstance(example(node), (torch.Tensor, *SYMBOLIC)):
            return Output(constant=example(node))
        view = self._view(self._captured.views.get(position)) if self._is_callable else None
        if view and not view.steps and view.leaf is not None and view.when is None:
            is_state = view.leaf in state_inputs(self.signature)
            return Output(self._result(node) if is_state else None, leaf=view.leaf)
        return Output(self._result(node), isinstance(example(node), SYMBOLIC), view=view)

    def _view(self, traced: TracedView | None) -> View | None:
        if not traced:
            return None
        leaf = self._state_leaves.get(traced.held) if traced.held else traced.argument
        weight = None
        if leaf is None and traced.held:
            known = (x.known[traced.held] for x in self._captured.reads if traced.held in x.known)
            if (weight := next(known, None)) is None:  # The model makes it anew at each call.
                return self._view(traced.otherwise)

        def operand(kind: str, position: int) -> Any:
            node = self._outputs[position]
            is_computed = isinstance(example(node), (torch.Tensor, *SYMBOLIC))
            return {kind: self._result(node)} if is_computed else example(node)

        is_result = leaf is None and weight is None
        result = self._result(self._outputs[traced.output or 0]) if is_result else None
        when = self._result(traced.when) if traced.when else None
        steps = replace_operands(traced.steps, operand)
        reference = None if weight is None else weakref.ref(weight)
        return View(leaf, result, steps, when, self._view(traced.otherwise), reference)

    def _constrain(self, rules: SizeRules) -> None:
        names = {leaf: spec.name for leaf, spec in self.signature.inputs.items()}
        for node in self._nodes.values():
            node.meta["ranges"] = rules.ranges
        constraints = Constraints(dynamic_sizes(self._nodes, names), rules.ranges, rules.guards)
        self.signature.constraints = constraints
        assert_guards(self._graph, constraints, self._nodes)


def _key(is_argument: bool, name: str | None) -> str:
    return f"{'argument' if is_argument else 'state'} {name}"


def _leaf_names(name: str, structure: pytree.TreeSpec) -> list[str]:
    if structure.is_leaf():
        return [name]
    children = structure.children()
    is_keyed = isinstance(structure.context, list) and len(structure.context) == len(children)
    pairs = zip(structure.context if is_keyed else range(len(children)), children, strict=True)
    return [leaf for key, child in pairs for leaf in _leaf_names(f"{name}[{key!r}]", child)]


def input_like(name: str, value: Any, storage: Storage | None) -> TensorInput | ScalarInput:
    if isinstance(value, torch.Tensor):
        return TensorInput(name, value.dtype, static_shape(value), storage=storage)
    return ScalarInput(name, _PYTHON_TYPES.get(type(value), type(value)))


def take_in_memory_order(node: Node) -> tuple[int, ...] | None:
    """Lets a tensor laid out like the example, such as channels-last, pass without a copy."""
    order, graph = memory_order(example(node)), node.graph
    if order is None or order == tuple(sorted(order)):
        return None
    node.meta["val"] = example(node).permute(order)
    with graph.inserting_before(first_op(graph)):
        redirect(node, add_call(graph, aten.permute.default, node, inverse(order), origin=node))
    return order
