"""Compiles ONNX models. Only its functions need the `onnx` package."""

import functools
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from tallow._bindings.compiler import Cpus, pipeline_for
from tallow._call.conversions import as_tensor
from tallow._compile import tuning
from tallow.compiled import CompiledModel
from tallow.errors import ArgumentError, CompileError, Error
from tallow.importer import Example


def compile_onnx(
    model: Any,
    *,
    sizes: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    broadcast: bool = False,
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

    A dynamic size of 1 broadcasts. The slower code for that is compiled by the first call that
    needs it, and is not saved. With `broadcast` it is the only code, and so it is saved.
    """
    if not importlib.util.find_spec("onnx"):
        raise Error("compiling an ONNX model needs the package onnx: pip install onnx")
    from tallow._onnx.compiling import compile_model
    from tallow._onnx.importing import Assumptions
    from tallow._onnx.model import Model
    from tallow._onnx.trace.sizes import NotConstant

    pipeline_for(target)  # which refuses an unknown one
    seconds = tuning.budget(tune)
    for name, size in (sizes or {}).items():
        if type(size) is not int or size < 0:
            raise ArgumentError(f"`sizes` has {size!r} for {name!r}, which is no size")
    if seconds and example is None:
        raise ArgumentError("`tune` needs `example`, with a value for each of the model's inputs")
    given = Example((), {name: as_tensor(x) for name, x in (example or {}).items()})
    plan = functools.partial(tuning.for_examples, seconds, model=None, examples=given)
    assumed = Assumptions(sizes or {}, constants or {}, broadcasts=broadcast)
    try:
        return compile_model(Model(model), assumed, target, Cpus(cpu, triple), plan)
    except NotConstant as error:
        remedy = f"values for {error.inputs} in `constants`" if error.inputs else "`sizes`"
        raise CompileError(f"{error}: pass {remedy}") from None
