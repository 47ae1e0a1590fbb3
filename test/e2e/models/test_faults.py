"""Small programs of the kinds that other tensor compilers have got wrong.

A case gives a function, its arguments and, if it has any, their dynamic shapes.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import check

CASES = []
NAN, INF = math.nan, math.inf


def case(build):
    CASES.append(build)
    return build


def ramp(*shape, dtype=torch.float32):
    """0, 1, 2, ... in the given shape."""
    return torch.arange(math.prod(shape)).reshape(shape).to(dtype)


def mixed(*shape, salt=0):
    """Scrambled multiples of 1/64 in (-2, 2)."""
    i = torch.arange(math.prod(shape)) + 17 * salt
    return ((i * i % 251 * i + 40) % 251 - 125).reshape(shape) / 64


@case
def promote_python_scalar():
    def f(n, flag):
        return n * 0.25, 1.5 - n, n >= 2.5, flag + 3, flag * 0.75

    return f, (torch.tensor([-3, 2, 3, 7]), torch.tensor([False, True, True, False]))


@case
def promote_mean_dtype_argument():
    def f(x):
        return x.mean(-1, dtype=torch.float32), x.mean(dtype=torch.float64)

    return f, (torch.tensor([[2048, 1, 0, 0], [4096, 2, 1, 0]], dtype=torch.float16),)


@case
def promote_uint8_widening():
    def f(acc, zero_point, x):
        return acc - zero_point, x + zero_point

    return f, (
        torch.tensor([5, -5, 300, 0], dtype=torch.int32),
        torch.tensor([127, 129, 230, 255], dtype=torch.uint8),
        mixed(4),
    )


@case
def bool_max_min():
    def f(m):
        return m.max(), m.min(), *m.max(1), *m.min(1)

    return f, (torch.tensor([[0, 0, 1], [1, 0, 1], [0, 0, 0], [1, 1, 1]]).bool(),)


@case
def bool_sum_counts():
    def f(m):
        return m.sum(), m.sum(-1)

    return f, (ramp(2, 400, dtype=torch.int64) % 7 != 0,)


@case
def intdiv_remainder_signs():
    def f(a, b):
        return a % b, a % -4, a.float() % b.float()

    return f, (torch.tensor([-11, 11, -11, 11, -12, 0]), torch.tensor([3, -3, -3, 3, 3, -3]))


@case
def half_long_sum():
    def f(x):
        return x.sum(-1)

    # A float16 running total sticks at 2048 and 1024; the answers are 3072 and 1536.
    return f, (torch.tensor([[1.0], [0.5]], dtype=torch.float16).repeat(1, 3072),)


@case
def half_bf16_matmul_accumulator():
    def f(a, b, v):
        return a @ b, a @ v, v @ v

    # A bfloat16 running total of ones sticks at 256; the answer is 640.
    shapes = (2, 1, 3, 640), (2, 640, 2), (640,)
    return f, tuple(torch.ones(s, dtype=torch.bfloat16) for s in shapes)


@case
def half_addmm_single_rounding():
    def f(bias, a, b):
        return torch.addmm(bias, a, b, alpha=1 / 64, beta=2)

    # The product alone (131072) overflows float16; the scaled result fits.
    h = torch.float16
    return f, (
        torch.tensor([8, -8, 0], dtype=h),
        torch.full((2, 8), 128, dtype=h),
        torch.full((8, 3), 128, dtype=h),
    )


@case
def half_explicit_round_trip():
    def f(x):
        return x.half().float() - x, x.bfloat16().float() - x

    return f, (torch.tensor([2049.0, 4099.0, -1027.25, 70001.0, 257.0]),)


@case
def nan_through_min_max_relu():
    def f(a, b):
        return torch.maximum(a, b), torch.minimum(a, b), a.relu(), a.clamp(-1, 1)

    return f, (torch.tensor([NAN, -2.0, NAN, INF, 0.5]), torch.tensor([3.0, NAN, NAN, -INF, 4.0]))


@case
def nan_logsumexp_large():
    def f(x):
        return x.logsumexp(-1)

    return f, (torch.tensor([[210.0, 209.0, 150.0], [-300.0, -301.0, -INF], [-INF, -INF, -INF]]),)


@case
def empty_cat_rank1_placeholder():
    def f(past, new):
        return torch.cat((past, new), -2)

    return f, (torch.zeros(0), mixed(2, 3, 5))


@case
def empty_slice_assignment():
    def f(x, nothing):
        y = x + 1
        y[40:2] = nothing
        return y

    return f, (mixed(5, 3), torch.zeros(0, 3))


@case
def negative_select():
    def f(x):
        table = torch.tensor([11.0, 23.0, 47.0])
        return x[-1], x.select(-1, -1), x[:, -2] * table.select(-1, -1)

    return f, (ramp(3, 4, 2),)


@case
def negative_index_put():
    def f(x, i, rows):
        return x.index_put((i,), rows)

    return f, (ramp(5, 2), torch.tensor([-2, 1, -5]), -1 - ramp(3, 2))


@case
def view_as_strided_reads_storage():
    def f(x, image):
        y = x + 1
        packed = image.contiguous(memory_format=torch.channels_last)
        return (
            y.t().as_strided((3, 2), (2, 5), 3),
            y[2:].as_strided((2, 3), (1, 2)),
            packed.as_strided((4, 2), (3, 1)),
        )

    return f, (ramp(4, 5), ramp(1, 3, 2, 2))


@case
def view_flip_into_itself():
    def f(x):
        x.copy_(x.flip(-1))
        return x * 2

    return f, (ramp(2, 37),)


@case
def dynamic_broadcast_unit_dim():
    def f(scores, bias):
        return scores + bias.reshape(scores.shape[0], -1, 3, 3)

    # The inferred dimension is 1, and is broadcast over the 5 heads.
    n = Dim("n", min=1, max=64)
    return f, (mixed(2, 5, 3, 3), ramp(2, 9)), ({0: n}, {0: n})


@case
def dynamic_derived_dim():
    def f(x):
        return x * 3, x.reshape(-1, 3).sum(1)

    return f, (mixed(12),), ({0: 3 * Dim("k", min=2, max=64)},)


@case
def pool_avg_ceil_divisor():
    def f(x):
        return tuple(
            F.avg_pool2d(x, (3, 4), (2, 3), 1, ceil_mode=True, count_include_pad=counted)
            for counted in (True, False)
        )

    return f, (ramp(1, 2, 6, 9) + 1,)


@case
def conv_transposed_grouped():
    def f(x, w, b):
        return F.conv_transpose2d(x, w, b, stride=2, padding=1, groups=2)

    return f, (mixed(1, 4, 3, 4), mixed(4, 3, 3, 2, salt=1), mixed(6, salt=2))


@case
def conv_depthwise_wide_kernel():
    def f(x, w, b):
        return F.conv2d(x, w, b, padding=3, groups=5)

    return f, (mixed(1, 5, 9, 18), mixed(5, 1, 7, 7, salt=1), mixed(5, salt=2))


@case
def interpolate_bilinear_to_one_pixel():
    def f(x):
        return tuple(
            F.interpolate(x, (1, 1), mode="bilinear", align_corners=corners)
            for corners in (False, True)
        )

    return f, (mixed(1, 3, 4, 5),)


@case
def attention_fully_masked_row():
    def f(q, k, v, keep):
        additive = torch.zeros_like(keep, dtype=q.dtype).masked_fill(~keep, -INF)
        return tuple(F.scaled_dot_product_attention(q, k, v, m) for m in (keep, additive))

    keep = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()
    return f, (mixed(1, 2, 3, 8), mixed(1, 2, 4, 8, salt=1), mixed(1, 2, 4, 8, salt=2), keep)


@case
def scatter_duplicate_read_modify_write():
    def f(x, i):
        # Repeated rows all write the same value, so the order of writes cannot matter.
        x[i] += x[i]
        return x + 0

    return f, (ramp(3, 2) + 1, torch.tensor([2, 0, 2, 2]))


@case
def scatter_add_then_gather_one_bucket():
    def f(x, bucket):
        totals = x.new_zeros(1, 3).scatter_add(0, bucket[:, None].expand_as(x), x)
        return x - totals[bucket]

    return f, (ramp(6, 3), torch.zeros(6, dtype=torch.int64))


@case
def sort_argmax_first_tie():
    def f(x):
        return x.argmax(0), x.argmin(0), x.argmax(1), x.argmin()

    return f, ((mixed(19, 21) > 0).int(),)


@case
def sort_max_indices_mixed_layout():
    def f(a, b):
        return tuple((a - b).max(1))

    return f, (mixed(8, 8).t(), mixed(8, 8, salt=5))


@case
def coo_argument_with_an_empty_row():
    entries = torch.tensor([[0, 0, 2, 2], [1, 3, 0, 3]]), mixed(4, salt=3)
    return torch.sparse.mm, (torch.sparse_coo_tensor(*entries, (3, 4)), mixed(4, 2))


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_agrees_with_eager(build):
    function, args, *dynamic = build()
    check(function, *args, dynamic_shapes=dynamic[0] if dynamic else None)


def test_last_token_of_a_padded_row_is_counted_in_int64():
    ids = torch.full((3, 128), 7)
    ids[1, 100:] = 3
    ids[2] = 3
    compiled = check(lambda ids: torch.ne(ids, 3).sum(-1) - 1, ids)
    assert compiled(ids).tolist() == [127, 99, -1]
