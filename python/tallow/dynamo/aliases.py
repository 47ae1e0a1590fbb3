"""Runs a graph that writes to its arguments when some of them overlap.

TorchDynamo does not guard overlaps. So a graph is compiled as if there were none, and each call is
checked. One with an overlap goes to another graph, which takes the shared memory and views it. So
does one in which `as_strided` could write to an argument's storage beyond the argument's elements.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from tallow._call.memory import Geometry, storage_address
from tallow._torch import view_base
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import overlaps_itself, storage_id
from tallow.importer.analysis.nodes import aten, nodes_in, op_name, packet_of, placeholders

Function = Callable[..., Any]
Compiler = Callable[[GraphModule, Sequence[Any]], Function]
Group = list[int]  # the positions of the arguments in one block of memory

_MAX_VARIANTS = 64


def guard_overlaps(
    compiled: Function,
    module: GraphModule,
    examples: Sequence[Any],
    written: Collection[int],
    compile_for: Compiler,
) -> Function:
    """`written` has the positions of the arguments that the graph writes to."""
    tensors = [i for i, x in enumerate(examples) if _has_memory(x)]
    variants: dict[Hashable, Function] = {}  # with the last one used at the end
    lock = threading.Lock()
    sees_storage = any(op_name(packet_of(x)) == "as_strided" for x in nodes_in(module))

    def call(*args: Any) -> Any:
        if not (groups := _overlapping(args, tensors, written, sees_storage)):
            return compiled(*args)
        bases = [_base_of([args[i] for i in group]) for group in groups]
        views = {i: args[i] for group in groups for i in group}
        inputs = [*bases, *(x for i, x in enumerate(args) if i not in views)]
        offsets = [(i, describe(x), x.storage_offset()) for i, x in views.items()]
        key = str(groups), *offsets, *map(describe, inputs)
        with lock:
            variant = variants.pop(key, None) or compile_for(_viewing(module, groups, args), inputs)
            variants[key] = variant
            if len(variants) > _MAX_VARIANTS:
                del variants[next(iter(variants))]
        results = variant(*inputs)
        torch.autograd.graph.increment_version([x for i, x in views.items() if i in written])
        return results

    return call


def _has_memory(x: Any) -> bool:
    is_wrapper = hasattr(x, "__tensor_flatten__")
    return isinstance(x, Tensor) and x.layout is torch.strided and not is_wrapper


def describe(x: Any) -> Hashable:
    """What a graph that is compiled outside of TorchDynamo assumes of an argument."""
    if not isinstance(x, Tensor):
        return repr(x)
    return x.shape, x.stride() if _has_memory(x) else None, x.requires_grad


def _overlapping(
    args: Sequence[Any], tensors: Sequence[int], written: Collection[int], sees_storage: bool
) -> list[Group]:
    memories = ((storage_address(args[i]), args[i].untyped_storage().nbytes(), i) for i in tensors)
    blocks: list[Group] = []
    reach = 0
    for start, size, position in sorted(x for x in memories if x[0]):
        if start >= reach:
            blocks.append([])
        blocks[-1].append(position)
        reach = max(reach, start + size)
    shared = (x for x in blocks if any(i in written for i in x))
    return sorted(
        sorted(x)
        for x in shared
        if (sees_storage and _has_gaps(args, x)) or _has_overlap(args, x, written)
    )


def _has_gaps(args: Sequence[Any], block: Group) -> bool:
    return any(args[i].nbytes < args[i].untyped_storage().nbytes() for i in block)


def _has_overlap(args: Sequence[Any], block: Group, written: Collection[int]) -> bool:
    if any(
        i in written and not args[i].is_contiguous() and overlaps_itself(args[i]) for i in block
    ):
        return True
    if len(block) == 1:
        return False
    places = sorted((Geometry.of(args[i]), i in written) for i in block)
    for k, (first, is_written) in enumerate(places):
        end = first.span().stop
        for second, is_also in itertools.islice(places, k + 1, None):
            if second.start >= end:
                break
            moved = first._replace(start=0), second._replace(start=second.start - first.start)
            if (is_written or is_also) and _interleaved_overlap(*moved):
                return True
    return False


_interleaved_overlap = functools.lru_cache(1024)(Geometry.overlaps)


def _base_of(views: Sequence[Tensor]) -> Tensor:
    """A tensor that holds them all, and through which their gradients flow."""
    first = views[0]
    kinds = {(storage_id(x), x.dtype, x.is_conj(), x.is_neg()) for x in views}
    if kinds == {(storage_id(first), first.dtype, False, False)}:
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in views)):
            return first.new_empty(0).set_(first.untyped_storage())
        base, *others = (x if view_base(x) is None else view_base(x) for x in views)
        if all(x is base for x in others) and base.dtype is first.dtype:
            return base
    raise CompileError(
        "an argument that is written to shares memory with another, but they are not plain views "
        "of one tensor with one dtype: make them so, or pass a clone()"
    )


def _viewing(module: GraphModule, groups: Sequence[Group], args: Sequence[Any]) -> GraphModule:
    """It takes the base of each group, and then the arguments that are in none."""
    graph, inputs = Graph(), placeholders(module.graph)
    bases = [graph.placeholder(f"shared_memory_{i}") for i in range(len(groups))]
    base_of = {i: base for group, base in zip(groups, bases, strict=True) for i in group}
    copies = {x: graph.placeholder(x.name) for i, x in enumerate(inputs) if i not in base_of}
    for i, base in base_of.items():
        layout = list(args[i].shape), list(args[i].stride()), args[i].storage_offset()
        copies[inputs[i]] = graph.call_function(aten.as_strided.default, (base, *layout))
    graph.output(graph.graph_copy(module.graph, copies))
    return GraphModule(module, graph)
