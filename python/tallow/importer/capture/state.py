"""Prepares the inputs that a program mutates, so that each is a buffer with its own memory."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec
from torch.fx import Node

from tallow._call.memory import Geometry
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import storage_id, storages, written_in
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    first_op,
    graphs_in,
    inputs_of,
    redirect,
)
from tallow.importer.capture.sources import Sources, identity


def _written(program: ExportedProgram) -> set[int]:
    outer, *inner = map(written_in, graphs_in(program.graph_module))
    # A branch or a loop body may write to whatever it is given.
    regions = [x for x in program.graph.nodes if any(y.op == "get_attr" for y in x.all_input_nodes)]
    return outer | storages([x.all_input_nodes for x in regions] if any(inner) else [])


def real_inputs(
    program: ExportedProgram, sources: Sources
) -> Iterator[tuple[str, torch.Tensor, Node]]:
    """The name, the tensor and the placeholder of each input that is no argument."""
    for spec, node in inputs_of(program):
        if isinstance(tensor := sources.tensors.get(str(spec.target)), torch.Tensor):
            yield sources.names[str(spec.target)], tensor, node


def written_storages(program: ExportedProgram, sources: Sources) -> frozenset[int]:
    """Those of the model's real tensors that the program may write to."""
    written, inputs = _written(program), real_inputs(program, sources)
    return frozenset(storage_id(x) for _, x, node in inputs if storages(node) & written)


def mutable_constants(program: ExportedProgram, sources: Sources) -> frozenset[int]:
    """The storages of the state that the tracer took for constants, and may have read values of."""
    written = _written(program)
    constants = ((x, node) for x, node in inputs_of(program) if x.kind is InputKind.CONSTANT_TENSOR)
    found = [sources.tensors[str(x.target)] for x, node in constants if storages(node) & written]
    buffers = set(map(identity, program.state_dict.values()))
    found += [
        x for key, x in sources.known.items() if key in sources.replaced and key not in buffers
    ]
    return frozenset(map(storage_id, found))


def separate_state(program: ExportedProgram, sources: Sources) -> None:
    """Changes the program, and the tensors that `sources` has for its inputs."""
    if not (written := written_storages(program, sources) | sources.shared.written):
        return
    groups = collections.defaultdict(list)
    for spec, node in inputs_of(program):
        tensor = sources.tensors.get(str(spec.target))
        if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided:
            groups[storage_id(tensor)].append((spec, node))
    for storage, group in groups.items():
        if storage in written:
            for spec, _ in group:
                if spec.kind is InputKind.CONSTANT_TENSOR:
                    spec.kind, spec.persistent = InputKind.BUFFER, False
            if len(group) > 1:
                _separate(program, sources, group)
    program.graph_module.recompile()


def _separate(
    program: ExportedProgram, sources: Sources, group: list[tuple[InputSpec, Node]]
) -> None:
    """The inputs lie in one storage. Those that overlap become views of one of them."""
    tensors = {node: sources.tensors[str(spec.target)] for spec, node in group}
    firsts: dict[Any, Node] = {}
    for node, tensor in tensors.items():
        # What only another method reads counts too, so that all methods divide the storage alike.
        is_read = node.users or identity(tensor) in sources.shared.tensors
        if is_read and (first := firsts.setdefault(identity(tensor), node)) is not node:
            node.replace_all_uses_with(first)
    lasting = [node for key, node in firsts.items() if key not in sources.replaced]
    pairs = itertools.combinations(lasting, 2)
    overlapping = {
        x: None
        for pair in pairs
        for x in pair
        if Geometry.overlaps(*(Geometry.of(tensors[y]) for y in pair))
    }
    base = next(iter(overlapping), None)
    if base:
        names = [sources.names[str(spec.target)] for spec, node in group if node in overlapping]
        tensors[base] = _view_from_storage(base, {x: tensors[x] for x in overlapping}, names)
    for spec, node in group:
        target, tensor = str(spec.target), tensors[node]
        sources.tensors[target] = tensor
        # The trace that removes writes must not see which inputs lie side by side.
        if node is not base:
            tensor, fake = (
                x.new_empty_strided(x.shape, x.stride()) for x in (tensor.detach(), example(node))
            )
            if base:  # It alone must seem to own the storage.
                node.meta["val"] = fake
        store = program.state_dict if target in program.state_dict else program.constants
        store[target] = (
            torch.nn.Parameter(tensor, False) if spec.kind is InputKind.PARAMETER else tensor
        )


def _view_from_storage(base: Node, tensors: dict[Node, torch.Tensor], names: list[str]) -> Any:
    """Makes `base` the whole storage, and gives that."""
    tensor = tensors[base].detach()
    if len({x.dtype for x in tensors.values()}) > 1:
        raise CompileError(
            f"{' and '.join(map(repr, names))} share memory as different dtypes, and the model "
            "writes to it: keep one of them, and take the view in `forward`"
        )
    extent = tensor.untyped_storage().nbytes() // tensor.element_size()
    base.meta["val"] = example(base).as_strided((extent,), (1,), 0)
    for node, x in tensors.items():
        with base.graph.inserting_before(first_op(base.graph)):
            geometry = list(x.shape), list(x.stride()), x.storage_offset()
            redirect(
                node, add_call(base.graph, aten.as_strided.default, base, *geometry, origin=node)
            )
    return tensor.as_strided((extent,), (1,), 0)
