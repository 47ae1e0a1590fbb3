"""Decides which of a model's tensors come from a checkpoint, and makes a copy that has them."""

import copy
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from tallow._bindings import lifetimes
from tallow._quantize import pending
from tallow._serialize import pretrained
from tallow._serialize.stored import Checkpoint, Scratch
from tallow._torch import NormBase
from tallow.errors import ArgumentError, CompileError

_LISTED_FAULTS = 8
_KEEP = "name it in `keep` if the model's own value is meant"


def fill(
    model: nn.Module, checkpoint: Checkpoint, prefix: str, keep: Collection[str], scratch: Scratch
) -> nn.Module:
    """The model itself is left as it is. What `tallow.quantize` put off is done to the copy."""
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise CompileError("the model has lazy layers: call it once, so that they have shapes")
    filler = _Filler(model, checkpoint, prefix, keep)
    computed = scratch.store(filler.computed())
    refuse_faults("the checkpoint", [*filler.faults, *filler.missing()])
    filled = _copy(model, filler.values | computed)

    def release_pages() -> None:
        checkpoint.release_pages()
        scratch.release_pages()
        # Each weight's small scales pin the heap above the holes that its codes leave.
        lifetimes.trim_heap()

    pending.finish(filled, release_pages, scratch.store)
    return filled


def refuse_faults(source: str, faults: list[str]) -> None:
    if faults:
        rest = len(faults) - _LISTED_FAULTS
        lines = faults[:_LISTED_FAULTS] + [f"and {rest} more"] * (rest > 0)
        raise CompileError("\n  ".join([f"{source} does not fit the model:", *lines]))


class _Filler:
    def __init__(
        self, model: nn.Module, checkpoint: Checkpoint, prefix: str, keep: Collection[str]
    ) -> None:
        self.values: dict[int, torch.Tensor] = {}  # by the id of the tensor that each replaces
        self.faults: list[str] = []
        self._model, self._checkpoint, self._prefix = model, checkpoint, prefix
        self._found: set[int] = set()
        saved = model.state_dict(keep_vars=True)
        self._tensors: dict[str, torch.Tensor] = {
            name: tensor for name, tensor in saved.items() if isinstance(tensor, torch.Tensor)
        }
        self._tensors |= model.named_parameters(remove_duplicate=False)
        # A buffer that is not persistent is the constructor's to compute, if it could.
        buffers = dict(model.named_buffers(remove_duplicate=False))
        self._tensors |= {name: buffer for name, buffer in buffers.items() if buffer.is_meta}
        self._kept = _named(self._tensors | buffers, keep)
        # With none on the meta device, the parameters can only be waiting for the checkpoint's.
        self._is_all_real = not any(x.is_meta for x in model.parameters())

    def computed(self) -> Iterator[tuple[int, torch.Tensor]]:
        """Adds to `values` what lies in the checkpoint ready for use, and gives the rest."""
        keys, conversions = self._sources()
        firsts: dict[int, str] = {}
        for name, tensor in self._tensors.items():
            key = keys.get(name.removeprefix(self._prefix))
            if key is None or id(tensor) in self._kept:
                continue
            value, first = self._checkpoint.tensor(key), firsts.setdefault(id(tensor), key)
            if first != key and not _same(self._checkpoint.tensor(first), value):
                self.faults.append(f"'{key}' differs from '{first}', but the model ties them")
            if self._accepts(name, value):
                if value.dtype is tensor.dtype:
                    self.values[id(tensor)] = value
                else:
                    yield id(tensor), value.to(tensor.dtype)
            self._checkpoint.release_pages()
        for convert in conversions:
            for key, value in convert().items():
                name = self._prefix + key
                if name in self._tensors and self._accepts(name, value):
                    yield id(self._tensors[name]), value.to(self._tensors[name].dtype)
                del value
            self._checkpoint.release_pages()

    def _sources(self) -> tuple[dict[str, str], list[pretrained.Conversion]]:
        keys = {key: key for key in self._checkpoint.entries}
        owner = dict(self._model.named_modules()).get(self._prefix.removesuffix("."))
        if owner is None or not pretrained.has_conversions(owner):
            return keys, []
        # A plain `state_dict` has the model's names already. Some conversions keep a name, though.
        found = {
            id(x) for name, x in owner.named_parameters(remove_duplicate=False) if name in keys
        }
        is_plain = found == set(map(id, owner.parameters()))
        if is_plain and not (self._checkpoint.folder / "config.json").exists():
            return keys, []
        renamed, conversions = pretrained.translate(owner, self._checkpoint)
        known = {self._prefix + name for name in owner.state_dict()}
        used = set(renamed.values())
        others = {key: key for key in keys if key not in used and self._prefix + key not in known}
        return others | renamed, conversions

    def _accepts(self, name: str, value: torch.Tensor) -> bool:
        """Whether the checkpoint's value is to replace the tensor. Notes a fault if it cannot."""
        tensor, key = self._tensors[name], name.removeprefix(self._prefix)
        if id(tensor) in self._kept or id(tensor) in self._found:
            return False
        self._found.add(id(tensor))
        is_chosen = (
            isinstance(tensor, nn.Parameter) and not tensor.is_meta and not self._is_all_real
        )
        # An 8-bit float means little without its scale, which a cast would leave out.
        can_cast = value.dtype is tensor.dtype or all(
            x.is_floating_point() and x.element_size() > 1 for x in (value, tensor)
        )
        if value.shape != tensor.shape or not can_cast:
            if not is_chosen:  # One that is, such as a new head, cannot be meant to be replaced.
                advice = "" if tensor.is_meta else f" ({_KEEP})"
                self.faults.append(
                    f"'{key}' is {_type(value)}, but the model's is {_type(tensor)}{advice}"
                )
            return False
        if is_chosen and not _same(tensor, value):
            self.faults.append(
                f"'{key}' is not on the meta device, and its value is not the checkpoint's "
                f"(move it there to take that, or {_KEEP})"
            )
        return not is_chosen

    def missing(self) -> Iterator[str]:
        statistics = {
            id(buffer)
            for module in self._model.modules()
            if isinstance(module, NormBase)
            for buffer in (module.running_mean, module.running_var)
        }
        seen = self._found | self._kept
        for name, tensor in self._tensors.items():
            if id(tensor) in seen:
                continue
            seen.add(id(tensor))
            fault = f"'{name.removeprefix(self._prefix)}' is missing"
            is_parameter = isinstance(tensor, nn.Parameter)
            is_learned = self._is_all_real if is_parameter else id(tensor) in statistics
            if tensor.is_meta:
                advice = " (build the model under tallow.meta_parameters() to keep its buffers)"
                yield fault if is_parameter else fault + advice
            elif is_learned and name.startswith(self._prefix):
                yield f"{fault} ({_KEEP})"


