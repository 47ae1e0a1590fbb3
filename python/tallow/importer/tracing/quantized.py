"""Traces tensors of qint8, quint8 and qint32, for which PyTorch has no fake tensors.

The fake of its integer codes stands in for each. The graph keeps PyTorch's own ops.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tallow._torch import OpOverload, is_fake, pytree
from tallow.importer.analysis.nodes import aten, named_arguments, op_name
from tallow.importer.analysis.quantized import CODE_DTYPES, MAKERS, READERS, made_dtype


def _making_rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Tensor:
    given = named_arguments(op, args, kwargs)
    with mode:
        return torch.empty_like(given["self"], dtype=CODE_DTYPES[made_dtype(given)])


def _reading_rule(mode: Any, op: OpOverload, x: Tensor) -> Tensor:
    with mode:
        return torch.empty_like(x, dtype=x.dtype if op is aten.int_repr.default else torch.float32)


RULES: dict[OpOverload, Callable[..., Any]] = {
    **dict.fromkeys(MAKERS, _making_rule),
    **dict.fromkeys(READERS, _reading_rule),
}
_MAKER_NAMES = {op.overloadpacket.__name__: op for op in MAKERS if op is op.overloadpacket.default}
_READER_NAMES = {op.overloadpacket.__name__ for op in READERS}


def _number(value: Any, kind: type) -> Any:
    if value is None:
        raise NotImplementedError("the parameters of a dynamic quantisation cannot be read")
    return value.item() if isinstance(value, Tensor) else kind(value)


def _vector(given: dict[str, Any], name: str) -> Tensor:
    vector: Tensor = given[name] if name in given else given[f"{name}s"]
    return vector


def _per_channel(given: dict[str, Any], name: str, wide: torch.dtype) -> Tensor:
    is_real = _vector(given, "zero_point").is_floating_point()
    return _vector(given, name).to(torch.float32 if is_real else wide, copy=True)


def _scheme(given: dict[str, Any]) -> Any:
    if "axis" not in given:
        return torch.per_tensor_affine
    is_real = _vector(given, "zero_point").is_floating_point()
    return torch.per_channel_affine_float_qparams if is_real else torch.per_channel_affine


# Each takes the arguments of the op that made the tensor.
_ANSWERS: dict[Any, Callable[[dict[str, Any]], Any]] = {
    Tensor.is_quantized.__get__: lambda _: True,  # type: ignore[attr-defined]
    Tensor.dtype.__get__: made_dtype,  # type: ignore[attr-defined]
    Tensor.qscheme: _scheme,
    Tensor.q_scale: lambda given: _number(given.get("scale"), float),
    Tensor.q_zero_point: lambda given: _number(given.get("zero_point"), int),
    Tensor.q_per_channel_axis: lambda given: given["axis"],
    Tensor.q_per_channel_scales: lambda given: _per_channel(given, "scale", torch.float64),
    Tensor.q_per_channel_zero_points: lambda given: _per_channel(given, "zero_point", torch.int64),
}


class StandIns:
    """Knows which fakes stand for quantised tensors, and answers a model's questions about them."""

    def __init__(self) -> None:
        self._made_with = WeakIdKeyDictionary()

    def is_question(self, func: Any, args: Any) -> bool:
        return bool(self._made_with) and func in _ANSWERS and args[0] in self._made_with

    def answer(self, func: Any, args: Any) -> Any:
        return _ANSWERS[func](self._made_with[args[0]])

    def record(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not isinstance(result, Tensor):
            return
        name = op_name(func).removeprefix("aten.").partition(".")[0]
        if name in _MAKER_NAMES and is_fake(result):
            named = {"self" if key == "input" else key: x for key, x in kwargs.items()}
            self._made_with[result] = named_arguments(_MAKER_NAMES[name], args, named)
        elif self._made_with and name not in _READER_NAMES:
            source = next(iter(pytree.tree_leaves((args, kwargs))), None)
            if isinstance(source, Tensor) and source in self._made_with:
                self._made_with[result] = self._made_with[source]
