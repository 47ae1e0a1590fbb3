"""Replaces each weight that is a tensor subclass by the plain tensors within it.

Those become buffers, such as `linear.weight.qdata`. An op on the subclass itself is traced through
its `__torch_dispatch__`. So no later pass meets a subclass, and each inner tensor is guarded.
"""

import copy
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tallow import _torch
from tallow._torch import FakeTensorMode, HigherOrderOperator, is_wrapper_subclass, pytree
from tallow.importer.analysis.diagnostics import at_node, blaming
from tallow.importer.analysis.nodes import (
    TRACED,
    aten,
    example,
    inputs_of,
    op_name,
    outputs_of,
    placeholders,
    substitute,
    tensors_in,
)
from tallow.importer.analysis.subclasses import inner_tensors, with_inner_tensors
from tallow.importer.tracing.autocast import without_autocast
from tallow.importer.tracing.torchao import recording_twins
from tallow.importer.tracing.twins import replace_twins

_ACCESS = "export.access_subclass_inner_tensor"


@dataclass
class _Wrapped:
    """What a node stood for: a subclass of fake tensors, and the nodes that now give those."""

    value: Any
    nodes: list[Node]


def unwrap_subclasses(program: ExportedProgram) -> None:
    """Changes the program's graph, signature and weights, but none of its regions."""
    stores, graph = (program.state_dict, program.constants), program.graph
    if not any(is_wrapper_subclass(x) for store in stores for x in store.values()):
        return
    mode = _torch.detect_fake_mode(tensors_in(example(placeholders(graph)))) or FakeTensorMode()
    specs, wrapped = [], {}
    for spec, node in inputs_of(program):
        store = next((x for x in stores if is_wrapper_subclass(x.get(str(spec.target)))), None)
        if store is None:
            specs.append(spec)
            continue
        weight = store.pop(str(spec.target))
        tensors = inner_tensors(weight, str(spec.target))
        program.state_dict.update(tensors)
        value = example(node)
        if not is_wrapper_subclass(value):  # A saved program has only its shape and dtype.
            fakes = (mode.from_tensor(x, static_shapes=True) for x in tensors.values())
            with mode:
                value = with_inner_tensors(weight, iter(list(fakes)))
        wrapped[node] = _split_placeholder(node, value)
        specs += [
            InputSpec(InputKind.BUFFER, TensorArgument(x.name), target, persistent=True)
            for target, x in zip(tensors, wrapped[node].nodes, strict=True)
        ]
    program.graph_signature.input_specs = specs
    with _torch.updating_signature(program):
        _Unwrapper(program.graph_module, mode, wrapped).run()


def _split_placeholder(node: Node, value: Any) -> _Wrapped:
    nodes = []
    for name, tensor in inner_tensors(value, node.name).items():
        with node.graph.inserting_before(node):
            nodes.append(inner := node.graph.placeholder(name.replace(".", "_")))
        inner.target, inner.meta["val"] = inner.name, tensor
    return _Wrapped(value, nodes)


