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
from tallow._torch import default_tolerances, pytree

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}

_PEERS = 64  # how many elements of about one size show the noise at that size
_SHORTEST_LINE = 8  # from which a row or a column shows noise of its own
_SPREAD = 8  # how many medians an error may reach: 5.4 standard deviations of a normal error


def widen(value: Any) -> Any:
    """A copy of a module, or of nested arguments, in double precision."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.nn.Module):
            return copy.deepcopy(item).double()
        if isinstance(item, torch.Tensor):
            return item.detach().to(_WIDER.get(item.dtype, item.dtype), copy=True)
        return _WIDER.get(item, item) if isinstance(item, torch.dtype) else item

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
    if x.dtype != y.dtype or x.shape != y.shape:
        return f"is {x.dtype}{list(x.shape)}, not {y.dtype}{list(y.shape)}"
    if x.layout != y.layout:
        return f"has layout {x.layout}, not {y.layout}"

    x, y = x.to_dense(), y.to_dense()
    x, y = x.detach().resolve_conj(), y.detach().resolve_conj()
    if x.is_floating_point() and x.element_size() == 1:  # An 8-bit float has no tolerance.
        x, y = (z.float() if exact else z.float() + 0.0 for z in (x, y))  # The sum has no -0.
        exact = True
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
    error = (widen(eager) - truth).abs()
    error = error.where(error.isfinite(), torch.nan)
    noise = _noise(error, truth.abs().double(), torch.finfo(eager.dtype).eps)
    if eager.element_size() == 2:  # Compiled code rounds less often than eager, so it needs less.
        return _close(x, truth, eager.dtype, torch.fmax(error, _SPREAD * noise))
    return _close(x, truth, eager.dtype, margin * torch.fmax(error, 2 * _SPREAD * noise))


def _noise(error: torch.Tensor, size: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Eager's typical error at each element: among those of its size, or on a line through it."""
    error = error.where((error != 0) | (size != 0), torch.nan)  # A mask's zeros say nothing.
    # A last rounding says nothing of other elements, and hides the least in small ones.
    rounding = epsilon / 2 * size
    inherited = (error - rounding).clamp(min=0)
    noise = torch.fmin(_noise_by_size(error, size), _noise_by_size(inherited, size) + rounding)
    size = size.where(~error.isnan(), torch.nan)
    for dim, length in enumerate(error.shape):
        if length >= _SHORTEST_LINE:
            smaller = inherited.where(size <= _median(size, dim), torch.nan)
            noise = torch.maximum(noise, _median(smaller, dim))
    return noise


def _noise_by_size(error: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    known = ~error.isnan()
    sizes, order = size[known].sort()
    if not (count := len(sizes)):
        return torch.zeros_like(error)
    peers = min(count, _PEERS)
    starts = torch.arange(0, count, peers).clamp(max=count - peers)
    groups = starts[:, None] + torch.arange(peers)
    own = torch.searchsorted(sizes[groups[:-1, -1]], size.contiguous())
    typical = _median(error[known][order][groups], 1)[own, 0]
    # The largest of a group may have a larger error in proportion.
    return typical * (size / _median(sizes[groups], 1)[own, 0]).nan_to_num().clamp(1, _SPREAD)


def _median(x: torch.Tensor, dim: int) -> torch.Tensor:
    """It skips NaNs, and is 0 where there is only one other value, which could be an outlier."""
    enough = (~x.isnan()).sum(dim, keepdim=True) > 1
    return x.nanmedian(dim, keepdim=True).values.where(enough, 0)
