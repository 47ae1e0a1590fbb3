"""If, Loop and Scan, with the sequences and optionals that they pass around.

Those two exist only while compiling, as a list and as a value or None. So a loop that carries one
is unrolled.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from tallow._onnx.ops.shapes import pieces
from tallow._onnx.ops.table import Subgraph, op
from tallow._onnx.trace.control_flow import branch, loop
from tallow._onnx.trace.sizes import Size
from tallow._onnx.trace.values import (
    Value,
    as_value,
    cat,
    constant,
    ints,
    known,
    size_in,
    sizes_in,
    stack,
)
from tallow.errors import CompileError

_MAX_UNROLLED = 1000


@op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    if condition.data is not None:
        return (then_branch if condition.data.item() else else_branch)()
    return branch(condition, then_branch, else_branch)


def _unrolled(
    limit: Value | None, condition: Value | None, state: list[Any], body: Subgraph
) -> list[Any]:
    count = ints(limit, "the trip count of a loop over sequences")[0] if limit else None
    rows, goes_on = [], condition or constant(True)
    for trip in itertools.count() if count is None else range(count):
        if not known(goes_on, "the condition of a loop over sequences").item():
            break
        if trip == _MAX_UNROLLED:
            raise CompileError(f"a loop over sequences may make {_MAX_UNROLLED} trips at most")
        goes_on, *results = body(constant(trip), goes_on, *state)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


@op("Loop")
def loop_(
    limit: Value | None = None, condition: Value | None = None, *state: Any, body: Subgraph
) -> list[Any]:
    """As in ONNX Runtime, the body's condition counts even if there is no first one."""
    if not all(isinstance(x, Value) for x in state):
        return _unrolled(limit, condition, list(state), body)

    def trip(number: Size, old: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        goes_on, *results = body(as_value(number, torch.int64), constant(True), *old)
        if not limit and goes_on.data is not None and goes_on.data.all() and not condition:
            raise CompileError("the loop has neither a trip count nor a condition to end it")
        return goes_on, results[: len(old)], results[len(old) :]

    finals, stacks = loop(size_in(limit) if limit else None, condition, state, trip)
    return finals + stacks


@op("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    def with_settings(tensors: Sequence[Value], *settings: Sequence[int]) -> Any:
        return zip(tensors, *(x or [0] * len(tensors) for x in settings), strict=True)

    scanned = with_settings(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions)
    sequences = [(x.flip(axis) if back else x).movedim(axis, 0) for x, axis, back in scanned]

    def trip(number: Size, old: list[Value]) -> tuple[None, list[Value], list[Value]]:
        results = body(*old, *(x.select(0, number) for x in sequences))
        return None, results[: len(old)], results[len(old) :]

    finals, stacks = loop(sequences[0].shape[0], None, inputs[:-num_scan_inputs], trip)
    given = with_settings(stacks, scan_output_axes, scan_output_directions)
    return finals + [(x.flip(0) if back else x).movedim(0, axis) for x, axis, back in given]


@op("Scan")
def batched_scan(
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    """In opset 8, every input and output had a first dim for the batch."""
    if lengths:
        raise CompileError("sequence_lens is not supported")

    def trip(number: Size, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        rows = [x.select(0, number) for x in inputs]
        options: Any = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return None, [], scan(*rows, body=body, **options)

    return loop(inputs[0].shape[0], None, [], trip)[1]


# A row that gives one sequence, or one optional, gives a list of that one result.

op("SequenceEmpty")(lambda *, dtype=1: [[]])
op("SequenceConstruct")(lambda *tensors: [list(tensors)])
op("SequenceLength")(lambda sequence: constant(len(sequence)))
op("Optional")(lambda x=None, *, type=None: [x])
op("OptionalHasElement")(lambda x=None: constant(x is not None))


@op("OptionalGetElement")
def optional_element(x: Any) -> list[Any]:
    if x is None:
        raise CompileError("the optional has no element")
    return [x]


def _place(position: Value | None, length: int, last: int) -> int:
    (place,) = ints(position, "a position in a sequence") if position else [last]
    if not -length <= place <= last:
        raise CompileError(f"the position {place} is out of range for {length} tensors")
    return place + length if place < 0 else place


@op("SequenceAt")
def sequence_at(sequence: list[Value], position: Value) -> Value:
    is_even = len({x.shape for x in sequence}) == 1
    if position.data is None and is_even:
        return stack(sequence, 0).select(0, size_in(position))
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


@op("SequenceInsert")
def sequence_insert(sequence: list[Value], x: Value, position: Value | None = None) -> list[Any]:
    place = _place(position, len(sequence), len(sequence))
    return [[*sequence[:place], x, *sequence[place:]]]


@op("SequenceErase")
def sequence_erase(sequence: list[Value], position: Value | None = None) -> list[Any]:
    place = _place(position, len(sequence), len(sequence) - 1)
    return [sequence[:place] + sequence[place + 1 :]]


@op("SequenceMap")
def sequence_map(*inputs: Any, body: Subgraph) -> list[Any]:
    calls = ([x[i] if isinstance(x, list) else x for x in inputs] for i in range(len(inputs[0])))
    rows = [body(*arguments) for arguments in calls]
    return [[row[i] for row in rows] for i in range(len(body.proto.output))]


@op("ConcatFromSequence")
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return (stack if new_axis else cat)(sequence, axis)


@op("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Any]:
    if split and split.rank:
        return [pieces(x, axis, sizes_in(split))]
    size, (step,) = int(x.shape[axis]), ints(split or [1], "the length of the parts")
    if not split and not keepdims:
        return [[x.select(axis, i) for i in range(size)]]
    return [pieces(x, axis, [min(step, size - start) for start in range(0, size, step)])]
