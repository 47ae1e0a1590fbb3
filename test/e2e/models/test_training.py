"""Gradients through `torch.compile` agree with eager's. `--sweep` takes every architecture."""

import functools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from architectures import ARCHITECTURES, build
from harness import check_training
from tallow.dynamo import tallow_backend

REPRESENTATIVE = ["bert", "llama", "resnet"]
# These shrink an image to one pixel. Their statistics of two values magnify rounding so much that
# eager disagrees with itself when oneDNN is off, so they use the running statistics.
FROZEN_NORMS = ["mobilenet_v1", "mobilenet_v2", "mobilevit"]


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def trainable(name):
    """Only the batch norms are in training mode, because dropout's numbers are not eager's."""
    model, inputs = build(name)
    for module in model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d) and name not in FROZEN_NORMS
    return model.requires_grad_(), inputs


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in REPRESENTATIVE else pytest.mark.sweep)
        for name in ARCHITECTURES
    ],
)
def test_architecture(name):
    model, inputs = trainable(name)
    check_training(model, **inputs())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.sweep) for name in REPRESENTATIVE]
)
def test_architecture_with_dynamic_sizes(name):
    model, inputs = trainable(name)
    first, second = (tuple(inputs(batch).values()) for batch in (3, 5))
    check_training(model, *first, dynamic=True, also=[second])


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention(dynamic):
    attend = functional.scaled_dot_product_attention

    def f(query, key, value, mask):
        grouped = attend(query, key, value, is_causal=True, enable_gqa=True)
        return grouped, attend(query[:, :2], key, value, mask, scale=0.3)

    mask = torch.rand(5, 7) < 0.6
    mask[1] = False
    check_training(f, *leaves((3, 4, 5, 8), (3, 2, 7, 8), (3, 2, 7, 8)), mask, dynamic=dynamic)


@pytest.mark.parametrize(
    ("queries", "keys", "dtype"),
    [
        (400, 400, torch.float32),
        pytest.param(390, 640, torch.float32, marks=pytest.mark.sweep),
        pytest.param(1024, 1024, torch.float64, marks=pytest.mark.sweep),
    ],
)
def test_long_attention_goes_by_blocks(queries, keys, dtype):
    attend = functional.scaled_dot_product_attention

    def f(mask, *operands):
        grouped = attend(*operands[:3], is_causal=True, enable_gqa=True)
        return grouped, attend(*operands[3:], mask, scale=0.3)

    mask = torch.rand(queries, keys) < 0.6
    mask[200] = False
    shapes = [
        (2, 2, queries, 8),
        *[(2, 1, keys, 8)] * 2,
        (2, 1, queries, 8),
        *[(2, 1, keys, 8)] * 2,
    ]
    check_training(f, mask, *(torch.randn(x, dtype=dtype, requires_grad=True) for x in shapes))


def image_network():
    return nn.Sequential(
        *(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(16, 16, 3, 2, 1, groups=16), nn.GroupNorm(4, 16), nn.GELU()),
        *(nn.ConvTranspose2d(16, 8, 2, 2), nn.AvgPool2d(2), nn.Conv2d(8, 4, 1)),
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_network_of_images(dynamic):
    """The first layer has the pixels for Winograd's method, and for several parts of a batch."""
    also = [leaves((3, 16, 20, 9))] * dynamic
    check_training(image_network(), *leaves((4, 16, 32, 32)), dynamic=dynamic, also=also)


def test_a_forward_pass_keeps_images_channels_last_and_no_results_of_norms():
    shapes = []

    def keep(x):
        shapes.append(tuple(x.shape))
        return x

    torch.compiler.reset()
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 4, 1))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        torch.compile(lambda x: model(x), backend=tallow_backend)(torch.randn(2, 3, 7, 9))
    # They are the norm's input and the activation's result.
    assert [x for x in shapes if math.prod(x) == 2 * 8 * 5 * 7] == [(2, 5, 7, 8)] * 2


def test_an_image_that_is_kept_and_is_also_a_result():
    def f(x, weight):
        y = functional.conv1d(x, weight)
        z = functional.conv1d(y.tanh(), weight)
        return y, y.sin(), z[:, 1:].transpose(1, 2), z.cos()

    check_training(f, *leaves((2, 8, 9), (8, 8, 2)))


def test_resizing():
    def f(line, image, volume):
        resize = functional.interpolate
        return (
            resize(line, 9, mode="linear", align_corners=True),
            resize(line, scale_factor=1.7, mode="nearest-exact"),
            resize(image, scale_factor=2),
            resize(image, (3, 11), mode="bilinear"),
            resize(image, (9, 4), mode="bicubic"),
            resize(image, (3, 2), mode="bilinear", antialias=True),
            resize(volume, (3, 5, 2), mode="trilinear"),
        )

    check_training(f, *leaves((2, 3, 5), (1, 2, 6, 5), (1, 2, 2, 3, 4)))


def test_backward_ops_that_are_rewritten():
    def f(image, grid, length, source):
        return (
            functional.hardshrink(image) + functional.softshrink(image, 0.3),
            functional.grid_sample(image, grid, align_corners=False),
            torch._weight_norm(image, length, 0),
            image.masked_scatter(image[0, 0] > 0, source),
            torch.cdist(source, source[:4] * 2, p=1.5),
        )

    check_training(f, *leaves((2, 3, 4, 5), (2, 3, 3, 2), (2, 1, 1, 1), (10, 13)))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_from_the_edges(mode):
    def f(x):
        amounts = (3, 4), (2, -1, 0, 3), (1, 2, -1, 3, 2, 0)
        operands = x[0, 0], x, x
        return [functional.pad(y, own, mode) for y, own in zip(operands, amounts, strict=True)]

    check_training(f, *leaves((2, 3, 4, 5)), dynamic=True, also=[leaves((3, 4, 6, 7))])


def test_bilinear_sign_and_fractional_pooling():
    def f(x, y, weight, image, samples):
        pooled = functional.fractional_max_pool2d(image, 2, (3, 4), _random_samples=samples)
        return functional.bilinear(x, y, weight), x.sgn() * x, pooled

    check_training(f, *leaves((2, 3, 4), (2, 3, 5), (6, 4, 5), (2, 3, 7, 8)), torch.rand(2, 3, 2))


def test_bags_of_embeddings():
    def f(table, shares, indices, offsets):
        bag = functools.partial(functional.embedding_bag, indices, table, offsets)
        padded = [bag(mode=mode, padding_idx=2) for mode in ("mean", "max")]
        return padded, bag(mode="sum", per_sample_weights=shares)

    check_training(f, *leaves((5, 3), 6), torch.tensor([1, 2, 4, 1, 2, 0]), torch.tensor([0, 3, 3]))


def test_a_compiled_optimiser():
    def update(weights, optimiser):
        torch.nn.utils.clip_grad_norm_(weights, 0.5, foreach=True)
        optimiser.step()

    sides = []
    for function in (update, torch.compile(update, backend=tallow_backend)):
        torch.manual_seed(0)
        weights = leaves((3, 4), 5)
        optimiser = torch.optim.AdamW(weights, lr=0.1, foreach=True)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            function(weights, optimiser)
        sides.append(weights)
    torch.testing.assert_close(*sides)
