"""Each workload's speed against eager, with its compile time and its peak memory."""

import os
import tempfile

import torch

import tallow
from bench.measure import peak_megabytes, race, timed, verify
from bench.workloads import WORKLOADS

NAMES = list(WORKLOADS)
COLUMNS = ["eager ms", "tallow ms", "speed-up", "compile s", "peak MB", "max error"]


def measure(name: str, turns: int) -> list[str]:
    model, inputs = WORKLOADS[name]()
    compiled, compile_seconds = timed(lambda: tallow.compile(model, inputs))
    compiled(*inputs)
    peak = peak_megabytes()  # The check below may build a float64 model.
    error = verify(compiled, model, inputs)
    eager, ours = race([model, compiled], inputs, turns)
    times = f"{eager * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{eager / ours:.2f}"
    return [*times, f"{compile_seconds:.1f}", f"{peak:.0f}", f"{error:.1e}"]


def time_torch_compile(name: str) -> list[str]:
    """The seconds until its first call returns, with nothing in its caches."""
    model, inputs = WORKLOADS[name]()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir = folder
        _, seconds = timed(lambda: torch.compile(model)(*inputs))
    tempfile.tempdir = None
    return [f"{seconds:.1f}"]
