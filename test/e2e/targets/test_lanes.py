"""Loops, branches, complex numbers and shuffled loads across a vector's lanes, with ragged ends."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import tallow
from harness import assert_agrees, check

WIDTHS = 2, 15, 16, 33, 130, 300


def check_widths(f, make, **options):
    """With a dynamic last dim in the first argument, and with one fixed size."""
    first, *others = (make(width) for width in reversed(WIDTHS))
    width = Dim("width", min=2)
    shapes = [{x.dim() - 1: width} if x.shape[-1] == WIDTHS[-1] else None for x in first]
    check(f, *first, dynamic_shapes=tuple(shapes), also=others, **options)
    check(f, *make(83), **options)


def test_scatters_of_rows():
    def f(x, index, y):
        spread = index[:, None].expand_as(y)
        return (
            x.index_add(0, index, y),
            x.index_put((index[:1],), y[:1]),
            x.scatter_reduce(0, spread, y, "amax", include_self=False),
            torch.zeros_like(x).scatter_reduce(0, spread, y.relu(), "mean"),
            x.scatter_add(0, (spread + (y > 0)) % 9, y),
        )

    check_widths(f, lambda n: (torch.randn(9, n), torch.randint(7, (40,)), torch.randn(40, n)))


def test_the_interior_of_a_row_and_its_edges():
    def f(x):
        pads = [functional.pad(x, (1, 1), mode) for mode in ("reflect", "replicate", "circular")]
        pads += (functional.pad(x, amounts) for amounts in ((40, 3), (-1, 35), (0, 16)))
        return pads, torch.cat([x.new_ones(2, 3, 5), x, -x], 2), x.roll(1, 2)

    check_widths(f, lambda width: (torch.randn(2, 3, width),), exact=True)
    check(f, torch.randn(2, 3, 9001), exact=True)


def test_joins_of_two_that_interleave():
    def f(x):
        turned = torch.complex(x, x.cos()) * torch.polar(x.exp(), x)
        pairs = (x, -x), (x > 0, x > 1), (x.bfloat16() * 3, x.bfloat16()), (turned, turned.conj())
        return torch.view_as_real(turned).flatten(1), [torch.stack(pair, -1) for pair in pairs]

    check_widths(f, lambda width: (torch.randn(3, width),))


def test_wide_elements_are_transposed():
    def f(x):
        z = torch.complex(x, -x)
        return [y.T.contiguous() for y in (x, z, z.to(torch.complex64))]

    check_widths(f, lambda width: (torch.randn(37, width, dtype=torch.float64),), exact=True)


def test_long_rows_are_filtered_and_few_columns_summed_as_they_lie():
    def f(x, weight, tall):
        filtered = [functional.conv2d(x, weight, None, stride, 1, groups=8) for stride in (1, 2)]
        return filtered, tall.sum(0), tall[1:].amax(0)

    check(f, torch.randn(2, 8, 5, 99), torch.randn(8, 1, 3, 3), torch.randn(65_544, 9))


def test_scans_along_each_dim():
    def f(x):
        sums = [(x.cumsum(dim), (x > 0).cumsum(dim), tuple(x.cummax(dim))) for dim in range(3)]
        return sums, x.bfloat16().cumsum(2), x.logcumsumexp(1)

    def make(width):
        x = torch.randn(2, 5, width)
        x[0, 1, width // 2] = math.inf
        return (x,)

    check_widths(f, make)


def test_loads_that_follow_a_pattern():
    def f(x):
        wide = x.repeat_interleave(3, 1)
        woven = x.reshape(1, 3, -1).mT.flatten()
        return (
            woven,
            x.flip(1),
            x[:, ::2],
            x[:, 1::3],
            x[:, 2::9],
            wide,
            x.half().flip(1),
            (x > 0)[:, ::4],
        )

    check_widths(f, lambda n: (torch.randn(3, n),), exact=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_margins_of_any_width(mode):
    def f(x):
        return [functional.pad(x, p, mode) for p in ((1, 1, 2, 0), (35, 20, 0, 1), (-3, 17, 0, 0))]

    check(f, torch.randn(2, 4, 37), exact=True)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_numbers(dtype):
    def f(z):
        chosen = torch.where(z.real > 0, z * z[:, :1], z.flip(1) / 2j)
        return chosen, torch.cat([z, z.exp()], 1), z.sum(1), z.prod(0), z @ z.T, z.T.contiguous()

    check_widths(f, lambda n: (torch.randn(18, n, dtype=dtype),))


def test_searches_that_end_at_different_times():
    bounds = torch.linspace(-2, 2, 11)
    check_widths(lambda x: torch.bucketize(x, bounds), lambda n: (torch.randn(3, n),))


def test_scatters_that_become_segmented_reductions():
    def f(x, source, target):
        spread = target[:, None].expand(-1, x.shape[1])
        sums = torch.zeros_like(x).index_add(0, target, x[source] * 2)
        largest = (x + 1).scatter_reduce(0, spread, sums[source], "amax", include_self=False)
        return largest, (-x).scatter_reduce(0, spread, x[source], "mean")

    def graph(nodes, edges):
        return torch.randn(nodes, 40), *torch.randint(nodes - 1, (2, edges))

    edges = {0: Dim("edges", min=0)}
    shapes = {0: Dim("nodes", min=2)}, edges, edges
    check(f, *graph(50, 300), dynamic_shapes=shapes, also=[graph(2, 0), graph(700, 3)])
    x, source, target = graph(50, 2000)
    compiled = tallow.compile(f, (x, source, target))
    assert_agrees(compiled, f, x, source, target)
    target[1999] = 50
    with pytest.raises(tallow.ExecutionError, match="index out of range"):
        compiled(x, source, target)


def test_reductions_in_parts_whose_last_is_ragged():
    def f(x):
        row = x.flatten()
        return x.sum(), (x - 9).amax(), x.argmin(), (row * 2).mean(), (row + 9).amin(), row.argmax()

    shapes = ({0: Dim("rows", min=1), 1: Dim("columns", min=1)},)
    others = [(torch.randn(shape),) for shape in ((1, 1), (64, 256), (65, 3), (1, 16385))]
    check(f, torch.randn(131, 300), dynamic_shapes=shapes, also=others)
    check(f, torch.randn(787, 701))


def test_the_first_extreme_of_each_column():
    def make(width):
        x = torch.randint(3, (5, width)).float()
        x[:, 0] = -math.inf
        x[1::2, 1] = math.nan
        return (x,)

    check_widths(lambda x: (x.argmax(0), tuple(x.min(0)), x[:3].T.argmax(1)), make, exact=True)
