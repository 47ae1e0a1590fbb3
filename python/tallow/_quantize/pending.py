"""Puts off quantising a model on the meta device, until a checkpoint has given it values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from torch import nn

from tallow._quantize.driver import Store, quantize_in_place
from tallow._quantize.running import Sample
from tallow.errors import ArgumentError

_ATTRIBUTE = "pending_quantization"


class _Request(NamedTuple):
    dtype: str
    samples: Sequence[Sample] | None
    guard: Any  # the handle of the hook that refuses calls


def _refuse(*_: Any) -> NoReturn:
    raise ArgumentError(
        "the model was on the meta device when tallow.quantize took it, so it is quantised only by "
        "compile_checkpoint, or by compile_generator with a `checkpoint`"
    )


def put_off(model: nn.Module, dtype: str, samples: Sequence[Sample] | None) -> None:
    setattr(model, _ATTRIBUTE, _Request(dtype, samples, model.register_forward_pre_hook(_refuse)))


def is_pending(model: nn.Module) -> bool:
    return _ATTRIBUTE in vars(model)


def finish(model: nn.Module, release: Callable[[], None], store: Store) -> None:
    """Quantises each part of the model that waits. The options are `quantize_in_place`'s."""
    for part in list(filter(is_pending, model.modules())):
        request = vars(part).pop(_ATTRIBUTE)
        request.guard.remove()
        quantize_in_place(part, request.dtype, request.samples, release, store)
