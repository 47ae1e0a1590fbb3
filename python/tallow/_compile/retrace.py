"""Traces a model again after some of its attributes changed, to see whether that mattered."""

import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tallow._call.caches import as_fields
from tallow._call.places import State
from tallow._call.watch import Reads, Watch
from tallow._call.weights import can_watch, digest
from tallow._torch import pytree
from tallow.errors import Error
from tallow.importer import Imported


@dataclass(frozen=True)
class _Example:
    """All that a trace takes from a dense tensor."""

    geometry: tuple[Any, ...]
    extent: int
    options: dict[str, Any]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Example | torch.Tensor":
        if tensor.layout is not torch.strided or not can_watch(tensor):
            return tensor
        extent = tensor.untyped_storage().nbytes() // tensor.element_size()
        geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
        return cls(geometry, extent, {"dtype": tensor.dtype, "device": tensor.device})

    def build(self) -> torch.Tensor:
        return torch.empty(self.extent, **self.options).as_strided(*self.geometry)


def _program(imported: Imported) -> Any:
    """Equal for two imports that would compile to the same."""
    results = [
        repr((each.outputs, [x.outputs for x in each.assignments], each.output_structure))
        + repr(each.defaults)
        for each in imported.signatures.values()
    ]
    weights = [digest(x) for x in imported.weights.values() if can_watch(x)]
    return hash(imported.text), results, weights


def _state(imported: Imported) -> list[State]:
    return [state for signature in imported.signatures.values() for state in signature.state]


def watch_model(
    imported: Imported, model: Any, examples: Any, trace: Callable[[Any, Any], Imported]
) -> Watch:
    """`trace(model, examples)` gave `imported`. The watch keeps no tensor or model alive."""
    assert imported.reads
    try:
        reference = weakref.WeakMethod(model) if inspect.ismethod(model) else weakref.ref(model)
    except TypeError:
        return Watch(imported.reads)
    leaves, nesting = pytree.tree_flatten(as_fields(examples))
    leaves = pytree.tree_map_only(torch.Tensor, _Example.of, leaves)
    program, state = _program(imported), _state(imported)

    def retrace() -> Reads | None:
        if (model := reference()) is None:
            return None
        tensors = [x.build() if isinstance(x, _Example) else x for x in leaves]
        try:
            again = trace(model, nesting.unflatten(tensors))
        except Error:
            return None
        if _program(again) != program:
            return None
        pairs = zip(state, _state(again), strict=True)
        return again.reads if all(ours.get() is theirs.get() for ours, theirs in pairs) else None

    return Watch(imported.reads, retrace)
