"""Tallow as a backend in the sense of `onnx.backend`: `prepare(model).run(inputs)`.

Unlike `compile_onnx`, it sees a call's inputs before it compiles. So it also takes sequences and
optionals, and models whose axes are inputs, which it compiles again for each new value.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from onnx.backend import base

from tallow._bindings.compiler import pipeline_for
from tallow._onnx.compiling import compile_model
from tallow._onnx.importing import Assumptions
from tallow._onnx.inputs import argument_for, check_input, declared_shape
from tallow._onnx.interpreter import Interpreter
from tallow._onnx.model import Model
from tallow._onnx.tensors import to_array
from tallow._onnx.trace.sizes import NotConstant
from tallow._torch import pytree
from tallow.compiled import CompiledModel
from tallow.errors import ArgumentError, CompileError

_TARGETS = {"CPU": "cpu", "CUDA": "cuda"}
_KEPT = 64  # specializations of a model


def _describe(x: Any, with_values: bool) -> Hashable:
    if not isinstance(x, torch.Tensor):
        return None if x is None else tuple(_describe(each, with_values) for each in x)
    return x.dtype, x.shape, with_values and to_array(x).tobytes()


class TallowRep(base.BackendRep):  # type: ignore[misc]
    """A prepared model. Each call runs the code that was compiled for inputs like its own."""

    def __init__(self, model: Model, target: str) -> None:
        pipeline_for(target)  # which refuses an unknown one
        self._model, self._target = model, target
        Interpreter(model).check_ops()
        graph = model.proto.graph
        self._inputs = {x.name: x for x in graph.input}
        self._required = [x.name for x in model.inputs()]
        for name in self._required:
            check_input(model, self._inputs[name])
        self._outputs = base.namedtupledict("Outputs", [x.name for x in graph.output])
        # The inputs whose values, and those whose shapes, the code depends on.
        self._by_value: set[str] = set()
        self._by_shape = {k for k, x in self._inputs.items() if declared_shape(x.type) is None}
        self._compiled: OrderedDict[Hashable, CompiledModel] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes a list of the inputs or a dict of them. The results can be indexed by name too."""
        given = self._bind(inputs)
        with self._lock:
            compiled = self._compiled_for(given)
            arguments = [given[name] for name in self._required if name not in self._by_value]
        results = compiled(*(x for x in pytree.tree_leaves(arguments) if x is not None))
        results = results if len(self._outputs._fields) > 1 else [results]
        outputs: tuple[Any, ...] = self._outputs(
            *pytree.tree_map_only(torch.Tensor, to_array, results)
        )
        return outputs

    def _bind(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) != len(self._required):
                raise ArgumentError(f"expected the inputs {self._required}, but got {len(values)}")
            inputs = dict(zip(self._required, values, strict=True))
        if not set(self._required) <= inputs.keys() <= self._inputs.keys():
            raise ArgumentError(f"expected the inputs {self._required}, but got {list(inputs)}")
        return {name: argument_for(name, self._inputs[name].type, x) for name, x in inputs.items()}

    def _compiled_for(self, given: dict[str, Any]) -> CompiledModel:
        """Learns what to specialize on by trying without it."""
        while True:
            overrides = given.keys() - set(self._required)
            constants = {name: given[name] for name in sorted(self._by_value | overrides)}
            examples = {name: given[name] for name in sorted(self._by_shape & given.keys())}
            key = (
                *((name, _describe(x, True)) for name, x in constants.items()),
                *((name, _describe(x, False)) for name, x in examples.items()),
            )
            if key in self._compiled:
                self._compiled.move_to_end(key)
                return self._compiled[key]
            assumed = Assumptions({}, constants, examples, asks_for_settings=True)
            try:
                self._compiled[key] = compile_model(self._model, assumed, self._target)
            except NotConstant as error:
                self._specialize(error)
            if len(self._compiled) > _KEPT:
                self._compiled.popitem(last=False)

    def _specialize(self, error: NotConstant) -> None:
        if names := set(error.inputs) & set(self._required) - self._by_value:
            self._by_value |= names
        elif not self._by_shape.issuperset(self._required):
            self._by_shape.update(self._required)
        else:
            raise CompileError(str(error)) from None


class TallowBackend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", target: str | None = None, **_: Any
    ) -> TallowRep:
        """`model` is as `compile_onnx` takes it. `target`, such as "vulkan", overrides `device`."""
        kind = device.partition(":")[0]
        if kind not in _TARGETS:
            raise ArgumentError(f"the device must be one of {list(_TARGETS)}, not {device!r}")
        return TallowRep(Model(model), target or _TARGETS[kind])

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """`inputs` are those that the node names. `opset_version` is by default the newest."""
        names = list(filter(None, node.input))
        given = dict(inputs if isinstance(inputs, Mapping) else zip(names, inputs, strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(given, map(np.asarray, given.values()), strict=True)
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = options.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.prepare(model, device, **options).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and torch.cuda.is_available())


prepare = TallowBackend.prepare
run_model = TallowBackend.run_model
run_node = TallowBackend.run_node
supports_device = TallowBackend.supports_device
is_compatible = TallowBackend.is_compatible
