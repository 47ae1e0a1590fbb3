"""PyTorch's own composite modules, most of which reach the compiler as decompositions."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import check

SEQUENCE, IMAGE = (2, 5, 8), (2, 4, 6, 6)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)


def image_layers():
    return nn.Sequential(
        nn.utils.parametrizations.weight_norm(
            nn.Conv2d(4, 8, 3, padding="same", padding_mode="reflect")
        ),
        nn.GroupNorm(2, 8),
        nn.PReLU(8),
        nn.PixelShuffle(2),
        nn.InstanceNorm2d(2, affine=True),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
        nn.LocalResponseNorm(2),
        nn.Dropout2d(),
        nn.Hardswish(inplace=True),
        nn.Unfold(3, stride=3),
        nn.RMSNorm(36),
        nn.GLU(),
    )


MODULES = {
    "lstm": (lambda: nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True), [SEQUENCE]),
    "gru": (lambda: nn.GRU(8, 6), [SEQUENCE]),
    "rnn": (lambda: nn.RNN(8, 6, nonlinearity="relu"), [SEQUENCE]),
    "lstm_cell": (lambda: nn.LSTMCell(8, 6), [(2, 8)]),
    "attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), [SEQUENCE] * 3),
    "encoder": (encoder, [SEQUENCE]),
    "decoder": (lambda: nn.TransformerDecoderLayer(8, 2, 16), [SEQUENCE] * 2),
    "bilinear": (lambda: nn.Bilinear(8, 8, 3), [SEQUENCE] * 2),
    "image_layers": (image_layers, [IMAGE]),
}


@pytest.mark.parametrize("name", MODULES)
def test_module(name):
    build, shapes = MODULES[name]
    check(build().eval(), *map(torch.randn, shapes))


@pytest.mark.parametrize("name", ["lstm", "encoder", "image_layers"])
def test_module_with_a_dynamic_batch(name):
    build, [(_, *rest)] = MODULES[name]
    x, *others = (torch.randn(batch, *rest) for batch in (3, 1, 7))
    check(build().eval(), x, dynamic_shapes=({0: Dim.DYNAMIC},), also=[(y,) for y in others])
