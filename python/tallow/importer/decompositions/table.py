"""The table of Tallow's own decompositions, which come before PyTorch's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from tallow._quantize.ops import DECOMPOSITIONS as QUANTIZED_LAYERS
from tallow._torch import OpOverload, schema_of
from tallow.importer.analysis.nodes import (
    SYMBOLIC,
    aten,
    example,
    named_arguments,
    pop_keyword_only,
)
from tallow.importer.decompositions.backward import BACKWARD, CORRECTED
from tallow.importer.decompositions.cuda import CUDA_ONLY, CUDNN
from tallow.importer.decompositions.cuda_attention import FUSED_ATTENTION
from tallow.importer.decompositions.transformer import LAYERS

_NUMBERS = (int, float, complex, *SYMBOLIC)


def wrap_numbers(node: Node) -> Callable[..., Any] | None:
    """A decomposition, if the node has a complex number, or a number in place of a tensor.

    The dialect takes neither.
    """
    op = node.target
    if not isinstance(op, OpOverload):
        return None
    given = named_arguments(op, node.args, node.kwargs)
    for argument in schema_of(op).arguments:
        value = example(given[argument.name])
        if isinstance(value, complex):
            return functools.partial(_with_tensors, op)
        if isinstance(value, _NUMBERS) and isinstance(argument.type, torch.TensorType):
            if schema_of(op).is_mutable:
                return None
            if argument.name == "other" and op in _SCALAR_TWINS:
                return _SCALAR_TWINS[op]
            return functools.partial(_with_tensors, op)
    return None


_SCALAR_TWINS = {
    aten.add.Tensor: aten.add.Scalar,
    aten.sub.Tensor: aten.sub.Scalar,
    aten.mul.Tensor: aten.mul.Scalar,
    aten.div.Tensor: aten.div.Scalar,
    aten.div.Tensor_mode: aten.div.Scalar_mode,
    aten.floor_divide.default: aten.floor_divide.Scalar,
}


def _with_tensors(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Calls the overload that takes tensors, with 0-d ones of the dtype that promotion picks."""
    given = named_arguments(op, args, kwargs)
    like = next((x for x in given.values() if isinstance(x, torch.Tensor)), None)

    def tensor(number: Any) -> torch.Tensor:
        dtype = given.get("dtype") if like is None else torch.result_type(like, number)
        if isinstance(number, complex):
            return torch.tensor(number, dtype=dtype)
        return torch.scalar_tensor(number, dtype=dtype or torch.result_type(number, number))

    for argument in schema_of(op).arguments:
        value = given[argument.name]
        takes_tensor = isinstance(argument.type, torch.TensorType)
        if isinstance(value, complex) or (takes_tensor and isinstance(value, _NUMBERS)):
            given[argument.name] = tensor(value)
    if "fill_value" in given or op is aten.scalar_tensor.default:
        filler = given["fill_value" if "fill_value" in given else "s"]
        model = filler if like is None else like
        filler = filler.to(given["device"] or model.device, given["dtype"] or model.dtype)
        return filler.expand(given.get("size", model.shape))
    alpha = given.get("alpha")
    if isinstance(alpha, torch.Tensor) and "other" in given:
        given |= {"other": given["other"] * alpha, "alpha": 1}
    keywords = pop_keyword_only(op, given)
    if "alpha" in given:
        keywords["alpha"] = given.pop("alpha")
    return op.overloadpacket(*given.values(), **keywords)


def _check_errors(info: torch.Tensor, api_name: str, *, is_matrix: bool) -> None:
    """The tracer would thread a token through the original, to keep it in order."""
    message = f"{api_name}: the matrix is singular, or not positive definite"
    aten._assert_async.msg((info == 0).all(), message)


# These take the place of the op wherever a decomposition uses it, too.
REWRITES: dict[OpOverload, Callable[..., Any]] = {
    **CORRECTED,
    **BACKWARD,
    **CUDA_ONLY,
    **CUDNN,
    **FUSED_ATTENTION,
    **LAYERS,
    **QUANTIZED_LAYERS,
    aten._linalg_check_errors.default: _check_errors,
    aten._neg_view.default: torch.neg,
    aten.take.default: lambda x, index: aten.index.Tensor(x.flatten(), [index]),
}


# What a `_foreach_` op applies, where the op of its name has other arguments, or there is none.
_FOREACH: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, y, z, scale: torch.addcdiv(x, y, z, value=scale),
    "addcmul": lambda x, y, z, scale: torch.addcmul(x, y, z, value=scale),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order, dtype: torch.linalg.vector_norm(x, order, dtype=dtype),
}


def for_each_tensor(op: OpOverload) -> Callable[..., Any] | None:
    """The decomposition of an optimizer's `_foreach_` op, or None for any other op."""
    prefix, _, name = schema_of(op).name.partition("_foreach_")
    if prefix != "aten::" or not (function := _FOREACH.get(name) or getattr(aten, name, None)):
        return None
    return functools.partial(_map_lists, op, function)


def _map_lists(
    op: OpOverload, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> list[Any]:
    given = named_arguments(op, args, kwargs)
    keywords = pop_keyword_only(op, given)
    count = max(len(x) for x in given.values() if isinstance(x, list | tuple))
    lists = (x if isinstance(x, list | tuple) else [x] * count for x in given.values())
    return [function(*operands, **keywords) for operands in zip(*lists, strict=True)]
