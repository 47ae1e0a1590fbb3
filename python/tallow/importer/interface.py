"""Decides what each placeholder and output of a graph is to the compiled function's caller."""

import itertools
from collections.abc import Hashable
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node

from tallow._bindings import abi
from tallow._call import sparse
from tallow._call.caches import Fields
from tallow._call.constraints import Constraints
from tallow._call.origin import Origin
from tallow._call.references import refer_to
from tallow._call.signature import (
    Assignment,
    BakedInput,
    Output,
    ScalarInput,
    Signature,
    Storage,
    TensorInput,
)
from tallow._call.views import View, replace_operands
from tallow._torch import pytree
from tallow.errors import CompileError
from tallow.importer.analysis.diagnostics import at_node
from tallow.importer.analysis.layouts import inverse, layout_of, permuted_order
from tallow.importer.analysis.nodes import (
    SYMBOLIC,
    TRACED,
    add_call,
    aten,
    example,
    first_op,
    inputs_of,
    outputs_of,
    redirect,
    tensors_in,
)
from tallow.importer.analysis.sizes import dynamic_sizes, python_type, static_shape
from tallow.importer.capture.defaults import find_defaults, positional_parameters
from tallow.importer.capture.output_views import TracedView
from tallow.importer.capture.program import Captured
from tallow.importer.capture.side_effects import Change
from tallow.importer.capture.sources import identity, old_leaves
from tallow.importer.guards.runtime_asserts import assert_guards
from tallow.importer.guards.specialize import SizeRules
from tallow.importer.module_state import STATE_MUTATIONS, ModuleState

_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UNSUPPORTED = "programs with a {} {} are not supported"


