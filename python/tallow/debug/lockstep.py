"""Finds where a compiled model first departs from eager PyTorch, and writes a reproducer."""

import bisect
import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tallow import api
from tallow._bindings.compiler import Program
from tallow._torch import pytree
from tallow.debug.recording import Piece, Recording, ancestors, evaluate, members, owner
from tallow.errors import ExecutionError
from tallow.importer.analysis.diagnostics import user_frames
from tallow.importer.analysis.nodes import op_name
from tallow.testing import difference

Cause = Literal["op", "fusion", "rounding", "export", "call"]

_HEADLINES: dict[Cause, str] = {
    "op": "This op diverges from eager by itself, on eager's inputs:",
    "fusion": "These ops agree with eager one by one, but diverge when compiled together:",
    "rounding": "No op is wrong, but these add up or magnify rounding errors:",
    "export": "The graph that torch.export traced diverges from the model, before any compiling.",
    "call": "The compiled ops agree with eager, but a call of the compiled model does not.",
}

# A float32 sum of thousands of terms in a row is less accurate than eager's in blocks, but it is
# not wrong. So an op is blamed only if it is this many times as far from float64 as eager.
_BLAME_MARGIN = 16

_REPEAT = '''\
"""Runs the program beside this file. It fails as long as the result differs from eager's."""

from pathlib import Path

import torch

import tallow
from tallow.testing import difference

folder = Path(__file__).parent
saved = torch.load(folder / "tensors.pt")
returned = tallow.compile_mlir((folder / "program.mlir").read_text())(*saved["inputs"])
results = list(returned) if isinstance(returned, tuple) else [returned]
raise SystemExit(difference(results, saved["expected"], lambda: saved["precise"]))
'''


class Op(NamedTuple):
    name: str  # such as "aten.add.Tensor"
    source: str  # "file:line", or empty


@dataclasses.dataclass(frozen=True)
class Report:
    """What `lockstep` found. Printing it tells the whole story."""

    op_count: int
    cause: Cause | None = None
    ops: tuple[Op, ...] = ()  # the last one gave the result that differs
    difference: str = ""
    reproducer: Path | None = None
    reaches_outputs: bool = False

    @property
    def agrees(self) -> bool:
        return self.cause is None

    def __str__(self) -> str:
        if self.cause is None:
            return f"The compiled model agrees with eager, and so do all {self.op_count} ops."
        lines = [_HEADLINES[self.cause]]
        lines += [f"  {op.name} at {op.source or 'an unknown line'}" for op in self.ops]
        lines.append(f"The {self.difference}.")
        if not self.reaches_outputs:
            lines.append("With these arguments the model's outputs agree all the same.")
        if self.reproducer:
            lines.append(f"To repeat it, run {self.reproducer / 'repeat.py'}")
        return "\n".join(lines)


class _Fault(NamedTuple):
    piece: Piece
    node: Node | None  # the result that differs; None if the piece stopped with an error
    difference: str


