"""Gathers new tokens into Transformers' result, and feeds its streamer and stopping criteria."""

import time
from typing import Any

import torch

from tallow._bindings.generate import Cache, TokenEvent
from tallow._generate.settings import Settings
from tallow.errors import ArgumentError


class Collector:
    """A sequence that has ended gets pad tokens, and scores that are all zero."""

    def __init__(self, cache: Cache, ids: torch.Tensor, settings: Settings) -> None:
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
        self._wants_dict = bool(settings["return_dict_in_generate"])
        self._arrays: dict[str, list[torch.Tensor]] = {
            name: []
            for name in ("scores", "logits")
            if self._wants_dict and settings[f"output_{name}"]
        }
        self.new_tokens: list[list[int]] = [[] for _ in ids]
        self._active = list(range(len(ids)))
        self._steps = 0
        self._is_late = False

    def __enter__(self) -> "Collector":
        if self._streamer is not None:
            self._streamer.put(self._ids)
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
                steps.append(torch.zeros(shape, dtype=torch.float32, device="cpu"))
            steps[-1][sequence] = self._cache.copy_scores(getattr(event, name))
        ends_step = sequence == self._active[-1]
        has_ended = self._meets_criteria(sequence) or event.is_last or self._is_late
        if has_ended:
            self._active.remove(sequence)
        if ends_step and self._streamer is not None:
            self._streamer.put(self._columns(self._steps, self._steps + 1)[:, 0])
        self._steps += ends_step
        return not has_ended

    def _meets_criteria(self, sequence: int) -> bool:
        if not self._criteria:
            return False
        new = torch.tensor(self.new_tokens[sequence], device="cpu")
        ids = torch.cat([self._ids[sequence], new])[None]
        return any(bool(criterion(ids, None)) for criterion in self._criteria)

    def _columns(self, first: int, end: int) -> torch.Tensor:
        rows = [row[first:end] for row in self.new_tokens]
        padded = [row + [self._pad] * (end - first - len(row)) for row in rows]
        return torch.tensor(padded, dtype=torch.int64, device="cpu")

    def result(self) -> Any:
        sequences = torch.cat([self._ids, self._columns(0, self._steps)], 1)
        if not self._wants_dict:
            return sequences
        from transformers import generation

        is_decoder = self._cache.source is None
        kind = (
            generation.GenerateDecoderOnlyOutput
            if is_decoder
            else generation.GenerateEncoderDecoderOutput
        )
        return kind(sequences=sequences, **{name: tuple(x) for name, x in self._arrays.items()})
