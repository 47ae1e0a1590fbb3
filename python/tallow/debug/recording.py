"""Runs a model's exported graph eagerly, keeps every value, and compiles any part of it alone."""

import copy
import functools
import math
import operator
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from tallow._bindings import abi
from tallow._call.caches import as_caches, as_fields
from tallow._call.conversions import as_examples
from tallow._call.places import Variable
from tallow._torch import pytree
from tallow.api import compile_mlir
from tallow.importer import importing
from tallow.importer.analysis.aliasing import writes
from tallow.importer.analysis.nodes import (
    TRACED,
    example,
    op_name,
    outputs_of,
    placeholders,
    tensors_in,
)
from tallow.importer.analysis.sizes import static_shape
from tallow.importer.capture.calls import PREFIX
from tallow.importer.capture.program import capture_model
from tallow.importer.emit.printer import print_module
from tallow.importer.passes.decompose import decompose
from tallow.testing import widen

Values = Mapping[Node, Any]

_ANY_SIZE = (0, math.inf)


def members(ops: Iterable[Node]) -> list[Node]:
    """Each op, followed by the nodes that take its tuple of results apart."""
    nodes = []
    for op in ops:
        nodes += [op, *members(x for x in op.users if x.target is operator.getitem)]
    return nodes


def owner(node: Node) -> Node:
    """The op among whose members the node is."""
    return owner(node.all_input_nodes[0]) if node.target is operator.getitem else node


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """These nodes, and all that they depend on."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def evaluate(nodes: Iterable[Node], known: dict[Node, Any], *, precisely: bool = False) -> Values:
    """The nodes' eager values, along with the known ones, in double precision if `precisely`."""
    values = ChainMap({}, known)
    for node in nodes:
        arguments: Any = map_arg((node.args, node.kwargs), values.__getitem__)
        args, kwargs = widen(arguments) if precisely else arguments
        if writes(node):
            args = (args[0].clone(), *args[1:])
        assert callable(node.target)
        values[node] = node.target(*args, **kwargs)
    return values


def _is_computed(node: Node) -> bool:
    """Whether compiled code holds the node as one value, rather than as a tuple or a constant."""
    return isinstance(example(node), TRACED)


def _is_uninitialized(node: Node) -> bool:
    return op_name(node.target).startswith(("aten.empty", "aten.new_empty"))


def _fits(traced: torch.Tensor, real: torch.Tensor) -> bool:
    sizes = zip(static_shape(traced), real.shape, strict=False)
    same_kind = (traced.dtype, traced.dim()) == (real.dtype, real.dim())
    return same_kind and all(expected in (size, abi.DYNAMIC) for expected, size in sizes)