def lockstep(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    folder: str | Path | None = None,
) -> Report:
    """Compiles the model as `compile` does, and compares it with eager, whole and op by op.

    The reproducer goes into `folder`, or into a new temporary one. Neither the arguments nor the
    model's buffers change.
    """
    if isinstance(model, ExportedProgram) and not args and not kwargs:
        args, kwargs = model.example_inputs
    compiled = api.compile(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    with torch.no_grad():
        recording = Recording(model, args, kwargs or {}, dynamic_shapes)
        report = functools.partial(Report, len(recording.ops), reaches_outputs=True)
        overall: str | None
        if recording.is_random:  # Only a piece can be given the numbers that eager drew.
            whole = _check(recording, recording.ops)
            overall = whole.difference if whole else None
        else:
            expected = recording.observe(
                model.module() if isinstance(model, ExportedProgram) else model
            )
            if traced := difference(recording.outputs(recording.values), expected):
                return report("export", difference=traced)
            precise = functools.partial(_precise_outputs, recording)
            try:
                overall = difference(recording.observe(compiled), expected, precise)
            except ExecutionError as error:
                overall = _stopped(error)

        cause: Cause = "op"
        fault = _first_wrong_op(recording, _well_typed_ops(recording))
        if not fault and not overall:
            return Report(len(recording.ops))
        if not fault:
            if not (fault := _smallest_wrong_group(recording)):
                return report("call", difference=str(overall))
            cause = "rounding" if _is_rounding(recording, fault) else "fusion"
        return report(
            cause,
            tuple(map(_describe, fault.piece.ops)),
            fault.difference,
            _write_reproducer(recording, fault.piece, folder),
            reaches_outputs=bool(overall),
        )


def _stopped(error: ExecutionError) -> str:
    return f"compiled code stopped, although eager did not: {error}"


def _describe(op: Node) -> Op:
    frames = user_frames(op.stack_trace)
    return Op(op_name(op.target), ":".join(frames[-1]) if frames else "")


def _precise_outputs(recording: Recording) -> list[Any]:
    return recording.outputs(evaluate(members(recording.ops), recording.values, precisely=True))


def _check(recording: Recording, ops: Sequence[Node], *, apart: bool = False) -> _Fault | None:
    """Compiles the ops, and gives the first of their results that is wrong."""
    if not ops:
        return None
    piece = Piece(recording, ops, apart=apart)
    return _judge(recording, piece, margin=_BLAME_MARGIN) if apart else _judge(recording, piece)


def _judge(recording: Recording, piece: Piece, **tolerance: Any) -> _Fault | None:
    try:
        results = piece.actual
    except ExecutionError as error:
        return _Fault(piece, None, _stopped(error))
    for node, actual in results.items():
        precise = functools.partial(piece.precise, node)
        if found := difference(actual, recording.values[node], precise, **tolerance):
            return _Fault(piece, node, found)
    return None


def _well_typed_ops(recording: Recording) -> list[Node]:
    """After an op whose type was traced wrongly, eager's values no longer fit the graph."""
    ops = recording.ops
    wrong = (i for i, op in enumerate(ops) if not recording.is_as_traced(op))
    return ops[: next(wrong, len(ops)) + 1]


def _first_wrong_op(recording: Recording, ops: Sequence[Node]) -> _Fault | None:
    """Each op gets eager's inputs, so no rounding errors add up, and one compile tries them all."""
    fault = _check(recording, ops, apart=True)
    if not fault or len(ops) == 1:
        return fault
    if fault.node is None:
        groups = ops[: len(ops) // 2], ops[len(ops) // 2 :]
    else:
        at = ops.index(owner(fault.node))
        groups = ops[at : at + 1], ops[at + 1 :]
    return next(filter(None, (_first_wrong_op(recording, group) for group in groups)), None)


def _smallest_wrong_group(recording: Recording) -> _Fault | None:
    """Bisects for the earliest end of a run of ops that is wrong, and then for its latest start."""
    ops = recording.ops
    smallest: _Fault | None = None

    def is_wrong(group: Sequence[Node]) -> bool:
        nonlocal smallest
        fault = _check(recording, group)
        smallest = fault or smallest
        return fault is not None

    if not is_wrong(ops):
        return None
    end = bisect.bisect_left(range(len(ops)), True, key=lambda end: is_wrong(ops[:end]))
    bisect.bisect_left(range(1, end), True, key=lambda start: not is_wrong(ops[start:end]))
    assert smallest
    if smallest.node:  # The run may hold ops that have nothing to do with it.
        needed = ancestors([smallest.node])
        is_wrong([op for op in smallest.piece.ops if op in needed])
    return smallest


def _is_rounding(recording: Recording, fault: _Fault) -> bool:
    """Whether the error is slight, or eager's last op repeats it from inputs that are right."""
    if not _judge(recording, fault.piece, margin=_BLAME_MARGIN):
        return True
    if fault.node is None:
        return False
    last = owner(fault.node)
    feed = Piece(recording, [op for op in fault.piece.ops if op < last], apart=False)
    if not feed.ops or _judge(recording, feed):
        return False
    mixed = evaluate(members([last]), recording.values | dict(feed.actual))
    return not difference(fault.piece.actual[fault.node], mixed[fault.node])


def _write_reproducer(recording: Recording, piece: Piece, folder: str | Path | None) -> Path:
    path = Path(folder or tempfile.mkdtemp(prefix="tallow-lockstep-"))
    path.mkdir(parents=True, exist_ok=True)
    program = Program(piece.text.encode())
    for name in program.weights():
        program.attach(name, piece.weights[name])
    (path / "program.mlir").write_text(program.text(locations=True))

    expected = [recording.values[node] for node in piece.results]
    saved = {"inputs": piece.inputs, "expected": expected, "precise": []}
    with contextlib.suppress(Exception):  # Not every op runs in double precision.
        saved["precise"] = list(map(piece.precise, piece.results))
    # A view would be saved with the whole of its storage.
    torch.save(pytree.tree_map_only(torch.Tensor, torch.clone, saved), path / "tensors.pt")
    (path / "repeat.py").write_text(_REPEAT)
    return path
