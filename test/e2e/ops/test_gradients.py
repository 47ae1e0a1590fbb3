"""The backward ops of Core ATen, and distances."""

import itertools
import math

import pytest
import torch

from harness import check, check_training

aten = torch.ops.aten
EVERY = [True, True, True]


@pytest.mark.every_target
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution_backward(transposed):
    def gradients(x, weight, stride, padding, dilation, groups):
        window = stride, padding, dilation, transposed, [s - 1 if transposed else 0 for s in stride]
        y = aten.convolution(x, weight, None, *window, groups)
        return aten.convolution_backward(y.sin(), x, weight, [y.shape[1]], *window, groups, EVERY)

    def f(x, weight):
        return (
            gradients(x, weight[:, :2], [2, 3], [1, 0], [1, 2], 2),
            gradients(x[..., 0], weight[..., 0], [3], [2], [1], 1),
            gradients(x, weight[:, :1], [2, 1], [1, 2], [1, 2], 4),
            gradients(x.repeat(3, 1, 8, 2), weight[..., :1], [1, 1], [1, 0], [1, 1], 1),
        )

    check(f, torch.randn(2, 4, 8, 10).double(), torch.randn(4, 4, 3, 2).double())


def test_transposed_convolutions_that_crop_more_than_their_kernel_reaches():
    def f(x, weight):
        windows = [
            (1, 1, 0, 1),
            (1, 4, 0, 1),
            (2, 3, 1, 1),
            (3, 7, 2, 1),
            (2, 5, 1, 2),
            (4, 4, 0, 1),
        ]
        return [torch.conv_transpose1d(x, weight, None, *w[:3], 1, w[3]) for w in windows]

    check(f, torch.randn(1, 2, 9), torch.randn(2, 3, 3))


def test_norm_backward():
    def f(x, gradient, weight):
        _, mean, scale = aten.native_layer_norm(x, [6], weight, None, 1e-5)
        layer = aten.native_layer_norm_backward(
            gradient, x, [6], mean, scale, weight, weight, EVERY
        )
        only_input = [True, False, False]
        bare = aten.native_layer_norm_backward(
            gradient, x, [6], mean, scale, None, None, only_input
        )
        sizes = 2, 6, 6, 3
        _, mean, scale = aten.native_group_norm(x, weight, None, *sizes, 1e-5)
        group = aten.native_group_norm_backward(gradient, x, mean, scale, weight, *sizes, EVERY)
        return layer, bare[0], group

    check(f, torch.randn(2, 6, 6), torch.randn(2, 6, 6), torch.randn(6))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batch_norm_backward(dtype):
    def f(x, gradient, weight, mean, spread):
        cases = itertools.product((x, x[..., 0]), (weight, None), (True, False))
        return [
            aten.native_batch_norm_backward(
                gradient if y is x else gradient[..., 0],
                *(y, own, mean, spread, mean * 2, spread + 1, is_training, 1e-3),
                [True, own is not None, own is not None],
            )[: 1 if own is None else 3]
            for y, own, is_training in cases
        ]

    images = torch.randn(2, 4, 3, 5).to(dtype)
    check(f, *images.clone(), torch.randn(3), torch.randn(3), torch.rand(3))


@pytest.mark.every_target
def test_each_element_gathers_from_the_windows_that_hold_it():
    """The last two have too many windows for that, or gaps in them."""
    windows = [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 1), (2, 3, 1, 1), (4, 1, 2, 1), (2, 1, 0, 2)]

    def gradients(x, window, ceil_mode):
        *window, dilation = ([n, n] for n in window)
        y, places = aten.max_pool2d_with_indices(x, *window, dilation, ceil_mode)
        mean = aten.avg_pool2d(x, *window, ceil_mode, False)
        return (
            aten.max_pool2d_with_indices_backward(y, x, *window, dilation, ceil_mode, places),
            aten.avg_pool2d_backward(mean, x, *window, ceil_mode, False, None),
        )

    def f(x):
        return [gradients(x, window, i % 2 == 1) for i, window in enumerate(windows)]

    check(f, torch.randn(2, 3, 7, 8))


def test_embedding_backward():
    def f(gradient, indices):
        return [aten.embedding_dense_backward(gradient, indices, 5, 1, s) for s in (False, True)]

    check(f, torch.randn(2, 4, 3), torch.tensor([[0, 1, 3, 3], [3, 0, 1, 2]]))


def test_distances():
    def f(x, y):
        return [(torch.cdist(x, y, p), torch.pdist(y, p)) for p in (0, 1, 2, 2.5, math.inf)]

    check(f, torch.randn(2, 3, 4), torch.randn(5, 4))


def test_a_bilinear_form_of_halves_is_rounded_once():
    shapes = (6, 4), (6, 5), (5, 4, 5)
    operands = [(4 * torch.randn(shape)).half().requires_grad_() for shape in shapes]
    compiled = check_training(torch.nn.functional.bilinear, *operands)
    exact = torch.nn.functional.bilinear(*(x.double() for x in operands))
    torch.testing.assert_close(compiled(*operands), exact.half())
