"""Sorting, ranks, searching and counting."""

import itertools
import math

import pytest
import torch
from torch.export import Dim

import tallow
from harness import OnTargets, check


def with_ties(*shape, dtype):
    x = (torch.randn(shape) * 2).round()
    if dtype.is_floating_point:
        x[0, 1::3] = math.nan
        x[1, :2] = torch.tensor([math.inf, -math.inf])
    return (x if dtype.is_signed else x.abs() * 40).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8])
def test_sort_is_stable_and_puts_nan_last(dtype):
    def f(x):
        return (
            tuple(x.sort(stable=True)),
            tuple(x.sort(dim=0, descending=True, stable=True)),
            x.argsort(descending=True, stable=True),
            tuple(x[0, 0].sort()),
            tuple(x[:, :0].sort()),
            tuple(x.median(1)),
            tuple(x.nanmedian(1, keepdim=True)),
            x.kthvalue(5).values.abs(),
            x.median().abs(),
            x.nanmedian().abs(),
        )

    check(f, with_ties(3, 37, dtype=dtype), exact=True)


def test_ranks_take_any_length():
    def f(x):
        return (
            tuple(x.sort()),
            tuple(x.topk(3)),
            tuple(x.topk(2, 0, largest=False)),
            tuple(x.kthvalue(2)),
        )

    shapes = ({0: Dim("rows", min=2), 1: Dim("length", min=3)},)
    others = [(torch.randn(2, length),) for length in (3, 16, 129, 1000)]
    check(f, torch.randn(3, 9), dynamic_shapes=shapes, also=others, exact=True)


def test_equal_keys_keep_their_order_at_every_length():
    def f(x):
        return x.argsort(stable=True), x.argsort(descending=True, stable=True)

    rows = [(torch.randint(4, (9, length)),) for length in range(35)]
    check(f, *rows[-1], dynamic_shapes=({1: Dim("length", min=0)},), also=rows, exact=True)


def test_topk_of_a_wide_row():
    def f(x):
        return [tuple(x.topk(k)) for k in (0, 1, 50, 300)]

    x = torch.randperm(50_000).double()[None]
    x[0, 77] = math.nan
    check(f, x, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bfloat16])
def test_long_rows_with_ties(dtype):
    def f(x):
        return x.argsort(stable=True), x[:, :300].argsort(descending=True, stable=True)

    x = with_ties(2, 40_001, dtype=dtype) * torch.randint(1, 50, (40_001,))
    extremes = x.clone()
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    extremes[0, 5], extremes[0, 200] = limits.max, limits.min
    check(f, x, also=[(extremes,), (torch.ones_like(x),)], exact=True)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_topk_of_long_rows_takes_the_earliest_of_equal_elements(is_dynamic):
    def f(x):
        return [x.topk(k).indices for k in (5, 200)]

    x = torch.randint(3000, (3, 20_011)).float()
    x[1] = -math.inf
    x[2, -1] = math.nan
    shapes = ({1: Dim("length", min=200)},) if is_dynamic else None
    compiled = tallow.compile(f, (x,), dynamic_shapes=shapes)
    for rows in [x, x[:, :200], x[:, -1777:]] if is_dynamic else [x]:
        order = rows.argsort(descending=True, stable=True)
        assert all(torch.equal(found, order[:, : found.shape[1]]) for found in compiled(rows))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_one_rank_of_long_rows_is_that_of_a_stable_sort(dtype, each_target):
    def f(x):
        return [tuple(picked) for picked in (x.kthvalue(1), x.kthvalue(100), x.nanmedian(1))]

    x = with_ties(4, 700, dtype=dtype)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    x[2, ::2], x[3, 1:] = limits.min, limits.max
    compiled = OnTargets(f, (x,), dynamic_shapes=({1: Dim("length", min=100)},))
    for rows, side in itertools.product([x, x[:, :100]], compiled.each.values()):
        middle = ((rows == rows).sum(1, keepdim=True) - 1) // 2
        order = rows.argsort(stable=True)
        wanted = order[:, 0], order[:, 99], order.gather(1, middle)[:, 0]
        assert all(torch.equal(x, y) for (_, x), y in zip(side(rows), wanted, strict=True))
    check(lambda x: (x.median(1).values, x[2:].median(), x.nanmedian()), x)


def test_mode_picks_the_smallest_of_the_most_frequent():
    x = torch.tensor([[3, 1, 3, 1, 2], [5, 4, 3, 2, 1], [7, 7, 0, 7, 0]])
    check(lambda x: (tuple(x.mode()), tuple(x.mode(0, keepdim=True))), x)


def test_searching_and_counting():
    def f(x, bounds):
        ordered, order = bounds.sort()
        return (
            torch.searchsorted(ordered, x),
            torch.searchsorted(bounds, x, side="right", sorter=order),
            torch.searchsorted(ordered[0], 0.5, out_int32=True),
            torch.bucketize(x, ordered[1], right=True),
            torch.bucketize(x, ordered[1, :0]),
            x.histc(7, -2, 3),
            x[2].histc(4),
        )

    check(f, with_ties(3, 20, dtype=torch.float32), torch.randint(-3, 4, (3, 6)), exact=True)
