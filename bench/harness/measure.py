"""Times programs against each other, and checks a compiled one against eager."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import torch

from tallow.testing import difference, widen

T = TypeVar("T")

_TURN_SECONDS = 0.25
_SETTLE_SECONDS = 0.05  # for the last runner's idle threads to stop spinning


def timed(function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def race(runners: Sequence[Callable[..., Any]], inputs: Sequence[Any], turns: int) -> list[float]:
    """The median seconds of a call to each. They take turns, so they meet the same noise."""
    samples: list[list[float]] = [[] for _ in runners]
    with torch.inference_mode():
        for _ in range(turns):
            for runner, own in zip(runners, samples, strict=True):
                time.sleep(_SETTLE_SECONDS)
                runner(*inputs)  # This refills the caches, and wakes the threads.
                deadline = time.perf_counter() + _TURN_SECONDS
                while (start := time.perf_counter()) < deadline:
                    runner(*inputs)
                    own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in samples]


def verify(compiled: Callable[..., Any], model: Callable[..., Any], inputs: Sequence[Any]) -> float:
    """Raises unless the two agree, and gives the largest difference between them."""
    with torch.no_grad():
        actual, expected = compiled(*inputs), model(*inputs)
        fault = difference(actual, expected, lambda: widen(model)(*widen(inputs)))
    if fault:
        raise AssertionError(fault)
    return float((actual.float() - expected.float()).abs().max())


def peak_megabytes() -> float:
    """The most memory that this process has had resident."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def reset_peak_memory() -> None:
    """Hands back the memory that is no longer used, and starts the peak again from the rest."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def group_cpu_seconds() -> float:
    """The CPU time of this process's group, with that of the members that have ended."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # The process may have gone.
            fields = path.read_bytes().rpartition(b")")[2].split()
            if int(fields[2]) == os.getpgrp():
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def cpu_model() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    )


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def in_own_process(threads: int, function: Callable[..., T], *args: Any) -> T:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, torch.set_num_threads, (threads,)) as pool:
        return pool.submit(function, *args).result()
