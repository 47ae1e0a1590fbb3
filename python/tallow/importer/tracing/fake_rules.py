"""Ops whose rules in PyTorch's tracer give other dtypes or shapes than its CPU kernels do."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, _meta_registrations
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from tallow.importer.analysis.nodes import aten, named_arguments

_SUM, _MAXIMUM = 0, 2  # modes of a bag of embeddings
_ORIGINALS = dict(decomposition_table)  # `CORRECTED` takes their place while a model is traced


def _promoted(gradient: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(gradient, x)
    return gradient.to(dtype), x.to(dtype)


def _threshold(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    gradient, x = _promoted(gradient, x)
    return torch.where(x <= threshold, 0, gradient)


def _shrink(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    gradient, x = _promoted(gradient, x)
    return torch.where(x.abs() <= threshold, 0, gradient)


def _smooth_l1(gradient: Tensor, x: Tensor, target: Tensor, *options: Any) -> Any:
    slope = _like_input(aten.smooth_l1_loss_backward.default, gradient, x, target, *options)
    gap = (x - target).to(slope.dtype)
    return torch.where(gap.isnan(), gap, slope)


def _like_input(op: OpOverload, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    return _ORIGINALS[op](gradient, x, *rest).to(x.dtype)


# Each is both the op's decomposition and its rule for shapes and dtypes.
CORRECTED: dict[OpOverload, Callable[..., Any]] = {
    aten.hardshrink_backward.default: _shrink,
    aten.native_dropout_backward.default: lambda gradient, mask, scale: gradient * mask * scale,
    aten.smooth_l1_loss_backward.default: _smooth_l1,
    aten.softshrink_backward.default: _shrink,
    aten.threshold_backward.default: _threshold,
    **{
        op.default: functools.partial(_like_input, op.default)
        for op in (aten.mish_backward, aten.mse_loss_backward, aten.soft_margin_loss_backward)
    },
}


def _corrected_shape(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return CORRECTED[op](*args, **kwargs)


def _bag_shapes(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    given = named_arguments(op, args, kwargs)
    weight, indices, offsets = given["weight"], given["indices"], given["offsets"]
    scales, is_sum = given["per_sample_weights"], given["mode"] == _SUM
    is_plain = is_sum and weight.dtype != torch.float64 and given["padding_idx"] < 0
    is_plain = is_plain and weight.stride(1) == 1 and (scales is None or scales.stride(0) == 1)
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    with mode:
        output = _meta_registrations.meta_embedding_bag(*given.values())[0]
        sizes = offsets.shape if is_sum and op != aten._embedding_bag.default else output.shape[:1]
        sources = output.shape if given["mode"] == _MAXIMUM else sizes
        shapes = 0 if is_plain else indices.shape, sizes, sources
        return output, *(offsets.new_empty(shape, dtype=dtype) for shape in shapes)


SHAPE_RULES: dict[OpOverload, Callable[..., Any]] = {
    **dict.fromkeys(CORRECTED, _corrected_shape),
    aten._embedding_bag.default: _bag_shapes,
    aten._embedding_bag_forward_only.default: _bag_shapes,
}
