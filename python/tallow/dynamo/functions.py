"""Keeps the rules of a custom `autograd.Function` that is applied under `torch.func`.

TorchDynamo inlines the forward method of one whose operands seem to need no gradient, and the
transform then differentiates that code in place of calling `backward` or `jvp`.
"""

from collections.abc import Iterator

import torch
from torch.autograd import Function
from torch.fx import GraphModule

from tallow import _torch
from tallow.importer.analysis.nodes import nodes_in, op_name


class _Retrace(_torch.TensorifyScalarRestartAnalysis, _torch.UnspecializeRestartAnalysis):
    """The first is the one restart that may leave a backend. The second forgets the last trace."""


def _subclasses(base: type[Function]) -> Iterator[type[Function]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def keep_custom_rules(module: GraphModule) -> None:
    """Makes TorchDynamo trace the frame again, with those functions left whole."""
    context = _torch.TracingContext.try_get()
    names = {op_name(node.target) for node in nodes_in(module)}
    if context is None or names.isdisjoint(_torch.ENTER_TRANSFORM):
        return
    inlined = set(context.traced_code[1:])
    functions = [
        function
        for function in _subclasses(Function)
        if getattr(function.forward, "__code__", None) in inlined
        and function.setup_context is not Function.setup_context
        and not _torch.is_callable_allowed(function)
    ]
    if functions:
        torch.compiler.allow_in_graph(functions)
        raise _Retrace
