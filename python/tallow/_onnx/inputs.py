"""What a graph declares of its inputs, and the values that users give for them."""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, numpy_helper

from tallow._bindings import abi
from tallow._call.conversions import as_tensor
from tallow._call.signature import TensorInput
from tallow._onnx.model import Model, label_of
from tallow._onnx.tensors import dtype_of
from tallow.errors import ArgumentError, CompileError

_NO_NAMES = ("", "?", "None", "-1")  # which converters write for dims that have nothing in common


def declared_shape(type_: Any) -> list[int | str | None] | None:
    """Each dim's size, or its name, or None. It is None itself unless a tensor's rank is known."""
    if not type_.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in _NO_NAMES else dim.dim_param)
        for dim in type_.tensor_type.shape.dim
    ]


def refuse_input(model: Model, name: str, fault: object) -> CompileError:
    readers = (f"{label_of(node)}: " for node in model.proto.graph.node if name in node.input)
    return CompileError(f"{next(readers, '')}the input {name!r} cannot be compiled: {fault}")


def check_input(model: Model, info: Any) -> None:
    type_ = info.type
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    try:
        if kind != "tensor_type":
            raise CompileError(f"it has {'a ' + kind.replace('_', ' ') if kind else 'no type'}")
        dtype_of(type_.tensor_type.elem_type)
    except CompileError as error:
        raise refuse_input(model, info.name, error) from None


def argument_for(name: str, type_: Any, value: Any) -> Any:
    """Checks a value against its type. It gives a tensor, a list of them, or None."""
    if type_.HasField("optional_type"):
        return None if value is None else argument_for(name, type_.optional_type.elem_type, value)
    if type_.HasField("sequence_type"):
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"argument '{name}' is {type(value).__name__}, and not a list")
        return [argument_for(name, type_.sequence_type.elem_type, x) for x in value]
    dtype, dims = dtype_of(type_.tensor_type.elem_type), declared_shape(type_)
    if isinstance(value, TensorProto):
        value = numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic):
        value = as_tensor(np.asarray(value), f"argument '{name}'")
    elif isinstance(value, int | float | list | tuple):
        value = torch.tensor(value, dtype=dtype)
    sizes = [None] * getattr(value, "ndim", 0) if dims is None else dims
    shape = tuple(size if isinstance(size, int) else abi.DYNAMIC for size in sizes)
    return TensorInput(name, dtype, shape).prepare(value)
