"""Compiles the archive's IR for a target, and loads it with its weights."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tallow._bindings import abi, runtime
from tallow._bindings.compiler import HOST, Program, pipeline_for
from tallow._bindings.tuning import Call, Report, Tuning, tune

IR_FILE, DATA_FILE = "program.mlir", "data.pt"
_MADE_UP_SCALE = 0.02


@dataclass(frozen=True)
class Target:
    name: str
    compiled_for: str
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def api(self) -> str:
        return self.compiled_for.partition(":")[0]


# The first of each API that starts gets the sample of ops and the tuner.
TARGETS = {
    target.name: target
    for target in (
        Target("sm_90a", "cuda:sm_90a"),
        Target("sm_80", "cuda:sm_80"),
        Target("vulkan", "vulkan"),
        Target("vulkan_fma", "vulkan", {"TALLOW_VULKAN_LIMITS": "cooperativeMatrix=0"}),
    )
}


def peer_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _make_up(shape: list[int], dtype: torch.dtype) -> Tensor:
    """Any bits do for a quantised weight's codes."""
    device = peer_device()
    if dtype.is_floating_point:
        return (_MADE_UP_SCALE * torch.randn(shape, device=device)).to(dtype)
    count = math.prod(shape) * dtype.itemsize
    return torch.randint(256, (count,), dtype=torch.uint8, device=device).view(dtype).view(shape)


class Code:
    """One case for one target. Its file stays in `work`, for the later jobs."""

    def __init__(self, case: Path, target: Target, work: Path) -> None:
        self.case, self.target, self._work = case, target, work
        self.path = work / f"{case.name}.{target.name}.so"
        self._timing = self.path.with_suffix(".seconds")

    @property
    def takes_gpu_tensors(self) -> bool:
        return self.target.api == "cuda" and torch.cuda.is_available()

    @cached_property
    def data(self) -> dict[str, Any]:
        """What `export.py` has stored beside the IR."""
        return dict(torch.load(self.case / DATA_FILE))

    def weights(self, model: torch.nn.Module | None = None) -> Any:
        """Those that were not carried are the model's, or else are made up."""
        own = {**dict(model.named_buffers()), **model.state_dict()} if model else {}
        tensors = {
            name: abi.dense_weight(own[name] if model else _make_up(*kind))
            for name, kind in self.data["absent"].items()
        }
        return abi.describe_weights(tensors | self.data["weights"])

    def _parse(self) -> Program:
        return Program((self.case / IR_FILE).read_bytes())

    def _write(self, program: Program, path: Path) -> None:
        program.run(pipeline_for(self.target.compiled_for))
        program.write_shared_object(path)

    def compile(self, weights: Any) -> runtime.Module:
        """The time that it takes includes the driver's own compiler."""
        start = time.monotonic()
        self._write(self._parse(), self.path)
        module = self.load(weights)
        self._timing.write_text(str(time.monotonic() - start))
        return module

    @property
    def compile_seconds(self) -> float:
        return float(self._timing.read_text())

    def load(self, weights: Any, path: Path | None = None) -> runtime.Module:
        os.environ.update(self.target.environment)
        module = runtime.Module.from_code(path or self.path, weights)
        if interfaces := self.data.get("interfaces"):
            module = module.share(interfaces=interfaces.encode())
        module.device_name()  # which starts it
        return module

    def tune(
        self, weights: Any, calls: list[Call], seconds: float
    ) -> tuple[Report, runtime.Module | None]:
        """Also gives the tuned module, if it differs. Defaults are free to reorder a sum."""
        os.environ.update(self.target.environment)
        program, interfaces = self._parse(), self.data.get("interfaces")
        plan = Tuning(seconds, calls, interfaces and interfaces.encode(), reorders_sums=True)
        pipeline = pipeline_for(self.target.compiled_for)
        report = tune(program, weights, pipeline, HOST, plan, lambda *_: None)
        if not report.changed:
            return report, None
        self._write(program, path := self.path.with_suffix(".tuned.so"))
        return report, self.load(weights, path)
