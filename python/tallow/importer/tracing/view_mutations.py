"""Corrects PyTorch's functionalization of mutations through views.

It would zero what lies between the windows of `unfold`, round what it writes to a broadcast, and
refuse a view of an `as_strided`. It would also forget its target's layout, which decides whether a
later `reshape` copies. So such an op works on a copy, which is then written back.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from tallow import _torch
from tallow._torch import OpOverload, is_composite, pytree, schema_of
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import overlaps_itself, written_operands
from tallow.importer.analysis.nodes import aten, modules_in, op_name, packet_of, tensors_in

_LOSSY = (aten.as_strided.default, aten.expand.default, aten.unfold.default)
# These change what an element means, but not where it is. Each undoes itself.
_SIGNS = (aten._conj.default, aten._neg_view.default)
_RETYPING = (aten.view.dtype, aten.view_as_complex.default, aten.view_as_real.default)
# These write one value everywhere, so it does not matter how often an element is reached.
_FILLS = (aten.fill_, aten.zero_)
_UNSAFE_SPLITS = ("unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes")
# Attributes of traced tensors: the `_Path` of a view, and the mark of a copy that is written back.
_PATH, _SCRATCH = "_tallow_path", "_tallow_scratch"


@dataclass(frozen=True)
class _Step:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: int  # which one, of a split


@dataclass(frozen=True)
class _Path:
    """How a view was made from `base`, through which PyTorch can follow a write."""

    base: Tensor
    steps: tuple[_Step, ...] = ()


def _record(op: OpOverload, args: Any, kwargs: dict[str, Any], results: Any) -> None:
    operand, *rest = args
    if not (op in _LOSSY or hasattr(operand, _PATH)):
        return
    path = getattr(operand, _PATH, _Path(operand))
    for i, view in enumerate(tensors_in(results)):
        setattr(view, _PATH, _Path(path.base, (*path.steps, _Step(op, tuple(rest), kwargs, i))))


def _is_strided(view: Tensor) -> bool:
    return any(step.op is aten.as_strided.default for step in getattr(view, _PATH).steps)


def _needs_care(op: OpOverload, target: Tensor) -> bool:
    path = getattr(target, _PATH, None)
    if path and not (
        _is_strided(target) and len(path.steps) == 1 and _torch.view_base(path.base) is None
    ):
        return True
    if target.is_conj() or target.is_neg():
        return True
    if op is aten.copy_.default or target.layout is not torch.strided:
        return False
    has_out = any(argument.is_out for argument in schema_of(op).arguments)
    return has_out or not _torch.is_contiguous_or_false(target)


def _store(target: Tensor, value: Tensor) -> None:
    """A copy keeps the layout of its target, but not the sign bits."""
    if target.is_conj():
        target, value = aten._conj(target), aten.conj_physical(value)
    if target.is_neg():
        target, value = aten._neg_view(target), aten.neg(value)
    if not hasattr(target, _PATH):
        aten.copy_(target, value)
        return
    path: _Path = getattr(target, _PATH)
    base = path.base
    if value.dtype is not base.dtype and value.element_size() == base.element_size():
        value = value.view(base.dtype)
    elif any(step.op in _RETYPING for step in path.steps):
        raise CompileError(
            "a write to a view of another width of an unfolded, expanded or strided tensor is not "
            "supported: write to the tensor itself, or to a clone() of the view"
        )
    if _is_strided(target):
        owner = base if _torch.view_base(base) is None else _torch.view_base(base)
        view = aten.as_strided(owner, target.shape, target.stride(), target.storage_offset())
        delattr(view, _PATH)
        aten.copy_(view, value)
        return
    positions = torch.arange(math.prod(base.shape), device=base.device).view(base.shape)
    for step in path.steps:
        if step.op not in (*_SIGNS, *_RETYPING):
            fresh = positions.clone(memory_format=torch.contiguous_format)
            positions = tensors_in(step.op(fresh, *step.args, **step.kwargs))[step.result]
    if base.is_conj():
        value = aten.conj_physical(value)
    if base.is_neg():
        value = aten.neg(value)
    flat = base.clone(memory_format=torch.contiguous_format).view(-1)
    _store(base, aten.index_put(flat, [positions], value).view(base.shape))


def _write(op: OpOverload, targets: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
    """Gives NotImplemented if the op resizes its target."""
    views = [x for x in targets if hasattr(x, _PATH)]
    is_autograds = _torch.is_in_backward()  # Only equal gradients meet there.
    is_safe = is_autograds or op.overloadpacket in _FILLS
    if not is_safe and any(map(overlaps_itself, views)):
        raise CompileError(
            f"{op_name(op)} writes to a view whose elements share memory, so its result depends on "
            "the order of the writes: write to a clone() of the view"
        )
    copies = {id(x): _plain_copy(x) for x in targets}
    originals = {id(copies[id(x)]): x for x in targets}
    args, kwargs = pytree.tree_map(lambda x: copies.get(id(x), x), (args, kwargs))
    results = op(*args, **kwargs)
    if any(str(copies[id(x)].shape) != str(x.shape) for x in targets):
        return NotImplemented
    for target in targets:
        _store(target, copies[id(target)])
    return pytree.tree_map(lambda x: originals.get(id(x), x), results)


def _plain_copy(x: Tensor) -> Tensor:
    copy = x.clone(memory_format=torch.contiguous_format)
    setattr(copy, _SCRATCH, True)
    return copy


def mutate_exactly(
    functionalize: Any, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    kwargs = kwargs or {}
    reshapes = torch.Tag.inplace_view in op.tags
    if schema_of(op).is_mutable and not reshapes:
        written = written_operands(op, args, kwargs)
        if targets := [x for x in written if not hasattr(x, _SCRATCH) and _needs_care(op, x)]:
            with mode:
                results = _write(op, targets, args, kwargs)
            if results is not NotImplemented:
                return results
    results = functionalize(mode, op, types, args, kwargs)
    if reshapes or (op.is_view and not is_composite(op)):
        _record(op, args, kwargs, results)
    return results


def make_splits_views(root: GraphModule) -> None:
    """The schemas of `unsafe_split` and its kin deny that they give views."""
    for module in modules_in(root):
        for node in module.graph.nodes:
            name = op_name(packet_of(node))
            if name in _UNSAFE_SPLITS and node.op in ("call_function", "call_method"):
                node.op, node.target = "call_function", _split
                node.args = name.removeprefix("unsafe_"), *node.args
                module.recompile()


def _split(name: str, x: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Autograd forbids writes to the results of a `split`, but not to those of `narrow`."""
    dim = kwargs.get("dim", args[1] if len(args) > 1 else 0)
    lengths = [piece.shape[dim] for piece in getattr(aten, name)(x, *args, **kwargs)]
    return [x.narrow(dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)]
