"""Lets compiled code stand in for a model of Transformers, in its pipelines and elsewhere."""

from typing import Any, TypeVar

import torch

from tallow._call.origin import Origin
from tallow.errors import ArgumentError

Base = TypeVar("Base")

_subclasses: dict[tuple[type, str], Any] = {}


def named_as(kind: type[Base], architecture: str | None) -> type[Base]:
    """A subclass with the model's name, from which a pipeline tells whether it suits a task."""
    if architecture is None or architecture == kind.__name__:
        return kind
    subclass = type(architecture, (kind,), {"__module__": "tallow", "__doc__": kind.__doc__})
    first: type[Base] = _subclasses.setdefault((kind, architecture), subclass)
    return first


class Pretrained:
    """The rest of what is asked of a model, besides `config`, `device` and `dtype`."""

    def _adopt(self, origin: Origin) -> None:
        vars(self).update(origin.attributes)

    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Accepts only the device and the dtype that it has."""
        moved = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if (moved.device, moved.dtype) != (self.device, self.dtype):
            raise ArgumentError(
                f"a compiled model stays on {self.device} in {self.dtype}: convert the model "
                f'before compiling it, and give a pipeline device="{self.device}"'
            )
        return self
