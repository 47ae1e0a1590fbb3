"""Runs a model on samples: the user's calibration data, or text that the model writes itself."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tallow._quantize import layers
from tallow._quantize.sites import Role, Site
from tallow._torch import pytree
from tallow.errors import ArgumentError

_TEXTS, _NEW_TOKENS = 16, 16
_CAST_ELEMENTS = 1 << 20  # of a weight that are in float32 at a time


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def read_samples(calibration: Any) -> list[Sample]:
    """A tensor or a dict is one call, and anything else has one of those or a tuple for each."""
    if isinstance(calibration, Tensor | np.ndarray | Mapping):
        calibration = [calibration]
    if isinstance(calibration, str) or not isinstance(calibration, Iterable):
        kind = type(calibration).__name__
        raise ArgumentError(f"`calibration` must be a list of the model's inputs, not {kind}")
    samples = [
        Sample((), dict(x))
        if isinstance(x, Mapping)
        else Sample(tuple(x) if isinstance(x, tuple | list) else (x,), {})
        for x in calibration
    ]
    if not samples:
        raise ArgumentError("`calibration` is empty")
    return [pytree.tree_map_only(np.ndarray, torch.tensor, x) for x in samples]


def _linear_in_float32(module: Any, site: Site, release: Callable[[], None], input: Tensor) -> Any:
    """Many CPUs multiply halves ten times as slowly."""
    x, matrix = input.float(), site.matrix
    rows = matrix.split(max(1, _CAST_ELEMENTS // matrix.shape[1]))
    y = torch.cat([nn.functional.linear(x, part.float()) for part in rows], -1)
    release()
    return (y if module.bias is None else y + module.bias).to(input.dtype)


class Runner:
    """Holds a twin of the model in eval mode, so that no state of the model's own changes.

    `release` is called after each linear layer, for the pages of a checkpoint to be dropped.
    """

    def __init__(self, model: nn.Module, sites: Sequence[Site], release: Callable[[], None]):
        self.model = layers.copy_sharing_tensors(model, model.parameters()).eval()
        self.twins = dict(zip(model.modules(), self.model.modules(), strict=True))
        for site in filter(lambda x: x.is_transformable, sites):
            for twin in (self.twins[x.module] for x in site.owners if x.role is Role.LINEAR):
                twin.forward = functools.partial(_linear_in_float32, twin, site, release)

    def run(self, module: nn.Module, samples: Sequence[Sample]) -> Iterator[Any]:
        """Gives the results of that part of the model."""
        for i, sample in enumerate(samples):
            args, kwargs = pytree.tree_map_only(Tensor, torch.clone, tuple(sample))
            try:
                result = self.twins[module](*args, **kwargs)
            except Exception as error:  # A model refuses inputs in any way.
                raise ArgumentError(
                    f"the model fails on calibration sample {i}, with {type(error).__name__}: "
                    f"{error}. A sample is a tensor, a tuple of arguments or a dict of keywords."
                ) from error
            yield result

    @contextlib.contextmanager
    def watching(self, observers: Mapping[nn.Module, Callable[[Tensor], None]]) -> Iterator[None]:
        """Shows each observer the first argument of its module's calls."""

        def show(observe: Callable[[Tensor], None], _: nn.Module, args: Any) -> None:
            if args:
                observe(args[0])

        with contextlib.ExitStack() as stack:
            for module, observe in observers.items():
                hook = functools.partial(show, observe)
                stack.enter_context(self.twins[module].register_forward_pre_hook(hook))
            yield

    def write_texts(self, writer: nn.Module) -> list[Sample]:
        """Samples continuations of random tokens, which are the same every time."""
        model: Any = self.twins[writer]
        config, random = model.config.get_text_config(), torch.Generator().manual_seed(0)
        prompts = torch.randint(config.vocab_size, (_TEXTS, 1), generator=random, device="cpu")
        if (first := model.generation_config.bos_token_id) in range(config.vocab_size):
            prompts = nn.functional.pad(prompts, (1, 0), value=first)
        prompts = prompts.to(model.device)

        def add_gumbel_noise(_: Tensor, logits: Tensor) -> Tensor:
            noise = torch.rand(logits.shape, dtype=torch.float32, generator=random, device="cpu")
            return logits - noise.log().neg().log().to(logits)

        count = min(_NEW_TOKENS, (getattr(config, "max_position_embeddings", 0) or 99) - 2)
        model.generation_config = type(model.generation_config)(max_new_tokens=count)
        try:
            mask = torch.ones_like(prompts)
            tokens = model.generate(
                prompts, attention_mask=mask, logits_processor=[add_gumbel_noise]
            )
        except Exception as error:  # A model's own `generate` may ask for anything.
            raise ArgumentError(
                f"the model's `generate` fails, with {type(error).__name__}: {error}. "
                "Pass some of its inputs as `calibration`."
            ) from error
        return [Sample((), {"input_ids": tokens})]


def find_writer(model: nn.Module) -> nn.Module | None:
    """The part of the model, if any, that is a Transformers decoder and can write text unaided."""
    module: Any
    for module in model.modules():
        if getattr(module, "can_generate", bool)() and hasattr(module, "generation_config"):
            is_alone = (
                module.main_input_name == "input_ids" and not module.config.is_encoder_decoder
            )
            return module if is_alone else None
    return None
