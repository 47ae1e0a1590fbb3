"""Pretrained models from the Hugging Face hub, checked against eager."""

import torch
import transformers as hf

import tallow
from bench.harness.measure import time_calls, verify
from bench.workloads import FirstOutput, Workload

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
]
COLUMNS = ["eager ms", "tallow ms", "speed-up", "max error", "top prediction"]

_TEXT = "A compiler turns a program that people can read into one that a machine can"


def load(name: str) -> Workload:
    """A text or a vision model, by its name on the hub or its folder, and an input for it."""
    hf.logging.disable_progress_bar()
    config = hf.AutoConfig.from_pretrained(name)
    config.use_cache = False
    architecture = getattr(hf, (config.architectures or ["AutoModel"])[0], hf.AutoModel)
    model = architecture.from_pretrained(name, config=config)
    if model.main_input_name == "input_ids":
        x = hf.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt").input_ids
    elif model.main_input_name == "pixel_values" and not config.is_encoder_decoder:
        size = getattr(config, "image_size", 224)
        shape = 1, getattr(config, "num_channels", 3), size, size
        x = torch.randn(shape, dtype=model.dtype, generator=torch.Generator().manual_seed(0))
    else:
        raise ValueError(f"{name} is neither a text model nor a vision encoder")
    return FirstOutput(model).eval().requires_grad_(False), (x,)


def measure(name: str, rounds: int) -> list[str]:
    model, inputs = load(name)
    compiled = tallow.compile(model, inputs)
    error = verify(compiled, model, inputs)
    top, eager_top = compiled(*inputs).argmax(-1), model(*inputs).argmax(-1)
    if not torch.equal(top, eager_top):
        raise AssertionError(f"the top predictions are {top}, not {eager_top}")
    eager, ours = time_calls([model, compiled], inputs, rounds)
    return [
        f"{eager * 1e3:.2f}",
        f"{ours * 1e3:.2f}",
        f"{eager / ours:.2f}",
        f"{error:.1e}",
        "same",
    ]
