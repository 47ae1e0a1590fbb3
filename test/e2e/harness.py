"""Runs a program compiled and eagerly, and compares what the two return and write.

Compiling is the slow part of a test, so return a tuple or a dict to check many cases at once.
"""

import copy
import functools
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import tallow
from conformance.state import state_of
from conformance.training import step
from tallow.dynamo import tallow_backend
from tallow.testing import difference, widen

targets = ["cpu"]  # those of the test that is running, which conftest.py sets


class OnTargets:
    """A program that is compiled for each of the test's targets. It acts as the first one's."""

    def __init__(self, model, *args, **options):
        imported = []

        def import_once(*args, importer=tallow.api.import_model, **kwargs):
            imported[:] = imported or [importer(*args, **kwargs)]
            return imported[0]

        with mock.patch.object(tallow.api, "import_model", import_once):
            self.each = {x: tallow.compile(model, *args, target=x, **options) for x in targets}
        self._first = self.each[targets[0]]

    def __call__(self, *args, **kwargs):
        return self._first(*args, **kwargs)

    def __getattr__(self, name):
        return getattr(self._first, name)


def check(model, *args, dynamic_shapes=None, exact=False, also=(), **kwargs):
    """Compiles for `args`, and compares on them and on each tuple of arguments in `also`."""
    compiled = OnTargets(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    for arguments in (args, *also):
        assert_agrees(compiled, model, *arguments, exact=exact, **kwargs)
    return compiled


def assert_agrees(compiled, model, *args, exact=False, **kwargs):
    """Each side gets its own copy of the arguments, with their strides and their storage."""

    def run(function, args, kwargs):
        with torch.no_grad():
            return {"returned": function(*args, **kwargs), "arguments": (args, kwargs)}

    sides = compiled.each if isinstance(compiled, OnTargets) else {"compiled": compiled}
    actual = {name: run(side, *copy.deepcopy((args, kwargs))) for name, side in sides.items()}
    expected = run(model, *copy.deepcopy((args, kwargs)))
    precise = functools.cache(lambda: run(*widen((model, args, kwargs))))
    for name, own in actual.items():
        fault = difference(own, expected, precise, exact=exact)
        assert fault is None, f"{name}: {fault}"


class Net(torch.nn.Module):
    """`step(self, *args)` is its forward. Tensors in `buffers` are registered, and others not."""

    def __init__(self, step, buffers=(), **attributes):
        super().__init__()
        self.step = step
        for name, tensor in dict(buffers).items():
            self.register_buffer(name, tensor)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.step(self, *args)


def check_calls(build, *events, **options):
    """Builds a model twice, and compiles one for the first event's arguments.

    An event is a tuple of arguments, or a function that changes a model. After each the results,
    the arguments and the state must agree, and at the end so must all that earlier calls gave.
    """
    torch.manual_seed(0)
    model = build()
    torch.manual_seed(0)
    twin = build()
    compiled = tallow.compile(model, copy.deepcopy(events[0]), **options)
    seen = {"compiled": [], "eager": []}
    with torch.no_grad():
        for i, event in enumerate(events):
            for history, function, owner in zip(
                seen.values(), (compiled, twin), (model, twin), strict=True
            ):
                if callable(event):
                    event(owner)
                else:
                    args = copy.deepcopy(event)
                    history.append({"returned": function(*args), "arguments": args})
            fault = difference(
                *([x, state_of(y)] for x, y in zip(seen.values(), (model, twin), strict=True))
            )
            assert fault is None, f"after event {i}: {fault}"
    return compiled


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
