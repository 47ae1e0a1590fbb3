"""Watches what a model asks of PyTorch's settings, and what it does to the default generator."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import torch

from tallow._torch import patch_default_generator, patch_module_attributes
from tallow.importer.analysis.diagnostics import is_machinery
from tallow.importer.capture.function_tracker import FunctionTracker, Refusal

_QUERIES = (
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_autocast_enabled",
    "get_autocast_dtype",
    "get_default_dtype",
)


def watching_queries(
    functions: FunctionTracker, flipped: str | None
) -> contextlib.AbstractContextManager[None]:
    """No `TorchFunctionMode` is told of these."""

    def spy(name: str, query: Any, file: str) -> Any:
        if is_machinery(file):
            return query
        functions.queries.add(name)
        return (lambda: not query()) if name == flipped else query

    return patch_module_attributes(torch, _QUERIES, spy)


@contextlib.contextmanager
def watching_seeds(functions: FunctionTracker) -> Iterator[None]:
    seed: int | None = torch.initial_seed()

    def observe(method: str, caller: types.CodeType | None) -> None:
        nonlocal seed
        if caller is None:  # Once another thread has set it, its seed says nothing of the model.
            seed = None if method in ("manual_seed", "seed", "set_state") else seed
        elif method in ("manual_seed", "seed"):
            raise _seeding()
        elif method == "set_state" and (
            caller.co_name == "fork_rng" or not is_machinery(caller.co_filename)
        ):
            functions.sets_generator = str(_seeding())

    with patch_default_generator(observe):
        yield
    if seed not in (None, torch.initial_seed()):
        functions.sets_generator = str(_seeding())


def _seeding() -> Refusal:
    return Refusal(
        "compiled code cannot seed or rewind PyTorch's generator: do that before calling the model"
    )
