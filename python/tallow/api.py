"""The functions that users call."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from tallow._bindings import runtime
from tallow._bindings.compiler import Cpu, Program, pipeline_for
from tallow._compile import driver
from tallow._compile.retrace import watch_model
from tallow.compiled import CompiledFunction, CompiledModel, from_module
from tallow.errors import ArgumentError
from tallow.importer import Example, Imported, import_model


def compile(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    target: str = "cpu",
    cpu: str | None = None,
    triple: str | None = None,
    sparsify: bool = False,
) -> CompiledModel:
    """Compiles a module, a function or an exported program for arguments like these.

    `dynamic_shapes` is as `torch.export.export` takes it; for a function it has one entry for each
    argument. The weights are copied. While the model exists, a call raises `ChangedError` if they,
    its mode or the attributes that it reads have changed.

    `target` is "cpu", "vulkan" or "cuda". A GPU is needed only once the result is called.

    With `cpu` or `triple`, `save` writes a module for that CPU. Calls here run the same kernels,
    built for this one.

    With `sparsify`, a product's dense weight becomes a sparse one if it has so many zeros that this
    pays. Those zeros are then skipped, so they no longer turn an infinity or a NaN into a NaN.
    """
    pipeline = pipeline_for(target)

    def trace(model: Any, example: Example) -> Imported:
        return import_model(model, *example, dynamic_shapes, keep_layouts=True, sparsify=sparsify)

    kwargs = dict(kwargs) if isinstance(kwargs, Mapping) else kwargs or {}
    imported = trace(model, example := Example(args, kwargs))
    function = driver.load(
        imported.text.encode(), imported.weights, None, Cpu(cpu, triple), pipeline
    )
    watch = watch_model(imported, model, example, trace)
    return CompiledModel(function, imported.signature, watch)


def compile_mlir(
    source: str | bytes,
    *,
    function: str | None = None,
    weights: Mapping[str, torch.Tensor] | None = None,
    target: str = "cpu",
    cpu: str | None = None,
    triple: str | None = None,
) -> CompiledFunction:
    """Compiles torch or linalg IR, as text or bytecode.

    `function` is needed when several are public. `weights` gives, by name, the `dense_resource`s
    whose bytes the IR leaves out. The other options are as for `compile`.
    """
    pipeline = pipeline_for(target)
    data = source.encode() if isinstance(source, str) else source
    return CompiledFunction(driver.load(data, weights or {}, function, Cpu(cpu, triple), pipeline))


def load(
    folder: str | os.PathLike[str],
    *,
    function: str | None = None,
    skip_weights_checksum: bool = False,
) -> CompiledModel | CompiledFunction:
    """Opens what `save` or `tallow-compile` wrote. It holds native code, so it must be trusted.

    The result is called as the saved one was, and keeps the buffers that the model writes to.
    `function` is needed when the module has several. With `skip_weights_checksum` it reads none of
    the weights, and so does not notice a changed byte among them.
    """
    module = runtime.Module.from_folder(folder, skip_weights_checksum=skip_weights_checksum)
    return from_module(module, function)


def export_mlir(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...] = (),
    output: str = "torch",
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    embed_weights: bool = True,
    locations: bool = True,
    sparsify: bool = False,
) -> str:
    """The model as IR, in the "torch" dialect or in "linalg" on tensors.

    Without `embed_weights` the text only names the weights, as the model's `state_dict` does.
    """
    output = _option("output", output, ("torch", "linalg"))
    imported = import_model(
        model, args, kwargs or {}, dynamic_shapes, keep_layouts=False, sparsify=sparsify
    )
    source = imported.text.encode()
    with driver.reproducing(source, driver.TO_LINALG):
        program = Program(source)
        if output == "linalg":
            program.run(driver.TO_LINALG)
    if embed_weights:
        for name in program.weights():
            program.attach(name, imported.weights[name])
    return program.text(locations=locations)


def _option(name: str, value: str, choices: tuple[str, ...]) -> str:
    choice = str(value).lower()
    if choice not in choices:
        supported = " or ".join(map(repr, choices))
        raise ArgumentError(f"{name} {value!r} is not supported: it must be {supported}")
    return choice
