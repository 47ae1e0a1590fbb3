"""Refers to a model's values without keeping them alive once the model has gone.

`torch.utils.swap_tensors` refuses a tensor that has a weak reference, and `Module.to` and
`load_state_dict` may swap. So a tensor is held for as long as the module or the function that
led to it lives.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tallow._call.places import Place


class _Held:
    """Becomes a weak reference when the tensor's owner dies."""

    def __init__(self, tensor: torch.Tensor, owner: Any, on_end: Any) -> None:
        current: list[Callable[[], Any]] = [lambda: tensor]

        def weaken(_: Any) -> None:
            current[0] = weakref.ref(current[0](), on_end)

        self._current, self._alarm = current, weakref.ref(owner, weaken)

    def __call__(self) -> Any:
        return self._current[0]()


def refer_to(
    value: Any, places: Iterable[Place], on_end: Callable[[Any], None] | None = None
) -> Callable[[], Any]:
    """As `weakref.ref`, for a value that was found at those places."""
    for place in places:
        if torch.is_tensor(value) and (owner := place.anchor()) is not None:
            return _Held(value, owner, on_end)
    return weakref.ref(value, on_end)
