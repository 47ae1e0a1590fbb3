"""Checks a table of small cases against eager in one compile, for the tests of each op family."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils import _pytree as pytree

from harness import check

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
COMPLEXES = (torch.complex64, torch.complex128)
EVERY_DTYPE = (torch.bool, *INTEGERS, *FLOATS, *COMPLEXES)
# One for each way in which an element is computed.
TYPICAL_DTYPES = (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, COMPLEXES[0])
SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 30.0, -30.0, math.inf, -math.inf, math.nan)


def for_dtypes(*dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def by_name(names):
    """A case for each function of `torch` or `torch.nn.functional` in a text of names."""
    return {name: getattr(torch, name, None) or getattr(F, name) for name in names.split()}


def sample(*shape, dtype=torch.float32):
    """Random elements of both signs. Integers are not zero, so they can divide."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    magnitudes = torch.randint(1, 10, shape)
    return torch.where(torch.rand(shape) < 0.5, magnitudes, -magnitudes).to(dtype)


def _eager_accepts(case, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            results = pytree.tree_leaves(case(*args))
    except (RuntimeError, IndexError, TypeError):
        return False
    # Tallow refuses the complex dtypes of 32 bits, which later releases give more often.
    return not any(x.is_complex() and x.itemsize == 4 for x in filter(torch.is_tensor, results))


def check_cases(cases, *args, others=None, exact=False):
    """Checks each case that eager accepts. With `others`, the same code must take those too."""
    accepted = {name: case for name, case in cases.items() if _eager_accepts(case, args)}
    assert accepted

    def program(*args):
        return {name: case(*args) for name, case in accepted.items()}

    if others is None:
        return check(program, *args, exact=exact)
    dynamic = [
        {d: Dim.AUTO for d in range(x.dim()) if x.shape[d] != y.shape[d]}
        for x, y in zip(args, others, strict=True)
    ]
    return check(program, *args, dynamic_shapes=dynamic, also=[others], exact=exact)
