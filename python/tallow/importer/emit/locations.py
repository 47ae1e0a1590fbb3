"""Finds the user's lines behind a node, and spells them as MLIR locations."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
from torch.fx.proxy import TracerBase

from tallow.importer.emit.syntax import quote

_TALLOW = f"{Path(__file__).parents[2]}/"
_MACHINERY = (f"{Path(torch.__file__).parent}/", _TALLOW, contextlib.__file__, "<eval_with_key>")
_MAX_CALLS = 100  # each nests a location, and IR may nest only so deep
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)


def _model_frames(_tracer: TracerBase, stack: traceback.StackSummary) -> traceback.StackSummary:
    start = next((i for i, frame in enumerate(stack) if frame.filename.startswith(_TALLOW)), 0)
    frames = [
        frame
        for frame in stack[start:]
        if not frame.filename.startswith(_MACHINERY)
        and (frame.filename, frame.name) != ("<string>", "<lambda>")  # make_fx generates this one
    ]
    # A model that is built only from PyTorch's layers has no line but theirs.
    layers = [frame for frame in stack[start:] if frame.name == "forward"]
    return traceback.StackSummary.from_list(frames or layers[-1:])


@contextlib.contextmanager
def recording_all_frames() -> Iterator[None]:
    """Left alone, the tracer records only functions named `forward`, and has no option for it."""
    with mock.patch.object(TracerBase, "_filter_traceback_frames", _model_frames):
        yield


def user_frames(stack_trace: str | None) -> list[tuple[str, str]]:
    """The file and the line of each call outside PyTorch, with the innermost last."""
    frames = _FRAME.findall(stack_trace or "")
    return [frame for frame in frames if not frame[0].startswith(_MACHINERY)] or frames[-1:]


class Locations:
    """The location aliases of one module."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._by_trace: dict[str | None, str] = {}

    def of(self, stack_trace: str | None) -> str:
        """The innermost line outside PyTorch, with the chain of calls that led to it."""
        if stack_trace not in self._by_trace:
            location = None
            for file, line in user_frames(stack_trace)[-_MAX_CALLS:]:
                callee = self._alias(f"{quote(file)}:{line}:0")
                location = self._alias(f"callsite({callee} at {location})") if location else callee
            self._by_trace[stack_trace] = f"loc({location or 'unknown'})"
        return self._by_trace[stack_trace]

    def _alias(self, location: str) -> str:
        return self._aliases.setdefault(location, f"#loc{len(self._aliases)}")

    def definitions(self) -> list[str]:
        return [f"{alias} = loc({location})" for location, alias in self._aliases.items()]


def is_machinery(file: str) -> bool:
    """Whether the file is PyTorch's or Tallow's, and so no part of a model."""
    return file.startswith(_MACHINERY)
