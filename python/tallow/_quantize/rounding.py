"""Chooses the scales and the codes of a matrix, whose rows run along a layer's inputs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_CHUNK = 1 << 17  # elements that are rounded at a time, so that they stay in the cache
# How far beyond the last code a block's peak may lie. A long block gains from clipping it.
_SHORT_STRETCHES, _LONG_STRETCHES = (0.94, 1, 1.06, 1.12, 1.19), (1, 1.12, 1.25, 1.4, 1.6)
_LONG_BLOCK = 128
_HALF_SCALES = 2.0**-12, 2.0**15  # where the greatest must lie, for float16 to hold the scales
_COLUMNS = 64  # that take each other's errors one by one
_DAMPING, _RIDGE = 0.1, 1e-3  # shares of each input's energy and of the mean, added to a Hessian


class Format(NamedTuple):
    bits: int
    block: int = 0  # inputs with one scale, or 0 for a whole row
    pair_stride: int = 0  # between inputs whose codes must also fit 8 bits as a sum, or 0

    @property
    def limits(self) -> tuple[int, int]:
        """Without -128, a sign can move from one operand of a product to the other."""
        half = 1 << self.bits - 1
        return -half + (self.bits == 8), half - 1


def row_chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    return torch.split(matrix, max(1, _CHUNK // matrix.shape[1]))


def _blocks(rows: Tensor, form: Format) -> Tensor:
    block = min(form.block or rows.shape[1], rows.shape[1])
    if padding := -rows.shape[1] % block:
        rows = nn.functional.pad(rows, (0, padding))
    return rows.reshape(len(rows), -1, block)


def _codes(values: Tensor, scale: Tensor, form: Format) -> Tensor:
    return (values / scale.where(scale != 0, 1)).round_().clamp_(*form.limits)


def _peak_of_pairs(blocks: Tensor, peak: Tensor, stride: int) -> Tensor:
    """It costs a third of a bit, and lets AVX2 add two products in 16 bits."""
    if not stride or blocks.shape[-1] < 2 * stride:
        return peak
    pairs = blocks[..., : blocks.shape[-1] // (2 * stride) * 2 * stride].unflatten(
        -1, (-1, 2, stride)
    )
    return peak.maximum(pairs.sum(-2).abs().amax((-2, -1))[..., None])


def _search_scales(blocks: Tensor, form: Format, importance: Tensor | None) -> Tensor:
    """Of a few tries, the one with the least squared error. It may be negative."""
    least, most = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
    peak = torch.where(-least > most, least, most)
    if form.bits == 8:
        return _peak_of_pairs(blocks, peak.abs(), form.pair_stride) / form.limits[1]
    # The peak gets the negative end, which has one code more.
    unit = peak / form.limits[0]
    ratios = blocks / unit.where(unit != 0, 1)
    gains, factors = [], []
    for stretch in _LONG_STRETCHES if blocks.shape[-1] >= _LONG_BLOCK else _SHORT_STRETCHES:
        codes = (ratios * stretch).round_().clamp_(*form.limits)
        weighted = codes if importance is None else codes * importance
        cross, square = (weighted * ratios).sum(-1), (weighted * codes).sum(-1)
        factors.append(cross / square.where(square != 0, 1))
        gains.append(cross * factors[-1])
    return unit * torch.stack(factors, -1).gather(-1, torch.stack(gains, -1).argmax(-1, True))


def round_matrix(
    matrix: Tensor,
    form: Format,
    prepare: Callable[[Tensor], Tensor] = Tensor.float,
    importance: Tensor | None = None,
    hessian: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives int8 codes for `prepare(matrix)`, and a scale for each row and block.

    `importance` weighs the error of each input. `hessian` is the mean of the inputs' outer
    products, by which each column makes up for the errors of earlier ones.
    """
    weights = None if importance is None else _blocks(importance[None], form)
    codes, scales = [], []
    for chunk in row_chunks(matrix):
        rows = prepare(chunk)
        blocks = _blocks(rows, form)
        scales.append(_search_scales(blocks, form, weights))
        if hessian is None:
            rounded = _codes(blocks, scales[-1], form).to(torch.int8)
            codes.append(rounded.flatten(1)[:, : rows.shape[1]])
    scale = torch.cat(scales)[..., 0]
    if scale.shape[1] > 1 and _HALF_SCALES[0] < scale.abs().max() < _HALF_SCALES[1]:
        scale = scale.half()
    if hessian is None:
        return torch.cat(codes), scale
    return _compensate(prepare(matrix), scale.float(), form, hessian), scale


def _compensate(matrix: Tensor, scale: Tensor, form: Format, hessian: Tensor) -> Tensor:
    """GPTQ, in the form that needs no inverse. The columns with the largest inputs go first."""
    energy = hessian.diagonal()
    order = energy.argsort(descending=True, stable=True)
    damped = hessian[order.flip(0)][:, order.flip(0)]
    damped.diagonal().mul_(1 + _DAMPING).add_(_RIDGE * energy.mean())
    factor = torch.linalg.cholesky(damped).flip(0, 1)
    shares = (factor / factor.diagonal()).T  # what each column takes of each earlier one's error
    del damped, factor

    errors, scales = matrix.T[order], scale.T.contiguous()  # A column becomes its error.
    divisors = scales.where(scales != 0, 1)
    codes = torch.empty_like(errors, dtype=torch.int8)
    columns, block = order.tolist(), form.block or len(order)
    for start in range(0, len(order), _COLUMNS):
        batch = slice(start, start + _COLUMNS)
        targets = torch.addmm(errors[batch], shares[batch, :start], errors[:start])
        for i, target in enumerate(targets, start):
            target.addmv_(errors[start:i].T, shares[i, start:i])
            target.div_(divisors[columns[i] // block]).round_().clamp_(*form.limits)
            codes[columns[i]] = target
            errors[i].addcmul_(target, scales[columns[i] // block], value=-1)
    return codes.T.contiguous()
