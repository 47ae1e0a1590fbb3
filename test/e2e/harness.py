"""Runs a program compiled and eagerly, and compares what the two return and write.

Compiling is the slow part of a test, so return a tuple or a dict to check many cases at once.
"""

import copy
import functools

import torch
from torch.utils._pytree import tree_leaves

import tallow
from tallow.backend import tallow_backend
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


def check_training(model, *args, dynamic=False, also=(), **kwargs):
    """As `check`, through `torch.compile`. It also compares gradients and a module's buffers."""
    torch.compiler.reset()
    compiled = torch.compile(model, backend=tallow_backend, dynamic=dynamic, fullgraph=True)
    for arguments in (args, *also):
        twin, wide = copy.deepcopy(model), widen((model, arguments, kwargs))
        actual = step(compiled, *copy.deepcopy((arguments, kwargs)))
        expected = step(twin, *copy.deepcopy((arguments, kwargs)))
        for precise, given in zip(*map(tree_leaves, (wide[1:], (arguments, kwargs))), strict=True):
            if isinstance(given, torch.Tensor):
                precise.requires_grad_(given.requires_grad)
        fault = difference(actual, expected, functools.partial(step, *wide))
        assert fault is None, fault
    return compiled


def step(model, args, kwargs):
    """What a call returns and writes, with the gradients of a fixed mixture of its results."""
    state = list(model.state_dict(keep_vars=True).values()) if hasattr(model, "state_dict") else []
    returned = model(*args, **kwargs)
    results, sources = (
        [x for x in tree_leaves(tree) if getattr(x, "requires_grad", False)]
        for tree in (returned, (args, kwargs, state))
    )
    mixture = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in results]
    gradients = results and torch.autograd.grad(results, sources, mixture, allow_unused=True)
    return {"returned": returned, "written": (args, kwargs, state), "gradients": gradients}
