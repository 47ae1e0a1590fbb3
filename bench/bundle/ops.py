"""The bundle's sample of ops. A function's parameters name its inputs, from the table below."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fft, linalg, special
from torch.nn import functional as F

Ops = dict[str, Callable[..., Any]]

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
I32, I64, U8, C64 = torch.int32, torch.int64, torch.uint8, torch.complex64
_SHAPE = 11, 37
_EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 41.0, 100.0, -100.0, 1e-4, 3e4]
_EDGES += [torch.inf, -torch.inf, torch.nan]


def _distinct(*shape: int) -> Tensor:
    """Without ties, among which eager's order is not defined."""
    return torch.randperm(torch.Size(shape).numel()).view(shape).float()


# These get the dtype of their batch.
_VALUES: dict[str, Callable[[], Tensor]] = {
    "x": lambda: 3 * torch.randn(_SHAPE),
    "y": lambda: 3 * torch.randn(_SHAPE),
    "p": lambda: torch.rand(_SHAPE) * 0.96 + 0.02,
    "n": lambda: torch.randint(1, 100, _SHAPE).float(),
    "edges": lambda: torch.cat([torch.tensor(_EDGES), 3 * torch.randn(385)]),
    "row": lambda: torch.randn(_SHAPE[1]),
    "wide": lambda: torch.randn(3, 1100),
    "long": lambda: torch.randn(20_003),
    "order": lambda: _distinct(3, 600),
    "image": lambda: torch.randn(2, 4, 9, 10),
    "filters": lambda: torch.randn(4, 4, 3, 3),
    "heads": lambda: torch.randn(1, 2, 45, 16),
    "square": lambda: torch.randn(2, 9, 9) + 6 * torch.eye(9),
}
_FIXED: dict[str, Callable[[], Tensor]] = {
    "rows": lambda: torch.randint(_SHAPE[0], (_SHAPE[0],)),
    "columns": lambda: torch.randint(_SHAPE[1], _SHAPE),
    "mask": lambda: torch.rand(_SHAPE) < 0.5,
}


def _named(space: Any, names: str, make: Callable[[Any], Callable[..., Any]]) -> Ops:
    return {name: make(getattr(space, name)) for name in names.split()}


_UNARY = "abs neg sign ceil floor round trunc frac exp exp2 expm1 log log2 log10 log1p sqrt rsqrt "
_UNARY += "reciprocal sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid square isnan isinf"
_ACTIVATIONS = "relu relu6 gelu silu mish elu selu leaky_relu hardtanh hardsigmoid hardswish "
_ACTIVATIONS += "softplus softsign logsigmoid tanhshrink hardshrink"
_BINARY = "add sub mul maximum minimum eq lt ge logical_and logical_xor"

