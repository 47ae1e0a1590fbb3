"""Runs the modules and generators that Tallow saved, with NumPy and without PyTorch."""

from tallow_runtime._call.nesting import Record
from tallow_runtime.errors import (
    ArgumentError,
    DeviceError,
    Error,
    ExecutionError,
    FileError,
    ModuleError,
)
from tallow_runtime.generator import Generator
from tallow_runtime.loading import load
from tallow_runtime.model import Model, State

__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "ExecutionError",
    "FileError",
    "Generator",
    "Model",
    "ModuleError",
    "Record",
    "State",
    "load",
]
