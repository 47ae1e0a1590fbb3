"""Chooses the sizes to trace at, so that as many as possible can vary.

The tracer fixes a size of 0 or 1, and one that the model finds equal to a number or another size.
So the trace is made at other sizes than the example's, which are then a special case of it.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import Dim

from tallow._torch import DimHint, pytree
from tallow.errors import ExportError
from tallow.importer.analysis.layouts import resized
from tallow.importer.analysis.sizes import Axis, argument_nodes, sizes_by_axis
from tallow.importer.capture.calls import Call, Trace, export_call

_COUNTER = "cumulative_length"  # is a number in Transformers' caches that grows like a size


class Generalizer:
    """It outlasts an attempt to import a model, and learns from one that fails."""

    def __init__(self, *, moves_sizes: bool = True) -> None:
        self._moves_sizes = moves_sizes
        self._pinned: dict[str, set[Axis]] = defaultdict(set)  # at the example's size, by method
        self._moved: dict[str, Collection[Axis]] = {}

    def trace(self, method: str, call: Call) -> Trace:
        """The trace has the call that was made in the end."""
        axes = _example_sizes(call)
        movable = {x for x in axes if self._moves_sizes and x not in self._pinned[method]}
        hints = pytree.tree_leaves(call.dynamic_shapes)
        trace = _free_all(call, movable) if call.dynamic_shapes is True else export_call(call)
        if all(x is None or isinstance(x, bool | DimHint) for x in hints):
            trace = _untie(trace, movable)
        self._moved[method] = trace.call.moved.keys()
        return trace

    def retreat(self, method: str | None = None, axes: Collection[Axis] = ()) -> bool:
        """Pins those axes, or else all that were moved. Says whether that changes anything."""
        moved, self._moved = self._moved, {}
        moved = moved if method is None else {method: moved.get(method, ())}
        for name, own in moved.items():
            self._pinned[name] |= set(own).intersection(axes) or set(own)
        return any(moved.values())


def _example_sizes(call: Call) -> dict[Axis, int]:
    leaves = enumerate(pytree.tree_leaves((call.args, call.kwargs)))
    tensors = ((leaf, x) for leaf, x in leaves if isinstance(x, torch.Tensor))
    return {(leaf, dim): size for leaf, x in tensors for dim, size in enumerate(x.shape)}


def _moved(call: Call, sizes: Mapping[Axis, int]) -> Call:
    leaves, nesting = pytree.tree_flatten((call.args, call.kwargs))
    before = _example_sizes(call)
    for leaf in {leaf for leaf, _ in sizes}:
        shape = [sizes.get((leaf, dim), n) for dim, n in enumerate(leaves[leaf].shape)]
        leaves[leaf] = resized(leaves[leaf], shape)
    args, kwargs = nesting.unflatten(leaves)
    return dataclasses.replace(
        call,
        args=args,
        kwargs=kwargs,
        leaves=call.leaves and tuple(leaves),
        moved={x: before[x] for x in sizes} | dict(call.moved),
    )


def _freeing(call: Call, free: Collection[Axis]) -> Call:
    """The small ones among those axes get a size that no other has."""
    sizes = _example_sizes(call)
    unused = next(n for n in itertools.count(2) if n not in sizes.values())
    call = _moved(call, {x: unused for x in free if sizes[x] < 2})
    leaves, _ = pytree.tree_flatten_with_path((call.args, call.kwargs))
    shapes: list[Any] = [None] * len(leaves)
    for leaf, dim in free:
        shapes[leaf] = (shapes[leaf] or {}) | {dim: Dim.AUTO}
    for leaf, (path, value) in enumerate(leaves):
        if free and type(value) is int and getattr(path[-1], "name", None) == _COUNTER:
            shapes[leaf] = Dim.AUTO
    values = tuple(value for _, value in leaves)
    return dataclasses.replace(
        call, leaves=values, dynamic_shapes=(tuple(shapes),) if free else None
    )


def _sizes_in(trace: Trace) -> dict[Axis, sympy.Expr]:
    return sizes_by_axis(argument_nodes(trace.program, trace.program.graph))


def _try(call: Call) -> Trace | None:
    """None also if the model fixes a size that is not the example's."""
    try:
        trace = export_call(call)
    except ExportError:
        return None
    sizes = _sizes_in(trace)
    return None if any(sizes[x].is_number for x in call.moved) else trace


def _free_all(call: Call, movable: Collection[Axis]) -> Trace:
    """If the model does not let all sizes vary, it frees one group of them after another."""
    sizes = _example_sizes(call)
    free = {x for x, size in sizes.items() if size >= 2}
    small = {x for x in movable if x not in free}
    if small and (trace := _try(_freeing(call, free | small))):
        return trace
    if not (best := _try(_freeing(call, free))):
        best, small, free = export_call(_freeing(call, ())), small | free, set()
    for group in _groups(small, sizes):
        if free.isdisjoint(group) and (trace := _try(_freeing(call, free | group))):
            best, free = trace, free | group
    return best


def _groups(axes: Collection[Axis], sizes: Mapping[Axis, int]) -> Iterator[set[Axis]]:
    """Those that are likely to be one size, such as the batch, and then each alone."""
    groups = defaultdict(set)
    for leaf, dim in sorted(axes):
        groups[sizes[leaf, dim], dim if sizes[leaf, dim] < 2 else None].add((leaf, dim))
    yield from groups.values()
    yield from ({x} for group in groups.values() if len(group) > 1 for x in sorted(group))


def _untie(trace: Trace, movable: Collection[Axis]) -> Trace:
    """Doubles each size that came out fixed or tied, and keeps a trace that has more symbols."""
    tried = []
    while groups := [x for x in _suspects(trace) if x not in tried and x.issubset(movable)]:
        tried.append(groups[0])
        sizes = _example_sizes(trace.call)
        other = _try(_moved(trace.call, {x: 2 * sizes[x] for x in groups[0]}))
        if other and _symbol_count(_sizes_in(other)) > _symbol_count(_sizes_in(trace)):
            trace = other
    return trace


def _suspects(trace: Trace) -> Iterator[set[Axis]]:
    """Each comes with the axes that may have to follow it, as a mask's do."""
    env, sizes = trace.env, _sizes_in(trace)
    ties = (x for x in env.decisions if isinstance(x, sympy.Eq) and env.replace(x) == sympy.true)
    tested, read = {x for tie in ties for x in tie.free_symbols}, env.fixed_by_reading()
    for axis, symbol in env.arguments.items():
        if symbol in tested or (sizes[axis].is_number and axis not in read):
            yield {x for x in env.arguments if (sizes[x], x[1]) == (sizes[axis], axis[1])}
        if symbol in tested:
            yield {axis}


def _symbol_count(sizes: Mapping[Axis, sympy.Expr]) -> int:
    return len(set().union(*(x.free_symbols for x in sizes.values())))
