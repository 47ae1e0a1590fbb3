"""Decides whether compiled results agree with eager PyTorch's.

Structure, dtypes, shapes, integers, NaNs and infinities must be equal. Other floats must be within
the default tolerances of `torch.testing.assert_close`. Where they are not, a float64 run decides,
because eager's rounding errors are no more right than any others. An element must be as near to
that run as eager's same element is, or within the noise that eager shows in elements like it. Noise
is a median, so an element of eager's that is far off excuses no other.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from tallow._call.caches import as_caches, as_fields
from tallow._closeness import WIDER, tensor_difference, widen_tensor
from tallow._torch import pytree


def widen(value: Any) -> Any:
    """A copy of a module, or of nested arguments, in double precision."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.nn.Module):
            return copy.deepcopy(item).double()
        if isinstance(item, torch.Tensor):
            return widen_tensor(item)
        return WIDER.get(item, item) if isinstance(item, torch.dtype) else item

    return as_caches(pytree.tree_map(leaf, as_fields(value)))


def difference(
    actual: Any,
    expected: Any,
    precise: Callable[[], Any] | None = None,
    *,
    exact: bool = False,
    margin: float = 2,
) -> str | None:
    """How `actual` differs from eager's `expected`, or None if it agrees.

    `precise` runs the program in double precision, and is called only if it is needed. With `exact`
    there is no tolerance, and zeros must have the same sign. `margin` is how many times as
    large as eager's the errors of a float32 result may be.
    """
    leaves, structure = pytree.tree_flatten(as_fields(actual))
    wanted, wanted_structure = pytree.tree_flatten_with_path(as_fields(expected))
    if structure != wanted_structure:
        return f"the result is nested as {structure}, not as {wanted_structure}"

    @functools.cache
    def references() -> list[Any]:
        try:
            return pytree.tree_leaves(as_fields(precise())) if precise else []
        except Exception:  # Not every program runs in double precision.
            return []

    for i, (x, (path, y)) in enumerate(zip(leaves, wanted, strict=True)):
        reference = functools.partial(lambda i: next(iter(references()[i:]), None), i)
        if fault := _leaf_difference(x, y, reference, exact, margin):
            return f"result{pytree.keystr(path)} {fault}"
    return None


def _leaf_difference(
    x: Any, y: Any, reference: Callable[[], Any], exact: bool, margin: float
) -> str | None:
    if isinstance(x, float) and isinstance(y, float):
        x, y = torch.tensor(x), torch.tensor(y)
    if not isinstance(x, torch.Tensor) or not isinstance(y, torch.Tensor):
        return None if type(x) is type(y) and x == y else f"is {x!r}, not {y!r}"
    return tensor_difference(x, y, reference, exact, margin)
