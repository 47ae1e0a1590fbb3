"""Holds the decompositions that users give for their own ops."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx import Node

from tallow import _torch
from tallow._torch import CustomOpDef, OpOverload, OpOverloadPacket, pytree
from tallow.errors import ArgumentError
from tallow.importer.analysis.nodes import example

Function = TypeVar("Function", bound=Callable[..., Any])

# One for the process, as PyTorch's own table of ops is.
USER_DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {}


def register_decomposition(
    op: OpOverload | OpOverloadPacket | CustomOpDef,
) -> Callable[[Function], Function]:
    """A decorator for a function that computes `op` from other ops, and takes the same arguments.

    `op` is what `torch.library.custom_op` returns, or is from `torch.ops`. Without an overload's
    name it stands for all of them. It replaces an earlier registration, and Tallow's own lowering.
    """
    if isinstance(op, OpOverloadPacket):
        overloads = [getattr(op, name) for name in op.overloads()]
    elif isinstance(op, OpOverload | CustomOpDef):
        overloads = [_torch.custom_op_overload(op) if isinstance(op, CustomOpDef) else op]
    else:
        raise ArgumentError(f"`op` must be a custom op or be from torch.ops, not {op!r}")

    def register(function: Function) -> Function:
        USER_DECOMPOSITIONS.update(dict.fromkeys(overloads, function))
        return function

    return register


def user_op(node: Node) -> OpOverload | None:
    """The op that a node calls or wraps, if a user has given it a decomposition."""
    op = node.args[0] if node.target in _torch.AUTO_FUNCTIONALIZED else node.target
    return op if isinstance(op, OpOverload) and op in USER_DECOMPOSITIONS else None


def can_unwrap(node: Node) -> bool:
    """A view that is written to is given by its strides, but the copies are row-major."""
    if node.target not in _torch.AUTO_FUNCTIONALIZED or not user_op(node):
        return False
    bases = example(node.kwargs.get(_torch.ALL_BASES, ()))
    has_views = any(name.endswith(_torch.VIEW_OFFSET_SUFFIX) for name in node.kwargs)
    return not has_views or all(x.is_contiguous() and x.storage_offset() == 0 for x in bases)


def unwrap(wrapper: Any, op: OpOverload, **given: Any) -> Any:
    """The wrapper's own copies are views, through which PyTorch cannot follow every write."""
    return _torch.AUTO_FUNCTIONALIZED[wrapper](
        op, (), **pytree.tree_map_only(torch.Tensor, torch.clone, given)
    )
