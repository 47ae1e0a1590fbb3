"""Decides whether compiled results agree with eager PyTorch's.

Structure, dtypes, shapes, integers, NaNs and infinities must be equal. Other floats must be within
the default tolerances of `torch.testing.assert_close`. Where they are not, a float64 run decides,
because eager's rounding errors are no more right than any others: the result must be as near to it
as eager's is, or within twice that distance in float32, where only the order of sums differs.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.testing._comparison import default_tolerances
from torch.utils import _pytree as pytree

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def widen(value: Any) -> Any:
    """A copy of a module, or of nested arguments, in double precision."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.nn.Module):
            return copy.deepcopy(item).double()
        if isinstance(item, torch.Tensor):
            return item.detach().to(_WIDER.get(item.dtype, item.dtype), copy=True)
        return _WIDER.get(item, item) if isinstance(item, torch.dtype) else item

    return pytree.tree_map(leaf, value)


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
    far from float64 as eager's a float32 result may be.
    """
    leaves, structure = pytree.tree_flatten(actual)
    wanted, wanted_structure = pytree.tree_flatten_with_path(expected)
    if structure != wanted_structure:
        return f"the result is nested as {structure}, not as {wanted_structure}"

    @functools.cache
    def references() -> list[Any]:
        try:
            return pytree.tree_leaves(precise()) if precise else []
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
    if x.dtype != y.dtype or x.shape != y.shape:
        return f"is {x.dtype}{list(x.shape)}, not {y.dtype}{list(y.shape)}"
    if x.layout != y.layout:
        return f"has layout {x.layout}, not {y.layout}"

    x, y = x.to_dense(), y.to_dense()
    x, y = x.detach().resolve_conj(), y.detach().resolve_conj()
    if not x.is_floating_point() and not x.is_complex():
        wrong = x != y
    elif exact:
        parts = [torch.view_as_real(z) if z.is_complex() else z[..., None] for z in (x, y)]
        same = (parts[0] == parts[1]) & (parts[0].signbit() == parts[1].signbit())
        wrong = ~(same | (parts[0].isnan() & parts[1].isnan())).all(-1)
    else:
        wrong = ~_close(x, y, y.dtype)
        if (
            wrong.any()
            and isinstance(truth := reference(), torch.Tensor)
            and truth.shape == y.shape
        ):
            wrong &= ~_as_accurate(x, y, truth, margin)
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    count = f"{int(wrong.sum())} of {wrong.numel()} elements"
    return f"differs in {count}: at {list(at)} it is {x[at].item()!r}, not {y[at].item()!r}"


def _close(x: torch.Tensor, y: torch.Tensor, dtype: torch.dtype, slack: Any = 0.0) -> torch.Tensor:
    relative, absolute = default_tolerances(dtype)
    x, y = widen((x, y))
    near = y.isfinite() & ((x - y).abs() <= absolute + relative * y.abs() + slack)
    return torch.logical_or(near, (x == y) | (x.isnan() & y.isnan()))


def _as_accurate(
    x: torch.Tensor, eager: torch.Tensor, truth: torch.Tensor, margin: float
) -> torch.Tensor:
    truth = widen(truth)
    finite = truth.isfinite() & eager.isfinite()
    if not finite.any():
        return _close(x, truth, eager.dtype)
    # Errors are relative to an element's size, but a sum that cancels keeps the typical error.
    scale = truth.abs() + truth[finite].abs().median() + torch.finfo(eager.dtype).tiny
    worst = ((widen(eager) - truth).abs() / scale)[finite].max()
    factor = 1 if eager.element_size() == 2 else margin
    return _close(x, truth, eager.dtype, factor * worst * scale)
