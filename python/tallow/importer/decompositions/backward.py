"""Decompositions of the backward ops for which PyTorch has none, or an inexact one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tallow._torch import OpOverload, decomposition_table
from tallow.importer.analysis.nodes import aten, named_arguments

BAG_SUM, BAG_MEAN, BAG_MAX = range(3)  # the modes of `embedding_bag`


def _masked_scatter(gradient: Tensor, mask: Tensor, sizes: Sequence[int]) -> Tensor:
    total, mask = gradient.new_zeros(sizes).flatten(), mask.expand_as(gradient).flatten()
    places = (mask.cumsum(0) - 1).clamp(min=0)
    return total.index_add(0, places, gradient.flatten().where(mask, 0)).view(sizes)


def _weight_norm(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    unit = direction / norms
    others = [d for d in range(direction.dim()) if d != dim]
    along = (gradient * unit).sum(others, keepdim=True) if others else gradient * unit
    return (length / norms * (gradient - unit * along)).to(length.dtype), along.to(length.dtype)


def _grid_sampler(gradient: Tensor, image: Tensor, grid: Tensor, *options: Any) -> Any:
    *modes, _output_mask = options
    forward = decomposition_table[aten.grid_sampler_2d.default]
    return torch.func.vjp(lambda *operands: forward(*operands, *modes), image, grid)[1](gradient)


def _distances(gradient: Tensor, x: Tensor, y: Tensor, order: float, _result: Tensor) -> Any:
    def forward(x: Tensor) -> Any:
        return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, -1)

    return torch.func.vjp(forward, x)[1](gradient)[0]


def bag_of_each(indices: Tensor, offsets: Tensor) -> Tensor:
    """The op's own `offset2bag` is empty after some of PyTorch's kernels."""
    places = torch.arange(indices.shape[0], device=offsets.device)
    return torch.searchsorted(offsets, places, right=True) - 1


def _embedding_bag(*args: Any, **kwargs: Any) -> Any:
    given = named_arguments(aten._embedding_bag_backward.default, args, kwargs)
    gradient, indices, mode = given["grad"], given["indices"], given["mode"]
    if given["scale_grad_by_freq"] or given["sparse"]:
        raise NotImplementedError
    total = gradient.new_zeros(given["num_weights"], gradient.shape[1])
    bags, counts = bag_of_each(indices, given["offsets"]), indices != given["padding_idx"]
    sizes = bags.new_zeros(gradient.shape[0]).index_add(0, bags, counts.long())[:, None]
    if mode == BAG_MAX:
        rows = given["maximum_indices"].clamp(min=0).long()
        return total.scatter_add(0, rows, gradient.where(sizes > 0, 0))
    shares = (gradient / sizes.clamp(min=1) if mode == BAG_MEAN else gradient)[bags]
    if given["per_sample_weights"] is not None:
        shares = shares * given["per_sample_weights"][:, None]
    return total.index_add(0, indices, shares.where(counts[:, None], 0))


def _sample_weights(*args: Any, **kwargs: Any) -> Any:
    given = named_arguments(aten._embedding_bag_per_sample_weights_backward.default, args, kwargs)
    indices = given["indices"]
    products = given["grad"][bag_of_each(indices, given["offsets"])] * given["weight"][indices]
    return products.sum(1).where(indices != given["padding_idx"], 0)


def _zero_tangent(tangent: Tensor, primal: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    return primal.new_zeros((*tangent.shape[:self_num_batch_dims], *primal.shape))


BACKWARD: dict[OpOverload, Callable[..., Any]] = {
    aten._cdist_backward.default: _distances,
    aten._embedding_bag_backward.default: _embedding_bag,
    aten._embedding_bag_per_sample_weights_backward.default: _sample_weights,
    aten._new_zeros_with_same_feature_meta.default: _zero_tangent,
    aten._weight_norm_interface_backward.default: _weight_norm,
    aten.grid_sampler_2d_backward.default: _grid_sampler,
    aten.masked_scatter_backward.default: _masked_scatter,
}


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
    return decomposition_table[op](gradient, x, *rest).to(x.dtype)


# PyTorch's decompositions of these promote otherwise than its CPU kernels, or lose a NaN. Each is
# the op's fake rule too.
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
