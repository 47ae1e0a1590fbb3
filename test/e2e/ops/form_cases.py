"""Calls of ops in torch-mlir's dialect that no OpInfo sample and no decomposition test makes."""

import torch
from torch import tensor

from op_calls import aten, chances, f, prims

X, CUBE, IMAGE, KERNEL = f(3, 4), f(2, 3, 4), f(2, 4, 6, 5), f(6, 2, 3, 2)
BITS = torch.arange(12).view(3, 4)
ROWS = tensor([2, 0])
WINDOW = [2, 1], [1, 0], [1, 2], False, [0, 0], 2
CHANNELS = f(4), f(4), chances(4), f(4), chances(4)

CALLS = [
    aten._convolution(IMAGE, KERNEL, f(6), *WINDOW, False, False, True, True),
    aten._convolution.deprecated(IMAGE, KERNEL, None, *WINDOW, False, False, True),
    aten.native_batch_norm_backward(IMAGE, IMAGE, *CHANNELS, True, 1e-5, [True] * 3),
    aten.upsample_bilinear2d(IMAGE, [9, 4], False),
    aten.upsample_bilinear2d(IMAGE, [12, 10], False, 2.0, 2.0),
    aten.upsample_nearest1d(CUBE, [6], 1.5),
    aten.upsample_nearest2d(IMAGE, [9, 4]),
    aten.slice_scatter(X, f(3, 2), -1, 1, 4, 2),
    aten.slice_copy.Tensor(CUBE, -2, -2, 9),
    aten.select_copy.int(CUBE, 1, -1),
    aten.split_copy.Tensor(X, 3, 1),
    aten.view(CUBE, [4, -1]),
    aten.expand(f(3, 1), [2, -1, 4]),
    aten.resize(X, [2, 5]),
    aten.roll(X, [1, 2], [1, 1]),
    aten.copy(X, f(4)),
    aten.einsum("ij->j", [(BITS + 200).byte()]),
    aten.masked_fill.Scalar(BITS > 8, BITS < 2, 10),
    aten.size.int(CUBE, -2),
    aten._index_put_impl(X, [ROWS], f(2, 4), True, False),
    aten.bincount(ROWS, None, 5),
    aten.tril_indices(4, 3, -1),
    aten.triu_indices(3, 4, 1),
    aten.bitwise_and.Scalar(BITS, 6),
    aten.fmod.Scalar(X, 0.75),
    aten.div.Scalar_mode(X, 0.3, rounding_mode="floor"),
    aten.clamp_max(X, 0.5),
    aten.norm.Scalar(X, 3),
    aten.uniform(X, -1.0, 2.0),
    aten.bernoulli.p(X, 0.25),
    aten.normal_functional(X, 1.0, 2.0),
    aten._int_mm(BITS.char(), BITS.char().t().contiguous()),
    prims.convert_element_type(X, torch.float64),
    prims.squeeze(f(3, 1, 4), [1]),
]
