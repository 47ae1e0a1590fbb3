"""The shapes and dtypes of the results of the torch ops that the ONNX ops use.

PyTorch's own rules need an example of each dynamic size, so they serve only for the ops without a
row here, whose sizes must then be static. The compiler checks every answer as it lowers the op.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tallow._onnx.trace.broadcasting import broadcast, broadcast_size
from tallow._onnx.trace.sizes import (
    NotConstant,
    Size,
    at_least,
    ceil_divide,
    exact_quotient,
    is_static,
    product,
    size_max,
)
from tallow._quantized_ops import dequantize
from tallow._torch import OpOverload, pytree
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten, op_name

END = 2**63 - 1  # of a slice that runs to the end


class Type(NamedTuple):
    shape: Sequence[Any]  # None for a size that only the result itself can tell
    dtype: torch.dtype


def _unify(x: Any, y: Any) -> Any:
    """Two sizes that must be equal. If they may differ, the compiled code checks."""
    if isinstance(x, int) and isinstance(y, int) and x != y:
        raise CompileError(f"the sizes {x} and {y} do not match")
    return y if isinstance(y, int) else x


def _one_dtype(tensors: Sequence[Any]) -> torch.dtype:
    """ONNX promotes nothing."""
    dtypes: list[torch.dtype] = list(dict.fromkeys(x.dtype for x in tensors))
    if len(dtypes) > 1:
        raise CompileError(f"its operands differ in dtype: {dtypes[0]} and {dtypes[1]}")
    return dtypes[0]


def _resized(x: Any, dim: int, *sizes: Any) -> Type:
    dim %= len(x.shape)
    return Type([*x.shape[:dim], *sizes, *x.shape[dim + 1 :]], x.dtype)


def _pointwise(op: OpOverload, *args: Any, **_: Any) -> Type:
    tensors = [x for x in args if hasattr(x, "shape")]
    dtype = _one_dtype(tensors[1:] if op is aten.where.self else tensors)
    shape = broadcast(*(x.shape for x in tensors))
    return Type(shape, torch.bool if op.overloadpacket in _TESTS else dtype)


def _like(x: Any, *_: Any, dtype: torch.dtype | None = None, **__: Any) -> Type:
    return Type(x.shape, dtype or x.dtype)


def _created(shape: Sequence[Size], *_: Any, dtype: torch.dtype) -> Type:
    return Type(shape, dtype)


def _reduced(x: Any, dims: Any, keepdim: bool, *, dtype: torch.dtype | None = None) -> Type:
    dims = [dims] if isinstance(dims, int) else dims
    kept = [(i, size) for i, size in enumerate(x.shape) if keepdim or i not in dims]
    return Type([1 if i in dims else size for i, size in kept], dtype or x.dtype)


def _reshaped(x: Any, shape: Sequence[Size]) -> Type:
    count, known = product(x.shape), product(size for size in shape if size != -1)
    if -1 not in shape:
        _unify(count, known)
    return Type([exact_quotient(count, known) if size == -1 else size for size in shape], x.dtype)


def _position(bound: Size, size: Size) -> Size | None:
    """A slice's bound from 0 to `size`, if it is known how Python would clamp it."""
    if isinstance(bound, int) and abs(bound) > 2**56:  # No tensor is as long.
        return size if bound > 0 else 0
    if at_least(bound, 0):
        return bound if at_least(size, bound) else size if at_least(bound, size) else None
    if at_least(-1, bound):
        return size + bound if at_least(size, -bound) else 0 if at_least(-bound, size) else None
    return None


def _sliced(x: Any, dim: int, start: Size, end: Size, step: int) -> Type:
    first, last = _position(start, x.shape[dim]), _position(end, x.shape[dim])
    if first is not None and last is not None:
        return _resized(x, dim, ceil_divide(size_max(last - first, 0), step))
    # A single row keeps a static size, for it may be broadcast.
    is_single = (start, end) == (-1, END) or (end - start == 1 and end != 0)
    return _resized(x, dim, 1 if is_single else None)


