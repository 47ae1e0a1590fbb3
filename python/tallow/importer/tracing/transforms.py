"""Traces models that use `torch.func` or autograd in their forward pass.

torch.export records ops before those transforms act on them, and so misses what they compute. Such
a model is traced again, beneath them. Other models are not, because that dissolves composite ops.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._functorch import config
from torch.export import ExportedProgram, _trace
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import PreDispatchTorchFunctionMode
from torch.utils import _pytree as pytree

from tallow.errors import CompileError
from tallow.importer.analysis.nodes import graphs_in, op_name, tensors_in

_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_BENEATH = "traced_beneath_transforms"


class _Transformed(BaseException):
    """Ends a trace. A model's own `except Exception` must not catch it."""


def trace_through_transforms(
    trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any
) -> ExportedProgram:
    with contextlib.suppress(_Transformed), _stopping_at_transforms():
        return trace(*args, **kwargs)
    beneath = functools.partial(_beneath, vars(_trace)["make_fx"])
    with (
        mock.patch.object(_trace, "make_fx", beneath),
        _indexing_by_tensors(),
        # A view of a tangent that is known to be zero claims to be on the meta device.
        config.patch(fake_tensor_prefer_device_type="cpu"),
    ):
        try:
            return trace(*args, **kwargs)
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
        # The model leaves it to its caller to turn gradients on.
        with torch.enable_grad():
            return trace(*pytree.tree_map_only(torch.Tensor, _differentiable, args), **kwargs)


def was_traced_beneath(program: ExportedProgram) -> bool:
    """If so, the casts of autocast are in the graph already."""
    return _BENEATH in program.graph_module.meta


def has_transforms(program: ExportedProgram) -> bool:
    """Whether one that was exported elsewhere still holds `vmap` or `jvp`."""
    targets = (node.target for graph in graphs_in(program.graph_module) for node in graph.nodes)
    return any(op_name(target) in ("_add_batch_dim", "_make_dual") for target in targets)


def _differentiable(x: torch.Tensor) -> torch.Tensor:
    return x.detach().requires_grad_(x.is_floating_point() or x.is_complex())


@contextlib.contextmanager
def _stopping_at_transforms() -> Iterator[None]:
    record = PreDispatchTorchFunctionMode.__torch_function__
    has_stopped = False  # The transforms must be left to clean up.

    def watch(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        nonlocal has_stopped
        is_inside = torch._C._are_functorch_transforms_active() and bool(tensors_in(args))
        starts = function in _AUTOGRAD or op_name(function) == "_make_dual"
        if (is_inside or starts) and not has_stopped:
            has_stopped = True
            raise _Transformed
        return record(mode, function, types, args, kwargs)

    with mock.patch.object(PreDispatchTorchFunctionMode, "__torch_function__", watch):
        yield


@contextlib.contextmanager
def _indexing_by_tensors() -> Iterator[None]:
    """torch.export reads a 0-d index as a number, which under `vmap` it is not."""
    rewrite: Callable[..., Any] = _NonStrictTorchFunctionHandler._override

    def override(handler: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if op_name(function) == "__getitem__" and torch._C._are_functorch_transforms_active():
            return function, args, kwargs
        return rewrite(handler, function, args, kwargs)

    with mock.patch.object(_NonStrictTorchFunctionHandler, "_override", override):
        yield


def _beneath(
    make_fx: Any, function: Callable[..., Any], **options: Any
) -> Callable[..., GraphModule]:
    def trace(*inputs: Any) -> GraphModule:
        leaves = [x for x in tensors_in(inputs) if x.is_leaf]
        for leaf in leaves:
            leaf.grad = None
        module: GraphModule = make_fx(function, **options | {"pre_dispatch": False})(*inputs)
        if any(leaf.grad is not None for leaf in leaves):
            raise CompileError(
                "the model calls backward(), which leaves gradients in its parameters or "
                "arguments: compute them with torch.autograd.grad, and return them"
            )
        module.meta[_BENEATH] = True
        return module

    return trace
