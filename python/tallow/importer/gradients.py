"""Says in other words the backward ops for which PyTorch has no decomposition."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from tallow.importer.nodes import aten


def _shrink(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return gradient.masked_fill(x.abs() <= threshold, 0)


def _replication_pad(gradient: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    for i, before in enumerate(padding[::2]):
        dim = x.dim() - 1 - i
        sources = (torch.arange(gradient.shape[dim]) - before).clamp(0, x.shape[dim] - 1)
        total = gradient.new_zeros(*gradient.shape[:dim], *x.shape[dim:])
        gradient = total.index_add(dim, sources, gradient)
    return gradient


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


GRADIENTS: dict[OpOverload, Callable[..., Any]] = {
    aten._weight_norm_interface_backward.default: _weight_norm,
    aten.grid_sampler_2d_backward.default: _grid_sampler,
    aten.hardshrink_backward.default: _shrink,
    aten.masked_scatter_backward.default: _masked_scatter,
    aten.replication_pad1d_backward.default: _replication_pad,
    aten.replication_pad2d_backward.default: _replication_pad,
    aten.replication_pad3d_backward.default: _replication_pad,
    aten.softshrink_backward.default: _shrink,
}
