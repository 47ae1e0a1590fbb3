"""The tokens a second at which a generator, or llama.cpp, reads a prompt and decodes."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from bench.harness.measure import timed

DECODED = 32


class _Clock:
    """A streamer that notes when the prompt and each step come."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def decode_rate(generator: Any, prompts: torch.Tensor) -> float:
    clock = _Clock()
    generator.generate(prompts, max_new_tokens=DECODED + 1, streamer=clock)
    return len(prompts) * DECODED / (clock.times[-1] - clock.times[1])


def prompt_rate(generator: Any, prompt: torch.Tensor) -> float:
    generator.reset()
    return prompt.numel() / timed(lambda: generator.generate(prompt, max_new_tokens=1))[1]


def peer_rate(peer: Any, depth: int, steps: Sequence[Sequence[int]]) -> float:
    """It does not even sample."""
    peer.rewind(depth)
    return sum(map(len, steps)) / timed(lambda: list(map(peer.append, steps)))[1]
