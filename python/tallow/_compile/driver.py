"""Takes IR through a pipeline and into memory, and leaves a reproducer when that fails."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from tallow._bindings import abi, lifetimes, runtime
from tallow._bindings.compiler import HOST, Cpu, Program
from tallow._compile import cache
from tallow.errors import ArgumentError, CompileError

TO_LINALG = "builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)"
TO_CPU = "builtin.module(tallow-cpu-pipeline)"


class Code(NamedTuple):
    path: Path  # of a shared object that runs here
    weights: list[abi.Weight]
    function: str
    foreign: abi.ForeignBuild | None  # the build to save, if a CPU was chosen


@contextlib.contextmanager
def reproducing(source: bytes, pipeline: str) -> Iterator[None]:
    """Adds to a `CompileError` the command that repeats it."""
    try:
        yield
    except CompileError as error:
        try:
            with tempfile.NamedTemporaryFile(
                prefix="tallow-", suffix=".mlir", delete=False
            ) as file:
                file.write(source)
        except OSError:
            raise error from None
        command = [str(abi.BUILD / "bin" / "tallow-opt"), f"--pass-pipeline={pipeline}", file.name]
        raise CompileError(f"{error}\n\nTo repeat this failure:\n  {shlex.join(command)}") from None


@contextlib.contextmanager
def native_code(
    source: bytes,
    weights: Mapping[str, torch.Tensor],
    name: str | None = None,
    cpu: Cpu = HOST,
    pipeline: str = TO_CPU,
) -> Iterator[Code]:
    """Compiles a module. Its file lasts as long as the context."""
    with reproducing(source, pipeline):
        program = Program(source)
        name = choose_function(program.functions(), name)
        named = program.weights()
        if cpu != HOST:
            program.choose_cpu(cpu)

    def generate(path: Path) -> None:
        with reproducing(source, pipeline):
            program.run(pipeline)
        program.write_shared_object(path)

    dense = {key: abi.dense_weight(weights[key]) for key in named if key in weights}
    bound = [abi.describe_weight(key, tensor) for key, tensor in dense.items()]
    bound += [weight for key, weight in named.items() if weight.tensor.data and key not in dense]
    with lifetimes.temporary_folder() as folder:
        path = folder / "module.so"
        if cpu == HOST:
            options = pipeline + os.environ.get("TALLOW_PTX_WITH_IR", "")
            cache.write_code(path, source, options, generate)
        else:  # The second build needs what the pipeline leaves.
            generate(path)
        yield Code(path, bound, name, None if cpu == HOST else program.write_foreign_code(cpu))


def load(
    source: bytes,
    weights: Mapping[str, torch.Tensor],
    name: str | None = None,
    cpu: Cpu = HOST,
    pipeline: str = TO_CPU,
) -> runtime.Function:
    """Compiles a module, and gives its function of that name, or else its only public one."""
    with native_code(source, weights, name, cpu, pipeline) as code:
        module = runtime.Module.from_code(code.path, code.weights)
    module.foreign_code = code.foreign
    return runtime.Function(module, code.function)


def choose_function(names: list[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise ArgumentError(f"`function` must name one of the public functions {names}")
    return name
