"""Turns a failure of PyTorch's tracers into a refusal that gives the line, and what to do."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

import sympy
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.rnn import PackedSequence

from tallow.errors import CompileError, Error
from tallow.importer.analysis.nodes import op_name

_PACKAGES = Path(torch.__file__).parent, Path(__file__).parents[2], Path(sympy.__file__).parent
_MACHINERY = (*(f"{folder}/" for folder in _PACKAGES), contextlib.__file__, "<eval", "<string>")
_OTHER_ROUTE = 'or use torch.compile(backend="tallow"), which leaves that code to PyTorch'


def at_node(message: str, node: Node) -> CompileError:
    return CompileError(f"{message}\n{node.stack_trace or ''}".strip())


def explain(error: Exception) -> str:
    """The user's line, the cause if it is a known one, and then PyTorch's own words."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if not x.filename.startswith(_MACHINERY)]
    place = [f"{own[-1].filename}:{own[-1].lineno}"] if own else []
    words = f"{type(error).__name__}: {error}"
    cause = _cause(error)
    return ": ".join([*place, f"{cause}\n{words}" if cause else words])


def _cause(error: Exception) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    variables = [type(x) for frame in frames for x in frame.f_locals.values()]
    if PackedSequence in variables or any("_packed_" in f.f_code.co_name for f in frames):
        return (
            "the number of steps in a packed sequence depends on data. "
            f"Pass the padded batch and mask the results, {_OTHER_ROUTE}"
        )
    if not isinstance(error, GuardOnDataDependentSymNode | DataDependentOutputException):
        return None
    if any(issubclass(kind, _BatchNorm) for kind in variables):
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
