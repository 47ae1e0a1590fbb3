"""The time of a model that came as torch-mlir's linalg or as TOSA, over that of Tallow's own."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch.export import Dim

import tallow
from bench import workloads
from bench.harness.measure import time_calls, verify

COLUMNS = ["own ms", "linalg over own", "TOSA over own"]


def _resnet18() -> workloads.Workload:
    config = hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model = workloads.FirstOutput(hf.ResNetForImageClassification(config))
    return workloads.with_statistics(model, torch.randn(2, 3, 224, 224))


def _llama() -> workloads.Workload:
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = hf.LlamaConfig(vocab_size=1000, use_cache=False, **sizes, **heads)
    return workloads.FirstOutput(hf.LlamaModel(config)), workloads.tokens(1, 256, 1000)


# Each with the dim of its input that varies in its dynamic form.
_MODELS: dict[str, tuple[Callable[[], workloads.Workload], int]] = {
    "resnet18": (workloads.seeded(_resnet18), 0),
    "minilm": (workloads.WORKLOADS["minilm"], 1),
    "llama": (workloads.seeded(_llama), 1),
}
NAMES = [*_MODELS, *(f"{name}_dynamic" for name in _MODELS)]


def measure(name: str, rounds: int) -> list[str]:
    from torch_mlir import fx

    build, dim = _MODELS[name.removesuffix("_dynamic")]
    model, args = build()
    for part in model.modules():  # torch-mlir finds only the buffers that are in the state dict.
        for key, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(key, buffer, persistent=True)
    shapes = None if name in _MODELS else [{dim: Dim("n", min=2, max=512)}]
    program = torch.export.export(model, args, dynamic_shapes=shapes)
    # torch-mlir lowers little to TOSA once a size is dynamic.
    outputs = ["linalg-on-tensors"] if shapes else ["linalg-on-tensors", "tosa"]
    texts = [tallow.export_mlir(program)]
    texts += [str(fx.export_and_import(program, output_type=output)) for output in outputs]
    calls: list[Callable[..., Any]] = [tallow.compile_mlir(text) for text in texts]
    for call in calls:
        verify(call, model, args)
    own, *others = time_calls(calls, args, rounds)
    return [f"{own * 1e3:.2f}", *(f"{seconds / own:.2f}" for seconds in others)]
