"""What dynamic shapes cost: the speed of one compile for all sizes, over a static one's."""

from collections.abc import Callable

import torch
import transformers as hf

import tallow
from bench import workloads
from bench.harness.measure import time_calls, verify
from bench.models import MODELS
from bench.models.registry import Model
from bench.models.transformers import padded

COLUMNS = ["static ms", "dynamic ms", "speed ratio"]
_TEXT = (0, 1), (0, 1)
_IMAGES = ((0, 2, 3),)


def _query() -> workloads.Workload:
    """MiniLM on two short sentences, where what a call costs apart from its matmuls shows most."""
    model, _ = workloads.minilm()
    assert isinstance(model, workloads.FirstOutput)
    return padded(model.model, 2, 12)


def _t5() -> workloads.Workload:
    """The encoder of t5-small."""
    return padded(hf.T5EncoderModel(hf.T5Config()), 4, 100)


def _dinov2() -> workloads.Workload:
    """DINOv2-small, which resizes its position embeddings to each image."""
    config = hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    return workloads.FirstOutput(hf.Dinov2Model(config)), (torch.randn(1, 3, 224, 308),)


def _case(build: Callable[[], workloads.Workload], dims: tuple[tuple[int, ...], ...]) -> Model:
    return Model(workloads.seeded(build), dims, is_held_out=False)


_CASES = {
    "minilm_padded": MODELS["minilm_padded"],
    "minilm_query": _case(_query, _TEXT),
    "qwen_padded": MODELS["qwen_padded"],
    "t5_padded": _case(_t5, _TEXT),
    "dinov2": _case(_dinov2, _IMAGES),
    "resnet50": _case(workloads.resnet50, _IMAGES),
    **{name: MODELS[name] for name in ("unet", "yolo", "wav2vec2", "hifigan")},
}
NAMES = list(_CASES)


def measure(name: str, rounds: int) -> list[str]:
    model, inputs = _CASES[name].build()
    # Another batch size than the one that is timed, and not 1, which PyTorch takes to be fixed.
    example = tuple(torch.cat([x, x]) for x in inputs)
    dynamic = tallow.compile(model, example, dynamic_shapes=_CASES[name].dynamic_shapes)
    verify(dynamic, model, inputs)
    fixed, varying = time_calls([tallow.compile(model, inputs), dynamic], inputs, rounds)
    return [f"{fixed * 1e3:.2f}", f"{varying * 1e3:.2f}", f"{fixed / varying:.2f}"]
