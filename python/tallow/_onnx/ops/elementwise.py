"""Arithmetic, comparisons, logic and activations."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tallow._onnx.ops import unsigned
from tallow._onnx.ops.table import MICROSOFT, op, option
from tallow._onnx.ops.unsigned import by_order, in_int64
from tallow._onnx.trace.values import Value, call, full, where
from tallow.importer.analysis.nodes import aten

_UNARY = {
    **{name: name.lower() for name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh".split()},
    **{name: name.lower() for name in "Tan Tanh Exp Expm1 Log Log1p Sqrt Reciprocal Erf".split()},
    **{name: name.lower() for name in "Ceil Floor Round Neg Relu Sigmoid HardSwish Mish".split()},
    "IsNaN": "isnan",
    "Not": "logical_not",
    "Softplus": "softplus",
}
_WRAPPING = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
_COMPARISONS = {
    "Equal": Value.equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_LOGIC = {"And": aten.logical_and, "Or": aten.logical_or, "Xor": aten.logical_xor}


def _unary(target: Any) -> Callable[[Value], Value]:
    return lambda x: x.apply(target)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: function(x, y)


for _name, _target in _UNARY.items():
    op(_name)(_unary(getattr(aten, _target)))
for _name, _function in _WRAPPING.items():
    op(_name)(in_int64(_binary(_function)))
for _name, _function in _COMPARISONS.items():
    op(_name)(by_order(_binary(_function)))
for _name, _packet in _LOGIC.items():
    op(_name)(_binary(functools.partial(call, _packet)))

op("BitwiseNot")(in_int64(lambda x: ~x))
op("Max")(by_order(lambda *inputs: functools.reduce(Value.maximum, inputs)))
op("Min")(by_order(lambda *inputs: functools.reduce(Value.minimum, inputs)))
op("Sum")(lambda *inputs: functools.reduce(operator.add, inputs))
op("Mean")(lambda *inputs: functools.reduce(operator.add, inputs) / len(inputs))
op("Where")(where)
op("Identity")(lambda x: [x])


@op("Abs")
def absolute(x: Value) -> Value:
    return call(aten.abs, x) if x.dtype.is_signed else x


@op("Sign")
def sign(x: Value) -> Value:
    if not x.dtype.is_signed:
        return (~x.equals(0)).to(x.dtype)
    signs = call(aten.sign, x)
    return where(call(aten.isnan, x), x, signs) if x.dtype.is_floating_point else signs


def _is_of_spectrum(x: Value) -> bool:
    """Whether it is a view of the result of a Fourier transform."""
    node: Any = x.node
    while node and getattr(node.target, "is_view", False):
        node = node.args[0]
    return bool(node) and node.target in (aten._fft_r2c.default, aten._fft_c2c.default)


@in_int64
def _divide_integers(x: Value, y: Value) -> Value:
    return call(aten.div.Tensor_mode, x, y, rounding_mode="trunc")


@op("Div")
def divide(x: Value, y: Value) -> Any:
    if x.dtype is torch.uint64:
        return unsigned.divide(x, y)[0]
    if not x.dtype.is_floating_point:
        return _divide_integers(x, y)
    if not (_is_of_spectrum(x) and _is_of_spectrum(y)):
        return x / y
    # Exporters write a bin's phase as atan(imaginary / real). Where ONNX Runtime's transforms leave
    # rounding noise, Tallow's give exact zeros, whose phase is 0 as in PyTorch, and not NaN.
    is_empty = x.equals(0) & y.equals(0)
    return (x / y).fusing(aten.atan, lambda: where(is_empty, 0, call(aten.atan, x / y)))


@op("Mod")
def modulo(x: Value, y: Value, *, fmod: int = 0) -> Any:
    if x.dtype is torch.uint64:
        return unsigned.divide(x, y)[1]
    target = aten.fmod.Tensor if fmod else aten.remainder.Tensor
    if fmod or not x.dtype.is_floating_point:
        return in_int64(functools.partial(call, target))(x, y)
    return call(aten.copysign.Tensor, call(target, x, y), y)


@op("Pow")
def power(x: Value, y: Value) -> Value:
    if x.dtype.is_floating_point and y.data is not None and y.numel == 1 and y.rank <= x.rank:
        return call(aten.pow.Tensor_Scalar, x, y.data.item())
    dtype = x.dtype
    if not x.dtype.is_floating_point:
        dtype = torch.float64 if y.dtype.is_floating_point else torch.int64
    elif y.dtype is not x.dtype:
        dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    return call(aten.pow.Tensor_Tensor, x.to(dtype), y.to(dtype)).to(x.dtype)


@op("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Any:
    """As in PyTorch, a count that is negative or too large shifts all bits out."""
    shift = option("direction", direction, {"LEFT": operator.lshift, "RIGHT": operator.rshift})
    if x.dtype is not torch.uint64 or direction == "LEFT":
        return in_int64(shift)(x, y)
    bits, count = x.to(torch.int64), y.to(torch.int64)
    return where(count.equals(0), bits, unsigned.shift_right(bits, count)).to(x.dtype)


@op("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    ends = [-math.inf] * detect_negative + [math.inf] * detect_positive
    tests = [x.widened().equals(end) for end in ends]
    return functools.reduce(operator.or_, tests) if tests else full(x.shape, False, torch.bool)


@op("Clip")
@by_order
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    def bound(given: Value | float) -> Value | float:
        return given.reshape() if isinstance(given, Value) else given

    x = x if min is None else x.maximum(bound(min))
    return x if max is None else x.minimum(bound(max))


# Activations


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return call(aten.leaky_relu, x, alpha)


@op("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    return where(x < 0, x * slope, x) if x.dtype.is_signed else x


@op("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return call(aten.elu, x, alpha)


@op("Selu")
def selu(x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return call(aten.elu, x, alpha, gamma)


@op("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return (x.widened() * alpha + beta).clamp(0, 1).to(x.dtype)


@op("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@op("Softsign")
def softsign(x: Value) -> Value:
    return x / (call(aten.abs, x) + 1)


@op("Gelu")
@op("Gelu", domain=MICROSOFT)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return call(aten.gelu, x, approximate=approximate)


@op("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(x + bias)


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(x + bias if bias else x, approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * call(aten.sigmoid, x * alpha)


# Those that recurrent layers and ONNX Runtime's fused ops name, with their parameters' names.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (_unary(aten.relu), ()),
    "tanh": (_unary(aten.tanh), ()),
    "sigmoid": (_unary(aten.sigmoid), ()),
    "softplus": (_unary(aten.softplus), ()),
    "hardswish": (_unary(aten.hardswish), ()),
    "softsign": (softsign, ()),
    "elu": (elu, ("alpha",)),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "thresholdedrelu": (thresholded_relu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha, beta: call(aten.tanh, x * beta) * alpha, ("alpha", "beta")),
    "clip": (lambda x, alpha, beta: x.clamp(alpha, beta), ("alpha", "beta")),
}


def activation(name: str, **parameters: list[float]) -> Callable[[Value], Value]:
    """Takes what it needs from the fronts of the lists `alpha` and `beta`."""
    function, names = option("activation", name.lower(), _ACTIVATIONS)
    return functools.partial(function, **{x: parameters[x].pop(0) for x in names if parameters[x]})
