"""If, Loop and Scan, with the sequences and optionals that they pass around.

Those two exist only while compiling, as a list and as a value or None. So a loop that carries one
is unrolled, unless it only appends to it.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tallow._onnx.model import nodes_in
from tallow._onnx.ops.shapes import pieces
from tallow._onnx.ops.table import Subgraph, op
from tallow._onnx.trace.control_flow import branch, loop
from tallow._onnx.trace.sizes import NotConstant, Size
from tallow._onnx.trace.values import (
    Value,
    as_value,
    cat,
    constant,
    inputs_behind,
    ints,
    known,
    size_in,
    sizes_in,
    stack,
)
from tallow.errors import CompileError

_MAX_UNROLLED = 1000


@dataclass
class Stacked:
    """A sequence of a dynamic length, whose tensors have one shape and are the rows of `rows`."""

    rows: Value
    inputs: set[str]  # whose values decide its length

    def __len__(self) -> int:
        raise NotConstant("the length of a sequence must be known while compiling", self.inputs)

    def __iter__(self) -> Iterator[Value]:
        return (self.rows.select(0, i) for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return list(self)[key]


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


def _only_appends(body: Any, position: int) -> bool:
    """Whether all that a trip does with that part of the state is to add a tensor to its end."""
    old, new = body.input[2 + position].name, body.output[1 + position].name
    nodes = list(nodes_in(body.node))
    graphs = [body, *(x.g for node in nodes for x in node.attribute if x.HasField("g"))]
    uses = collections.Counter(name for node in nodes for name in node.input)
    uses.update(x.name for graph in graphs for x in graph.output)
    return uses[old] == uses[new] == 1 and any(
        (x.op_type, x.input[:1], x.output[:]) == ("SequenceInsert", [old], [new])
        and not any(x.input[2:])
        for x in body.node
    )


def _traced(
    limit: Value | None, condition: Value | None, state: Sequence[Any], body: Subgraph
) -> list[Any]:
    """A trip sees each sequence as empty, and what it appends is stacked."""
    tensors = [i for i, x in enumerate(state) if isinstance(x, Value)]
    sequences = [i for i in range(len(state)) if i not in tensors]

    def trip(number: Size, old: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        given = dict(zip(tensors, old, strict=True))
        arguments: list[Any] = [given.get(i, []) for i in range(len(state))]
        goes_on, *results = body(as_value(number, torch.int64), constant(True), *arguments)
        if not limit and goes_on.data is not None and goes_on.data.all() and not condition:
            raise CompileError("the loop has neither a trip count nor a condition to end it")
        rows = [results[i][0] for i in sequences] + results[len(state) :]
        return goes_on, [results[i] for i in tensors], rows

    count = size_in(limit) if limit else None
    finals, stacks = loop(count, condition, [state[i] for i in tensors], trip)
    outputs: dict[int, Any] = dict(zip(tensors, finals, strict=True))
    inputs = {name for x in (limit, condition) if x for name in inputs_behind(x)}
    for i, rows in zip(sequences, stacks, strict=False):
        if any(x.shape != rows.shape[1:] for x in state[i]):
            raise NotConstant("the tensors of a sequence differ in shape")
        outputs[i] = Stacked(cat([*(x.unsqueeze(0) for x in state[i]), rows], 0), inputs)
    return [outputs[i] for i in range(len(state))] + stacks[len(sequences) :]


@op("Loop")
def loop_(
    limit: Value | None = None, condition: Value | None = None, *state: Any, body: Subgraph
) -> list[Any]:
    """As in ONNX Runtime, the body's condition counts even if there is no first one."""
    others = {i: x for i, x in enumerate(state) if not isinstance(x, Value)}
    if not others:
        return _traced(limit, condition, state, body)
    is_counted = limit is not None and limit.data is not None
    appends = all(isinstance(x, list) and _only_appends(body.proto, i) for i, x in others.items())
    if appends and not is_counted:
        with contextlib.suppress(NotConstant):  # Unrolling says what has to be known.
            return _traced(limit, condition, state, body)
    return _unrolled(limit, condition, list(state), body)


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
op("Optional")(lambda x=None, *, type=None: [x])
op("OptionalHasElement")(lambda x=None: constant(x is not None))


@op("SequenceLength")
def sequence_length(sequence: list[Value] | Stacked) -> Value:
    length = sequence.rows.shape[0] if isinstance(sequence, Stacked) else len(sequence)
    return as_value(length, torch.int64)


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
def sequence_at(sequence: list[Value] | Stacked, position: Value) -> Value:
    if isinstance(sequence, Stacked):
        return sequence.rows.select(0, size_in(position))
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
def concat_from_sequence(sequence: list[Value] | Stacked, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, Stacked):
        return (stack if new_axis else cat)(sequence, axis)
    if new_axis:
        return sequence.rows.movedim(0, axis)
    dim = sequence.rows.axis(axis, -1)
    x = sequence.rows.movedim(0, dim)
    return x.reshape(*x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :])


@op("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Any]:
    if split and split.rank:
        return [pieces(x, axis, sizes_in(split))]
    (step,) = ints(split or [1], "the length of the parts")
    if step == 1 and not isinstance(x.shape[axis], int):
        rows = x.movedim(axis, 0)
        return [Stacked(rows.unsqueeze(x.axis(axis) + 1) if split or keepdims else rows, set())]
    size = int(x.shape[axis])
    if not split and not keepdims:
        return [[x.select(axis, i) for i in range(size)]]
    return [pieces(x, axis, [min(step, size - start) for start in range(0, size, step)])]
