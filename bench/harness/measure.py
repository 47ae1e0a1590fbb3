"""Times programs against each other, and checks a compiled one against eager."""

import contextlib
import ctypes
import gc
import importlib
import math
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import torch

from tallow.testing import difference, widen

K = TypeVar("K")
T = TypeVar("T")

_LEAST_ROUNDS = 3
_ROUND_SECONDS = 0.25
_SETTLE_SECONDS = 0.05  # for the last function's idle threads to stop spinning


def timed(function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def median_seconds(call: Callable[[], Any], duration: float) -> float:
    """Of the calls that start within `duration` seconds."""
    samples: list[float] = []
    deadline = time.perf_counter() + duration
    while not samples or time.perf_counter() < deadline:
        samples.append(timed(call)[1])
    return statistics.median(samples)


def interleave(
    timers: Mapping[K, Callable[[], float]], rounds: int, seconds: float = math.inf
) -> dict[K, float]:
    """The median of each timer's figures. A round runs each once, so all meet the same noise.

    After three rounds, no new one starts past `seconds`.
    """
    figures: dict[K, list[float]] = {name: [] for name in timers}
    deadline = time.monotonic() + seconds
    for done in range(rounds):
        if done >= _LEAST_ROUNDS and time.monotonic() > deadline:
            break
        for name, timer in timers.items():
            figures[name].append(timer())
    return {name: statistics.median(own) for name, own in figures.items()}


def time_calls(functions: Sequence[Callable[..., Any]], inputs: Any, rounds: int) -> list[float]:
    """The seconds of a call to each, by interleaved timing in this process."""

    @torch.inference_mode()
    def timer(function: Callable[..., Any]) -> float:
        time.sleep(_SETTLE_SECONDS)
        function(*inputs)  # This refills the caches, and wakes the threads.
        return median_seconds(partial(function, *inputs), _ROUND_SECONDS)

    timers = {i: partial(timer, function) for i, function in enumerate(functions)}
    return list(interleave(timers, rounds).values())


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


def install_extra(name: str, **environment: str) -> None:
    """Installs what is missing of one of the project's optional dependencies."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    pins = project["optional-dependencies"][name]
    if missing := [pin for pin in pins if not installed_version(pin.partition("==")[0])]:
        command = sys.executable, "-m", "pip", "install", "--disable-pip-version-check", *missing
        subprocess.run(command, stdout=sys.stderr, env=os.environ | environment)
        importlib.invalidate_caches()


def install_llama_cpp() -> None:
    options = Path(__file__).with_name("llama_options.cmake")
    install_extra("bench-generation", SKBUILD_CMAKE_DEFINE=f"CMAKE_PROJECT_INCLUDE={options}")


def in_own_process(threads: int, function: Callable[..., T], *args: Any) -> T:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, torch.set_num_threads, (threads,)) as pool:
        return pool.submit(function, *args).result()
