"""What a compiled model keeps of the Python model that it was made from, besides its code."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

CPU = torch.device("cpu")
# What Transformers' pipelines read from a model, besides its config.
_PRETRAINED_ATTRIBUTES = (
    *("main_input_name", "base_model_prefix", "input_modalities", "output_modalities"),
    "training",
)


def is_pretrained(model: Any) -> bool:
    """Whether it is a model of Transformers, which need not be installed."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return isinstance(model, base)


@dataclass
class Origin:
    dtype: torch.dtype | None = None  # of the first weight that is floating-point
    device: torch.device = CPU
    config: Callable[[], Any] | None = None  # Reading a saved one imports Transformers.
    # Only for a model of Transformers: the name of its class, and some of its attributes.
    architecture: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Any, weights: Iterable[Any] = ()) -> "Origin":
        """It does not keep the model alive."""
        config = getattr(model, "config", None)
        origin = cls(config=None if config is None else lambda: config)
        for weight in weights:
            if isinstance(weight, torch.Tensor) and weight.is_floating_point():
                origin.dtype, origin.device = weight.dtype, weight.device
                break
        if is_pretrained(model):
            origin.dtype, origin.device = model.dtype, model.device
            origin.architecture = type(model).__name__
            origin.attributes = {x: getattr(model, x, None) for x in _PRETRAINED_ATTRIBUTES}
        return origin
