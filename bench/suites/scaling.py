"""How a call speeds up with threads, and an estimate of the most that 16 and 64 could give."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import tallow
from bench.harness.measure import interleave, time_calls, verify
from bench.models import MODELS
from bench.workloads import WORKLOADS

_ESTIMATED_THREADS = (16, 64)
# Assumed, to hand a kernel out and to wait for it: a few cache lines go from core to core and back.
_BARRIER_SECONDS = 1e-6

_BUILDERS = WORKLOADS | {name: x.build for name, x in MODELS.items() if not x.is_held_out}
NAMES = list(_BUILDERS)
COLUMNS = ["1 thread ms", "threads ms", "speed-up", "launches", "serial", "under 32 tasks"]
COLUMNS += [f"at most, on {threads}" for threads in _ESTIMATED_THREADS]


def _shared_seconds(kernel: tallow.KernelProfile) -> float:
    return kernel.seconds - kernel.serial_seconds


def serial_seconds(profile: tallow.Profile) -> float:
    return profile.seconds - sum(map(_shared_seconds, profile.kernels))


def profile_alone(compiled: Any, inputs: Sequence[Any], threads: int) -> tallow.Profile:
    """The work is cut up for so many threads, but OpenMP gives it one, which does all of it."""
    openmp = ctypes.CDLL("libgomp.so.1")
    levels = openmp.omp_get_max_active_levels()
    torch.set_num_threads(threads)
    openmp.omp_set_max_active_levels(0)
    profile: tallow.Profile = compiled.profile(*inputs)
    openmp.omp_set_max_active_levels(levels)
    return profile


def least_seconds(profile: tallow.Profile, threads: int) -> float:
    """If a kernel's tasks are equal, and memory keeps up with all the threads."""
    seconds = serial_seconds(profile)
    for kernel in filter(_shared_seconds, profile.kernels):
        longest_share = math.ceil(kernel.tasks / threads) / kernel.tasks
        seconds += _shared_seconds(kernel) * longest_share + kernel.calls * _BARRIER_SECONDS
    return seconds


def measure(name: str, rounds: int) -> list[str]:
    model, inputs = _BUILDERS[name]()
    compiled = tallow.compile(model, inputs)
    verify(compiled, model, inputs)

    def seconds_on(threads: int) -> float:
        torch.set_num_threads(threads)
        return time_calls([compiled], inputs, 1)[0]

    counts = {"one": 1, "all": torch.get_num_threads()}
    timers: dict[str, Callable[[], float]] = {k: partial(seconds_on, n) for k, n in counts.items()}
    one, many = interleave(timers, rounds).values()
    profiles = {threads: profile_alone(compiled, inputs, threads) for threads in _ESTIMATED_THREADS}
    # Finer tasks are never less work, so a profile that says so has met less noise.
    alone = profile_alone(compiled, inputs, 1).seconds
    speedups = (min(alone, x.seconds) / least_seconds(x, n) for n, x in profiles.items())
    finest = profiles[most := max(profiles)]
    coarse = sum(_shared_seconds(kernel) for kernel in finest.kernels if kernel.tasks < most / 2)
    return [
        *(f"{x:.2f}" for x in (1e3 * one, 1e3 * many, one / many)),
        str(sum(kernel.calls for kernel in finest.kernels)),
        *(f"{x / finest.seconds:.1%}" for x in (serial_seconds(finest), coarse)),
        *(f"{speedup:.1f}" for speedup in speedups),
    ]
