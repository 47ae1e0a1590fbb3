"""Lets C call Python without losing an exception. Mirrors include/tallow/relay.h.

ctypes prints and drops what a callback raises. A `try` inside the callback does not help, since a
Ctrl-C that came while C ran is raised on entry, ahead of it. So C resumes a generator that is
already waiting within its `try`.
"""

import ctypes
from collections.abc import Callable, Generator
from ctypes import POINTER, c_bool, c_int64, c_void_p, py_object
from typing import Any

from tallow_runtime._bindings import abi

_Notify = ctypes.CFUNCTYPE(None, py_object)
_RESUME = _Notify(next)


def _serve(
    function: Callable[[Any], None], errors: list[BaseException]
) -> Generator[None, Any, None]:
    try:
        while True:
            function((yield))
    except GeneratorExit:
        raise
    except BaseException as error:
        errors.append(error)
    while True:
        yield


class Guarded:
    """Gives a generator whose `send` calls a function, until that raises. The exit raises it."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self._errors: list[BaseException] = []
        self._generator = _serve(function, self._errors)

    def __enter__(self) -> Generator[None, Any, None]:
        next(self._generator)
        return self._generator

    def __exit__(self, *_: object) -> None:
        self._generator.close()
        if self._errors:
            raise self._errors.pop()


class Relay(ctypes.Structure):
    _fields_ = (
        ("notify", _Notify),
        ("host", py_object),
        ("position", c_int64),
        ("result", POINTER(abi.Tensor)),
        ("memory", c_void_p),
        ("bytes_written", c_int64),
        ("bytes", c_int64),
        ("stop", c_bool),
        ("event", c_void_p),
        ("next_step", c_int64),
        ("profiles", c_void_p),
        ("runs", c_void_p),
        ("run_count", c_int64),
        ("most_runs", c_int64),
    )

    def connect(self, generator: Generator[None, Any, None]) -> int:
        """Gives the `user` of a callback that resumes the generator."""
        self.notify, self.host = _RESUME, generator
        return ctypes.addressof(self)


class ProgressRelay:
    """Gives the options `progress`, `user` and `stop`. They also give a Ctrl-C its chance.

    It is no generator, which would turn a `StopIteration` from `progress` into another error.
    """

    def __init__(self, runtime: ctypes.CDLL, progress: Callable[[int, int], object]) -> None:
        self._function = ctypes.cast(runtime.tallow_relay_progress, c_void_p)
        self._relay = relay = Relay()

        def report(_: None) -> None:
            progress(relay.bytes_written, relay.bytes)
            relay.stop = False

        self._guarded = Guarded(report)

    def __enter__(self) -> dict[str, Any]:
        user = self._relay.connect(self._guarded.__enter__())
        return {"progress": self._function, "user": user, "stop": user + Relay.stop.offset}

    def __exit__(self, *_: object) -> None:
        self._guarded.__exit__()


def visit(for_each: Callable[..., Any], kind: Any, convert: Callable[[Any], Any]) -> list[Any]:
    """Collects what a C function passes to its visitor, whose `user` is ignored."""
    items: list[Any] = []
    with Guarded(lambda item: items.append(convert(item))) as generator:
        for_each(ctypes.CFUNCTYPE(None, kind)(generator.send), None)
    return items
