"""The table of models, and the dimensions of their inputs that vary in use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.export import Dim

from bench.workloads import Workload, seeded

Build = Callable[[], Workload]


@dataclass(frozen=True)
class Model:
    build: Build
    dims: tuple[tuple[int, ...], ...]  # for each input
    is_held_out: bool

    @property
    def dynamic_shapes(self) -> tuple[dict[int, Any], ...]:
        return tuple(dict.fromkeys(own, Dim.DYNAMIC) for own in self.dims)


MODELS: dict[str, Model] = {}


def model(*dims: tuple[int, ...], held_out: bool = False) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        MODELS[build.__name__] = Model(seeded(build), dims, held_out)
        return build

    return register
