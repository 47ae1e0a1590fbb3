"""Compiles a graph again for a call whose arguments overlap otherwise than the examples did.

AOTAutograd builds the examples' overlaps into the graph, and TorchDynamo does not guard them.
"""

import functools
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from tallow.errors import CompileError
from tallow.importer.aliasing import storage_id

Function = Callable[..., Any]

_MAX_VARIANTS = 64


def guard_overlaps(
    compiled: Function,
    examples: Sequence[Any],
    written: Collection[int],
    compile_for: Callable[[Sequence[Any]], Function],
) -> Function:
    """`written` has the positions of the arguments that the graph writes to."""
    if not written:
        return compiled
    tensors = [i for i, x in enumerate(examples) if _has_memory(x)]
    groups = _overlapping(examples, tensors, written)
    is_general = not groups
    variants = {} if is_general else {_layout(examples, groups): compiled}
    lock = threading.Lock()

    @torch.compiler.disable
    @functools.wraps(compiled)
    def call(*args: Any) -> Any:
        groups = _overlapping(args, tensors, written)
        if is_general and not groups:
            return compiled(*args)
        key = _layout(args, groups)
        with lock:
            variant = variants.pop(key, None) or compile_for(args)
            variants[key] = variant
            if len(variants) > _MAX_VARIANTS:
                del variants[next(iter(variants))]
        return variant(*args)

    return call  # type: ignore[no-any-return]


def _has_memory(x: Any) -> bool:
    is_wrapper = hasattr(x, "__tensor_flatten__")
    return isinstance(x, Tensor) and x.layout is torch.strided and not is_wrapper


def _clusters(spans: list[tuple[int, int, int]]) -> list[list[int]]:
    """Groups the positions whose spans of addresses are linked by overlaps. Lone ones are left."""
    groups: list[list[int]] = []
    reach = 0
    for start, stop, position in sorted(spans):
        if start >= reach:
            groups.append([])
        groups[-1].append(position)
        reach = max(reach, stop)
    return [sorted(group) for group in groups if len(group) > 1]


def _span(x: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size()


def _overlapping(
    args: Sequence[Any], tensors: Sequence[int], written: Collection[int]
) -> list[list[int]]:
    """The arguments in each block of memory that is written to, if any two of them may overlap."""
    memories = ((args[i].untyped_storage(), i) for i in tensors)
    blocks = _clusters([(start := x.data_ptr(), start + x.nbytes(), i) for x, i in memories])
    groups = []
    for block in blocks:
        if not any(i in written for i in block):
            continue
        overlaps = _clusters([(*_span(args[i]), i) for i in block if args[i].numel()])
        for group in overlaps:
            if len({storage_id(args[i]) for i in group}) > 1 and any(i in written for i in group):
                raise CompileError(
                    "an argument that is written to shares memory with another, but they are not "
                    "views of one tensor: make them so, or pass a clone()"
                )
        if overlaps:
            groups.append(block)
    return sorted(groups)


def _layout(args: Sequence[Any], groups: list[list[int]]) -> Hashable:
    """All that a graph with these overlaps is specialised to."""

    def geometry(x: Tensor) -> Hashable:
        return x.shape, x.stride(), x.storage_offset(), x.dtype, x.requires_grad

    def place(x: Tensor) -> Hashable:
        base = None if x._base is None else geometry(x._base)
        return geometry(x), base, x.untyped_storage().nbytes()

    sizes = tuple(x.shape if isinstance(x, Tensor) else repr(x) for x in args)
    return sizes, tuple(tuple((i, place(args[i])) for i in group) for group in groups)
