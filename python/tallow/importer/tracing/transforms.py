"""Traces models that use `torch.func` or autograd in their forward pass.

torch.export traces pre-dispatch, before those transforms act, and so misses what they compute. Such
a model is traced again, post-dispatch. Other models are not, because that decomposes composite ops.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from tallow import _torch
from tallow._torch import functorch_config, pytree
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import nodes_in, op_name, tensors_in

_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_POST_DISPATCH = "tallow.post_dispatch"


class _Transformed(BaseException):
    """Ends a trace. A model's own `except Exception` must not catch it."""


def trace_through_transforms(
    trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any
) -> ExportedProgram:
    with contextlib.suppress(_Transformed), _stopping_at_transforms():
        return trace(*args, **kwargs)
    on_cuda = any(getattr(x, "is_cuda", False) for x in pytree.tree_leaves(args))
    with (
        _torch.patch_export_make_fx(_post_dispatch),
        _torch.patch_export_function_rewrites(_keep_tensor_indices),
        # A view of a tangent that is known to be zero claims to be on the meta device.
        functorch_config.patch(fake_tensor_prefer_device_type="cuda" if on_cuda else "cpu"),
    ):
        try:
            return trace(*args, **kwargs)
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
        # The model leaves it to its caller to turn gradients on.
        with torch.enable_grad():
            return trace(*pytree.tree_map_only(torch.Tensor, _differentiable, args), **kwargs)


def is_post_dispatch(program: ExportedProgram) -> bool:
    """If so, it has no composite ops, and the casts of autocast are in its graph already."""
    return _POST_DISPATCH in program.graph_module.meta


def has_transforms(program: ExportedProgram) -> bool:
    """Whether one that was exported elsewhere still holds `vmap` or `jvp`."""
    names = (op_name(node.target) for node in nodes_in(program.graph_module))
    return any(name in (_torch.ADD_BATCH_DIM, _torch.MAKE_DUAL) for name in names)


def _differentiable(x: torch.Tensor) -> torch.Tensor:
    return x.detach().requires_grad_(x.is_floating_point() or x.is_complex())


def _stopping_at_transforms() -> contextlib.AbstractContextManager[None]:
    """A `TorchFunctionMode` of our own would not see into the bodies of branches and loops."""
    has_stopped = False  # The transforms must be left to clean up.

    def watch(record: Any, mode: Any, func: Any, types: Any, args: Any = (), kw: Any = None) -> Any:
        nonlocal has_stopped
        is_inside = _torch.are_transforms_active() and bool(tensors_in(args))
        if (
            is_inside or func in _AUTOGRAD or op_name(func) == _torch.MAKE_DUAL
        ) and not has_stopped:
            has_stopped = True
            raise _Transformed
        return record(mode, func, types, args, kw)

    return _torch.patch_pre_dispatch_function(watch)


def _keep_tensor_indices(rewrite: Any, handler: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """torch.export reads a 0-d index as a number, which under `vmap` it is not."""
    if op_name(function) == "__getitem__" and _torch.are_transforms_active():
        return function, args, kwargs
    return rewrite(handler, function, args, kwargs)


def _post_dispatch(make_fx: Any, function: Any, **options: Any) -> Callable[..., GraphModule]:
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
        module.meta[_POST_DISPATCH] = True
        return module

    return trace
