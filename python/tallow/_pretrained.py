"""Lets compiled code stand in for a model of Transformers, in its pipelines and elsewhere."""

import functools
from typing import Any, TypeVar

import torch

from tallow._call.origin import Origin
from tallow.errors import ArgumentError

Kind = TypeVar("Kind", bound=type)


@functools.cache
def named_as(kind: Kind, architecture: str | None) -> Kind:
    """A subclass with the model's name, from which a pipeline tells whether it suits a task."""
    if architecture in (None, kind.__name__):
        return kind
    subclass: Any = type(architecture, (kind,), {"__module__": "tallow", "__doc__": kind.__doc__})
    return subclass  # type: ignore[no-any-return]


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
