"""A step of training through torch.compile, against eager's: forward, backward and SGD."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch.nn.utils import get_total_norm, parameters_to_vector

from bench.harness.measure import time_calls, timed
from tallow.testing import difference, widen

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

_NEAR_ZERO = 1e-5  # the absolute tolerance of float32


def gradients(model: Any, batch: Batch) -> list[torch.Tensor]:
    model.zero_grad()
    model(**batch).loss.backward()
    return [weight.grad for weight in model.parameters()]


def _relus(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [module for module in model.modules() if isinstance(module, torch.nn.ReLU)]


def with_tallows_ties(model: torch.nn.Module, batch: Batch) -> torch.nn.Module:
    """A copy whose ReLUs take the side that they take compiled, where their input is all but zero.

    Rounding puts a few of a million inputs on the other side, and each moves many gradients by a
    step. Eager differs from its own float64 run in the same way.
    """
    probe, copied = copy.deepcopy(model), copy.deepcopy(model)
    sides: dict[int, torch.Tensor] = {}

    def record(position: int, _module: Any, _args: Any, result: torch.Tensor) -> None:
        sides[position] = result > 0

    def follow(position: int, _module: Any, args: Any, result: torch.Tensor) -> torch.Tensor:
        return torch.where(args[0].abs() < _NEAR_ZERO, args[0] * sides[position], result)

    for position, (own, other) in enumerate(zip(_relus(probe), _relus(copied), strict=True)):
        own.register_forward_hook(functools.partial(record, position))
        other.register_forward_hook(functools.partial(follow, position))
    if _relus(probe):
        torch.compiler.reset()  # PyTorch would reuse a graph that was traced without the hooks.
        torch.compile(probe, backend="tallow")(**batch)
        torch.compiler.reset()
    return copied


def stepper(model: Any, batch: Batch) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)

    @torch.inference_mode(False)
    def step() -> None:
        gradients(model, batch)
        optimiser.step()

    return step


def measure(name: str, rounds: int) -> list[str]:
    torch.manual_seed(0)
    model, batch = _MODELS[name]()
    compiled = torch.compile(copy.deepcopy(model.train()), backend="tallow")
    actual, seconds = timed(functools.partial(gradients, compiled, batch))
    reference = with_tallows_ties(model, batch)
    expected = gradients(reference, batch)
    if fault := difference(actual, expected, lambda: gradients(*widen((reference, batch)))):
        raise AssertionError(fault)
    error = parameters_to_vector(actual).dist(parameters_to_vector(expected))
    error /= get_total_norm(expected)
    eager, ours = time_calls([stepper(model, batch), stepper(compiled, batch)], (), rounds)
    times = f"{eager * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{eager / ours:.2f}"
    return [*times, f"{seconds:.1f}", f"{error:.1e}"]
