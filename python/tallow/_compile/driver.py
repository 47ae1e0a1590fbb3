"""Takes IR through a pipeline and into memory, and leaves a reproducer when that fails."""

import contextlib
import functools
import itertools
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from tallow._bindings import abi, cuda, lifetimes, runtime
from tallow._bindings.compiler import DEFAULT_CPUS, HOST, Cpu, Cpus, Program, trim_compiler
from tallow._bindings.tuning import Tuning
from tallow._compile import cache
from tallow._compile.tuning import tuned_source
from tallow._progress import Stage, progress_bar, stage
from tallow._serialize.saving import Builds
from tallow.errors import CompileError

TO_LINALG = "builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)"
TO_CPU = "builtin.module(tallow-cpu-pipeline)"

_LONG_COMPILE_SECONDS = 0.3  # beside which it costs little to map the compiler's code again
_compiles = itertools.count()  # The first maps most of that code, however short it is.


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


def _write_code(
    path: Path, source: bytes, pipeline: str, plan: Cpu, cpu: Cpu, parsed: Program | None = None
) -> None:
    """The kernels are planned for one CPU, and their instructions are chosen for `cpu`."""
    libdevice = cuda.find_libdevice() if "nvvm" in pipeline else None

    def generate(path: Path) -> None:
        program = parsed or Program(source)
        if libdevice:
            program.use_libdevice(libdevice)
        if plan != HOST:
            program.choose_cpu(plan)
        with stage(Stage.LOWERING), reproducing(source, pipeline):
            program.run(pipeline)
        with stage(Stage.GENERATING):
            program.write_shared_object(path, cpu)

    cache.write_code(path, source, repr((pipeline, plan, cpu, libdevice)), generate)


def _builds(source: bytes, pipeline: str, cpus: list[Cpu]) -> Builds:
    """Compiles for each CPU when first asked to, and until then keeps the IR."""

    @functools.cache
    def build(cpu: Cpu) -> bytes | None:
        if cpu == cpus[0] == HOST:  # The code that runs here has the first CPU's kernels.
            return None
        with progress_bar(), lifetimes.temporary_folder() as folder:
            _write_code(path := folder / "module.so", source, pipeline, cpu, cpu)
            return path.read_bytes()

    return lambda: list(map(build, cpus))


class Code(NamedTuple):
    path: Path  # of a shared object that runs here
    weights: list[abi.Weight]
    builds: Builds


@contextlib.contextmanager
def native_code(
    source: bytes,
    weights: Mapping[str, torch.Tensor],
    pipeline: str = TO_CPU,
    cpus: Cpus = DEFAULT_CPUS,
    tuning: Tuning | None = None,
) -> Iterator[Code]:
    """Compiles a module. Its file lasts as long as the context."""
    start = time.thread_time()
    with reproducing(source, pipeline):
        program = Program(source)
        named = program.weights()
    # The host's part of a GPU module runs on any CPU of its architecture.
    saved = program.resolve(cpus) if pipeline == TO_CPU or cpus != DEFAULT_CPUS else [HOST]
    has_bytes = any(weight.tensor.data for weight in named.values())
    kept = program.text_without_weights() if has_bytes else source

    dense = {key: abi.dense_weight(weights[key]) for key in named if key in weights}
    bound = [abi.describe_weight(key, tensor) for key, tensor in dense.items()]
    bound += [weight for key, weight in named.items() if weight.tensor.data and key not in dense]
    if tuning:
        if "nvvm" in pipeline and (libdevice := cuda.find_libdevice()):
            program.use_libdevice(libdevice)
        kept = source = tuned_source(source, program, bound, pipeline, saved[0], tuning)
    with lifetimes.temporary_folder() as folder:
        path = folder / "module.so"
        _write_code(path, source, pipeline, saved[0], HOST, None if tuning else program)
        is_long = time.thread_time() - start > _LONG_COMPILE_SECONDS
        yield Code(path, bound, _builds(kept, pipeline, saved))
    if next(_compiles) == 0 or is_long:
        del program  # Freeing it runs much of MLIR.
        trim_compiler()
        lifetimes.trim_heap()


def load(
    source: bytes,
    weights: Mapping[str, torch.Tensor],
    pipeline: str = TO_CPU,
    cpus: Cpus = DEFAULT_CPUS,
    tuning: Tuning | None = None,
) -> tuple[runtime.Module, Builds]:
    """Compiles a module, and prepares its constants."""
    with (
        progress_bar(),
        native_code(source, weights, pipeline, cpus, tuning) as code,
        stage(Stage.PACKING),
    ):
        return runtime.Module.from_code(code.path, code.weights), code.builds
