"""Gives a module quantised weights, and keeps its attributes, its hooks and its base classes.

`module.weight` becomes a tensor that is dequantised whenever it is read. Its codes and scales are
buffers of the submodule `weight_quantized`.
"""

import copy
import functools
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tallow._quantize.ops import round_activations
from tallow._quantize.weights import QuantizedWeight
from tallow._torch import change_class
from tallow.errors import ArgumentError

SUFFIX = "_quantized"


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)` is traced even where it does nothing."""
    return x if x.dtype is dtype else x.to(dtype)


class _Quantized(nn.Module):
    """This or a subclass comes before a module's own class, among the bases of its new one."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if (weight := dict(self.named_children()).get(name + SUFFIX)) is None:
                raise
        assert isinstance(weight, QuantizedWeight)
        if is_conv1d(self):
            return cast(weight.restore_rows(weight().T).T, weight.dtype)
        return cast(weight.restore_rows(weight()), weight.dtype)

    def __reduce_ex__(self, _: Any) -> Any:
        """The class has no name by which pickle could find it."""
        return _new, type(self).__bases__, self.__getstate__()


class _Linear(_Quantized):
    """Multiplies in float32, which holds both operands' codes times their scales."""

    activation_block: int

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight_quantized
        x = round_activations(weight.transform_input(input), self.activation_block)
        bias = None if self.bias is None else cast(self.bias, torch.float32)
        if is_conv1d(self):
            return cast(x @ weight() if bias is None else x @ weight() + bias, input.dtype)
        return cast(nn.functional.linear(x, weight(), bias), input.dtype)


class _Embedding(nn.Embedding):
    """Looks rows up first, so that a head that is tied to it reads the same tensor."""

    def forward(self, input: Tensor) -> Tensor:
        weight: Any = self.weight_quantized
        return cast(weight.restore_rows(nn.functional.embedding(input, weight())), weight.dtype)


class _RoundedInput(_Quantized):
    """For a linear layer with a `forward` of its own."""

    activation_block: int

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        rounded = cast(round_activations(input, self.activation_block), input.dtype)
        return super().forward(rounded, *args, **kwargs)


def is_quantized(module: nn.Module) -> bool:
    return isinstance(module, _Quantized)


def _conv1d() -> Any:
    return getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | _conv1d())


def is_plain_linear(module: nn.Module) -> bool:
    return type(module).forward in (nn.Linear.forward, _conv1d().forward)


def is_conv1d(module: nn.Module) -> bool:
    """Transformers' `Conv1D` is a linear layer whose weight is [inputs, outputs]."""
    return is_linear(module) and not isinstance(module, nn.Linear)


def _bases(module: nn.Module, rounds_input: bool) -> tuple[type, ...]:
    own = type(module)
    if rounds_input and is_linear(module):
        return (_Linear if is_plain_linear(module) else _RoundedInput), own
    if isinstance(module, nn.Embedding):  # A subclass reaches `_Embedding` through `super()`.
        return (_Quantized, _Embedding) if own is nn.Embedding else (_Quantized, own, _Embedding)
    return _Quantized, own


@functools.cache
def _quantized_class(*bases: type) -> Any:
    return type(bases[1])(f"Quantized{bases[1].__name__.lstrip('_')}", bases, {})


def _new(*bases: type) -> Any:
    return object.__new__(_quantized_class(*bases))


def set_weight(
    module: nn.Module, name: str, weight: QuantizedWeight, activation_block: int | None = None
) -> None:
    """Replaces the module's parameter of that name, which may be on the meta device.

    With `activation_block`, a linear layer rounds its input as `round_activations` does.
    """
    weight.dtype = module.get_parameter(name).dtype
    delattr(module, name)
    module.add_module(name + SUFFIX, weight)
    if not isinstance(module, _Quantized):
        change_class(module, _quantized_class(*_bases(module, activation_block is not None)))
    if isinstance(module, _Linear | _RoundedInput) and activation_block is not None:
        module.activation_block = activation_block


def copy_sharing_tensors(model: nn.Module, shared: Iterable[Tensor] | None = None) -> nn.Module:
    """The copy's modules are its own, but these parameters and buffers, or all, are the model's."""
    shared = (*model.parameters(), *model.buffers()) if shared is None else shared
    try:
        return copy.deepcopy(model, {id(x): x for x in shared})
    except Exception as error:  # Any attribute of the model may refuse.
        raise ArgumentError(
            f"the model must be copied, but copy.deepcopy fails: {error}. Leave that attribute "
            "out of the model's `__getstate__`."
        ) from error
