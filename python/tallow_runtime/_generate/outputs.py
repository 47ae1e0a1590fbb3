"""Gathers new tokens into Transformers' result, and feeds its streamer and stopping criteria."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.generate import Cache, TokenEvent
from tallow_runtime._generate.settings import Settings
from tallow_runtime.errors import ArgumentError


class Collector:
    """A sequence that has ended gets pad tokens, and scores that are all zero.

    `export` makes an array into the kind of tensor that the caller works with.
    """

    def __init__(
        self, cache: Cache, ids: Array, settings: Settings, export: Callable[[Array], Any]
    ) -> None:
        self._export = export
        self._cache, self._ids, self._pad = cache, ids, settings.pad_token()
        self._streamer, self._criteria = settings["streamer"], settings["stopping_criteria"] or []
        if self._streamer is not None and not all(
            hasattr(self._streamer, x) for x in ("put", "end")
        ):
            raise ArgumentError("`streamer` must have the methods `put` and `end`")
        if not isinstance(self._criteria, list | tuple) or not all(map(callable, self._criteria)):
            raise ArgumentError("`stopping_criteria` must be a StoppingCriteriaList")
        seconds = settings.real("max_time")
        self._deadline = time.monotonic() + seconds if seconds else None
        self._arrays: dict[str, list[Array]] = {
            name: []
            for name in ("scores", "logits")
            if settings["return_dict_in_generate"] and settings[f"output_{name}"]
        }
        self.keeps_arrays = bool(self._arrays)
        self.new_tokens: list[list[int]] = [[] for _ in ids]
        self._active = list(range(len(ids)))
        self._steps = 0
        self._is_late = False

    def __enter__(self) -> "Collector":
        if self._streamer is not None:
            self._streamer.put(self._export(self._ids))
        return self

    def __exit__(self, *_: object) -> None:
        """After a failure too, or a thread that reads the streamer would wait for ever."""
        if self._streamer is not None:
            self._streamer.end()

    def on_token(self, event: TokenEvent) -> bool:
        sequence = event.sequence
        if sequence == self._active[0]:
            self._is_late = self._deadline is not None and time.monotonic() > self._deadline
        self.new_tokens[sequence].append(event.token)
        for name, steps in self._arrays.items():
            if len(steps) == self._steps:
                shape = len(self._ids), self._cache.vocabulary_size
                steps.append(np.zeros(shape, np.float32))
            steps[-1][sequence] = self._cache.copy_scores(getattr(event, name))
        ends_step = sequence == self._active[-1]
        has_ended = self._meets_criteria(sequence) or event.is_last or self._is_late
        if has_ended:
            self._active.remove(sequence)
        if ends_step and self._streamer is not None:
            self._streamer.put(self._export(self._columns(self._steps, self._steps + 1)[:, 0]))
        self._steps += ends_step
        return not has_ended

    def _meets_criteria(self, sequence: int) -> bool:
        if not self._criteria:
            return False
        ids = self._export(np.hstack([self._ids[sequence], self.new_tokens[sequence]])[None])
        return any(bool(criterion(ids, None)) for criterion in self._criteria)

    def _columns(self, first: int, end: int) -> Array:
        rows = [row[first:end] for row in self.new_tokens]
        padded = [row + [self._pad] * (end - first - len(row)) for row in rows]
        return np.array(padded, np.int64)

    def result(self) -> dict[str, Any]:
        """The sequences, and the scores and logits that were asked for."""
        sequences = self._export(np.hstack([self._ids, self._columns(0, self._steps)]))
        steps = {name: tuple(map(self._export, x)) for name, x in self._arrays.items()}
        return {"sequences": sequences, **steps}
