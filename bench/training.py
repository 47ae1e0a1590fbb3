"""A step of training through torch.compile, against eager's: forward, backward and SGD."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch.nn.utils import get_total_norm, parameters_to_vector

from bench.measure import race, timed

Batch = dict[str, torch.Tensor]

_ONE_LABEL = "single_label_classification"  # Left out, the first call would set it and recompile.


def bert() -> tuple[torch.nn.Module, Batch]:
    """The shape of BERT-mini. Dropout is off, so that the gradients can be compared."""
    config = hf.BertConfig(
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        problem_type=_ONE_LABEL,
    )
    batch = {"input_ids": torch.randint(4, 30522, (8, 128)), "labels": torch.randint(2, (8,))}
    return hf.BertForSequenceClassification(config), batch


def llama() -> tuple[torch.nn.Module, Batch]:
    config = hf.LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=704,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    ids = torch.randint(4, 4096, (8, 128))
    return hf.LlamaForCausalLM(config), {"input_ids": ids, "labels": ids.clone()}


def resnet18() -> tuple[torch.nn.Module, Batch]:
    config = hf.ResNetConfig(
        layer_type="basic",
        depths=[2] * 4,
        hidden_sizes=[64, 128, 256, 512],
        num_labels=1000,
        problem_type=_ONE_LABEL,
    )
    batch = {"pixel_values": torch.randn(8, 3, 128, 128), "labels": torch.randint(1000, (8,))}
    return hf.ResNetForImageClassification(config), batch


_MODELS = {build.__name__: build for build in (bert, llama, resnet18)}
NAMES = list(_MODELS)
COLUMNS = ["eager ms", "tallow ms", "speed-up", "compile s", "gradient error"]

# Rounding puts a few of a million activations on the other side of a ReLU, and each changes many
# gradients by a step. So they are compared by their norm here, and one by one in the tests.
_MOST_ERROR = 0.01


def gradients(model: Any, batch: Batch) -> list[torch.Tensor]:
    model.zero_grad()
    model(**batch).loss.backward()
    return [weight.grad for weight in model.parameters()]


def stepper(model: Any, batch: Batch) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)

    @torch.inference_mode(False)
    def step() -> None:
        gradients(model, batch)
        optimiser.step()

    return step


def measure(name: str, turns: int) -> list[str]:
    torch.manual_seed(0)
    model, batch = _MODELS[name]()
    compiled = torch.compile(copy.deepcopy(model.train()), backend="tallow")
    actual, seconds = timed(functools.partial(gradients, compiled, batch))
    expected = gradients(model, batch)
    error = float(
        parameters_to_vector(actual).dist(parameters_to_vector(expected)) / get_total_norm(expected)
    )
    if not error < _MOST_ERROR:
        raise AssertionError(f"the gradients differ from eager's by {error:.1e} of their norm")
    eager, ours = race([stepper(model, batch), stepper(compiled, batch)], (), turns)
    times = f"{eager * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{eager / ours:.2f}"
    return [*times, f"{seconds:.1f}", f"{error:.1e}"]
