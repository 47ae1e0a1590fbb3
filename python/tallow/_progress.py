"""Logs the stages of a compile, and shows them in a progress bar on a terminal or in a notebook."""

import contextlib
import enum
import logging
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

_BAR = "Compiling: {percentage:3.0f}%|{bar:20}| {desc}"

_log = logging.getLogger("tallow.compile")
_bar: ContextVar[Any] = ContextVar("bar", default=None)


class Stage(enum.Enum):
    """Each has the percentage of a typical compile that is over when it starts."""

    TRACING = 0, "tracing the model"
    IMPORTING = 30, "decomposing ops and checking small sizes"
    LOWERING = 50, "lowering, fusing and vectorising"
    GENERATING = 70, "generating machine code"
    PACKING = 95, "packing the weights"


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """The stages inside share one bar, which is wiped at the end."""
    if _bar.get() is not None:
        yield
        return
    with tqdm(total=100, bar_format=_BAR, leave=False, disable=None) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


@contextlib.contextmanager
def stage(which: Stage) -> Iterator[None]:
    percent, activity = which.value
    if (bar := _bar.get()) is not None:
        bar.n = percent
        bar.set_description_str(activity)
    _log.debug("%s", activity)
    start = time.perf_counter()
    yield
    _log.info("%s took %.2f s", activity, time.perf_counter() - start)
