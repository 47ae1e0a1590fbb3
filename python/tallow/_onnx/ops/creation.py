"""Constants, ranges and random numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tallow._onnx.ops.table import op, option
from tallow._onnx.tensors import dtype_of
from tallow._onnx.trace.sizes import Size, ceil_divide, size_max
from tallow._onnx.trace.values import (
    Value,
    arange,
    call,
    constant,
    full,
    known,
    size_in,
    sizes_in,
)
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

_CONSTANT_DTYPES = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_int", "value_ints"), torch.int64),
    **dict.fromkeys(("value_float", "value_floats"), torch.float32),
}


@op("Constant")
def literal(**attributes: Any) -> Any:
    ((name, value),) = attributes.items()
    dtype = option("attribute", name, _CONSTANT_DTYPES)
    return constant(value, dtype) if dtype else value


@op("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    return (value.reshape() if value else constant(0.0, torch.float32)).expand(*sizes_in(shape))


@op("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = map(arange, x.shape)
    return (rows.unsqueeze(1) + k).equals(columns).to(dtype_of(dtype) if dtype else x.dtype)


@op("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    start, limit, delta = (x.reshape().widened() for x in (start, limit, delta))
    if dtype.is_floating_point:
        count = size_in(call(aten.ceil, (limit - start) / delta).to(torch.int64))
    elif delta.data is not None and (step := int(delta.data)):
        span = size_in(limit) - size_in(start)
        count = ceil_divide(span if step > 0 else -span, abs(step))
    else:
        count = size_in(-((start - limit) // delta))
    steps = arange(size_max(count, 0), start.dtype)
    return (steps * delta + start).to(dtype)


def _check_unseeded(seed: float | None) -> None:
    """It would promise the same numbers in every run, whatever the state of the process."""
    if seed is not None:
        raise CompileError(
            "the attribute `seed` is not supported: remove it, and call torch.manual_seed"
        )


def _uniform(
    shape: Sequence[Size], seed: float | None, dtype: torch.dtype = torch.float32
) -> Value:
    _check_unseeded(seed)
    return call(aten.rand, shape, dtype=dtype)


@op("RandomUniform RandomUniformLike")
def random_uniform(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    kind = dtype_of(dtype) if dtype else like.dtype if like else torch.float32
    return _uniform(like.shape if like else shape, seed, kind) * (high - low) + low


@op("RandomNormal RandomNormalLike")
def random_normal(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    _check_unseeded(seed)
    kind = dtype_of(dtype) if dtype else like.dtype if like else torch.float32
    return call(aten.randn, like.shape if like else shape, dtype=kind) * scale + mean


@op("Bernoulli")
def bernoulli(x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    chances = x.widened()
    draws = _uniform(x.shape, seed, chances.dtype) < chances
    return draws.to(dtype_of(dtype) if dtype else x.dtype)


@op("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """The greatest logit after adding Gumbel noise is such a sample."""
    batch, classes = logits.shape
    draws = _uniform([batch, sample_size, classes], seed).maximum(math.ldexp(1, -126))
    noisy = logits.to(torch.float32).unsqueeze(1) - call(aten.log, -call(aten.log, draws))
    return call(aten.argmax, noisy, 2, False).to(dtype_of(dtype))


@op("Dropout")
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    rate = ratio.to(torch.float32) if isinstance(ratio, Value) else constant(0.5, torch.float32)
    is_training = training_mode and known(training_mode, "training_mode").item()
    if not is_training or (seed is not None and not known(rate, "the ratio").item()):
        return [x, full(x.shape, True, torch.bool)]
    keeps = _uniform(x.shape, seed) >= rate
    return [x * (keeps.to(torch.float32) / (1 - rate)).to(x.dtype), keeps]
