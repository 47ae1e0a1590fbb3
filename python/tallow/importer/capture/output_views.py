"""Finds the outputs that alias an input or another output, so that a call can replay the views."""

import itertools
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    InputKind,
    OutputKind,
    OutputSpec,
    SymIntArgument,
    TensorArgument,
)
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from tallow._call.memory import Geometry
from tallow._call.views import SIZE, TENSOR
from tallow._torch import OpOverload, is_composite, pytree
from tallow.importer.analysis.aliasing import example_geometry, gives_view, storage_id, writes
from tallow.importer.analysis.layouts import VIEWS_IF_POSSIBLE
from tallow.importer.analysis.nodes import example, inputs_of, outputs_of
from tallow.importer.capture.sources import Sources, identity


@dataclass(frozen=True)
class TracedView:
    """As `View`, but it counts the program's inputs and outputs."""

    argument: int | None
    held: Hashable | None  # the identity of a weight or of state
    output: int | None
    steps: tuple[Any, ...]
    when: Node | None = None
    otherwise: "TracedView | None" = None


def _operand(node: Node, *, through_copies: bool) -> Node | None:
    """The tensor that a node is a view of, or with `through_copies` that it could be one of."""
    op = node.all_input_nodes[0] if node.target is operator.getitem else node
    if not isinstance(op.target, OpOverload) or not op.args or not isinstance(op.args[0], Node):
        return None
    base, view = example((op.args[0], node))
    is_dense = all(getattr(x, "layout", None) is torch.strided for x in (base, view))
    # A program that was loaded does not show what shares storage.
    is_view = op.target.is_view and not is_composite(op.target)
    is_view |= through_copies and op.target.overloadpacket in VIEWS_IF_POSSIBLE
    if is_dense and (is_view or (gives_view(op) and storage_id(base) == storage_id(view))):
        return op.args[0]
    return None


def _ancestry(node: Node, *, through_copies: bool = True) -> list[Node]:
    """The node, and then each tensor that it is a view of. A write gives its operand itself."""
    chain = [node]
    while operand := _operand(chain[-1], through_copies=through_copies):
        if writes(chain[-1]):
            if torch.Tag.inplace_view in chain[-1].target.tags:  # type: ignore[union-attr]
                break
            chain.pop()
        chain.append(operand)
    # Only an input has eager's layout when the call takes its views.
    is_final = not through_copies or chain[-1].op == "placeholder"
    return chain if is_final else _ancestry(node, through_copies=False)


def _overlap(x: Node, y: Node) -> bool:
    tensors = example((x, y))
    return has_free_unbacked_symbols(tensors) or Geometry.overlaps(*map(example_geometry, tensors))


def find_views(program: ExportedProgram, sources: Sources) -> dict[int, TracedView]:
    """By the position among the user's outputs. It adds those that the views need."""
    specs = program.graph_signature.output_specs
    pairs = zip(outputs_of(program.graph), specs, strict=True)
    outputs = [x for x, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]
    count = len(outputs)
    chains = {i: _ancestry(x) for i, x in enumerate(outputs) if torch.is_tensor(example(x))}
    returned = {chain[0]: i for i, chain in reversed(chains.items())}
    tops = {
        next(x for x in reversed(chain) if x in returned): chain[-1] for chain in chains.values()
    }

    def position(node: Node) -> int:
        if node not in outputs:
            outputs.append(node)
        return outputs.index(node)

    for (x, root), (y, other) in itertools.combinations(tops.items(), 2):
        if root is other and root.op != "placeholder" and root not in returned and _overlap(x, y):
            returned[root] = position(root)
    inputs = {node: spec for spec, node in inputs_of(program)}
    arguments = [node for node, spec in inputs.items() if spec.kind is InputKind.USER_INPUT]
    views = {}
    for i, chain in chains.items():
        base = next(x for x in reversed(chain) if x in returned or x in inputs)
        if base not in inputs and returned[base] == i:
            continue
        steps = tuple(_step(x, position) for x in reversed(chain[: chain.index(base)]))
        if base in arguments:
            views[i] = TracedView(arguments.index(base), None, None, steps)
        elif base in inputs:
            held = identity(sources.tensors[str(inputs[base].target)])
            views[i] = TracedView(None, held, None, steps)
        else:
            views[i] = TracedView(None, None, returned[base], steps)
    if extras := outputs[count:]:
        _add_outputs(program, extras, len(outputs))
    return views


def _step(node: Node, position: Any) -> tuple[Any, ...]:
    op, item = node.args if node.target is operator.getitem else (node, None)
    assert isinstance(op, Node)
    args, kwargs = map_arg(
        (op.args[1:], op.kwargs),
        lambda x: {TENSOR if torch.is_tensor(example(x)) else SIZE: position(x)},
    )
    return str(op.target), _plain(args), _plain(kwargs), item


def _plain(value: Any) -> Any:
    """FX has list and dict classes of its own."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _add_outputs(program: ExportedProgram, nodes: list[Node], total: int) -> None:
    program.graph.output_node().args = ((*outputs_of(program.graph), *nodes),)
    for node in nodes:
        kind = TensorArgument if torch.is_tensor(example(node)) else SymIntArgument
        program.graph_signature.output_specs.append(
            OutputSpec(OutputKind.USER_OUTPUT, kind(node.name), None)
        )
    signature = program.module_call_graph[0].signature
    assert signature
    signature.out_spec = pytree.tree_structure((0,) * total)
    program.graph_module.recompile()
