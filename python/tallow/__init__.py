"""Compiles PyTorch models to native code through MLIR."""

from tallow.api import compile, compile_mlir, export_mlir
from tallow.compiled import CompiledFunction, CompiledModel
from tallow.errors import ArgumentError, CompileError, Error, ExecutionError, ExportError
from tallow.lockstep import lockstep

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompiledFunction",
    "CompiledModel",
    "Error",
    "ExecutionError",
    "ExportError",
    "compile",
    "compile_mlir",
    "export_mlir",
    "lockstep",
]
