"""The cases of the sweep over ops, by family, in the layouts and dtypes that matter to each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, bfloat16, complex64, fft, float64, int64, special
from torch.nn import functional

Maker = Callable[[], Tensor]


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    makers: tuple[Maker, ...]
    is_dynamic: bool

    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(make() for make in self.makers)


def _case(function: Callable[..., Any], *makers: Maker, dynamic: bool = False) -> Case:
    return Case(function, makers, dynamic)


def _normal(*shape: int, dtype: torch.dtype = torch.float32) -> Maker:
    return lambda: torch.randn(shape, dtype=dtype)


def _positive(*shape: int, dtype: torch.dtype = torch.float32) -> Maker:
    return lambda: torch.rand(shape, dtype=dtype) * 0.98 + 0.01


def _below(bound: int, *shape: int) -> Maker:
    return lambda: torch.randint(bound, shape)


def _distinct(*shape: int, dtype: torch.dtype = torch.float32) -> Maker:
    """Without ties, among which eager's order is not defined."""
    return lambda: torch.randperm(math.prod(shape)).reshape(shape).to(dtype)


def _mask(*shape: int) -> Maker:
    return lambda: torch.rand(shape) < 0.5


_MATRIX = _normal(1024, 1024)
_LONG = _normal(1_000_003)
_IMAGES = _normal(4, 32, 96, 96)
_COMPLEX = _normal(512, 1024, dtype=complex64)
_NODES, _EDGES, _TARGETS = _normal(10_000, 64), _normal(50_000, 64), _below(10_000, 50_000)
_TABLE = _normal(50_000, 64)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index[:, None].expand_as(like)


_SCATTERS = {
    "index_add": _case(lambda x, i, y: x.index_add(0, i, y), _NODES, _TARGETS, _EDGES),
    "index_add, dynamic": _case(
        lambda x, i, y: x.index_add(0, i, y), _NODES, _TARGETS, _EDGES, dynamic=True
    ),
    "index_add of a gather": _case(
        lambda x, i, j: torch.zeros_like(x).index_add(0, i, x[j]), _NODES, _TARGETS, _TARGETS
    ),
    "index_add, bf16": _case(
        lambda x, i, y: x.index_add(0, i, y),
        _normal(10_000, 64, dtype=bfloat16),
        _TARGETS,
        _normal(50_000, 64, dtype=bfloat16),
    ),
    "index_add of columns": _case(
        lambda x, i, y: x.index_add(1, i, y), _MATRIX, _below(1024, 1024), _MATRIX
    ),
    "index_add of elements": _case(
        lambda x, i, y: x.index_add(0, i, y), _normal(10_000), _below(10_000, 1_000_003), _LONG
    ),
    "index_copy": _case(
        lambda x, i, y: x.index_copy(0, i, y), _EDGES, _distinct(10_000, dtype=int64), _NODES
    ),
    "index_put, accumulating": _case(
        lambda x, i, y: x.index_put((i,), y, accumulate=True), _NODES, _TARGETS, _EDGES
    ),
    "scatter_add of rows": _case(
        lambda x, i, y: x.scatter_add(0, _spread(i, y), y), _NODES, _TARGETS, _EDGES
    ),
    "scatter_reduce, amax": _case(
        lambda x, i, y: x.scatter_reduce(0, _spread(i, y), y, "amax", include_self=False),
        *(_NODES, _TARGETS, _EDGES),
    ),
    "scatter_reduce, mean": _case(
        lambda x, i, y: x.scatter_reduce(0, _spread(i, y), y, "mean"), _NODES, _TARGETS, _EDGES
    ),
    "scatter_add, dim 0": _case(
        lambda x, i, y: x.scatter_add(0, i, y), _MATRIX, _below(1024, 1024, 1024), _MATRIX
    ),
    "scatter, dim 1": _case(
        lambda x, i, y: x.scatter(1, i, y), _MATRIX, _below(1024, 1024, 1024), _MATRIX
    ),
    "bincount": _case(torch.bincount, _below(1000, 1_000_000)),
    "histc": _case(lambda x: x.histc(100, -3, 3), _LONG),
}

