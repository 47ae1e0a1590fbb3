"""Compiles ONNX models. Only its functions need the `onnx` package."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from tallow._bindings.compiler import Cpus, is_gpu, pipeline_for
from tallow._bindings.tuning import Tuning
from tallow._call.conversions import as_tensor
from tallow._compile import driver, tuning
from tallow._compile.instance import Instance
from tallow._serialize import saving
from tallow.compiled import CompiledModel
from tallow.errors import ArgumentError, CompileError, Error
from tallow.importer import MAIN, Example, Imported


def compile_onnx(
    model: Any,
    *,
    sizes: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    tune: bool | float = False,
    example: Mapping[str, Any] | None = None,
) -> CompiledModel:
    """Compiles an ONNX model: the path of its file, a `ModelProto`, or that one's bytes.

    The result takes the graph's inputs by position or by name, as tensors or as NumPy arrays. It
    gives its one output, or a tuple of them, as tensors.

    A dim with a name is dynamic, unless `sizes` has a size for that name. An input that `constants`
    has a value for is compiled in, and is no longer an argument. `example` has a value for each
    other input, for `tune`. The other options are as for `compile`.
    """
    if not importlib.util.find_spec("onnx"):
        raise Error("compiling an ONNX model needs the package onnx: pip install onnx")
    from tallow._onnx.importing import Assumptions, import_onnx
    from tallow._onnx.model import Model
    from tallow._onnx.trace.sizes import NotConstant

    pipeline, seconds = pipeline_for(target), tuning.budget(tune, target)
    for name, size in (sizes or {}).items():
        if type(size) is not int or size < 0:
            raise ArgumentError(f"`sizes` has {size!r} for {name!r}, which is no size")
    if seconds and example is None:
        raise ArgumentError("`tune` needs `example`, with a value for each of the model's inputs")
    assumed = Assumptions(sizes or {}, constants or {})
    try:
        imported = import_onnx(Model(model), assumed, for_gpu=is_gpu(target))
    except NotConstant as error:
        remedy = f"values for {error.inputs} in `constants`" if error.inputs else "`sizes`"
        raise CompileError(f"{error}: pass {remedy}") from None
    given = {name: as_tensor(x) for name, x in (example or {}).items()}
    plan = tuning.for_examples(seconds, imported, None, Example((), given))
    return load_imported(imported, pipeline, Cpus(cpu, triple), plan)


def load_imported(
    imported: Imported, pipeline: str, cpus: Cpus, plan: Tuning | None = None
) -> CompiledModel:
    """No Python model stands behind the result, so it is as one that was saved and loaded."""
    module, builds = driver.load(imported.text.encode(), imported.weights, pipeline, cpus, plan)
    module = module.share(**saving.model_options(imported.signatures))
    return CompiledModel(Instance.of_module(module, builds), MAIN)
