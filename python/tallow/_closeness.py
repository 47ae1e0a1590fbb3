"""Compares two tensors as `tallow.testing` describes. It needs only PyTorch's public names."""

from collections.abc import Callable
from typing import Any

import torch

WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# The relative and the absolute tolerance that `torch.testing.assert_close` documents.
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex32: (1e-3, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
}

_PEERS = 64  # how many elements of about one size show the noise at that size
_SHORTEST_LINE = 8  # from which a row or a column shows noise of its own
_SPREAD = 8  # how many medians an error may reach: 5.4 standard deviations of a normal error


def widen_tensor(x: torch.Tensor) -> torch.Tensor:
    return x.detach().to(WIDER.get(x.dtype, x.dtype), copy=True)


def tensor_difference(
    x: torch.Tensor,
    y: torch.Tensor,
    reference: Callable[[], Any],
    exact: bool = False,
    margin: float = 2,
) -> str | None:
    """`y` is eager's, and `reference` gives that of a run in double precision, or None."""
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
    relative, absolute = _TOLERANCES[dtype]
    x, y = widen_tensor(x), widen_tensor(y)
    near = y.isfinite() & ((x - y).abs() <= absolute + relative * y.abs() + slack)
    return torch.logical_or(near, (x == y) | (x.isnan() & y.isnan()))


def _as_accurate(
    x: torch.Tensor, eager: torch.Tensor, truth: torch.Tensor, margin: float
) -> torch.Tensor:
    truth = widen_tensor(truth)
    error = (widen_tensor(eager) - truth).abs()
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
    starts = torch.arange(0, count, peers, device=size.device).clamp(max=count - peers)
    groups = starts[:, None] + torch.arange(peers, device=size.device)
    own = torch.searchsorted(sizes[groups[:-1, -1]], size.contiguous())
    typical = _median(error[known][order][groups], 1)[own, 0]
    # The largest of a group may have a larger error in proportion.
    return typical * (size / _median(sizes[groups], 1)[own, 0]).nan_to_num().clamp(1, _SPREAD)


def _median(x: torch.Tensor, dim: int) -> torch.Tensor:
    """It skips NaNs, and is 0 where there is only one other value, which could be an outlier."""
    enough = (~x.isnan()).sum(dim, keepdim=True) > 1
    return x.nanmedian(dim, keepdim=True).values.where(enough, 0)
