"""Compiles PyTorch models to native code through MLIR."""

from tallow import _quantized_ops  # noqa: F401 - It declares an op that saved programs hold.
from tallow.api import compile, compile_methods, compile_mlir, export_mlir, load
from tallow.checkpoint import compile_checkpoint, meta_parameters
from tallow.compiled import CompiledFunction, CompiledMethods, CompiledModel, State
from tallow.debug.lockstep import lockstep
from tallow.errors import (
    ArgumentError,
    ChangedError,
    CompileError,
    DeviceError,
    Error,
    ExecutionError,
    ExportError,
    FileError,
    ModuleError,
)
from tallow.generation import compile_generator
from tallow.generator import Generator
from tallow.gguf_model import load_gguf
from tallow.importer.decompositions.custom import register_decomposition
from tallow.onnx_model import compile_onnx
from tallow.pipelines import run_pipeline
from tallow.profiling import KernelProfile, ModuleProfile, Profile
from tallow.quantization import quantize

__all__ = [
    "ArgumentError",
    "ChangedError",
    "CompileError",
    "CompiledFunction",
    "CompiledMethods",
    "CompiledModel",
    "DeviceError",
    "Error",
    "ExecutionError",
    "ExportError",
    "FileError",
    "Generator",
    "KernelProfile",
    "ModuleError",
    "ModuleProfile",
    "Profile",
    "State",
    "compile",
    "compile_checkpoint",
    "compile_generator",
    "compile_methods",
    "compile_mlir",
    "compile_onnx",
    "export_mlir",
    "load",
    "load_gguf",
    "lockstep",
    "meta_parameters",
    "quantize",
    "register_decomposition",
    "run_pipeline",
]
