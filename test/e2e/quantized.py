"""Products of quantised operands, from codes, so that no rounding can differ from eager's."""

import torch
import torch.nn.functional as F
from torch import nn

from tallow._quantized_ops import dequantize


def codes_of(shape, least, greatest):
    """Both ends of the range are frequent, and fill whole rows."""
    codes = torch.randint(least, greatest + 1, shape)
    codes = torch.where(torch.rand(shape) < 0.2, least, codes)
    if shape[0] > 2:
        codes[0], codes[-1] = least, greatest
    return codes.to(torch.uint8 if least == 0 else torch.int8)


def counts_of(shape, block):
    return [-(-size // step) for size, step in zip(shape, block, strict=True)]


class Weight(nn.Module):
    def __init__(self, shape, block, least, greatest, *, zero_point=False, offset=False):
        super().__init__()
        counts = counts_of(shape, block)
        self.settings = list(block), least, greatest
        self.register_buffer("codes", codes_of(shape, least, greatest))
        self.register_buffer("scale", ((torch.rand(counts) + 0.5) / (greatest - least)).half())
        self.register_buffer("zero", codes_of(counts, least, greatest) if zero_point else None)
        self.register_buffer("offset", torch.randn(counts).half() if offset else None)

    def forward(self, dtype=torch.float32):
        return dequantize(self.codes, self.scale, self.zero, self.offset, *self.settings, dtype)


def activations(codes, block, zero_point=False):
    """The scales and zero points are taken from the codes, so they change with them."""
    firsts = codes[:, ::block]
    scale = (firsts.float().abs() + 64) / 16384
    limits = torch.iinfo(codes.dtype).min, torch.iinfo(codes.dtype).max
    zero = firsts if zero_point else None
    return dequantize(codes, scale, zero, None, [1, block], *limits, torch.float32)


K = 160
# The weight's block along K, its range and its options; the activations' block and zero points.
PRODUCTS = [
    (K, -128, 127, {}, K, False),
    (K, 0, 255, {"zero_point": True}, K, True),
    (K, -8, 7, {"offset": True}, K, True),
    (32, -128, 127, {}, 32, False),
    (32, -8, 7, {}, 32, False),
    (64, -64, 63, {}, K, False),
    (32, 0, 31, {"offset": True}, 64, False),
    (16, -32, 31, {}, 32, False),
    (32, 0, 15, {"zero_point": True}, K, False),
    (80, -4, 3, {}, 80, False),
    (32, 0, 3, {}, 32, True),
    (K, -64, 63, {}, K, False),
    (K, 0, 100, {}, K, False),
]


class Products(nn.Module):
    def __init__(self, products=PRODUCTS, columns=70):
        super().__init__()
        self.products = products
        self.weights = nn.ModuleList(
            Weight((columns, K), (1, block), least, greatest, **options)
            for block, least, greatest, options, *_ in products
        )
        self.register_buffer("integers", codes_of((columns, K), -128, 127))

    def forward(self, codes):
        pairs = zip(self.weights, self.products, strict=True)
        results = [F.linear(activations(codes, *row[4:]), weight()) for weight, row in pairs]
        return *results, torch._int_mm(codes.view(torch.int8), self.integers.t())


def assert_sums_agree(actual, expected):
    """Integers are exact. Eager rounds each of a float sum's K terms, all one way in a full row."""
    for x, y in zip(actual, expected, strict=True):
        error = K * 2**-24 * y.abs().max().item() if y.is_floating_point() else 0
        torch.testing.assert_close(x, y, rtol=0, atol=error)
