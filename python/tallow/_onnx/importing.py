"""Binds an ONNX graph's inputs and outputs, and prints the graph that its nodes translate to."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from tallow._bindings import abi
from tallow._call.constraints import Constraints
from tallow._call.signature import Output, Signature, TensorInput
from tallow._onnx.inputs import argument_for, check_input, declared_shape, refuse_input
from tallow._onnx.interpreter import Interpreter
from tallow._onnx.model import Model
from tallow._onnx.tensors import dtype_of
from tallow._onnx.trace.regions import Function, meta_tensor
from tallow._onnx.trace.sizes import Size
from tallow._onnx.trace.values import Value, constant, node_of
from tallow._torch import pytree
from tallow.errors import ArgumentError, CompileError
from tallow.importer import MAIN, Imported, importing
from tallow.importer.analysis.sizes import dynamic_sizes
from tallow.importer.emit.printer import print_module
from tallow.importer.passes.inspect_codes import inspect_codes
from tallow.importer.passes.pack_codes import pack_weights


@dataclass
class Assumptions:
    """What is known of the inputs beyond their declared types, by the names of inputs or dims."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)  # These are no longer inputs.
    examples: Mapping[str, Any] = field(default_factory=dict)  # These give their shapes.
    asks_for_settings: bool = False  # This and the next are as `Function` has them.
    broadcasts: bool = False


class _Inputs:
    """Makes the placeholders. Dims of one name are one size, which a call is held to."""

    def __init__(self, function: Function, sizes: Mapping[str, int]) -> None:
        self._function = function
        self._sizes: dict[str, Size] = dict(sizes)
        self._examples: dict[Size, torch.SymInt] = {}
        self.nodes: list[Node] = []
        self.specs: list[TensorInput] = []

    def declared(self, model: Model, info: Any) -> Value:
        if (shape := declared_shape(info.type)) is None:
            fault = "only tallow.onnx_backend takes sequences, optionals and unknown ranks"
            raise refuse_input(model, info.name, fault)
        return self._add(info.name, shape, dtype_of(info.type.tensor_type.elem_type))

    def like(self, name: str, example: Any) -> Any:
        if isinstance(example, list):
            return [self.like(f"{name}[{i}]", x) for i, x in enumerate(example)]
        return None if example is None else self._add(name, example.shape, example.dtype)

    def _add(self, name: str, dims: Sequence[int | str | None], dtype: torch.dtype) -> Value:
        body, shape = self._function.body, list[Size]()
        node = body.parameter(None)
        for i, dim in enumerate(dims):
            key = dim if isinstance(dim, str) else f"{name}.shape[{i}]"
            if not isinstance(dim, int) and key not in self._sizes:
                self._sizes[key] = size = body.dim(node, i, key)
                self._examples[size] = self._function.shape_env.create_unbacked_symint()
            shape.append(dim if isinstance(dim, int) else self._sizes[key])
        example = meta_tensor([self._examples.get(size, size) for size in shape], dtype)
        node.meta |= {"val": example, "input": name, "ranges": defaultdict(lambda: (0, math.inf))}
        self.nodes.append(node)
        static = tuple(size if isinstance(size, int) else abi.DYNAMIC for size in shape)
        self.specs.append(TensorInput(name, dtype, static))
        return Value(tuple(shape), dtype, node=node)


def _check_names(option: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise ArgumentError(f"`{option}` has {name!r}, but the model has only {list(known)}")


def import_onnx(model: Model, assumed: Assumptions, *, for_gpu: bool = False) -> Imported:
    """The function gives the model's one output, or a tuple of them."""
    interpreter, declared = Interpreter(model), model.inputs()
    interpreter.check_ops()
    types = {x.name: x.type for x in model.proto.graph.input}
    dims = [dim for x in declared for dim in declared_shape(x.type) or () if isinstance(dim, str)]
    _check_names("sizes", assumed.sizes, list(dict.fromkeys(dims)))
    _check_names("constants", assumed.constants, list(types))

    function = Function(assumed.asks_for_settings, assumed.broadcasts)
    inputs, arguments = _Inputs(function, assumed.sizes), {}
    with function.body.recording(), torch.no_grad():
        for info in (x for x in declared if x.name not in assumed.constants):
            check_input(model, info)
            if info.name in assumed.examples:
                arguments[info.name] = inputs.like(info.name, assumed.examples[info.name])
            else:
                arguments[info.name] = inputs.declared(model, info)
        given = {k: argument_for(k, types[k], x) for k, x in assumed.constants.items()}
        constants = pytree.tree_map_only(torch.Tensor, lambda x: constant(x.clone()), given)
        results = interpreter.run(arguments | constants)
        leaves, structure = pytree.tree_flatten(results[0] if len(results) == 1 else tuple(results))
        tensors = [x for x in leaves if x is not None]
        if any(x.code_range for x in tensors):
            raise CompileError("outputs of integers with under 8 bits are not supported")
        function.body.finish(list(map(node_of, tensors)))

    graph = function.body.order_parameters(inputs.nodes, [])
    inspect_codes([graph])
    if for_gpu:
        with importing():
            pack_weights([graph])
    text, weights = print_module({MAIN: graph}, has_strict_shapes=not assumed.broadcasts)
    positions = iter(range(len(tensors)))
    specs = dict(enumerate(inputs.specs))
    sizes = dynamic_sizes(dict(enumerate(inputs.nodes)), {i: x.name for i, x in specs.items()})
    signature = Signature(
        names=[spec.name for spec in inputs.specs],
        positional=len(specs),
        structures=[pytree.tree_structure(0)] * len(specs),
        output_structure=structure,
        inputs=dict(specs),
        outputs=[Output(None if x is None else next(positions)) for x in leaves],
        constraints=Constraints(sizes, {}, {}) if sizes else None,
    )
    return Imported(text, weights, {MAIN: signature})
