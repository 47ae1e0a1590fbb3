"""A compile's CPU seconds at ten times the layers, which should grow no faster than the graph."""

import os
from collections.abc import Callable

import torch
import transformers as hf

import tallow
from bench.harness.measure import verify
from bench.workloads import FirstOutput, Workload, tokens

_LAYERS = 8, 80
_WIDTHS = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
}


def _bert(layers: int) -> Workload:
    config = hf.BertConfig(num_hidden_layers=layers, **_WIDTHS)
    return FirstOutput(hf.BertModel(config)), tokens(1, 32, 512)


def _llama(layers: int) -> Workload:
    config = hf.LlamaConfig(num_hidden_layers=layers, use_cache=False, **_WIDTHS)
    return FirstOutput(hf.LlamaForCausalLM(config)), tokens(1, 32, 512)


def _resnet(layers: int) -> Workload:
    config = hf.ResNetConfig(embedding_size=32, hidden_sizes=[32], depths=[layers])
    return FirstOutput(hf.ResNetModel(config)), (torch.randn(1, 3, 32, 32),)


MODELS: dict[str, Callable[[int], Workload]] = {"bert": _bert, "llama": _llama, "resnet": _resnet}
NAMES = list(MODELS)
COLUMNS = [
    *(f"{part} at {layers}" for layers in _LAYERS for part in ("export", "tallow")),
    "graph ratio",
    "time ratio",
    "tallow's ratio",
    "verdict",
]


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _compile(name: str, layers: int) -> tuple[int, float, float]:
    """The nodes of the graph, the time that `torch.export` takes, and the time of the rest."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](layers)
    start = _cpu_seconds()
    program = torch.export.export(model.eval(), inputs)
    exported = _cpu_seconds()
    compiled = tallow.compile(program)
    end = _cpu_seconds()
    verify(compiled, model, inputs)
    return len(program.graph.nodes), exported - start, end - exported


def measure(name: str, _rounds: int) -> list[str]:
    _compile(name, 1)  # The first compile pays for imports, which would flatter the ratio.
    (few, *short), (many, *long) = (_compile(name, layers) for layers in _LAYERS)
    ratios = many / few, sum(long) / sum(short), long[1] / short[1]
    verdict = "met" if ratios[1] <= ratios[0] else "open"
    return [*(f"{figure:.2f}" for figure in (*short, *long, *ratios)), verdict]