class Interface:
    """Marks the placeholders for the printer, and leaves the graph only the outputs to compute.

    Without `is_callable` the graph is for its text alone. It then takes row-major tensors, and has
    a result for each output.
    """

    def __init__(
        self,
        captured: Captured,
        graph: Graph,
        rules: SizeRules | None,
        state: ModuleState,
        *,
        is_callable: bool,
    ) -> None:
        self._state = state
        self._captured, self._graph, self._is_callable = captured, graph, is_callable
        by_position, by_keyword = captured.nesting.children()
        assumptions, call = captured.assumptions, captured.call
        self.signature = signature = Signature(
            names=[*captured.names, *by_keyword.context],
            positional=by_position.num_children,
            structures=[*by_position.children(), *by_keyword.children()],
            output_structure=captured.groups[0].structure,
            settings=assumptions.settings,
            ordered_keywords=assumptions.ordered_keywords,
            takes_conjugates=assumptions.takes_conjugates,
            takes_gradients=assumptions.takes_gradients,
            defaults=find_defaults(call.model) if call else {},
            parameters=positional_parameters(call.model, call.names) if call else [],
            origin=Origin.of(call and call.owner, captured.sources.tensors.values()),
        )
        self._leaves: dict[tuple[bool, str | None], int] = {}  # by "is an argument", and name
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
            if isinstance(spec, TensorInput) and not sparse.is_sparse(example(self._nodes[leaf])):
                spec.order = take_in_memory_order(self._nodes[leaf])
        _split_sparse_inputs(graph, signature, self._nodes)

    def _bind_inputs(self) -> None:
        captured, signature = self._captured, self.signature
        specs = captured.program.graph_signature
        written = {spec.target for spec in specs.output_specs if spec.kind in STATE_MUTATIONS}
        changes = (x.target for x in captured.groups if isinstance(x.target, Change))
        olds = (x for change in changes if change.replaces_state for x in old_leaves(change))
        replaced = set(map(identity, tensors_in(list(olds))))
        names = list(itertools.chain(*map(_leaf_names, signature.names, signature.structures)))
        arguments = iter(enumerate(names))
        for i, (spec, node) in enumerate(inputs_of(captured.program, self._graph)):
            value, storage = captured.layouts.get(i, (example(node), None))
            if spec.kind is InputKind.USER_INPUT:
                leaf, name = next(arguments)
                is_dense = getattr(value, "layout", None) is torch.strided
                if captured.assumptions.needs_layouts and is_dense:
                    storage = storage or layout_of(value)
            elif spec.kind not in _STATE:
                raise CompileError(_UNSUPPORTED.format(spec.kind.name.lower(), "input"))
            else:
                name, tensor = captured.weight(spec)
                state, key = self._state.find(tensor), identity(tensor)
                if state and key in self._state_leaves:  # The model has it under two names.
                    node.replace_all_uses_with(self._nodes[self._state_leaves[key]])
                if not state or not (
                    node.users
                    or spec.target in written
                    or (key in replaced and key not in self._state_leaves)
                ):
                    if storage and storage.extent is not None:
                        tensor = tensor.as_strided((storage.extent,), (1,), 0)
                    node.meta["weight"] = name, tensor
                    continue
                name = self._state.name_of(tensor, name)
                leaf = len(names) + len(signature.state)
                signature.state.append(state)
                self._state_leaves[key] = leaf

            if isinstance(spec.arg, ConstantArgument):
                signature.baked[leaf] = BakedInput(name, spec.arg.value)
                continue
            signature.inputs[leaf] = input_like(name, value, storage)
            node.meta["input"] = name
            self._leaves[spec.kind is InputKind.USER_INPUT, spec.target or spec.arg.name] = leaf
            self._nodes[leaf] = node

    def _result(self, node: Node) -> int:
        return self._results.setdefault(node, len(self._results))

    def _bind_writes(self) -> None:
        specs = self._captured.program.graph_signature.output_specs
        for spec, node in zip(specs, outputs_of(self._graph), strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                self._outputs.append(node)
                continue
            if spec.kind not in (*STATE_MUTATIONS, OutputKind.USER_INPUT_MUTATION):
                raise CompileError(_UNSUPPORTED.format(spec.kind.name.lower(), "output"))
            leaf = self._leaves[spec.kind is OutputKind.USER_INPUT_MUTATION, spec.target]
            self.signature.writes[leaf] = self._result(node)

    def _bind_groups(self) -> None:
        signature, groups = self.signature, self._captured.groups
        replacing = {
            leaf: position
            for group in groups
            if isinstance(group.target, Change) and group.target.replaces_state
            for old, position in zip(old_leaves(group.target), group.positions, strict=True)
            if torch.is_tensor(old) and (leaf := self._state_leaves.get(identity(old))) is not None
        }
        for leaf, position in sorted(replacing.items()):
            signature.replaced[leaf] = self._result(self._outputs[position])
        for group in groups:
            target = group.target
            if isinstance(target, Change) and not self._is_callable:
                continue
            outputs = {
                i: Output(constant=group.constants[i]) if i in group.constants else self._output(i)
                for i in group.positions
            }
            signature.assigned |= {k: outputs[i] for k, i in replacing.items() if i in outputs}
            if target is None:
                signature.outputs = list(outputs.values())
            else:
                self._assign(target, group.structure, list(outputs.values()))
        for change in self._captured.hidden_changes:
            leaves, structure = pytree.tree_flatten(change.new)
            self._assign(change, structure, [Output(constant=x) for x in leaves])

    def _assign(
        self, target: Change | int, nesting: pytree.TreeSpec, outputs: list[Output]
    ) -> None:
        home = target if isinstance(target, int) else self._state.variable_of(target)
        self.signature.assignments.append(Assignment(home, nesting, outputs))

    def _output(self, position: int) -> Output:
        node = self._outputs[position]
        if not isinstance(node, Node) or not isinstance(example(node), TRACED):
            return Output(constant=example(node))
        view = self._view(self._captured.views.get(position)) if self._is_callable else None
        if view and not view.steps and view.leaf is not None and view.when is None:
            is_state = view.leaf in self.signature.state_leaves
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
            is_computed = isinstance(example(node), TRACED)
            return {kind: self._result(node)} if is_computed else example(node)

        is_result = leaf is None and weight is None
        result = self._result(self._outputs[traced.output or 0]) if is_result else None
        when = self._result(traced.when) if traced.when else None
        steps = replace_operands(traced.steps, operand)
        places = (x for each in self._captured.reads for x in each.places.get(traced.held, ()))
        reference = None if weight is None else refer_to(weight, places)
        return View(leaf, result, steps, when, self._view(traced.otherwise), reference)

    def _constrain(self, rules: SizeRules) -> None:
        names = {leaf: spec.name for leaf, spec in self.signature.inputs.items()}
        for node in self._nodes.values():
            node.meta["ranges"] = rules.ranges
        constraints = Constraints(dynamic_sizes(self._nodes, names), rules.ranges, rules.guards)
        self.signature.constraints = constraints
        assert_guards(self._graph, constraints, self._nodes)


def _leaf_names(name: str, structure: pytree.TreeSpec) -> list[str]:
    if structure.is_leaf():
        return [name]
    children = structure.children()
    if structure.type is Fields:
        fields = Fields.join(children, structure.context).values.items()
        return [leaf for key, child in fields for leaf in _leaf_names(f"{name}.{key}", child)]
    is_keyed = isinstance(structure.context, list) and len(structure.context) == len(children)
    pairs = zip(structure.context if is_keyed else range(len(children)), children, strict=True)
    return [leaf for key, child in pairs for leaf in _leaf_names(f"{name}[{key!r}]", child)]


def input_like(name: str, value: Any, storage: Storage | None) -> TensorInput | ScalarInput:
    if isinstance(value, torch.Tensor):
        return TensorInput(name, value.dtype, static_shape(value), storage=storage)
    return ScalarInput(name, python_type(value))


def take_in_memory_order(node: Node) -> tuple[int, ...] | None:
    """Lets a tensor laid out like the example, such as channels-last, pass without a copy."""
    order, graph = permuted_order(example(node)), node.graph
    if order is None:
        return None
    node.meta["val"] = example(node).permute(order)
    with graph.inserting_before(first_op(graph)):
        redirect(node, add_call(graph, aten.permute.default, node, inverse(order), origin=node))
    return order


def _split_sparse_inputs(graph: Graph, signature: Signature, nodes: dict[int, Node]) -> None:
    """Replaces each sparse input by inputs for its parts, as tallow-lower-sparse does."""
    for node in outputs_of(graph):
        _refuse_result(node)
    for leaf in [*signature.writes, *(x.leaf for x in signature.outputs if x.leaf is not None)]:
        _refuse_result(nodes[leaf])
    parts = {}
    for leaf, spec in signature.inputs.items():
        if isinstance(spec, TensorInput) and sparse.is_sparse(value := example(nodes[leaf])):
            index_dtype = next(iter(sparse.parts_of(value).values())).dtype
            signature.sparse[leaf] = sparse.SparseInput(
                spec.name, spec.dtype, spec.shape, value.layout, sparse.block_of(value), index_dtype
            )
            parts[leaf] = _part_inputs(signature.sparse[leaf], list(sparse.parts_of(value)))
    places = iter(range(-sum(map(len, parts.values())), 0))
    inputs: dict[int, TensorInput | ScalarInput] = {}
    for leaf, spec in signature.inputs.items():
        inputs |= {next(places): part for part in parts[leaf]} if leaf in parts else {leaf: spec}
    signature.inputs = inputs


def _refuse_result(node: Node) -> None:
    if sparse.is_sparse(example(node)):
        message = "a model can neither return nor write to a sparse tensor: call to_dense() first"
        raise at_node(message, node)


def _part_inputs(spec: sparse.SparseInput, names: list[str]) -> list[TensorInput | ScalarInput]:
    indices = (2, abi.DYNAMIC) if spec.layout is torch.sparse_coo else (abi.DYNAMIC,)
    values = (abi.DYNAMIC,) if spec.block == (1, 1) else (abi.DYNAMIC, *spec.block)
    sizes = zip(("rows", "columns"), spec.shape, strict=True)
    return [
        *(TensorInput(f"{spec.name}.{name}", spec.index_dtype, indices) for name in names[:-1]),
        TensorInput(f"{spec.name}.values", spec.dtype, values),
        *(ScalarInput(f"{spec.name}.{name}", int) for name, size in sizes if size == abi.DYNAMIC),
    ]
