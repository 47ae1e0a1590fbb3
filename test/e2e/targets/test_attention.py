"""Attention on a CPU: its blocks of keys, and the keys that a mask lets it skip."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tallow
from harness import check

LOWEST = torch.finfo(torch.float32).min
QUERIES, KEYS = Dim("queries"), Dim("keys")
DYNAMIC = ({2: QUERIES}, {2: KEYS}, {2: KEYS}, {2: QUERIES, 3: KEYS})


def scores(q, k):
    return q @ k.transpose(-1, -2) * 0.25


def bias(shown, hidden):
    return torch.where(shown, 0.0, hidden)


FORMS = {
    "boolean": F.scaled_dot_product_attention,
    "infinite": lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, bias(m, -math.inf)),
    "added": lambda q, k, v, m: (scores(q, k) + bias(m, LOWEST)).softmax(-1) @ v,
    "filled": lambda q, k, v, m: scores(q, k).masked_fill(~m, -math.inf).softmax(-1) @ v,
    "capped": lambda q, k, v, m: (scores(q, k).tanh() * 9 + bias(m, LOWEST)).softmax(-1) @ v,
}


def masks(queries, keys):
    """Each is for a batch of two, and all but the first leave some query no key."""
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    pairs = [
        (j <= i, (j < keys // 3 + 1) & (i >= 0)),
        ((j <= i) & (j >= keys // 2), (i - j).abs() < 20),
        (i // 50 == j // 50, ((j < 2) | (j == keys - 1)) & (i % 2 == 0)),
        (j + i < 0, (i == queries - 1) & (j == keys // 2)),
    ]
    return [torch.stack(pair)[:, None] for pair in pairs]


def operands(queries, keys):
    return [torch.randn(2, 2, size, 20) for size in (queries, keys, keys)]


@pytest.mark.parametrize("form", FORMS)
def test_masks_of_any_shape_and_size(form):
    sizes = [(5, 7), (1, 1), (70, 64), (49, 65), (130, 531), (300, 300)]
    first, *others = [(*operands(*size), mask) for size in sizes for mask in masks(*size)]
    check(FORMS[form], *first, dynamic_shapes=DYNAMIC, also=others)


@pytest.mark.parametrize("form", FORMS)
def test_what_is_not_finite_counts_where_it_is_hidden(form):
    shown = (torch.arange(304) < 40).expand(2, 1, 60, 304).contiguous()
    calls = []
    for position in range(3):
        for value in (math.nan, math.inf):
            own = operands(60, 304)
            own[position][0, 1, -2, 3] = value
            calls.append((*own, shown))
    check(FORMS[form], *operands(60, 304), shown, also=calls)


def test_no_keys_and_no_queries():
    sizes = [(5, 7), (5, 0), (0, 7)]
    first, *others = [(*operands(*size), torch.ones(2, 1, *size).bool()) for size in sizes]
    check(FORMS["filled"], *first, dynamic_shapes=DYNAMIC, also=others)


def test_one_wide_head():
    check(F.scaled_dot_product_attention, *torch.randn(3, 1, 1, 270, 512))


def test_a_large_score_outweighs_a_finite_mask():
    q, k, v = operands(60, 200)
    q[..., 0], k[..., 0] = 0, 0
    mask = bias(torch.arange(200) < 40, -1e4)
    loud_q, loud_k = q.clone(), k.clone()
    loud_q[1, :, 55, 0], loud_k[..., 150, 0] = 256, 256
    # Skipped keys may be only a little below the others, or the only ones.
    low = [torch.where(mask == 0, level, -1024.0) for level in (-1022.0, -2048.0)]
    zero = torch.zeros_like(q)
    others = [(loud_q, loud_k, v, mask), *((zero, k, v, own) for own in low)]
    check(lambda q, k, v, m: (scores(q, k) + m).softmax(-1) @ v, q, k, v, mask, also=others)


def test_logits_that_are_greatest_for_middling_scores():
    def f(q, k, v, m):
        return (m - scores(q, k).square()).softmax(-1) @ v

    check(f, *operands(30, 200), torch.randn(200))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_lowest_half_hides_keys(dtype):
    def f(q, k, v, m):
        return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], m, enable_gqa=True)

    mask = bias(masks(90, 290)[0], torch.finfo(dtype).min).to(dtype)
    check(f, *(x.to(dtype) for x in operands(90, 290)), mask)


def test_logits_that_rise_from_block_to_block():
    q, k, v = operands(9, 1100)
    slopes = torch.tensor([0.3, -0.3]).view(2, 1, 1, 1) * torch.arange(1100)
    check(F.scaled_dot_product_attention, q, k, v, slopes)


def test_skipping_changes_no_bit():
    """One query that sees every key keeps its neighbours from skipping any."""
    q, k, v = operands(40, 700)
    shown = ((torch.arange(700) - 300).abs() < 85).expand(40, 700).contiguous()
    compiled = tallow.compile(F.scaled_dot_product_attention, (q, k, v, shown))
    skipping = compiled(q, k, v, shown)
    shown[0] = True
    assert torch.equal(compiled(q, k, v, shown)[:, :, 1:], skipping[:, :, 1:])