def _joined(tensors: Sequence[Any], dim: int) -> Type:
    dims = enumerate(zip(*(x.shape for x in tensors), strict=True))
    shape = [sum(sizes) if i == dim else functools.reduce(_unify, sizes) for i, sizes in dims]
    return Type(shape, _one_dtype(tensors))


def _padded(x: Any, pads: Sequence[Size], *_: Any) -> Type:
    added = [a + b for a, b in zip(pads[::2], pads[1::2], strict=True)]
    added += [0] * (len(x.shape) - len(added))
    return Type([size + extra for size, extra in zip(x.shape, added[::-1], strict=True)], x.dtype)


def _indexed(x: Any, indices: Sequence[Any]) -> Type:
    """The tensors among the indices are neighbours."""
    given = [index.shape for index in indices if index is not None]
    first = len(indices) - len(given)
    return Type([*x.shape[:first], *broadcast(*given), *x.shape[len(indices) :]], x.dtype)


def _product(x: Any, y: Any) -> Type:
    _unify(x.shape[-1], y.shape[-min(2, len(y.shape))])
    columns = y.shape[-1:] if len(y.shape) > 1 else ()
    return Type([*broadcast(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns], x.dtype)


def _einsum(equation: str, tensors: Sequence[Any]) -> Type:
    """The equation has an arrow, and no ellipsis."""
    terms, result = equation.split("->")
    sizes: dict[str, list[Size]] = {}
    for term, x in zip(terms.split(","), tensors, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            sizes.setdefault(letter, []).append(size)
    common = {letter: broadcast_size(each) for letter, each in sizes.items()}
    return Type([common[letter] for letter in result], tensors[0].dtype)


def _attended(q: Any, k: Any, v: Any, mask: Any, *_: Any, **__: Any) -> Type:
    if mask is not None:
        broadcast([*q.shape[:-1], k.shape[-2]], mask.shape)
    return _resized(q, -1, v.shape[-1])


def _windows(sizes: Sequence[Size], *settings: Sequence[int]) -> list[Size]:
    dims = zip(sizes, *settings, strict=True)
    return [(n + 2 * pad - (k - 1) * gap - 1) // step + 1 for n, k, step, pad, gap in dims]


def _convolved(x: Any, w: Any, _bias: Any, *settings: Any) -> Type:
    strides, pads, dilations, is_transposed, extras, groups = settings
    if not is_transposed:
        sizes = _windows(x.shape[2:], w.shape[2:], strides, pads, dilations)
        return Type([x.shape[0], w.shape[0], *sizes], x.dtype)
    dims = zip(x.shape[2:], w.shape[2:], strides, pads, dilations, extras, strict=True)
    sizes = [(n - 1) * step - 2 * pad + (k - 1) * gap + 1 + e for n, k, step, pad, gap, e in dims]
    return Type([x.shape[0], w.shape[1] * groups, *sizes], x.dtype)


def _pooled(x: Any, kernel: Any, strides: Any, pads: Any, *_: Any) -> Type:
    """Without dilation, and rounding down."""
    sizes = _windows(x.shape[2:], kernel, strides, pads, [1] * len(kernel))
    return Type([*x.shape[:2], *sizes], x.dtype)


def _recurrent(x: Any, initial: Any, *settings: Any) -> list[Type]:
    states = initial if isinstance(initial, list) else [initial]
    directions, _, hidden = states[0].shape
    return [Type([*x.shape[:2], directions * hidden], x.dtype), *map(_like, states)]


def _with_indices(values: Type) -> list[Type]:
    return [values, Type(values.shape, torch.int64)]


def _unique(x: Any, dim: int, *_: Any) -> list[Type]:
    return [_resized(x, dim, None), Type([x.shape[dim]], torch.int64), Type([None], torch.int64)]


def _packets(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


_TESTS = _packets("eq ne lt le gt ge isnan isinf logical_and logical_or logical_xor logical_not")
_KEEPING_SHAPE = _packets(
    "_to_copy softmax cumsum cumprod logcumsumexp flip layer_norm rms_norm group_norm "
    "batch_norm scatter scatter_add scatter_reduce index_put select_scatter slice_scatter gelu "
    "leaky_relu elu hardswish softplus mish silu rand_like randn_like _fft_c2c"
)
_RULES: dict[Any, Callable[..., Type | list[Type]]] = {
    **dict.fromkeys(_KEEPING_SHAPE, _like),
    **dict.fromkeys(_packets("full rand randn"), _created),
    **dict.fromkeys(_packets("sum mean amax amin prod logsumexp"), _reduced),
    **dict.fromkeys(_packets("argmax argmin"), functools.partial(_reduced, dtype=torch.int64)),
    **dict.fromkeys(_packets("max_pool2d max_pool3d avg_pool2d avg_pool3d"), _pooled),
    **dict.fromkeys(_packets("lstm gru rnn_tanh rnn_relu"), _recurrent),
    **dict.fromkeys(_packets("constant_pad_nd pad"), _padded),
    **dict.fromkeys(
        _packets("upsample_nearest2d upsample_bilinear2d"),
        lambda x, sizes, *_: Type([*x.shape[:2], *sizes], x.dtype),
    ),
    aten.arange: lambda end, *, dtype: Type([end], dtype),
    aten.scalar_tensor: lambda _, *, dtype: Type([], dtype),
    aten.view: lambda x, dtype: Type(x.shape, dtype),  # between dtypes of one width
    aten.reshape: _reshaped,
    aten.permute: lambda x, dims: Type([x.shape[dim] for dim in dims], x.dtype),
    aten.expand: lambda x, shape: Type(shape, x.dtype),
    aten.select: lambda x, dim, _: _resized(x, dim),
    aten.slice: _sliced,
    aten.cat: _joined,
    aten.unfold: lambda x, dim, size, step: Type(
        [*_resized(x, dim, (x.shape[dim] - size) // step + 1).shape, size], x.dtype
    ),
    aten.index: _indexed,
    aten.gather: lambda x, _, index: Type(index.shape, x.dtype),
    aten.nonzero: lambda x: Type([None, len(x.shape)], torch.int64),
    aten.unique_dim: _unique,
    aten.topk: lambda x, k, dim, *_: _with_indices(_resized(x, dim, k)),
    aten.sort: lambda x, **_: _with_indices(_like(x)),
    aten.matmul: _product,
    aten.linear: lambda x, w, _: _resized(x, -1, w.shape[0]),
    aten._int_mm: lambda x, y: Type([x.shape[0], y.shape[1]], torch.int32),
    aten.einsum: _einsum,
    aten._linalg_det: lambda x: [
        Type(x.shape[:-2], x.dtype),
        _like(x),
        Type(x.shape[:-1], torch.int32),
    ],
    aten.scaled_dot_product_attention: _attended,
    aten.convolution: _convolved,
    aten.grid_sampler: lambda x, grid, *_: Type([*x.shape[:2], *grid.shape[1:-1]], x.dtype),
    aten.complex: lambda x, _: Type(x.shape, x.dtype.to_complex()),
    aten.view_as_real: lambda x: Type([*x.shape, 2], x.dtype.to_real()),
    aten._fft_r2c: lambda x, dims, *_: Type(
        _resized(x, dims[0], x.shape[dims[0]] // 2 + 1).shape, x.dtype.to_complex()
    ),
    aten._fft_c2r: lambda x, dims, _, size: Type(
        _resized(x, dims[0], size).shape, x.dtype.to_real()
    ),
    dequantize.overloadpacket: lambda codes, *others: Type(codes.shape, others[-1]),
}


def infer(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Type | list[Type]:
    """Tensors are whatever has a `shape` and a `dtype`."""
    if op.overloadpacket in _RULES:
        return _RULES[op.overloadpacket](*args, **kwargs)
    if torch.Tag.pointwise in op.tags or op.overloadpacket in _TESTS:
        return _pointwise(op, *args, **kwargs)

    def without_data(x: Any) -> Any:
        if not is_static(getattr(x, "shape", [x])):
            raise NotConstant(f"{op_name(op)} needs sizes that are known while compiling")
        return torch.empty(x.shape, dtype=x.dtype, device="meta") if hasattr(x, "shape") else x

    results = op(*pytree.tree_map(without_data, args), **kwargs)
    return _like(results) if torch.is_tensor(results) else list(map(_like, results))
