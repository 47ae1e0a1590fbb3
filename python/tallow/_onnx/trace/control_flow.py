"""Records branches and loops, whose results may differ in their sizes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from tallow._onnx.trace.inference import Type
from tallow._onnx.trace.regions import Region, current_region
from tallow._onnx.trace.sizes import NotConstant, Size, size_max
from tallow._onnx.trace.values import (
    Value,
    call,
    cat,
    constant,
    from_node,
    full,
    inputs_behind,
    node_of,
    results_of,
)
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

# Takes the trip's number and the state. Gives whether to go on (None for always), the new state,
# and a row for each stack.
Body = Callable[[Size, list[Value]], tuple[Value | None, Sequence[Value], Sequence[Value]]]


def _common_type(x: Value | Type, y: Value | Type, outside: Region) -> Type | None:
    if (len(x.shape), x.dtype) != (len(y.shape), y.dtype):
        return None
    pairs = zip(x.shape, y.shape, strict=True)
    return Type([a if a == b and outside.knows(a) else None for a, b in pairs], x.dtype)


def _add(op: Any, operands: Sequence[Any], examples: Sequence[Any]) -> Node:
    return current_region().add(op, operands, list(examples), is_pure=False)


def branch(condition: Value, *cases: Callable[[], Sequence[Any]]) -> list[Value]:
    """The results of the first case if the condition holds, and else those of the second."""
    outside = current_region()
    regions, results = [outside.child(), outside.child()], []
    for region, case in zip(regions, cases, strict=True):
        with region.recording():
            results.append(case())
            if not all(isinstance(x, Value) for x in results[-1]):
                what = "the condition of a branch that gives sequences or optionals"
                raise NotConstant(f"{what} must be known while compiling", inputs_behind(condition))
            region.finish(list(map(node_of, results[-1])))
    types = [x for a, b in zip(*results, strict=True) if (x := _common_type(a, b, outside))]
    if len(types) < len(results[0]):
        what = "the condition of branches whose results differ in rank"
        raise NotConstant(f"{what} must be known while compiling", inputs_behind(condition))
    captured = list(regions[0].captures | regions[1].captures)
    graphs = [region.order_parameters([], captured) for region in regions]
    examples = [outside.function.example(*x) for x in types]
    operands = node_of(condition.reshape()), *graphs, captured
    return results_of(_add(torch.ops.higher_order.cond, operands, examples), types)


class _Trip:
    """A loop's body, traced for state of the given types."""

    def __init__(self, body: Body, types: Sequence[Type]) -> None:
        self.region = current_region().child()
        function = self.region.function
        self.parameters = [self.region.parameter(function.any_int)]
        self.number = function.symbol(self.parameters[0], is_dim=True)
        with self.region.recording():
            self.flag = self.carry(Type([], torch.bool))
            self.goes_on, self.state, self.rows = body(self.number, list(map(self.carry, types)))

    def carry(self, type_: Type) -> Value:
        self.parameters.append(self.region.parameter(self.region.function.example(*type_)))
        return from_node(self.parameters[-1], *type_)


def _trace_until_stable(body: Body, initial: Sequence[Value]) -> tuple[_Trip, list[Type]]:
    """A size that a trip changes becomes dynamic, and the body is traced again."""
    types = [Type(list(x.shape), x.dtype) for x in initial]
    while True:
        trip = _Trip(body, types)
        pairs = zip(types, trip.state, strict=True)
        wider = [x for pair in pairs if (x := _common_type(*pair, current_region()))]
        if len(wider) < len(types):
            raise CompileError("a value that the loop carries changes its rank or its dtype")
        if wider == types:
            return trip, types
        types = wider


def loop(
    limit: Size | None, enters: Value | None, initial: Sequence[Value], body: Body
) -> tuple[list[Value], list[Value]]:
    """Makes up to `limit` trips. Gives the last state, and the stacks of all the trips' rows."""
    outside = current_region()
    trip, types = _trace_until_stable(body, initial)
    if not all(outside.knows(size) for row in trip.rows for size in row.shape):
        raise NotConstant("the sizes of the values that a loop stacks must be known before it runs")
    flags = [x for x in (enters, trip.goes_on) if x is not None]
    is_counted = limit is not None and all(x.data is not None and x.data.all() for x in flags)
    count = size_max(limit, 0) if is_counted and limit is not None else 0
    stacks = [full([count, *row.shape], 0, row.dtype) for row in trip.rows]
    stack_types = [Type([count if is_counted else None, *x.shape[1:]], x.dtype) for x in stacks]

    with trip.region.recording():
        filled = [
            call(aten.select_scatter, stack, row, 0, trip.number)
            if is_counted
            else cat([stack, row.unsqueeze(0)], 0)
            for stack, row in zip(map(trip.carry, stack_types), trip.rows, strict=True)
        ]
        flag = trip.flag if trip.goes_on is None else trip.goes_on.reshape()
        trip.region.finish([trip.number + 1, *map(node_of, [flag, *trip.state, *filled])])
    test = outside.child()
    own = [test.parameter(x.meta["val"]) for x in trip.parameters]
    test.finish([_test(test, own[0], limit, None if is_counted else own[1])])

    captured = list(test.captures | trip.region.captures)
    graphs = (
        test.order_parameters(own, captured),
        trip.region.order_parameters(trip.parameters, captured),
    )
    first = constant(True) if enters is None else enters.reshape()
    operands = *graphs, [0, *map(node_of, [first, *initial, *stacks])], captured
    node = _add(torch.ops.higher_order.while_loop, operands, [x.meta["val"] for x in own])
    results = results_of(node, [*types, *stack_types], 2)
    return results[: len(types)], results[len(types) :]


def _test(region: Region, number: Node, limit: Size | None, flag: Node | None) -> Node:
    """Whether a loop makes another trip."""
    truth = region.function.any_bool
    tests = [] if limit is None else [region.add(operator.lt, (number, limit), truth)]
    if flag is not None:
        tests.append(region.add(aten.is_nonzero.default, (flag,), truth))
    return tests[0] if len(tests) == 1 else region.add(operator.and_, tests, truth)
