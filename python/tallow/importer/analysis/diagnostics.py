"""Finds the user's lines behind a node or a tracer's failure, and words the refusal."""

import contextlib
import dis
import itertools
import linecache
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.utils.rnn import PackedSequence

from tallow._torch import BatchNorm, DataDependentOutputException
from tallow.errors import CompileError, Error
from tallow.importer.analysis.nodes import op_name

_TALLOW = f"{Path(__file__).parents[2]}/"
_MACHINERY = (f"{Path(torch.__file__).parent}/", _TALLOW, contextlib.__file__, "<eval_with_key>")
_HELPERS = (f"{Path(sympy.__file__).parent}/", "<eval", "<string>")  # that the tracer calls
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_OTHER_ROUTE = 'or use torch.compile(backend="tallow"), which leaves that code to PyTorch'


def is_machinery(file: str) -> bool:
    """Whether the file is PyTorch's or Tallow's, and so no part of a model."""
    return file.startswith(_MACHINERY)


def model_stack_trace() -> str:
    """The model's part of this thread's stack, as a node records it."""
    stack = []
    frame: Any = sys._getframe(1)
    while frame:
        stack.append((frame.f_code, frame))
        frame = frame.f_back
    stack.reverse()
    start = next(i for i, (code, _) in enumerate(stack) if code.co_filename.startswith(_TALLOW))
    frames = [
        (code, frame)
        for code, frame in stack[start:]
        if not code.co_filename.startswith(_MACHINERY)
        and (code.co_filename, code.co_name) != ("<string>", "<lambda>")  # make_fx generates it
    ]
    # A model that is built only from PyTorch's layers has no line but theirs.
    frames = frames or [x for x in stack[start:] if x[0].co_name == "forward"][-1:]
    return "".join(_spell(code.co_filename, x.f_lineno, code.co_name) for code, x in frames).strip()


def _spell(file: str, line: int, function: str) -> str:
    source = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}, in {function}\n' + (f"    {source}\n" if source else "")


def user_frames(stack_trace: str | None) -> list[tuple[str, str]]:
    """The file and the line of each call outside PyTorch, with the innermost last."""
    frames = _FRAME.findall(stack_trace or "")
    return [frame for frame in frames if not frame[0].startswith(_MACHINERY)] or frames[-1:]


def warn_user(message: str) -> None:
    """At the line that called Tallow."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inner = itertools.takewhile(lambda x: is_machinery(x.f_code.co_filename), frames)
    warnings.warn(message, stacklevel=len(list(inner)) + 1)


def at_node(message: str, node: Node) -> CompileError:
    return CompileError(f"{message}\n{node.stack_trace or ''}".strip())


def explain(error: Exception) -> str:
    """The user's line, the cause if it is a known one, and then PyTorch's own words."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if not x.filename.startswith(_MACHINERY + _HELPERS)]
    place = [f"{own[-1].filename}:{own[-1].lineno}"] if own else []
    words = f"{type(error).__name__}: {error}"
    cause = _cause(error)
    return ": ".join([*place, f"{cause}\n{words}" if cause else words])


def is_raised_by_model(error: Exception) -> bool:
    """Whether a trace ended at one of the model's own `raise` or `assert` statements."""
    step = error.__cause__ and error.__cause__.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    if not step or (code := step.tb_frame.f_code).co_filename.startswith(_MACHINERY + _HELPERS):
        return False
    return dis.opname[code.co_code[step.tb_lasti]] == "RAISE_VARARGS"


def _cause(error: Exception) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    variables = [type(x) for frame in frames for x in frame.f_locals.values()]
    if PackedSequence in variables or any("_packed_" in f.f_code.co_name for f in frames):
        return (
            "the number of steps in a packed sequence depends on data. "
            f"Pass the padded batch and mask the results, {_OTHER_ROUTE}"
        )
    if re.search("quantized nyi|'QuantizedMeta'|classes.quantized", str(error)):
        return (
            "a quantised tensor, or a packed one, cannot be an argument or a weight. Keep its "
            "int_repr() and dequantise that, or quantise with torchao or tallow.quantize"
        )
    if not isinstance(error, GuardOnDataDependentSymNode | DataDependentOutputException):
        return None
    if any(issubclass(kind, BatchNorm) for kind in variables):
        return (
            "in training, a batch norm with momentum=None reads its count of batches in Python. "
            f"Give it a momentum, call eval(), {_OTHER_ROUTE}"
        )
    return (
        "Python needs a value here that is known only when the model runs. "
        f"Use torch.where, torch.cond or torch.while_loop, {_OTHER_ROUTE}"
    )


@contextlib.contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Refuses the node's op if importing it fails in a way that was not foreseen."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        fault = f"{type(error).__name__}: {error}"
        raise at_node(f"{op_name(node.target)} cannot be compiled ({fault})", node) from error