_GATHERS = {
    "embedding": _case(functional.embedding, _below(50_000, 20_000), _TABLE),
    "embedding_bag": _case(functional.embedding_bag, _below(50_000, 2048, 32), _TABLE),
    "embedding_bag, max": _case(
        lambda i, x: functional.embedding_bag(i, x, mode="max"), _below(50_000, 2048, 32), _TABLE
    ),
    "embedding_bag, offsets": _case(
        lambda i, x, at: functional.embedding_bag(i, x, at, mode="sum"),
        *(_below(50_000, 65_536), _TABLE, lambda: torch.arange(0, 65_536, 20)),
    ),
    "index_select of columns": _case(lambda x, i: x[:, i], _MATRIX, _below(1024, 1024)),
    "gather, dim 0": _case(lambda x, i: x.gather(0, i), _MATRIX, _below(1024, 1024, 1024)),
    "gather, dim 1": _case(lambda x, i: x.gather(1, i), _MATRIX, _below(1024, 1024, 1024)),
    "gather of rows": _case(lambda x, i: x.gather(0, i[:, None].expand(-1, 64)), _NODES, _TARGETS),
    "masked_select": _case(torch.masked_select, _MATRIX, _mask(1024, 1024)),
    "nonzero": _case(torch.nonzero, _mask(1024, 1024)),
    "searchsorted": _case(
        torch.searchsorted, lambda: torch.linspace(-3, 3, 1000), _normal(100_000)
    ),
    "repeat_interleave": _case(torch.repeat_interleave, _below(8, 100_000)),
}

_SORTS = {
    "sort of rows": _case(torch.sort, _distinct(256, 1024)),
    "sort of short rows": _case(torch.sort, _distinct(16_384, 16)),
    "sort of short rows, dynamic": _case(torch.sort, _distinct(16_384, 16), dynamic=True),
    "sort of columns": _case(lambda x: x.sort(0), _distinct(1024, 256)),
    "sort of one row": _case(lambda x: x.sort(descending=True), _distinct(1, 151_936)),
    "sort of one row, dynamic": _case(torch.sort, _distinct(151_936), dynamic=True),
    "sort, f64": _case(torch.sort, _distinct(256, 1024, dtype=float64)),
    "argsort of integers": _case(lambda x: x.argsort(stable=True), _below(10_000, 200_000)),
    "topk of one row": _case(lambda x: x.topk(50), _distinct(1, 151_936)),
    "topk of rows": _case(lambda x: x.topk(50), _distinct(16, 50_257)),
    "topk of experts": _case(lambda x: x.topk(8), _distinct(4096, 64)),
    "topk of neighbours": _case(lambda x: x.topk(20, largest=False), _distinct(1024, 1024)),
    "topk of 1000": _case(lambda x: x.topk(1000), _distinct(2, 200_000)),
    "kthvalue": _case(lambda x: x.kthvalue(300), _distinct(256, 1024)),
    "median of rows": _case(lambda x: x.median(1), _distinct(256, 1024)),
    "median": _case(torch.median, _normal(262_144)),
    "unique": _case(torch.unique, _below(10_000, 200_000)),
}

_SCANS = {
    "cumsum of rows": _case(lambda x: x.cumsum(1), _MATRIX),
    "cumsum of short rows": _case(lambda x: x.cumsum(1), _normal(100_000, 5)),
    "cumsum of columns": _case(lambda x: x.cumsum(0), _MATRIX),
    "cumsum of channels": _case(lambda x: x.cumsum(1), _IMAGES),
    "cumsum of one row": _case(lambda x: x.cumsum(0), _LONG),
    "cumsum of integers": _case(lambda x: x.cumsum(1), _below(2, 64, 8192)),
    "cumsum, dynamic": _case(lambda x: x.cumsum(1), _MATRIX, dynamic=True),
    "cumprod": _case(lambda x: (1 + x / 100).cumprod(1), _MATRIX),
    "cummax": _case(lambda x: x.cummax(1), _MATRIX),
    "logcumsumexp": _case(lambda x: x.logcumsumexp(1), _normal(256, 1024)),
}


def _power(size: int, hop: int) -> Callable[[Tensor], Tensor]:
    window = torch.hann_window(size)
    return lambda x: torch.stft(x, size, hop, window=window, return_complex=True).abs() ** 2


