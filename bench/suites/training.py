"""A step of training through torch.compile (forward, backward, SGD), against eager and Inductor."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import nn
from torch.nn.utils import get_total_norm, parameters_to_vector

from bench.harness.measure import time_calls, timed
from tallow.testing import difference, widen

Batch = dict[str, torch.Tensor]

_ONE_LABEL = "single_label_classification"  # Left out, the first call would set it and recompile.


def _images(side: int, classes: int) -> Batch:
    return {"pixel_values": torch.randn(8, 3, side, side), "labels": torch.randint(classes, (8,))}


def bert() -> tuple[nn.Module, Batch]:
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


def llama() -> tuple[nn.Module, Batch]:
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


def resnet18() -> tuple[nn.Module, Batch]:
    config = hf.ResNetConfig(
        layer_type="basic",
        depths=[2] * 4,
        hidden_sizes=[64, 128, 256, 512],
        num_labels=1000,
        problem_type=_ONE_LABEL,
    )
    return hf.ResNetForImageClassification(config), _images(128, 1000)


def vit() -> tuple[nn.Module, Batch]:
    """Four layers of ViT-Tiny."""
    config = hf.ViTConfig(
        hidden_size=192,
        num_hidden_layers=4,
        num_attention_heads=3,
        intermediate_size=768,
        problem_type=_ONE_LABEL,
    )
    return hf.ViTForImageClassification(config), _images(224, 2)


def convnext() -> tuple[nn.Module, Batch]:
    config = hf.ConvNextConfig(
        hidden_sizes=[48, 96, 192, 384],
        depths=[1, 1, 3, 1],
        layer_scale_init_value=0.5,
        problem_type=_ONE_LABEL,
    )
    return hf.ConvNextForImageClassification(config), _images(128, 2)


def mobilenet_v2() -> tuple[nn.Module, Batch]:
    """With SiLU, which has no corners for rounding to fall on either side of."""
    config = hf.MobileNetV2Config(
        hidden_act="silu", classifier_dropout_prob=0.0, problem_type=_ONE_LABEL
    )
    return hf.MobileNetV2ForImageClassification(config), _images(128, 2)


class _UNet(nn.Module):
    """Group norms, average pooling and transposed convolutions, trained to denoise."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first, self.last = self._block(3, widths[0]), nn.Conv2d(widths[0], 3, 1)
        self.down = nn.ModuleList(self._block(*pair) for pair in pairs)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(y, x, 2, 2) for x, y in reversed(pairs))
        self.up = nn.ModuleList(self._block(2 * x, x) for x, _ in reversed(pairs))

    @staticmethod
    def _block(before: int, after: int) -> nn.Module:
        def layer(width: int) -> list[nn.Module]:
            return [nn.Conv2d(width, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()]

        return nn.Sequential(*layer(before), *layer(after))

    def forward(self, noisy: torch.Tensor, clean: torch.Tensor) -> Any:
        x, skips = self.first(noisy), []
        for down in self.down:
            skips.append(x)
            x = down(nn.functional.avg_pool2d(x, 2))
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return {"loss": nn.functional.mse_loss(self.last(x), clean)}


def unet() -> tuple[nn.Module, Batch]:
    clean = torch.randn(8, 3, 64, 64)
    return _UNet((32, 64, 128)), {"noisy": clean + torch.randn_like(clean), "clean": clean}


_MODELS = {x.__name__: x for x in (bert, llama, vit, resnet18, convnext, mobilenet_v2, unet)}
NAMES = list(_MODELS)
COLUMNS = [
    *("eager ms", "inductor ms", "tallow ms", "over eager", "over inductor"),
    *("compile s", "gradient error"),
]

_NEAR_ZERO = 1e-5  # the absolute tolerance of float32


def gradients(model: Any, batch: Batch) -> list[torch.Tensor]:
    model.zero_grad()
    model(**batch)["loss"].backward()
    return [weight.grad for weight in model.parameters()]


def _relus(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, nn.ReLU)]


def with_tallows_ties(model: nn.Module, batch: Batch) -> nn.Module:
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
    models = model, torch.compile(copy.deepcopy(model), dynamic=False), compiled
    *peers, ours = time_calls([stepper(x, batch) for x in models], (), rounds)
    times = [f"{x * 1e3:.1f}" for x in (*peers, ours)] + [f"{x / ours:.2f}" for x in peers]
    return [*times, f"{seconds:.1f}", f"{error:.1e}"]
