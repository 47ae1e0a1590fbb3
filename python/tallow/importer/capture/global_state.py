"""Watches what a model asks of, and does to, PyTorch's settings and generator for the process."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from tallow.importer.capture.function_tracker import Probe, Refusal
from tallow.importer.emit.locations import is_machinery

QUESTIONS = (
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_autocast_enabled",
    "get_autocast_dtype",
    "get_default_dtype",
)


@contextlib.contextmanager
def watching_questions(probe: Probe, flipped: str | None) -> Iterator[None]:
    """The functions stay what they are, because TorchDynamo knows them by identity."""
    thread = threading.get_ident()

    def spy(name: str) -> property:
        def look_up(module: Any) -> Any:
            ask = vars(module)[name]
            if threading.get_ident() != thread or is_machinery(sys._getframe(1).f_code.co_filename):
                return ask
            probe.questions.add(name)
            return (lambda: not ask()) if name == flipped else ask

        return property(look_up, lambda module, value: vars(module).update({name: value}))

    kind = type(torch)
    torch.__class__ = type(kind.__name__, (kind,), {name: spy(name) for name in QUESTIONS})
    try:
        yield
    finally:
        torch.__class__ = kind


@contextlib.contextmanager
def watching_seeds(probe: Probe) -> Iterator[None]:
    generator, thread = torch.default_generator, threading.get_ident()
    seed = generator.initial_seed()

    class Generator:
        def __getattr__(self, name: str) -> Any:
            caller: types.CodeType = sys._getframe(2).f_code
            if threading.get_ident() == thread:
                if name in ("manual_seed", "seed"):
                    raise _seeding()
                is_model = caller.co_name == "fork_rng" or not is_machinery(caller.co_filename)
                if name == "set_state" and is_model:
                    probe.sets_generator = str(_seeding())
            return getattr(generator, name)

    with mock.patch.object(torch.random, "default_generator", Generator()):
        yield
    if generator.initial_seed() != seed:
        probe.sets_generator = str(_seeding())


def _seeding() -> Refusal:
    return Refusal(
        "compiled code cannot seed or rewind PyTorch's generator: do that before calling the model"
    )