_FOURIER = {
    "stft of 400": _case(_power(400, 160), _normal(480_000)),
    "stft of 1024": _case(_power(1024, 256), _normal(4, 65_536)),
    "stft, dynamic": _case(_power(512, 160), _normal(2, 160_000), dynamic=True),
    "rfft": _case(fft.rfft, _MATRIX),
    "irfft": _case(fft.irfft, _normal(1024, 513, dtype=complex64)),
    "fft": _case(fft.fft, _COMPLEX),
    "fft, c128": _case(fft.fft, _normal(256, 1024, dtype=torch.complex128)),
    "fft of one row": _case(fft.fft, _normal(262_144, dtype=complex64)),
    "fft of a prime": _case(fft.fft, _normal(128, 1009, dtype=complex64)),
    "fft, dynamic": _case(fft.fft, _COMPLEX, dynamic=True),
    "rfft2": _case(fft.rfft2, _IMAGES),
    "convolution": _case(
        lambda x, y: fft.irfft(fft.rfft(x, 4096) * fft.rfft(y, 4096)), *[_normal(128, 2048)] * 2
    ),
}

_COMPLEX_NUMBERS = {
    "mul": _case(torch.mul, _COMPLEX, _COMPLEX),
    "div": _case(torch.div, _COMPLEX, _COMPLEX),
    "abs": _case(torch.abs, _COMPLEX),
    "angle": _case(torch.angle, _COMPLEX),
    "exp": _case(torch.exp, _COMPLEX),
    "polar": _case(torch.polar, _positive(512, 1024), _normal(512, 1024)),
    "sum": _case(lambda x: x.sum(1), _COMPLEX),
    "rotary embedding": _case(
        lambda x, turn: torch.view_as_real(torch.view_as_complex(x) * turn),
        *(_normal(512, 32, 32, 2), _normal(512, 1, 32, dtype=complex64)),
    ),
    "matmul": _case(torch.matmul, *[_normal(256, 256, dtype=complex64)] * 2),
}

_REDUCTIONS = {
    "sum": _case(torch.sum, _MATRIX),
    "sum of a prime": _case(torch.sum, _LONG),
    "sum, dynamic": _case(torch.sum, _MATRIX, dynamic=True),
    "sum, bf16": _case(torch.sum, _normal(1024, 1024, dtype=bfloat16)),
    "sum of columns": _case(lambda x: x.sum(0), _MATRIX),
    "sum of columns, dynamic": _case(lambda x: x.sum(0), _MATRIX, dynamic=True),
    "sum of few columns": _case(lambda x: x.sum(0), _normal(131_072, 8)),
    "sum of short rows": _case(lambda x: x.sum(1), _normal(262_144, 3)),
    "sum for each channel": _case(lambda x: x.sum((0, 2, 3)), _IMAGES),
    "amax, dynamic": _case(torch.amax, _MATRIX, dynamic=True),
    "var": _case(torch.var, _LONG),
    "norm": _case(torch.linalg.vector_norm, _LONG),
    "any": _case(torch.any, lambda: torch.zeros(4_000_037, dtype=torch.bool)),
    "argmax": _case(torch.argmax, _LONG),
    "argmax of rows": _case(lambda x: x.argmax(1), _normal(16, 50_257)),
    "argmax of channels": _case(lambda x: x.argmax(1), _IMAGES),
    "max of short rows": _case(lambda x: x.max(1), _normal(131_072, 8)),
    "logsumexp": _case(lambda x: x.logsumexp(0), _LONG),
    "softmax of one row": _case(lambda x: x.softmax(0), _normal(151_936)),
    "softmax of columns": _case(lambda x: x.softmax(0), _MATRIX),
    "cdist": _case(lambda x, y: torch.cdist(x, y, 1), *[_normal(512, 64)] * 2),
}

_UNARY = (
    "acos asin asinh atan atanh cosh digamma erfc erfinv exp2 i0 lgamma log10 log2 logit round "
    "rsqrt sinc sinh tan"
)
_UNIT, _UNIT_F64 = _positive(512, 512), _positive(512, 512, dtype=float64)
_MATH = {
    **{name: _case(getattr(torch, name), _UNIT) for name in _UNARY.split()},
    **{
        f"{name}, f64": _case(getattr(torch, name), _UNIT_F64)
        for name in ("exp", "log", "sin", "tanh", "erf", "sigmoid")
    },
    "acosh": _case(lambda x: (x + 1).acosh(), _UNIT),
    "ndtri": _case(special.ndtri, _UNIT),
    "pow of a number": _case(lambda x: x**0.3, _UNIT),
    **{
        name: _case(getattr(torch, name), _UNIT, _UNIT)
        for name in ("pow", "atan2", "hypot", "fmod", "remainder", "floor_divide", "logaddexp")
    },
    "remainder of integers": _case(lambda x, y: x % (y + 1), *[_below(1000, 512, 512)] * 2),
    "mish": _case(functional.mish, _UNIT),
}