class _Unwrapper:
    """`wrapped` starts with the placeholders. A node with several results has a list there."""

    def __init__(self, module: GraphModule, mode: FakeTensorMode, wrapped: dict[Node, Any]) -> None:
        self._module, self._graph = module, module.graph
        self._mode, self._wrapped = mode, wrapped

    def run(self) -> None:
        for node in list(self._graph.nodes):
            if not any(x in self._wrapped for x in node.all_input_nodes):
                continue
            if node.op == "output":
                source = next(x for x in node.all_input_nodes if x in self._wrapped)
                message = "a compiled model cannot return a tensor subclass: dequantise it first"
                raise at_node(message, source)
            with blaming(node), self._graph.inserting_before(node):
                if isinstance(node.target, HigherOrderOperator):
                    self._pass_into_regions(node)
                else:
                    self._replace(node, self._results(node))
        for node in reversed(self._wrapped):
            self._graph.erase_node(node)
        self._module.recompile()

    def _results(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self._wrapped[node.all_input_nodes[0]][node.args[1]]
        if node.target is aten._assert_tensor_metadata.default:
            return None
        if op_name(node.target) != _ACCESS:
            return self._trace(node)
        outer = self._wrapped[node.all_input_nodes[0]]
        nodes = dict(zip(inner_tensors(outer.value), outer.nodes, strict=True))
        inner = getattr(outer.value, str(node.args[1]))
        return _grouped(inner, (nodes[x] for x in inner_tensors(inner, f".{node.args[1]}")))

    def _replace(self, node: Node, results: Any) -> None:
        if isinstance(results, _Wrapped | list | tuple):
            self._wrapped[node] = results
            return
        if isinstance(results, Node):
            node.replace_all_uses_with(results)
        else:
            substitute(node, results)
        self._graph.erase_node(node)

    def _trace(self, node: Node) -> Any:
        """Inserts the ops that the subclass turns the node's op into."""
        sources = [x for x in node.all_input_nodes if isinstance(example(x), TRACED)]
        values = [self._wrapped[x].value if x in self._wrapped else example(x) for x in sources]
        operands = [y for x in sources for y in self._parts(x)]
        returned = []

        def call(*tensors: Any) -> list[Any]:
            rest = iter(tensors)
            given = {x: with_inner_tensors(y, rest) for x, y in zip(sources, values, strict=True)}
            args, kwargs = map_arg((node.args, node.kwargs), lambda x: given.get(x, example(x)))
            op: Any = node.target
            returned.append(op(*args, **kwargs))
            return [y for x in pytree.tree_leaves(returned) for y in inner_tensors(x).values()]

        with self._mode, _torch.enable_python_dispatcher(), without_autocast(), recording_twins():
            traced = _torch.trace_with_constants(call)(*example(operands))
        replace_twins(traced.graph)
        copies = dict(zip(placeholders(traced.graph), operands, strict=True))
        for inner in traced.graph.nodes:
            if inner.op == "get_attr":
                raise at_node(f"a tensor subclass makes constants in {op_name(node.target)}", node)
            if inner.op == "call_function":
                copies[inner] = new = self._graph.node_copy(inner, copies.__getitem__)
                new.meta = node.meta | {"val": example(inner)}
        results = (copies.get(x, x) for x in outputs_of(traced.graph))
        grouped = pytree.tree_map(lambda x: _grouped(x, results), returned[0])
        if isinstance(grouped, Node) and grouped not in operands:
            grouped.meta["val"] = example(node)  # Later views share its storage.
        return grouped

    def _parts(self, operand: Any) -> list[Any]:
        is_wrapped = isinstance(operand, Node) and operand in self._wrapped
        return self._wrapped[operand].nodes if is_wrapped else [operand]

    def _pass_into_regions(self, node: Node) -> None:
        """The operands that a wrapper such as `wrap_with_autocast` passes on are its last."""
        operands = [x for x in pytree.tree_leaves(node.args) if isinstance(x, Node)]
        for attribute in (x for x in operands if x.op == "get_attr"):
            region = copy.deepcopy(getattr(self._module, str(attribute.target)))
            setattr(self._module, str(attribute.target), region)
            inputs = placeholders(region.graph)
            pairs = zip(inputs, operands[len(operands) - len(inputs) :], strict=True)
            wrapped = {
                inner: _split_placeholder(inner, self._wrapped[outer].value)
                for inner, outer in pairs
                if outer in self._wrapped
            }
            _Unwrapper(region, self._mode, wrapped).run()
        node.args = self._spliced(node.args)

    def _spliced(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            part
            for x in operands
            for part in ([self._spliced(x)] if isinstance(x, list | tuple) else self._parts(x))
        )


def _grouped(value: Any, nodes: Iterator[Any]) -> Any:
    if not is_wrapper_subclass(value):
        return next(nodes)
    return _Wrapped(value, [next(nodes) for _ in inner_tensors(value)])
