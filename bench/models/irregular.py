"""Graph networks, a recommender, a tagger and a sampler: gathers, scatters, loops and sorts."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.models.registry import model
from bench.workloads import Workload, tokens


def _graph(nodes: int, edges: int, features: int) -> tuple[Tensor, Tensor]:
    return torch.randn(nodes, features), torch.randint(nodes, (2, edges))


class _GraphSage(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.own, self.neighbours = (
            nn.ModuleList(nn.Linear(*x) for x in itertools.pairwise(widths)) for _ in range(2)
        )

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges
        ones = x.new_ones(target.shape)
        degree = x.new_zeros(x.shape[0]).scatter_add(0, target, ones).clamp(min=1)[:, None]
        for own, neighbours in zip(self.own, self.neighbours, strict=True):
            mean = torch.zeros_like(x).scatter_add(
                0, target[:, None].expand(-1, x.shape[1]), x[source]
            )
            x = F.relu(own(x) + neighbours(mean / degree))
        return x.log_softmax(1)


@model((0,), (1,))
def graph_sage() -> Workload:
    return _GraphSage([128, 128, 128, 40]), _graph(10_000, 60_000, 128)


class _GraphAttention(nn.Module):
    def __init__(self, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(heads * width, heads * width) for _ in range(layers))
        self.scores = nn.Parameter(torch.randn(layers, 2, heads, width) / width)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges
        for linear, (left, right) in zip(self.linears, self.scores, strict=True):
            y = linear(x).unflatten(1, left.shape)
            own, other = (y * left).sum(2), (y * right).sum(2)
            weights = F.leaky_relu(own[target] + other[source], 0.2).exp()
            totals = torch.zeros_like(own).index_add(0, target, weights)
            messages = y[source] * (weights / totals[target])[..., None]
            x = F.elu(torch.zeros_like(y).index_add(0, target, messages).flatten(1))
        return x


@model((0,), (1,), held_out=True)
def graph_attention() -> Workload:
    return _GraphAttention(2, 8, 16), _graph(8_000, 50_000, 128)


def _perceptron(*widths: int) -> nn.Sequential:
    pairs = ((nn.Linear(*x), nn.ReLU()) for x in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain(*pairs))


class _Dlrm(nn.Module):
    def __init__(self, tables: int) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(20_000, 64, mode="sum") for _ in range(tables))
        self.pairs = nn.Buffer(torch.tril_indices(tables + 1, tables + 1, -1))
        self.bottom = _perceptron(13, 512, 256, 64)
        self.top = _perceptron(64 + self.pairs.shape[1], 512, 256).append(nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Any:
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(ids[:, i]) for i, bag in enumerate(self.bags))], 1)
        products = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, products], 1)).sigmoid()


@model((0,), (0,))
def dlrm() -> Workload:
    return _Dlrm(26), (torch.randn(512, 13), torch.randint(20_000, (512, 26, 8)))


class _Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(20_000, 256), nn.Linear(512, 17)
        self.recurrent = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.recurrent(self.table(ids))[0])


@model((0, 1))
def lstm_tagger() -> Workload:
    return _Tagger(), tokens(8, 50, 20_000)


class _Sampler(nn.Module):
    """The probabilities after a repetition penalty, a temperature, top-k and top-p, in order."""

    def forward(self, logits: Tensor, seen: Tensor) -> Tensor:
        old = logits.gather(1, seen)
        logits = logits.scatter(1, seen, torch.where(old < 0, old * 1.2, old / 1.2)) / 0.7
        logits = logits.masked_fill(logits < logits.topk(50).values[:, -1:], -torch.inf)
        ranked = logits.sort(descending=True).values
        chances = ranked.softmax(1)
        return ranked.masked_fill(chances.cumsum(1) - chances > 0.9, -torch.inf).softmax(1)


@model((0,), (0, 1))
def sampler() -> Workload:
    return _Sampler(), (torch.randn(4, 50_257), *tokens(4, 200, 50_257))
