"""The bundle's programs. They need only PyTorch, so the GPU's machine rebuilds their weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Program = tuple[nn.Module, tuple[Tensor, ...]]


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[], Program]
    dtype: torch.dtype = torch.float32
    dynamic_shapes: Callable[[], Any] | None = None  # then the first input's last size may shrink
    # What it is timed against: "eager", or "copy" for a copy that moves as many bytes.
    peer: str | None = None
    goal: float | None = None  # on an H100, as a share of the peer's speed

    def build(self) -> Program:
        torch.manual_seed(0)
        model, inputs = self.make()
        inputs = tuple(x.to(self.dtype) if x.is_floating_point() else x for x in inputs)
        return model.to(self.dtype).eval().requires_grad_(False), inputs


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Tensor) -> Any:
        return self.function(*args)


def on_random(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[[], Program]:
    return lambda: (Function(function), tuple(torch.randn(shape) for shape in shapes))


class BertLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in "qkv")
        self.output = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width, 1e-12) for _ in range(2))

    def forward(self, x: Tensor) -> Any:
        q, k, v = (
            project(x).unflatten(-1, (-1, 64)).transpose(1, 2) for project in self.projections
        )
        heads = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.output(heads))
        return self.norms[1](x + self.feed(x))


class Bert(nn.Module):
    def __init__(self, words: int, width: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.Sequential(*(BertLayer(width) for _ in range(layers)))

    def forward(self, ids: Tensor) -> Any:
        return self.layers(self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]]))


def bert(words: int, width: int, layers: int, *shape: int) -> Callable[[], Program]:
    return lambda: (Bert(words, width, layers), (torch.randint(words, shape),))


def any_length() -> Any:
    return ({1: torch.export.Dim("length", min=2, max=512)},)


def convolutions() -> Program:
    layers = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 24, 3, stride=2),
        nn.Conv2d(24, 32, 1),
        nn.AdaptiveAvgPool2d(2),
    )
    return layers, (torch.randn(2, 3, 20, 20),)


def products(x: Tensor, y: Tensor, z: Tensor) -> Any:
    """Each way for two operands to lie in memory, and one that is not aligned."""
    return x @ y, F.linear(x, x).relu(), y.T @ z, y.T @ x.T, x[:, 1:] @ y[1:, 3:]


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def irregular(x: Tensor) -> Any:
    order = x.argsort(dim=-1, stable=True)
    return x.gather(-1, order), torch.zeros_like(x).scatter(-1, order, x), x.cumsum(-1), x.sum()


def fused(x: Tensor, y: Tensor) -> Tensor:
    return (x * 0.5 + y).relu() * y


def softmax(x: Tensor) -> Tensor:
    return (x * 0.125).softmax(-1)


F16, BF16 = torch.float16, torch.bfloat16
_PRODUCTS = on_random(products, (72, 200), (200, 136), (200, 40))
_SQUARES = ((4096, 4096),) * 2

# A target that cannot even load this one is absent, rather than failing.
PROBE = Case("probe", on_random(torch.neg, (4,)))
CASES = {
    case.name: case
    for case in (
        Case("products_f32", _PRODUCTS),
        Case("products_f16", _PRODUCTS, F16),
        Case("products_bf16", _PRODUCTS, BF16),
        Case("convolutions_f32", convolutions),
        Case("convolutions_f16", convolutions, F16),
        Case("attention_f16", on_random(attention, *[(1, 2, 100, 80)] * 3), F16),
        Case("irregular", on_random(irregular, (5, 3000))),
        Case("small_bert", bert(100, 64, 2, 2, 24), dynamic_shapes=any_length),
        Case("small_bert_bf16", bert(100, 64, 2, 2, 24), BF16, any_length),
        Case("matmul_4096_f16", on_random(torch.mm, *_SQUARES), F16, peer="eager", goal=0.7),
        Case("linear_4096_bf16", on_random(F.linear, *_SQUARES), BF16, peer="eager"),
        Case("attention_2048", on_random(attention, *[(2, 16, 2048, 64)] * 3), BF16, peer="eager"),
        Case("elementwise", on_random(fused, (8192, 8192), (8192, 8192)), peer="copy", goal=0.85),
        Case("softmax", on_random(softmax, (16384, 4096)), peer="copy", goal=0.85),
        Case("softmax_f16", on_random(softmax, (65536, 1024)), F16, peer="copy", goal=0.85),
        Case("bert_base", bert(30522, 768, 12, 1, 128), peer="eager", goal=1),
        Case("bert_base_f16", bert(30522, 768, 12, 1, 128), F16, peer="eager", goal=1),
        Case("bert_8x512_f16", bert(30522, 768, 12, 8, 512), F16, peer="eager"),
    )
}
