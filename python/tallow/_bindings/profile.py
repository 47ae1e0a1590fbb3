"""Binds include/tallow/profile.h."""

import ctypes
import time
from ctypes import c_double, c_int64, c_void_p
from typing import Any

import torch

from tallow._bindings import abi, callbacks, runtime


class LaunchProfile(ctypes.Structure):
    _fields_ = (
        ("runs", c_int64),
        ("tasks", c_int64),
        ("seconds", c_double),
        ("serial_seconds", c_double),
        ("output", abi.Tensor),
    )


class ProfiledFunction(runtime.Function):
    """Keeps the seconds of each call, and its totals for each launch."""

    def __init__(self, module: runtime.Module, name: str, context: runtime.Context) -> None:
        super().__init__(module, name, context)
        main = module.functions[self._position].main
        self.launches: list[abi.Launch] = main.launches[: main.launch_count]
        self.calls: list[tuple[float, Any]] = []
        self.is_plain = False  # The fast path has frames of its own.
        self._untimed_call, self._call = self._call, self._timed_call
        self._seconds = 0.0

    def _timed_call(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        status = self._untimed_call(*arguments)
        self._seconds = time.perf_counter() - start
        return status

    def _run(self, frame: Any, results: list[Any], devices: list[torch.device]) -> int:
        totals = (LaunchProfile * len(self.launches))()
        observer = ctypes.cast(runtime.library().tallow_relay_kernel, c_void_p)
        frame[self._options_at + runtime.OBSERVER_WORD] = observer.value
        relay = callbacks.Relay(profiles=ctypes.addressof(totals))
        status = self._run_with(relay, frame, results, devices)
        self.calls.append((self._seconds, totals))
        return status
