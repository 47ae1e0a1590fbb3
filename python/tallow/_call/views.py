"""Replays view ops on the caller's tensors, so that outputs alias what they do in eager."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from tallow._torch import impl_address, is_composite, pytree

# `{SIZE: i}` stands for the number that is the function's result `i`, and `{TENSOR: i}` for the
# tensor, from which an op such as `view_as` takes a shape.
SIZE, TENSOR = "size_in", "tensor_in"


@dataclass(frozen=True)
class View:
    """Ops that only change strides, to be applied to a leaf of the call, a result or a weight."""

    leaf: int | None
    result: int | None
    # The name of an op, its arguments after the first, and which of its several results is taken.
    steps: tuple[tuple[str, tuple[Any, ...], dict[str, Any], int | None], ...]
    when: int | None = None  # the result that says whether it applies, if it does not always
    otherwise: "View | None" = None
    # A weak reference to the base, if that is a weight.
    weight: Callable[[], Any] | None = field(default=None, repr=False)

    def take(self, leaves: Sequence[Any], results: Sequence[Any]) -> torch.Tensor | None:
        """None if the base is gone, or is laid out so that it has no such view."""
        if self.when is not None and not results[self.when].item():
            return self.otherwise.take(leaves, results) if self.otherwise else None
        tensor: Any
        if self.weight:
            if (tensor := self.weight()) is None:
                return None
        else:
            tensor = leaves[self.leaf] if self.leaf is not None else results[self.result or 0]
        for name, args, kwargs, item in self.steps:
            given, named = replace_operands(
                (args, kwargs), lambda kind, i: results[i].item() if kind == SIZE else results[i]
            )
            op: Any = functools.reduce(getattr, name.split("."), torch.ops)
            try:
                if op.is_view and is_composite(op) and _would_copy(op, tensor, given, named):
                    return None
                tensor = op(tensor, *given, **named)
            except RuntimeError:
                return None
            tensor = tensor if item is None else tensor[item]
        return cast(torch.Tensor, tensor)


def _would_copy(op: Any, tensor: torch.Tensor, args: Any, kwargs: Any) -> bool:
    """For ops such as `reshape`. A cast or a move that copied when traced is never a step."""
    if op.overloadpacket is torch.ops.aten.to:
        return False
    shell = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    result = pytree.tree_leaves(op(shell, *args, **kwargs))[0]
    return bool(impl_address(result.untyped_storage()) != impl_address(shell.untyped_storage()))


def _is_operand(value: Any) -> bool:
    return isinstance(value, dict) and list(value) in ([SIZE], [TENSOR])


def has_operands(steps: Any) -> bool:
    return any(map(_is_operand, pytree.tree_leaves(steps, _is_operand)))


def replace_operands(steps: Any, replace: Callable[[str, int], Any]) -> Any:
    return pytree.tree_map(
        lambda x: replace(*x.copy().popitem()) if _is_operand(x) else x, steps, is_leaf=_is_operand
    )
