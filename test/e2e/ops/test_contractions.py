"""Matrix products, convolutions and attention agree with eager."""

import math

import pytest
import torch
import torch.nn.functional as F

import tallow
from harness import check
from lowerings import FLOATS, check_cases, for_dtypes, sample

EQUATIONS = ("bmk,bkn->bmn", "...mk, ...kn", "amk,bkn->nbam", "bmk,bkn->kmn", "Bmk,akn")

PRODUCTS = {
    "vectors": lambda x, y: (x[0, 0] @ y[0, :, 0], x[0, 0].dot(y[0, :, 0]), x[0].mv(y[0, :, 0])),
    "vector_and_batch": lambda x, y: (x @ y[0, :, 0], x[0, 0] @ y),
    "matrices": lambda x, y: (x[0].mm(y[0]), x @ y[0], x[0] @ y),
    "batches": lambda x, y: (x.bmm(y), x[:1] @ y, x[:, None] @ y),
    "addmv": lambda x, y: x[0].sum(1, dtype=x.dtype).addmv(x[0], y[0, :, 0], beta=2),
    "addmm": lambda x, y: y[0].sum(0, dtype=x.dtype).addmm(x[0], y[0], alpha=3),
    "baddbmm": lambda x, y: x.new_ones(()).baddbmm(x, y, beta=3, alpha=2),
    "linear": lambda x, y: (F.linear(x, y[0].t(), y[0, 0]), F.linear(x[0, 0], x[1])),
    "einsum": lambda x, y: [torch.einsum(equation, x, y) for equation in EQUATIONS],
    "einsum_chain": lambda x, y: torch.einsum("bmk,bkn,bjn->jm", x, y, y),
    "einsum_alone": lambda x, y: torch.einsum("...ii->i...", x @ x.mT),
    "einsum_sums": lambda x, y: (torch.einsum("ijk->ki", x), torch.einsum("ijk,k->k", x, x[0, 0])),
}


def factors(batch, m, k, n, dtype=torch.float32):
    return sample(batch, m, k, dtype=dtype), sample(batch, k, n, dtype=dtype)


@for_dtypes(torch.uint8, torch.int64, *FLOATS, torch.complex64)
def test_products(dtype):
    check_cases(PRODUCTS, *factors(2, 3, 5, 4, dtype))


def test_products_with_dynamic_sizes():
    check_cases(PRODUCTS, *factors(2, 3, 5, 4), others=factors(3, 7, 18, 33))


@pytest.mark.parametrize("sizes", [(2, 3, 0, 4), (2, 0, 5, 4), (0, 3, 5, 4), (2, 1, 1, 1)], ids=str)
def test_degenerate_products(sizes):
    check_cases(PRODUCTS, *factors(*sizes))


def test_a_beta_of_zero_ignores_nan():
    check(lambda c, x: c.addmm(x, x, beta=0), torch.full((3, 3), math.nan), sample(3, 3))


def convolutions(dims):
    plain, transposed = (getattr(F, f"{name}{dims}d") for name in ("conv", "conv_transpose"))
    return {
        "plain": lambda x, w, b: plain(x, w, b),
        "unbatched": lambda x, w, b: plain(x[0], w, b, padding="valid"),
        "strided": lambda x, w, b: plain(x, w, None, stride=2, padding=2, dilation=2),
        "same": lambda x, w, b: plain(x, w[..., :2], b, padding="same"),
        "grouped": lambda x, w, b: plain(x, w[:, :2], b, stride=2, groups=2),
        "depthwise": lambda x, w, b: plain(x, w[:, :1], b, padding=1, groups=4),
        "transposed": lambda x, w, b: transposed(x, w, b, 2, 1, output_padding=1),
        "phases": lambda x, w, b: transposed(x, w[:, :2], b, 3, 1, output_padding=2, groups=2),
        "some_phases": lambda x, w, b: transposed(x, w[..., :2], b, 2),
        "mixed_strides": lambda x, w, b: transposed(x, w[:, :1], b, (3, 2, 1)[:dims], groups=4),
        "cropped": lambda x, w, b: transposed(x, w[:, :2], b, 3, 5, groups=2, dilation=2),
    }


def images(batch, side, dims, dtype=torch.float32):
    shapes = (batch, 4, *[side] * dims), (4, 4, *[3] * dims), (4,)
    return tuple(sample(*shape, dtype=dtype) for shape in shapes)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
class TestConvolutions:
    @pytest.mark.parametrize("dims", [1, 2, 3])
    def test_each_rank(self, dims):
        check_cases(convolutions(dims), *images(2, 5, dims))

    @for_dtypes(torch.int64, torch.bfloat16, torch.float64)
    def test_dtypes(self, dtype):
        check_cases(convolutions(2), *images(2, 5, 2, dtype))

    def test_dynamic_sizes(self):
        check_cases(convolutions(2), *images(2, 7, 2), others=images(3, 18, 2))

    def test_an_infinity_stays_within_its_window(self):
        x, w, b = images(1, 5, 2)
        x[0, 0, 2, 2] = math.inf
        check_cases(convolutions(2), x, w, b)

    def test_empty_batch(self):
        check_cases(convolutions(2), *images(0, 5, 2))


attend = F.scaled_dot_product_attention
flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu

ATTENTION = {
    "plain": lambda q, k, m: attend(q, k, -k),
    "causal": lambda q, k, m: attend(q, k, k, is_causal=True, scale=0.3),
    "bool_mask": lambda q, k, m: attend(q, k, k, m > 0),
    "float_mask": lambda q, k, m: attend(q, k, k[..., :3], m),
    "grouped": lambda q, k, m: attend(q, k[:, :2], k[:, 2:], m, enable_gqa=True),
    "shared_keys": lambda q, k, m: attend(q, k[:, :1], k[:, :1]),
    "matrices": lambda q, k, m: attend(q[0, 0], k[0, 0], k[0, 1]),
    "flash": lambda q, k, m: flash(q, k, k, attn_mask=m),
}


def sequences(batch, queries, keys, dtype=torch.float32):
    mask = sample(queries, keys, dtype=dtype)
    mask[1] = -math.inf
    return sample(batch, 4, queries, 8, dtype=dtype), sample(batch, 4, keys, 8, dtype=dtype), mask


@for_dtypes(*FLOATS)
def test_attention(dtype):
    check_cases(ATTENTION, *sequences(2, 3, 5, dtype))


def test_attention_drops_weights_and_scales_the_rest(each_target):
    query, keys = torch.zeros(1, 64, 4), torch.zeros(1, 32, 4)
    args = query, keys, torch.eye(32)[None]
    weights = tallow.compile(lambda *args: attend(*args, dropout_p=0.75), args)(*args)
    assert weights.unique().tolist() == [0, 4 / 32]
    assert 0.2 < (weights > 0).float().mean() < 0.3


def test_attention_with_dynamic_sizes():
    check_cases(ATTENTION, *sequences(2, 3, 5), others=sequences(3, 19, 7))
