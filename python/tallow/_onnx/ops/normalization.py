"""Normalisations, with those that ONNX Runtime's optimiser fuses."""

from collections.abc import Sequence

import torch

from tallow._onnx.ops.table import MICROSOFT, op
from tallow._onnx.trace.values import Value, arange, call, full, where
from tallow.importer.analysis.nodes import aten


def _moments(x: Value, dims: Sequence[int]) -> tuple[Value, Value]:
    mean = x.reduce(aten.mean.dim, dims)
    return mean, ((x - mean) * (x - mean)).reduce(aten.mean.dim, dims)


def _affine(x: Value, scale: Value, bias: Value | None) -> Value:
    x = x.to(scale.dtype) * scale
    return x + bias if bias else x


@op("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: Sequence[str] = (),
) -> list[Value]:
    first = x.axis(axis)
    shape = x.shape[first:]
    if all((each.shape, each.dtype) == (shape, x.dtype) for each in (scale, bias or scale)):
        y = call(aten.layer_norm, x, shape, scale, bias, epsilon)
    else:
        y = _affine(call(aten.layer_norm, x, shape, None, None, epsilon), scale, bias)
    if not any(outputs[1:]):
        return [y]
    mean, variance = _moments(x.to(torch.float32), range(first, x.rank))
    return [y, mean, call(aten.rsqrt, variance + epsilon)]


@op("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _affine(call(aten.rms_norm, x, x.shape[x.axis(axis) :], None, epsilon), scale, None)


@op("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value]:
    values, running = x.widened(), []
    if training_mode:
        moments = [m.reshape(m.numel) for m in _moments(values, [0, *range(2, x.rank)])]
        for old, new in zip((mean, variance), moments, strict=True):
            running.append(old * momentum + new.to(old.dtype) * (1 - momentum))
        mean, variance = moments
    scale, bias, mean, variance = (
        each.to(values.dtype).along(1, x.rank) if spatial else each.to(values.dtype)
        for each in (scale, bias, mean, variance)
    )
    y = (values - mean) * (scale * call(aten.rsqrt, variance + epsilon)) + bias
    return [y.to(x.dtype), *running]


@op("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return call(aten.group_norm, x, x.shape[1], scale, bias, epsilon)


@op("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21 the scale and the bias had an element for each group."""
    channels = x.shape[1]
    if scale.shape[0] != channels and scale.shape[0] == num_groups:
        groups = arange(channels) // (channels // num_groups)
        scale, bias = scale.take(0, groups), bias.take(0, groups)
    return call(aten.group_norm, x, num_groups, scale, bias, epsilon)


@op("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    values = x.widened()
    if p == 1:
        norm = call(aten.abs, values).sum([axis])
    else:
        norm = call(aten.sqrt, (values * values).sum([axis]))
    return where(norm.equals(0), 0, values / norm).to(x.dtype)


@op("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    values = x.widened()
    squares = (values * values).pad([((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    sums = call(aten.unfold, squares, 1, size, 1).sum([-1], False)
    return (values / call(aten.pow.Tensor_Scalar, sums * (alpha / size) + bias, beta)).to(x.dtype)


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    return x + skip + bias if bias else x + skip


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: Sequence[str],
) -> list[Value | None]:
    total = _skip_sum(x, skip, bias)
    y, *statistics = layer_norm(total, scale, shift, epsilon=epsilon, outputs=outputs[:3])
    return [y, *statistics, total] if statistics else [y, None, None, total]


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = _skip_sum(x, skip, bias)
    return [rms_norm(total, scale, epsilon=epsilon), None, None, total]


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    bias: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    total = words.take(0, ids) + positions.take(0, position_ids or arange(ids.shape[1]))
    if segments and segment_ids:
        total += segments.take(0, segment_ids)
    lengths = mask.sum([1], False) if mask else full(ids.shape[:1], 0, torch.int32)
    return [*layer_norm(total, scale, bias, epsilon=epsilon), lengths, total]