def _named(tensors: dict[str, torch.Tensor], names: Collection[str]) -> set[int]:
    """The ids of the tensors that have these names, or are in modules that do."""
    ids: set[int] = set()
    for name in names:
        found = [x for key, x in tensors.items() if f"{key}.".startswith(f"{name}.")]
        if not found or any(x.is_meta for x in found):
            fault = "is on the meta device, so it has no value" if found else "the model lacks"
            raise ArgumentError(f"`keep` names {name!r}, which {fault}")
        ids.update(map(id, found))
    return ids


def _same(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    if tensor.shape != value.shape or tensor.layout is not value.layout:
        return False
    tensor, value = tensor.detach().cpu(), value.to(tensor.dtype)
    return torch.equal(tensor, value) or bool(
        ((tensor == value) | (tensor.isnan() & value.isnan())).all()
    )


def _type(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def _copy(model: nn.Module, values: dict[int, torch.Tensor]) -> nn.Module:
    """The tensors that are not replaced are shared."""
    attributes = [x for module in model.modules() for x in vars(module).values()]
    replacements: dict[int, Any] = {}
    for tensor in [*model.parameters(), *model.buffers(), *attributes]:
        if isinstance(tensor, torch.Tensor):
            value = values.get(id(tensor), tensor)
            if value is not tensor and isinstance(tensor, nn.Parameter):
                value = nn.Parameter(value, requires_grad=False)
            replacements[id(tensor)] = value
    try:
        return copy.deepcopy(model, replacements)
    except Exception as error:  # Any attribute of the model may refuse.
        raise CompileError(
            f"the model must be copied to take the checkpoint's tensors, but copy.deepcopy fails: "
            f"{error}. Leave that attribute out of the model's `__getstate__`."
        ) from error