class Recording:
    """The graph is the one before any decomposition, so its ops are those that the model called."""

    def __init__(
        self,
        model: Callable[..., Any] | ExportedProgram,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any,
    ) -> None:
        with importing(), capture_model(model, args, kwargs, dynamic_shapes) as captures:
            self._captured = captures[""]
        program = self._captured.program
        self.module: GraphModule = program.graph_module
        examples = as_examples((args, dict(kwargs)))
        self._arguments = pytree.tree_map_only(torch.Tensor, torch.detach, examples)
        self._written = [
            (spec.kind is OutputKind.USER_INPUT_MUTATION, spec.target)
            for spec in program.graph_signature.output_specs
            if spec.kind is not OutputKind.USER_OUTPUT
        ]
        self.values: dict[Node, Any] = {}
        self.weights: dict[Node, str] = {}  # their names
        self.ops: list[Node] = []  # those that have one right answer, in the order of running
        self.is_random = False
        self._record_inputs()
        self._record_ops()

    def _inputs(self, arguments: Any) -> dict[tuple[bool, Any], Any]:
        """Each placeholder's value, by whether it is an argument and by its name."""
        program = self._captured.program
        leaves = iter(self._captured.nesting.flatten_up_to(arguments))
        return dict(
            ((True, spec.arg.name), next(leaves))
            if spec.kind is InputKind.USER_INPUT
            else ((False, spec.target), self._captured.weight(spec)[1].detach())
            for spec in program.graph_signature.input_specs
        )

    def _record_inputs(self) -> None:
        inputs = self._inputs(self._arguments).items()
        pairs = zip(placeholders(self.module.graph), inputs, strict=True)
        for i, (node, ((is_argument, name), value)) in enumerate(pairs):
            _, storage = self._captured.layouts.get(i, (None, None))
            if storage and storage.extent is not None:
                value = value.as_strided((storage.extent,), (1,), 0)
            self.values[node] = value
            if not is_argument and (False, name) not in self._written:
                self.weights[node] = name.removeprefix(PREFIX)

    def _record_ops(self) -> None:
        live = ancestors([self.module.graph.output_node()])
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(node.target)(self.module)
            if node.op != "call_function" or node not in live or owner(node) is not node:
                continue
            generator = torch.get_rng_state()
            nodes = members([node])
            values = evaluate(nodes, self.values)
            self.values |= {member: values[member] for member in nodes}
            touched = tensors_in([values[x] for x in (node, *node.all_input_nodes)])
            if not torch.equal(generator, torch.get_rng_state()):
                self.is_random = True
            elif any(x.is_quantized for x in touched):
                continue  # A piece can neither take nor give such a tensor.
            elif any(map(_is_computed, nodes)) and not _is_uninitialized(node):
                self.ops.append(node)

    def outputs(self, values: Values) -> list[Any]:
        """What the graph writes and returns."""
        found = [values[x] if isinstance(x, Node) else x for x in outputs_of(self.module.graph)]
        count, returned = len(self._written), self._captured.groups[0]
        return found[:count] + [
            returned.constants.get(i, found[count + i]) for i in returned.positions
        ]

    def observe(self, function: Callable[..., Any]) -> list[Any]:
        """The same for a call, which leaves the arguments and the model's buffers as they were."""
        arguments = copy.deepcopy(self._arguments)
        args, kwargs = as_caches(arguments)
        inputs = self._inputs(arguments)
        before = {key: inputs[key].clone() for key in self._written if not key[0]}
        variables = [Variable(None, x.place) for x in self._captured.raw.changes]
        values = [variable.get() for variable in variables]
        try:
            returned = pytree.tree_leaves(as_fields(function(*args, **kwargs)))
            written = [inputs[key] for key in self._written]
            return list(pytree.tree_map_only(torch.Tensor, torch.clone, written + returned))
        finally:
            for key, saved in before.items():
                inputs[key].copy_(saved)
            for variable, value in zip(variables, values, strict=True):
                if variable.get() is not value:
                    variable.set(value)

    def is_as_traced(self, op: Node) -> bool:
        """Whether eager's results have the dtypes and the shapes that the compiler was told."""
        return all(map(_fits, tensors_in(example(op)), tensors_in(self.values[op])))


class Piece:
    """Some of a recording's ops as a program, whose arguments are eager's values.

    With `apart` no op feeds another, so each is on its own although all are compiled at once.
    """

    def __init__(self, recording: Recording, ops: Sequence[Node], *, apart: bool) -> None:
        self.ops = ops
        self.inputs: list[Any] = []
        self._recording, self._apart = recording, apart
        self._graph = Graph()
        self._given: dict[Node, Node] = {}
        copies: dict[Node, Node] = {}
        for node in members(ops):
            sees = copies if not apart or owner(node) is not node else {}
            copies[node] = self._graph.node_copy(node, functools.partial(self._operand, sees))
        self.results = [
            node
            for node in filter(_is_computed, copies)
            if any(apart or user not in copies for user in node.users)
        ]
        self._graph.output(tuple(copies[node] for node in self.results))
        with importing():
            graph = decompose(GraphModule(recording.module, self._graph))
            self.text, self.weights = print_module({"main": graph})

    def _operand(self, computed: Mapping[Node, Node], node: Node) -> Any:
        if node in computed:
            return computed[node]
        if node.op != "get_attr" and not _is_computed(node):
            return self._recording.values[node]
        if node not in self._given:
            self._given[node] = self._take(node)
        return self._given[node]

    def _take(self, node: Node) -> Node:
        if node.op == "get_attr":
            return self._graph.node_copy(node)
        value = self._recording.values[node]
        taken = self._graph.placeholder(node.name)
        taken.meta["val"] = example(node)
        if node in self._recording.weights:
            taken.meta["weight"] = self._recording.weights[node], value
        else:
            taken.meta |= {"input": node.name, "ranges": defaultdict(lambda: _ANY_SIZE)}
            self.inputs.append(value)
        return taken

    @functools.cached_property
    def actual(self) -> Values:
        """The results of the compiled piece."""
        returned = compile_mlir(self.text, weights=self.weights)(*self.inputs)
        return dict(zip(self.results, pytree.tree_leaves(returned), strict=True))

    def precise(self, node: Node) -> Any:
        """A result, from the same arguments, in double precision."""
        if self._apart:
            return evaluate(members([owner(node)]), self._recording.values, precisely=True)[node]
        return self._precise_values[node]

    @functools.cached_property
    def _precise_values(self) -> Values:
        return evaluate(members(self.ops), self._recording.values, precisely=True)
