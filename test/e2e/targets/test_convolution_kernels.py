"""The CPU's special forms of convolution, and the ops between them, with channels innermost."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import check


def small_integers(*shape):
    return torch.randint(-2, 3, shape).float()


class Branches(nn.ModuleList):
    """Its weights are small integers, so any order of summation gives the same bits."""

    def __init__(self, *layers):
        super().__init__(layers)
        for weight in self.parameters():
            weight.data = small_integers(*weight.shape)

    def forward(self, x):
        return [layer(x) for layer in self]


def spoiled(x):
    x = x.clone()
    x.view(-1)[[0, x.numel() // 3, -1]] = torch.tensor([torch.inf, torch.nan, -torch.inf])
    return x


def check_shapes(model, shapes, is_dynamic, **options):
    x, *others = (small_integers(*shape) for shape in shapes)
    sizes = ({dim: Dim.AUTO for dim in range(x.dim()) if dim != 1},) if is_dynamic else None
    also = [(y,) for y in (spoiled(x), *others * is_dynamic)]
    check(model, x, dynamic_shapes=sizes, also=also, **options)


both_ways = pytest.mark.parametrize("is_dynamic", [False, True])


@both_ways
def test_depthwise_blocks_cover_lines_of_any_length(is_dynamic):
    model = Branches(
        nn.Conv2d(20, 20, 3, padding=1, groups=20),
        nn.Sequential(nn.Conv2d(20, 32, 1), nn.Conv2d(32, 32, (3, 7), 2, 3, groups=32), nn.ReLU()),
        nn.Conv2d(20, 40, (2, 3), padding=2, dilation=2, groups=20),
        nn.Conv2d(20, 20, (5, 1), padding=(2, 0), groups=20),
    )
    shapes = [(2, 20, 5, 19), (3, 20, 2, 3), (2, 20, 3, 8), (2, 20, 4, 9)]
    check_shapes(model, shapes, is_dynamic, exact=True)


def test_depthwise_windows_of_any_length():
    model = Branches(*(nn.Conv1d(9, 9, n, padding=n // 2, groups=9) for n in (4, 33, 301)))
    check_shapes(model, [(2, 9, 21)], False, exact=True)
    check(model.double(), small_integers(1, 9, 5).double(), exact=True)


@both_ways
def test_few_filters_take_their_taps_as_more(is_dynamic):
    model = Branches(
        nn.Conv2d(18, 3, 5, padding=2),
        nn.Conv2d(18, 1, (1, 3), padding=(0, 4), dilation=4),
        nn.Conv2d(18, 2, 3, (2, 1), 1, bias=False),
        nn.Conv2d(18, 2, 3, (1, 2), 1),
    )
    check_shapes(model, [(2, 18, 6, 11), (3, 18, 3, 4)], is_dynamic, exact=True)


@both_ways
def test_winograd_takes_depth_and_groups(is_dynamic):
    volumes = Branches(
        nn.Conv3d(17, 20, 3, (2, 1, 1), 1), nn.Conv3d(17, 16, (2, 3, 3), padding=(0, 1, 1))
    )
    check_shapes(volumes, [(2, 17, 4, 5, 6), (2, 17, 5, 2, 3)], is_dynamic, exact=True)
    groups = Branches(nn.Conv2d(48, 60, 3, padding=1, groups=3))
    check_shapes(groups, [(2, 48, 5, 6), (3, 48, 2, 7)], is_dynamic, exact=True)


@both_ways
def test_winograd_takes_dilations(is_dynamic):
    model = Branches(*(nn.Conv2d(16, 17, 3, padding=d, dilation=d) for d in (2, (3, 5))))
    shapes = [(2, 16, 8, 17), (2, 16, 7, 13), (2, 16, 10, 2), (3, 16, 5, 10)]
    check_shapes(model, shapes, is_dynamic, exact=True)


class Statistics(nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.stem = (nn.Conv1d, nn.Conv2d)[rank - 1](3, 24, 1)
        self.norm = nn.GroupNorm(4, 24)
        nn.init.normal_(self.norm.weight)

    def forward(self, x):
        x = self.stem(x) + 10
        pixels = tuple(range(2, x.dim()))
        return self.norm(x), F.instance_norm(x), x.amax(pixels), (x > 10).sum((0, *pixels)), x.min()


@both_ways
@pytest.mark.parametrize(
    "shapes", [[(2, 3, 41, 37), (3, 3, 2, 5)], [(2, 3, 1500), (2, 3, 128), (3, 3, 7)]]
)
def test_reductions_over_pixels_go_line_by_line(shapes, is_dynamic):
    check_shapes(Statistics(len(shapes[0]) - 2), shapes, is_dynamic)


def test_a_lone_window_may_dwarf_its_input():
    def f(x):
        pools = F.avg_pool2d, F.max_pool2d
        return [pool(x, 900, padding=p, ceil_mode=True) for pool in pools for p in (0, 2)]

    check(f, torch.randn(2, 3, 5, 7))
