"""Binds include/tallow/profile.h."""

import ctypes
import time
from ctypes import c_bool, c_char_p, c_double, c_int64, c_void_p
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow_runtime._bindings import callbacks

_MOST_RUNS = 1 << 17  # whose times are kept one by one
_DOWNLOADS_WORD = 9  # of TallowCallOptions


class LaunchProfile(ctypes.Structure):
    _fields_ = (
        ("module", c_char_p),
        ("note", c_void_p),
        ("runs", c_int64),
        ("tasks", c_int64),
        ("seconds", c_double),
        ("serial_seconds", c_double),
        ("flops", c_double),
        ("bytes", c_double),
        ("output", abi.Tensor),
    )


class Run(ctypes.Structure):
    _fields_ = (("position", c_int64), ("start", c_double), ("seconds", c_double))


class ProfiledFunction(runtime.Function):
    """Keeps the seconds of each call, and its totals for each launch."""

    def __init__(self, module: runtime.Module, name: str, context: runtime.Context) -> None:
        super().__init__(module, name, context)
        main = module.functions[self._position].main
        self.launches: list[abi.Launch] = main.launches[: main.launch_count]
        self.arena_bytes: int = main.arena_bytes
        self.calls: list[tuple[float, Any]] = []
        self.is_plain = False  # The fast path has frames of its own.
        self._untimed_call, self._call = self._call, self._timed_call
        self._seconds = 0.0
        self._runs, self._run_count = (Run * _MOST_RUNS)(), 0

    def latest_runs(self) -> list[Run]:
        """Each run of a kernel in the latest call."""
        return self._runs[: self._run_count]

    def _timed_call(self, *arguments: Any) -> Any:
        """A GPU's outputs stay there, since only their shapes are wanted."""
        *others, given, given_bytes = arguments
        options, downloads = (c_int64 * (_DOWNLOADS_WORD + 1))(), (c_bool * len(self.launches))()
        ctypes.memmove(options, given, given_bytes)
        options[_DOWNLOADS_WORD] = ctypes.addressof(downloads)
        start = time.perf_counter()
        status = self._untimed_call(*others, options, ctypes.sizeof(options))
        self._seconds = time.perf_counter() - start
        return status

    def _run(self, frame: Any, results: list[Any], devices: list[torch.device]) -> int:
        totals = (LaunchProfile * len(self.launches))()
        position = c_int64(self._position)
        runtime.library().tallow_profile_begin(self.module.handle, position, totals)
        observer = ctypes.cast(runtime.library().tallow_relay_kernel, c_void_p)
        frame[self._options_at + runtime.OBSERVER_WORD] = observer.value
        relay = callbacks.Relay(profiles=ctypes.addressof(totals))
        relay.runs, relay.most_runs = ctypes.addressof(self._runs), _MOST_RUNS
        status = self._run_with(relay, frame, results, devices)
        self._run_count = relay.run_count
        self.calls.append((self._seconds, totals))
        return status