_POINTWISE: Ops = {
    **_named(torch, _UNARY, lambda f: lambda edges: f(edges)),
    **_named(F, _ACTIVATIONS, lambda f: lambda x: f(x)),
    **_named(torch, "asin acos atanh erfinv logit lgamma digamma", lambda f: lambda p: f(p)),
    **_named(
        torch, f"{_BINARY} div atan2 hypot copysign logaddexp", lambda f: lambda x, y: f(x, y)
    ),
    **_named(torch, "fmod remainder floor_divide", lambda f: lambda n: f(n * n.flip(0), n)),
    "pow": lambda p, y: p**y,
    "clamp": lambda x, row: x.clamp(-1, 2) + row,
    "where": lambda mask, x, y: torch.where(mask, x, y),
    "nan_to_num": lambda edges: edges.nan_to_num(),
    "casts": lambda x: (x.half(), x.bfloat16(), x.int(), x.bool()),
}
_SPECIAL: Ops = {
    **_named(special, "i0 i1 i0e ndtr log_ndtr erfcx sinc", lambda f: lambda x: f(x)),
    **_named(special, "ndtri entr", lambda f: lambda p: f(p)),
    **_named(torch, "exp log sin tanh erf sqrt", lambda f: lambda p: f(p * 50)),
}
_INTEGERS: Ops = {
    **_named(torch, f"{_BINARY} bitwise_and bitwise_xor", lambda f: lambda x, n: f(x, n)),
    **_named(torch, "floor_divide remainder fmod div", lambda f: lambda x, n: f(x * 9, n)),
    "shifts": lambda n: (n << n % 5, n >> n % 5),
    "reductions": lambda n: (n.sum(), n.sum(0), n.amax(1), n.cumsum(1)),
    "matmul": lambda n: n @ n.T,
}
_REDUCTIONS: Ops = {
    **_named(torch, "sum mean amax amin var logsumexp", lambda f: lambda wide: f(wide, -1)),
    "sum of columns": lambda x: x.sum(0),
    "sum of all": lambda long: (long.sum(), long.max()),
    "sum of planes": lambda image: image.sum((0, 2, 3)),
    "prod": lambda p: (p + 0.5).prod(0),
    "argmax": lambda wide: (wide.argmax(-1), wide.argmin(0)[:99]),
    "any and all": lambda mask: (mask.any(0), mask.all(1), mask.count_nonzero()),
    "vector_norm": lambda wide: linalg.vector_norm(wide, dim=-1),
    "softmax": lambda x: (x.softmax(-1), x.softmax(0)),
    "long softmax": lambda wide: wide.log_softmax(-1)[:, ::7],
    "layer_norm": lambda x, row: F.layer_norm(x, row.shape, row, row),
    "rms_norm": lambda x, row: F.rms_norm(x, row.shape, row, 1e-5),
    "group_norm": lambda image: F.group_norm(image, 2),
    "cross_entropy": lambda x, rows: F.cross_entropy(x, rows),
    "cumsum": lambda x: (x.cumsum(-1), x.cumsum(0)),
    "logcumsumexp": lambda x: x.logcumsumexp(-1),
}
_SHAPES: Ops = {
    "transpose": lambda x: x.T,
    "permute": lambda image: image.permute(0, 2, 3, 1),
    "cat": lambda x, y: torch.cat([x[:3], y[::2]]),
    "roll and flip": lambda x: x.roll(5, 1).flip(0),
    "pad": lambda image: F.pad(image[:1], (2, 1, 1, 2), "reflect"),
    "tril": lambda x: x.tril(2),
    "unfold": lambda image: F.unfold(image[:1, :2], 3, stride=2),
    "gather": lambda x, columns: x.gather(1, columns),
    "embedding": lambda x, rows: F.embedding(rows, x),
    "index": lambda x, rows, columns: x[rows[:, None], columns],
    "scatter_add": lambda n, columns: n.scatter_add(1, columns, n % 3),
    "index_add": lambda n, rows: n.index_add(0, rows, n % 3),
    "scatter_reduce": lambda x, y, columns: x.scatter_reduce(1, columns, y, "amax"),
    "masked_fill": lambda x, mask: x.masked_fill(mask, 7),
    "masked_select": lambda x, mask: x[mask],
    "nonzero": lambda mask: mask.nonzero(),
}
_SORTS: Ops = {
    "sort": lambda order: order.sort(-1),
    "topk": lambda order: order.topk(9),
    "median": lambda order: order.median(-1),
    "cummax": lambda order: order[:1].cummax(-1),
    "searchsorted": lambda order: torch.searchsorted(order[0].sort().values, order[1]),
    "long cumsum": lambda long: long.cumsum(0)[::50],
}
_LAYERS: Ops = {
    "mm": lambda x, y: (x @ y.T, x.T[:9] @ y),
    "gemv": lambda wide: wide[:1] @ wide.T,
    "bmm": lambda heads: heads[..., :20, :].mT @ heads[..., 20:40, :],
    "addmm": lambda x, y, row: F.linear(x.T[:5], y.T, row).relu(),
    "attention": lambda heads: F.scaled_dot_product_attention(heads, heads.flip(2), heads),
    "conv2d": lambda image, filters: F.conv2d(image, filters, padding=1),
    "strided conv2d": lambda image, filters: F.conv2d(image, filters, stride=2, dilation=2),
    "depthwise conv2d": lambda image, filters: F.conv2d(image, filters[:, :1], groups=4),
    "conv_transpose2d": lambda image, filters: F.conv_transpose2d(
        image[:1], filters[:, :1], stride=2
    ),
    "max_pool2d": lambda image: F.max_pool2d(image, 3, 2, 1),
    "avg_pool2d": lambda image: (F.avg_pool2d(image, 2), F.adaptive_avg_pool2d(image, 3)),
    "interpolate": lambda image: F.interpolate(image[:1], (13, 7), mode="bilinear"),
}
_SOLVERS: Ops = {
    "inv": lambda square: linalg.inv(square),
    "det": lambda square: linalg.det(square),
    "cholesky": lambda square: linalg.cholesky(square @ square.mT),
    "solve_triangular": lambda square: linalg.solve_triangular(square, square.mT, upper=True),
    "rfft": lambda image: fft.rfft(image),
}
_COMPLEX: Ops = {
    **_named(torch, "abs exp sqrt log tanh", lambda f: lambda p: f(p * (1 + 2j))),
    "div": lambda x, p: (x + 1j) / (p - 2j),
    "fft": lambda x: fft.fft(x[:, :32]),
    "matmul": lambda x: (x * 1j) @ (x + 1j).T,
}

_FAMILIES: dict[str, tuple[Ops, *tuple[torch.dtype, ...]]] = {
    "reductions": (_REDUCTIONS, F32, F16, BF16),
    "layers": (_LAYERS, F32, F16, BF16),
    "pointwise": (_POINTWISE, F32, F16),
    "shapes": (_SHAPES, F32, BF16),
    "sorts": (_SORTS, F32),
    "integers": (_INTEGERS, I32, I64),
    "special": (_SPECIAL, F32, F64),
    "solvers": (_SOLVERS, F32),
    "complex": (_COMPLEX, C64),
}
_BATCH_OPS = 24  # in one program, and so in one process


class Batch(NamedTuple):
    ops: Ops
    dtype: torch.dtype

    def inputs(self) -> dict[str, Tensor]:
        names = dict.fromkeys(
            x for op in self.ops.values() for x in inspect.signature(op).parameters
        )
        return {x: _FIXED[x]() if x in _FIXED else _VALUES[x]().to(self.dtype) for x in names}

    def apply(self, inputs: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Each result, with the name of its op."""
        for name, op in self.ops.items():
            results = op(*(inputs[x] for x in inspect.signature(op).parameters))
            for result in results if isinstance(results, tuple) else [results]:
                yield name, result.clone(memory_format=torch.contiguous_format)


def _batches() -> Iterator[tuple[str, Batch]]:
    for family, (ops, *dtypes) in _FAMILIES.items():
        items = list(ops.items())
        starts = range(0, len(items), _BATCH_OPS)
        for dtype, (number, start) in itertools.product(dtypes, enumerate(starts, 1)):
            name = f"{family}_{str(dtype).removeprefix('torch.')}"
            part = dict(items[start : start + _BATCH_OPS])
            yield name + f"_{number}" * (len(starts) > 1), Batch(part, dtype)


BATCHES = dict(_batches())
