"""Checks the option `tune`, and gives a program's tuned kernels: from the cache, or else anew."""

import logging
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from tqdm.auto import tqdm

from tallow._bindings import abi, cuda, lifetimes, runtime
from tallow._bindings.compiler import Cpu, Program
from tallow._bindings.tuning import DEFAULT_SECONDS, Call, Tuning, tune
from tallow._call.binder import Binder
from tallow._call.conversions import as_tensor
from tallow._call.signature import Signature
from tallow._compile import cache
from tallow.errors import ArgumentError
from tallow.importer import MAIN, Example, Imported

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f} of {total:.0f} s{postfix}"

_log = logging.getLogger("tallow.tuning")


def budget(option: Any) -> float:
    """The seconds that `tune` allows, which are 0 for no tuning."""
    if not isinstance(option, numbers.Real) or not 0 <= float(option) < math.inf:
        raise ArgumentError(f"`tune` must be True, False or a number of seconds, not {option!r}")
    return DEFAULT_SECONDS if isinstance(option, bool) and option else float(option)


def for_examples(
    seconds: float, imported: Imported, model: Any, examples: Example | Mapping[str, Example]
) -> Tuning | None:
    """For the example that a model was imported with, or those of its methods."""
    if not seconds:
        return None
    if isinstance(model, ExportedProgram) and examples == ((), {}):
        if model.example_inputs is None:
            raise ArgumentError("`tune` needs example arguments, and the ExportedProgram has none")
        examples = Example(*model.example_inputs)
    named = {MAIN: examples} if isinstance(examples, Example) else examples
    return Tuning(seconds, [call_of(k, imported.signatures[k], x) for k, x in named.items()])


def call_of(name: str, signature: Signature, example: Example) -> Call:
    _, leaves = Binder(signature).bind(*example)
    inputs = signature.inputs.items()
    return Call.of(name, (spec.prepare(as_tensor(leaves[leaf])) for leaf, spec in inputs))


def for_call(seconds: float, signature: Signature, args: Iterable[Any]) -> Tuning | None:
    """For a module's only function."""
    return Tuning(seconds, [call_of(MAIN, signature, Example((*args,), {}))]) if seconds else None


def tuned_source(
    source: bytes,
    program: Program,
    weights: Sequence[abi.Weight],
    pipeline: str,
    cpu: Cpu,
    tuning: Tuning,
) -> bytes:
    """IR with configured kernels, which only names the weights. `program` is `source`, parsed."""

    def generate(path: Path) -> None:
        with tqdm(desc="Tuning", total=tuning.seconds, bar_format=_BAR) as bar:
            report = tune(
                program, weights, pipeline, cpu, tuning, lambda ms, _: bar.update(ms / 1e3 - bar.n)
            )
            outcome = (
                f"tried {report.tried} configs and changed {report.changed}, "
                f"for {report.speedup:.2f} times the speed"
            )
            bar.total = bar.n or bar.total  # The search may run out of configs first.
            bar.set_postfix_str(outcome)
        _log.info("%s; %d gave other outputs", outcome, report.differing)
        path.write_bytes(program.text_without_weights())

    sizes = [(x.function, {k: v.shape for k, v in x.inputs.items()}) for x in tuning.calls]
    gpu = cuda.first_gpu_name() if "nvvm" in pipeline else None
    options = repr(("tuned", pipeline, gpu, cpu, tuning.seconds, runtime.thread_count(), sizes))
    with lifetimes.temporary_folder() as folder:
        cache.write_code(path := folder / "kernels.mlir", source, options, generate)
        return path.read_bytes()