def _padded(mode: str, *amounts: int) -> Callable[[Tensor], Tensor]:
    return lambda x: functional.pad(x, amounts, mode)


_MOVES = {
    **{
        f"pad, {mode}": _case(_padded(mode, 3, 3, 3, 3), _IMAGES)
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "pad, reflect, 1-d": _case(_padded("reflect", 200, 200), _normal(1, 2, 480_000)),
    "pad, reflect, dynamic": _case(_padded("reflect", 1, 1, 1, 1), _IMAGES, dynamic=True),
    "flip": _case(lambda x: x.flip(1), _MATRIX),
    "roll": _case(lambda x: x.roll((3, 3), (2, 3)), _IMAGES),
    "transpose": _case(lambda x: x.T.contiguous(), _MATRIX),
    "transpose, bf16": _case(lambda x: x.T.contiguous(), _normal(1024, 1024, dtype=bfloat16)),
    "every other": _case(lambda x: x[:, ::2] + x[:, 1::2], _MATRIX),
    "interleave": _case(lambda x, y: torch.stack([x, y], -1), _MATRIX, _MATRIX),
    "stack of 500": _case(lambda *xs: torch.stack(xs), *[_normal(32, 64)] * 500),
    "repeat_interleave": _case(lambda x: x.repeat_interleave(2, 1), _MATRIX),
    "pixel_shuffle": _case(lambda x: functional.pixel_shuffle(x, 2), _IMAGES),
    "unfold": _case(lambda x: functional.unfold(x, 3), _normal(1, 32, 96, 96)),
    "fold": _case(lambda x: functional.fold(x, (96, 96), 3), _normal(1, 288, 94 * 94)),
    "tril": _case(torch.tril, _MATRIX),
    "one_hot": _case(lambda x: functional.one_hot(x, 100), _below(100, 10_000)),
    "grid_sample": _case(
        lambda x, at: functional.grid_sample(x, at, align_corners=False),
        *(_IMAGES, _positive(4, 64, 64, 2)),
    ),
}


def _depthwise(x: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    convolve = functional.conv1d if x.dim() == 3 else functional.conv2d
    return convolve(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))


_CONVOLUTIONS = {
    "depthwise": _case(_depthwise, _IMAGES, _normal(32, 1, 3, 3)),
    "depthwise, strided": _case(partial(_depthwise, stride=2), _IMAGES, _normal(32, 1, 3, 3)),
    "depthwise, 1-d": _case(_depthwise, _normal(4, 256, 1000), _normal(256, 1, 7)),
}


def _definite(*shape: int) -> Maker:
    def make() -> Tensor:
        root = torch.randn(shape)
        return root @ root.mT + shape[-1] * torch.eye(shape[-1])

    return make


_FACTORISATIONS = {
    "cholesky": _case(torch.linalg.cholesky, _definite(256, 256)),
    "solve": _case(torch.linalg.solve, _definite(256, 256), _normal(256, 256)),
    "solve, dynamic": _case(
        torch.linalg.solve, _definite(250, 250), _normal(250, 30), dynamic=True
    ),
    "solve of a vector": _case(torch.linalg.solve, _definite(1000, 1000), _normal(1000)),
    "solve_triangular": _case(
        partial(torch.linalg.solve_triangular, upper=True), _definite(512, 512), _normal(512, 512)
    ),
    "cholesky of a batch": _case(torch.linalg.cholesky, _definite(64, 48, 48)),
    "inv": _case(torch.linalg.inv, _definite(512, 512)),
    "slogdet": _case(torch.linalg.slogdet, _normal(256, 256)),
    "qr": _case(torch.linalg.qr, _normal(512, 256)),
    "inv of a batch": _case(torch.linalg.inv, _definite(4096, 4, 4)),
}

FAMILIES = {
    "scatter": _SCATTERS,
    "gather": _GATHERS,
    "sort": _SORTS,
    "scan": _SCANS,
    "fft": _FOURIER,
    "complex": _COMPLEX_NUMBERS,
    "reduction": _REDUCTIONS,
    "math": _MATH,
    "movement": _MOVES,
    "convolution": _CONVOLUTIONS,
    "linalg": _FACTORISATIONS,
}
