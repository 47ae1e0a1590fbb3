"""Binds include/tallow/tuning.h."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int64, c_void_p
from typing import NamedTuple

import torch

from tallow._bindings import abi, runtime
from tallow._bindings.compiler import Cpu, Program
from tallow_runtime._bindings import callbacks

DEFAULT_SECONDS = 60.0


class Call(NamedTuple):
    """Inputs by their parameters' names or positions. Without a function, it is for each one."""

    function: str | None
    inputs: Mapping[str, torch.Tensor]

    @staticmethod
    def of(function: str | None, inputs: Iterable[torch.Tensor]) -> "Call":
        """With the first of the function's inputs."""
        return Call(function, {str(position): x for position, x in enumerate(inputs)})


class Tuning(NamedTuple):
    seconds: float
    calls: Sequence[Call]
    interfaces: bytes | None = None
    reorders_sums: bool = False


class _Example(ctypes.Structure):
    _fields_ = (("function", c_char_p), ("inputs", POINTER(abi.Weight)), ("input_count", c_int64))


class _Options(ctypes.Structure):
    _fields_ = (
        ("seconds", c_double),
        ("weights", POINTER(abi.Weight)),
        ("weight_count", c_int64),
        ("examples", POINTER(_Example)),
        ("example_count", c_int64),
        ("interfaces", c_char_p),
        ("cpu", c_char_p),
        ("triple", c_char_p),
        ("threads", c_int64),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("stop", c_void_p),
        ("pipeline", c_char_p),
        ("changes", POINTER(c_char_p)),
        ("reorders_sums", c_bool),
    )


class Report(ctypes.Structure):
    changes: list[list[str]]  # the chip, the class and the config of each GPU kernel that changed
    _fields_ = (
        ("tried", c_int64),
        ("differing", c_int64),
        ("changed", c_int64),
        ("speedup", c_double),
    )


def _describe(call: Call) -> _Example:
    inputs = abi.describe_weights({k: abi.dense_weight(x) for k, x in call.inputs.items()})
    name = None if call.function is None else abi.encode_name(call.function)
    return _Example(name, inputs, len(inputs))


def tune(
    program: Program,
    weights: Sequence[abi.Weight],
    pipeline: str,
    cpu: Cpu,
    tuning: Tuning,
    progress: Callable[[int, int], object],
) -> Report:
    """`progress` gets the milliseconds that are spent, and those in all."""
    examples, report = list(map(_describe, tuning.calls)), Report()
    changes = c_char_p()
    with callbacks.ProgressRelay(runtime.library(), progress) as reporting:
        options = _Options(
            tuning.seconds,
            (abi.Weight * len(weights))(*weights),
            len(weights),
            (_Example * len(examples))(*examples),
            len(examples),
            tuning.interfaces,
            *cpu.encode(),
            runtime.thread_count(),
            pipeline=pipeline.encode(),
            changes=ctypes.pointer(changes),
            reorders_sums=tuning.reorders_sums,
            **reporting,
        )
        program.tune(options, report)
    report.changes = [line.split("\t") for line in (changes.value or b"").decode().splitlines()]
    return report
