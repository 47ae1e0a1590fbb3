"""Edge padding, patches, interpolation and grid sampling."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import check


def test_edge_padding():
    def f(x):
        amounts = [(x[0], (3, 1)), (x, (2, -1, 0, 3)), (x, (1, 1, -1, 2, 2, 0))]
        return [F.pad(y, pad, mode) for y, pad in amounts for mode in ("reflect", "replicate")]

    shapes = ({2: Dim("height", min=4), 3: Dim("width", min=4)},)
    check(f, torch.randn(2, 3, 5, 6), dynamic_shapes=shapes, also=[(torch.randn(2, 3, 4, 4),)])


def test_patches_and_their_sum():
    def f(x):
        window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}
        columns = F.unfold(x, **window)
        return columns, F.fold(columns, x.shape[2:], **window), F.unfold(x[0], 2)

    check(f, torch.randn(2, 3, 5, 6))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_rounds_coordinates_as_eager_does(mode):
    def f(x, like):
        return (
            F.interpolate(x, like.shape, mode=mode),
            F.interpolate(x[0], like.shape[1], mode=mode),
            F.interpolate(x, scale_factor=(1.1, 2.1), mode=mode),
            F.interpolate(x, scale_factor=2, mode=mode),
        )

    def case(height, width, new_height, new_width):
        return torch.randn(1, 2, height, width), torch.empty(new_height, new_width)

    shapes = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC})
    others = [case(*sizes) for sizes in torch.randint(2, 110, (300, 4)).tolist()]
    check(f, *case(5, 7, 9, 4), dynamic_shapes=shapes, also=others, exact=True)


@pytest.mark.parametrize("corners", [False, True])
def test_smooth_interpolation(corners):
    def f(x):
        def resize(y, mode, **how):
            return F.interpolate(y, mode=mode, align_corners=corners, **how)

        return (
            resize(x[0], "linear", size=11),
            resize(x, "bilinear", size=(1, 4)),
            resize(x, "bilinear", scale_factor=(1.1, 1.7)),
            resize(x, "bicubic", scale_factor=(1.1, 0.6)),
            resize(x[None], "trilinear", size=(4, 3, 9)),
            resize(x, "bilinear", size=(2, 9), antialias=True),
            resize(x, "bicubic", scale_factor=(1.1, 0.4), antialias=True),
        )

    check(f, torch.randn(2, 3, 5, 7))


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
def test_grid_sampling(outside):
    def f(image, grid):
        modes = itertools.product(("bilinear", "nearest", "bicubic"), (False, True))
        return (
            [F.grid_sample(image, grid[..., :2], m, outside, corners) for m, corners in modes],
            F.grid_sample(image[:, None], grid[:, None], "bilinear", outside, False),
        )

    grid = torch.randn(2, 6, 7, 3) * 2
    grid[0] = (grid[0] * 4).round() / 4  # on the edges and between the pixels
    check(f, torch.randn(2, 3, 4, 5), grid)
