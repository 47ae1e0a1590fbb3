"""PyTorch has no arithmetic on unsigned integers wider than a byte, so they go through int64."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tallow._onnx.trace.values import Value

WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
TOP_BIT = -(2**63)


def in_int64(function: Callable[..., Any], *, by_order: bool = False) -> Callable[..., Any]:
    """Wraps a row whose result is its first input's kind of number, or bool.

    A row that only compares numbers is `by_order`. It gets a uint64 with its top bit inverted.
    """

    @functools.wraps(function)
    def wrapper(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype not in WIDE_UNSIGNED:
            return function(*inputs, **attributes)

        def flip(x: Value) -> Value:
            return x ^ TOP_BIT if by_order and dtype is torch.uint64 else x

        signed = [x and (flip(x.to(torch.int64)) if x.dtype is dtype else x) for x in inputs]
        results = function(*signed, **attributes)
        first, *others = [results] if isinstance(results, Value) else results
        return [first if first.dtype is torch.bool else flip(first).to(dtype), *others]

    return wrapper


by_order = functools.partial(in_int64, by_order=True)


def shift_right(x: Value, count: Value | int) -> Value:
    """Of the bits of a uint64, by 1 or more."""
    return ((x >> 1) & ~TOP_BIT) >> (count - 1)


def divide(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and the remainder of two uint64s. Halving `x` leaves the quotient 1 short."""
    x, y = x.to(torch.int64), y.to(torch.int64)
    quotient = ((shift_right(x, 1) // y) << 1) * (y > 0).to(torch.int64)
    quotient += (((x - quotient * y) ^ TOP_BIT) >= (y ^ TOP_BIT)).to(torch.int64)
    return quotient.to(torch.uint64), (x - quotient * y).to(torch.uint64)
