"""The bundle's programs. They need only PyTorch, so the GPU's machine rebuilds their weights."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Program = tuple[nn.Module, tuple[Tensor, ...]]


DECODING_GOAL = 0.7  # of a copy's bandwidth, counting the weights that each token reads


class Peer(enum.StrEnum):
    """What a case is timed against. The first three are the model itself, in eager PyTorch."""

    EAGER = "eager"
    CUBLAS = "cuBLAS"
    SDPA = "PyTorch's attention"
    COPY = "a copy"  # that moves as many bytes
    INDUCTOR = "Inductor"


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[], Program]
    dtype: torch.dtype = torch.float32
    dynamic_shapes: Callable[[], Any] | None = None  # then the first input's last size may shrink
    peer: Peer | None = None
    goal: float | None = None  # on an H100, as a share of the peer's speed
    toy: Callable[[], Program] | None = None  # small enough for an emulator
    allows_tf32: bool = False

    def build(self, device: torch.device, *, is_toy: bool) -> Program:
        """It also applies the case's settings, to this process."""
        torch.backends.cuda.matmul.fp32_precision = "tf32" if self.allows_tf32 else "none"
        with device:
            model, inputs = (self.toy if is_toy and self.toy else self.make)()
        if device.type == "cuda":  # The default stream would hide a missing wait.
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())
        if self.allows_tf32:  # It holds these exactly, so a target without it agrees too.
            inputs = tuple(x.half() for x in inputs)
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


class LlamaLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        shared = max(width // 4, 64)
        self.projections = nn.ModuleList(
            nn.Linear(width, n, False) for n in (width, shared, shared)
        )
        self.output = nn.Linear(width, width, False)
        self.gate, self.up = (nn.Linear(width, 4 * width, False) for _ in range(2))
        self.down = nn.Linear(4 * width, width, False)
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Any:
        normed = self.norms[0](x)
        q, k, v = (f(normed).unflatten(-1, (-1, 64)).transpose(1, 2) for f in self.projections)
        q, k = (y * cos + torch.cat([-y[..., 32:], y[..., :32]], -1) * sin for y in (q, k))
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.output(heads.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    """Gives the logits that follow a prompt."""

    def __init__(self, words: int, width: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.layers = nn.ModuleList(LlamaLayer(width) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)

    def forward(self, ids: Tensor) -> Any:
        x = self.words(ids)
        rates = 1e4 ** -(torch.arange(64, device=ids.device) % 32 / 32)
        angles = torch.arange(ids.shape[1], device=ids.device)[:, None] * rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer in self.layers:
            x = layer(x, cos, sin)
        return F.linear(self.norm(x[:, -1]), self.words.weight)


def llama(words: int, width: int, layers: int, *shape: int) -> Callable[[], Program]:
    return lambda: (Llama(words, width, layers), (torch.randint(words, shape),))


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


def layer_norm(x: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, scale.shape, scale, scale)


def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
    return F.rms_norm(x, scale.shape, scale, 1e-5)


def timed(
    name: str,
    function: Callable[..., Any],
    shapes: list[tuple[int, ...]],
    dtype: torch.dtype,
    peer: Peer,
    goal: float | None = None,
) -> Case:
    toy = on_random(function, *(tuple(min(n, 64 if n > 32 else 2) for n in x) for x in shapes))
    return Case(name, on_random(function, *shapes), dtype, peer=peer, goal=goal, toy=toy)


def whole(name: str, make: Any, *sizes: int, goal: float | None = 1) -> Case:
    peer = Peer.INDUCTOR if goal else Peer.EAGER
    return Case(name, make(*sizes), F16, peer=peer, goal=goal, toy=make(100, 64, 1, 1, 16))


F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
_PRODUCTS = on_random(products, (72, 200), (200, 136), (200, 40))
_SQUARES: list[tuple[int, ...]] = [(4096, 4096)] * 2
_ROWS: list[tuple[int, ...]] = [(16384, 4096), (4096,)]

# The timed ones are in the order of their turns.
CASES = {
    case.name: case
    for case in (
        Case("products_f32", _PRODUCTS),
        Case("products_f16", _PRODUCTS, F16),
        Case("products_bf16", _PRODUCTS, BF16),
        Case("products_tf32", _PRODUCTS, allows_tf32=True),
        Case("convolutions_f32", convolutions),
        Case("convolutions_f16", convolutions, F16),
        Case("attention_f16", on_random(attention, *[(1, 2, 100, 80)] * 3), F16),
        Case("irregular", on_random(irregular, (5, 3000))),
        Case("small_bert", bert(100, 64, 2, 2, 24), dynamic_shapes=any_length),
        Case("small_bert_bf16", bert(100, 64, 2, 2, 24), BF16, any_length),
        timed("matmul_4096_f16", torch.mm, _SQUARES, F16, Peer.CUBLAS, 0.9),
        timed("attention_4096_f16", attention, [(2, 16, 4096, 128)] * 3, F16, Peer.SDPA, 0.8),
        whole("bert_base_f16", bert, 30522, 768, 12, 8, 512),
        whole("llama_prefill_f16", llama, 128256, 2048, 16, 1, 2048),
        timed("softmax_f16", softmax, [(65536, 1024)], F16, Peer.COPY, 0.9),
        timed("layer_norm_f16", layer_norm, _ROWS, F16, Peer.COPY, 0.9),
        timed("elementwise", fused, [(8192, 4096)] * 2, F32, Peer.COPY, 0.9),
        timed("softmax", softmax, [(8192, 4096)], F32, Peer.COPY, 0.9),
        timed("rms_norm_bf16", rms_norm, _ROWS, BF16, Peer.COPY, 0.9),
        timed("linear_4096_bf16", F.linear, _SQUARES, BF16, Peer.CUBLAS),
        timed("gemv_f16", F.linear, [(1, 4096), (32768, 4096)], F16, Peer.COPY),
        replace(timed("matmul_4096_tf32", torch.mm, _SQUARES, F32, Peer.CUBLAS), allows_tf32=True),
        timed("matmul_4096_f32", torch.mm, _SQUARES, F32, Peer.CUBLAS),
        whole("bert_1x128_f16", bert, 30522, 768, 12, 1, 128, goal=None),
    )
}
