"""Pooling and scans."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tallow
from harness import assert_agrees, check

aten = torch.ops.aten
FREE = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


def with_ties(*shape, dtype=torch.float32):
    x = torch.randint(0, 4, shape).to(dtype)
    if dtype.is_floating_point:
        x.view(-1)[3::17] = math.nan
        x.view(-1)[5::7] = -math.inf
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_max_pools_pick_eagers_element(dtype):
    def f(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, (3, 2), (2, 3), 1, (2, 1), ceil_mode=True, return_indices=True),
            F.max_pool2d(x[0], 2, return_indices=True),
            F.max_pool1d(x[0], 2, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool3d(x, (2, 3, 2), 1, (1, 0, 1), return_indices=True),
            F.max_pool2d(x[:0], 2),
        )

    check(f, with_ties(2, 3, 8, 9, dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_average_pools_count_what_eager_counts(dtype):
    def f(x):
        return (
            [
                F.avg_pool2d(x, (3, 4), (2, 3), 1, c, p)
                for c in (False, True)
                for p in (False, True)
            ],
            F.avg_pool2d(x, 2, divisor_override=-3),
            F.avg_pool1d(x[0], 2, 2, 1, True),
            F.avg_pool3d(x, 3, 2, 1, True, False),
        )

    check(f, (torch.randn(2, 4, 6, 9) * 20).to(dtype))


def test_adaptive_pools():
    def f(x, y):
        return (
            [F.adaptive_avg_pool2d(x, size) for size in (1, (3, 3), (4, 13), (0, 2))],
            F.adaptive_avg_pool1d(x[0], 4),
            F.adaptive_avg_pool3d(x, (2, None, 5)),
            F.adaptive_max_pool2d(y, (4, 2), return_indices=True),
            F.adaptive_max_pool3d(y, 2, return_indices=True),
        )

    check(f, torch.randn(2, 3, 6, 9), with_ties(2, 3, 6, 9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fractional_pools(dtype):
    def f(x, samples):
        return (
            aten.fractional_max_pool2d(x, [2, 3], [5, 7], samples[..., :2]),
            aten.fractional_max_pool3d(x[None], [2, 2, 1], [1, 3, 9], samples[:1, :2]),
        )

    check(f, torch.randn(2, 3, 11, 17, dtype=dtype), torch.rand(2, 3, 3, dtype=dtype) * 0.9)


def test_pools_take_any_image_size():
    def f(x):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 2)),
        )

    others = [(torch.randn(3, 3, 7, 12),), (torch.randn(2, 3, 16, 5),)]
    check(f, torch.randn(2, 3, 8, 9), dynamic_shapes=(FREE,), also=others)


def test_pool_gradients():
    def f(x):
        y, places = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        window = [3, 3], [2, 2], [1, 1]
        return (
            aten.max_pool2d_with_indices_backward(y, x, *window, [1, 1], False, places),
            aten.avg_pool2d_backward(y, x, *window, False, False, None),
            aten._adaptive_avg_pool2d_backward(y, x),
        )

    check(f, torch.randn(2, 3, 7, 8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.bool])
def test_scans(dtype):
    def f(x):
        return (
            x.cumsum(0),
            x.cumsum(-1, dtype=torch.float64),
            x.cumprod(1),
            tuple(x.cummax(2)),
            tuple(x.cummin(1)),
            x[0, 0, 0].cumsum(0),
            x[:, :0].cumsum(1),
        )

    check(f, with_ties(3, 4, 9, dtype=dtype))


def test_cumsum_accumulates_in_double_precision():
    x = torch.rand(2, 5000)
    shapes = ({1: Dim.DYNAMIC},)
    check(lambda x: x.cumsum(1), x, dynamic_shapes=shapes, also=[(x[:, :7],)], exact=True)


def test_logcumsumexp_survives_infinities():
    inf = math.inf
    x = torch.tensor([[-inf, -inf, 1, 900, 2], [0, inf, inf, -inf, math.nan]])
    check(lambda x: x.logcumsumexp(1), x)


def test_ceil_mode_at_every_length(each_target):
    """Tracing would fix how the last window falls, so this starts from text."""
    compiled = tallow.compile_mlir("""
        !row = !torch.vtensor<[1,?],f32>
        !list = !torch.list<int>
        func.func @f(%x: !row, %step: !torch.int) -> (!row, !row, !row) {
          %one = torch.constant.int 1
          %three = torch.constant.int 3
          %true = torch.constant.bool true
          %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
          %threes = torch.prim.ListConstruct %three : (!torch.int) -> !list
          %steps = torch.prim.ListConstruct %step : (!torch.int) -> !list
          %0 = torch.aten.max_pool1d %x, %threes, %threes, %ones, %ones, %true
              : !row, !list, !list, !list, !list, !torch.bool -> !row
          %1 = torch.aten.avg_pool1d %x, %threes, %threes, %ones, %true, %true
              : !row, !list, !list, !list, !torch.bool, !torch.bool -> !row
          %2 = torch.aten.avg_pool1d %x, %threes, %steps, %ones, %true, %true
              : !row, !list, !list, !list, !torch.bool, !torch.bool -> !row
          return %0, %1, %2 : !row, !row, !row
        }""")

    def pools(x, step):
        averages = (F.avg_pool1d(x, 3, stride, 1, ceil_mode=True) for stride in (3, step))
        return F.max_pool1d(x, 3, 3, 1, ceil_mode=True), *averages

    for length, step in itertools.product(range(1, 12), range(1, 6)):
        assert_agrees(compiled, pools, torch.randn(1, length), step)
    for length, step in [(0, 1), (4, 0)]:
        with pytest.raises(tallow.ExecutionError):
            compiled(torch.randn(1, length), step)
