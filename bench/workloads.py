"""The benchmark set: real architectures at real sizes, with seeded random weights.

`WORKLOADS[name]()` returns `(module, inputs)`; the module returns one tensor.
Nothing is downloaded.
"""

import functools
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import scipy.io.wavfile
import scipy.signal
import torch
import transformers as hf

Workload = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]
WORKLOADS: dict[str, Callable[[], Workload]] = {}


def seeded(build: Callable[[], Workload]) -> Callable[[], Workload]:
    @functools.wraps(build)
    def for_inference() -> Workload:
        torch.manual_seed(0)
        module, inputs = build()
        return module.eval().requires_grad_(False), inputs

    return for_inference


def workload(build: Callable[[], Workload]) -> Callable[[], Workload]:
    return WORKLOADS.setdefault(build.__name__, seeded(build))


def with_statistics(model: torch.nn.Module, x: torch.Tensor) -> Workload:
    """With the initial statistics of its batch norms, the activations would end as denormals."""
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            module.train().momentum = 1.0
    with torch.no_grad():
        model(torch.cat([x, torch.randn_like(x)]))
    return model, (x,)


class FirstOutput(torch.nn.Module):
    """Gives the logits, or the hidden states of a model that has no head."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model, self._has_decoder_input = model, model.config.is_encoder_decoder

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x, **{"decoder_input_ids": x} if self._has_decoder_input else {})[0]


class Function(torch.nn.Module):
    def __init__(self, f: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.f = f

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.f(*args)


def tokens(batch: int, length: int, vocabulary: int) -> tuple[torch.Tensor]:
    return (torch.randint(4, vocabulary, (batch, length)),)


def llama(dtype: torch.dtype, length: int) -> Workload:
    """The shape of SmolLM2-135M."""
    config = hf.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = hf.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return FirstOutput(model), tokens(1, length, 49152)


def attention(length: int) -> Workload:
    """BERT-base's 12 heads of 64, without a mask."""
    inputs = tuple(torch.randn(1, 12, length, 64) for _ in "qkv")
    return Function(torch.nn.functional.scaled_dot_product_attention), inputs


@workload
def matmul_1024() -> Workload:
    return Function(torch.mm), (torch.randn(1024, 1024), torch.randn(1024, 1024))


@workload
def softmax_chain() -> Workload:
    def f(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.softmax((x * 0.125).masked_fill(mask, -1e9), -1)

    return Function(f), (torch.randn(12, 512, 512), torch.rand(512, 512) < 0.3)


@workload
def minilm() -> Workload:
    """The shape of all-MiniLM-L6-v2."""
    config = hf.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return FirstOutput(hf.BertModel(config)), tokens(1, 32, 30522)


@workload
def bert_base() -> Workload:
    return FirstOutput(hf.BertModel(hf.BertConfig())), tokens(1, 128, 30522)


@workload
def resnet50() -> Workload:
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))
    return FirstOutput(model), (torch.randn(1, 3, 224, 224),)


@workload
def bloom_560m() -> Workload:
    config = hf.BloomConfig(
        hidden_size=1024, n_layer=24, n_head=16, pad_token_id=3, use_cache=False
    )
    (ids,) = tokens(1, 128, 250880)
    ids[:, 100:] = 3
    return FirstOutput(hf.BloomForSequenceClassification(config)), (ids,)


@workload
def llama_prefill_f16() -> Workload:
    return llama(torch.float16, 64)


@workload
def llama_token_bf16() -> Workload:
    return llama(torch.bfloat16, 1)


@workload
def mobilenet_v2() -> Workload:
    model = hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000))
    return with_statistics(FirstOutput(model), torch.randn(1, 3, 224, 224))


@workload
def vit_base() -> Workload:
    model = hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000))
    return FirstOutput(model), (torch.randn(1, 3, 224, 224),)


@workload
def bert_8x512() -> Workload:
    return FirstOutput(hf.BertModel(hf.BertConfig())), tokens(8, 512, 30522)


@workload
def attention_4096() -> Workload:
    return attention(4096)


def speak(text: str, rate: int) -> Any:
    """The samples of espeak-ng's voice, from -1 to 1."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-s", "150", "-w", file.name, "--", text], check=True)
        own_rate, samples = scipy.io.wavfile.read(file.name)
    return scipy.signal.resample_poly(samples / 2**15, rate, own_rate)
