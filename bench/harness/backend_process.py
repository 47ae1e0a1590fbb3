"""One backend on one workload, as its own process sees it: compiled, checked and timed."""

import hashlib
import inspect
import time
from pathlib import Path

import torch

from bench.harness import roofline
from bench.harness.backends import BACKENDS, PEERS, Job, as_tensor
from bench.harness.measure import (
    group_cpu_seconds,
    median_seconds,
    peak_megabytes,
    reset_peak_memory,
    timed,
)
from bench.harness.results import Cost, Work
from bench.models import MODELS
from bench.workloads import WORKLOADS, Workload
from tallow.testing import difference, widen

_WARM_UP_SECONDS = 0.02  # refills the caches, and wakes the threads
_ROUND_SECONDS = 0.1
_LONG_CALL_SECONDS = 0.25  # A call this long gains nothing from a warm-up.

# A peer's approximations are its own affair. It is wrong only if its RMS error is this share of
# the result's RMS, by the bytes in an element.
_PEER_TOLERANCES = {4: 1e-3, 2: 1e-1}

_BUILDS = WORKLOADS | {name: model.build for name, model in MODELS.items()}


class BackendProcess:
    """The processes of a workload hand each other tensors as files in `scratch`."""

    def __init__(self, workload: str, scratch: Path, threads: int) -> None:
        self._workload, self._scratch, self._threads = workload, scratch, threads
        self._build_times = 0.0, 0.0
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)

    def _build(self) -> Workload:
        cpu_seconds = group_cpu_seconds()
        built, seconds = timed(_BUILDS[self._workload])
        self._build_times = seconds, group_cpu_seconds() - cpu_seconds
        return built

    def start(self, backend: str, settings: str, folder: Path) -> Cost:
        """Gives the cost of the way from the model to its first result."""
        inputs, model = torch.load(self._scratch / "inputs.pt"), MODELS.get(self._workload)
        job = Job(self._build, inputs, folder, self._threads, model and model.dynamic_shapes)
        cpu_seconds, start = group_cpu_seconds(), time.perf_counter()
        self._call = BACKENDS[backend].start(job, BACKENDS[backend].settings[settings])
        result = self._call()
        cost = Cost(
            time.perf_counter() - start - self._build_times[0],
            group_cpu_seconds() - cpu_seconds - self._build_times[1],
        )
        torch.save(as_tensor(result), self._scratch / f"{backend}.pt")
        return cost

    def time_round(self, threads: int) -> float:
        """The median seconds of the calls in one round."""
        torch.set_num_threads(threads)
        start = time.perf_counter()
        if (first := timed(self._call)[1]) > _LONG_CALL_SECONDS:
            return first
        while time.perf_counter() < start + _WARM_UP_SECONDS:
            self._call()
        return median_seconds(self._call, _ROUND_SECONDS)

    def reset_peak(self) -> None:
        reset_peak_memory()

    def peak(self) -> float:
        return peak_megabytes()


class ReferenceProcess(BackendProcess):
    """Eager PyTorch, which checks the others, and is timed too."""

    def begin(self) -> tuple[Work, str]:
        """Gives the work in one call, and a digest that changes when the workload does."""
        self._model, self._inputs = model, inputs = self._build()
        self._call = lambda: model(*inputs)
        torch.save(inputs, self._scratch / "inputs.pt")
        self._expected, work = roofline.count_work(model, inputs)
        # The inputs are drawn after the weights, so they tell if those have changed too.
        drawn = [x.flatten()[:8].tolist() for x in inputs]
        traits = inspect.getsource(_BUILDS[self._workload]), model, drawn
        return work, hashlib.sha256(repr(traits).encode()).hexdigest()

    def check(self, backend: str) -> float:
        """Raises if the result is wrong, and gives its largest difference from eager's."""
        actual, expected = torch.load(self._scratch / f"{backend}.pt"), self._expected
        if backend not in PEERS:
            fault = difference(actual, expected, lambda: widen(self._model)(*widen(self._inputs)))
        elif actual.shape != expected.shape:
            fault = f"its shape is {list(actual.shape)}"
        else:
            share = (actual.double() - expected).norm() / expected.double().norm()
            is_near = share <= _PEER_TOLERANCES[expected.element_size()]
            fault = None if is_near else f"its relative error is {share:.1e}"
        if fault:
            raise AssertionError(f"wrong answer: {fault}")
        return float((actual.float() - expected.float()).abs().max())
