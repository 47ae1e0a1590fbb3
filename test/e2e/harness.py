"""Runs a program compiled and eagerly, and compares what the two return and write.

Compiling is the slow part of a test, so return a tuple or a dict to check many cases at once.
"""

import copy

import torch

import tallow
from tallow.testing import difference, widen


def check(model, *args, dynamic_shapes=None, exact=False, also=(), **kwargs):
    """Compiles for `args`, and compares on them and on each tuple of arguments in `also`."""
    compiled = tallow.compile(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    for arguments in (args, *also):
        assert_agrees(compiled, model, *arguments, exact=exact, **kwargs)
    return compiled


def assert_agrees(compiled, model, *args, exact=False, **kwargs):
    """Each side gets its own copy of the arguments, with their strides and their storage."""

    def run(function, args, kwargs):
        with torch.no_grad():
            return {"returned": function(*args, **kwargs), "arguments": (args, kwargs)}

    actual = run(compiled, *copy.deepcopy((args, kwargs)))
    expected = run(model, *copy.deepcopy((args, kwargs)))
    fault = difference(actual, expected, lambda: run(*widen((model, args, kwargs))), exact=exact)
    assert fault is None, fault
