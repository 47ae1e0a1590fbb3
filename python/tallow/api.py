"""The functions that users call."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from tallow._bindings import runtime
from tallow._bindings.compiler import Cpus, Program, has_tf32, is_gpu, pipeline_for
from tallow._bindings.tuning import Call, Tuning
from tallow._call.conversions import as_tensor
from tallow._compile import driver, tuning
from tallow._compile.instance import Instance, ModelInstance
from tallow._compile.retrace import watch_model
from tallow._progress import progress_bar
from tallow.compiled import (
    CompiledFunction,
    CompiledMethods,
    CompiledModel,
    as_model,
    choose_function,
    from_module,
)
from tallow.errors import ArgumentError
from tallow.generator import Generator
from tallow.importer import MAIN, Example, Imported, import_methods, import_model
from tallow_runtime.generator import is_generator


def compile(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    sparsify: bool = False,
    tune: bool | float = False,
) -> CompiledModel:
    """Compiles a module, a function or an exported program for arguments like these.

    With `dynamic_shapes=True`, every size that the model lets vary may differ from the example's.
    Otherwise it is as `torch.export.export` takes it; for a function it has one entry for each
    argument. The weights are copied. While the model exists, a call raises `ChangedError` if they,
    its mode or the attributes that it reads have changed.

    `target` is "cpu", "vulkan" or "cuda". A GPU is needed only once the result is called.

    On x86-64, `save` writes code for both AVX2 and AVX-512. With `cpu`, which is a name or a list
    of names, or with `triple`, it writes code for those CPUs alone. Calls here then run the first
    one's kernels, built for this CPU.

    With `sparsify`, a matmul's dense weight becomes a sparse one if it has so many zeros that this
    pays. Those zeros are then skipped, so they no longer turn an infinity or a NaN into a NaN.

    With `tune`, other configs of the kernels are timed on the example, and faster ones are kept.
    That takes up to a minute, or as many seconds as `tune` says, and changes no result.
    """

    def trace(model: Any, example: Example) -> Imported:
        return import_model(
            model,
            *example,
            dynamic_shapes,
            keep_layouts=True,
            sparsify=sparsify,
            for_gpu=is_gpu(target),
            has_tf32=has_tf32(pipeline_for(target)),
        )

    example = _example(args, kwargs)
    instance = _compile_model(model, example, trace, target, Cpus(cpu, triple), tune)
    return as_model(instance, MAIN)


def compile_methods(
    model: Any,
    methods: Mapping[str, tuple[Any, ...]],
    *,
    kwargs: Mapping[str, Mapping[str, Any]] | None = None,
    dynamic_shapes: Mapping[str, Any] | bool | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    sparsify: bool = False,
    tune: bool | float = False,
) -> CompiledMethods:
    """Compiles several methods of a module, or of any other object, into one module.

    `methods` has a tuple of example arguments for each method's name. `kwargs` and `dynamic_shapes`
    have, for any of those names, what `compile` takes, and `dynamic_shapes=True` is for them all.
    The methods share one copy of each weight, and all the state that any of them changes. The other
    options are as for `compile`.
    """
    if not isinstance(methods, Mapping) or not methods:
        raise ArgumentError("`methods` must be a dict from some methods' names to their arguments")
    for name in methods:
        if not isinstance(name, str) or not name or not callable(getattr(model, name, None)):
            raise ArgumentError(f"the {type(model).__name__} has no method {name!r}")
    keywords = _by_method("kwargs", kwargs, methods)
    if isinstance(dynamic_shapes, bool):
        dynamic_shapes = dict.fromkeys(methods, dynamic_shapes)
    shapes = _by_method("dynamic_shapes", dynamic_shapes, methods)

    def trace(model: Any, examples: dict[str, Example]) -> Imported:
        return import_methods(
            model,
            examples,
            shapes,
            sparsify=sparsify,
            for_gpu=is_gpu(target),
            has_tf32=has_tf32(pipeline_for(target)),
        )

    examples = {name: _example(args, keywords.get(name)) for name, args in methods.items()}
    return CompiledMethods(_compile_model(model, examples, trace, target, Cpus(cpu, triple), tune))


def _example(args: Any, kwargs: Any) -> Example:
    """The importer refuses what is neither a tuple nor a mapping."""
    return Example(args, dict(kwargs) if isinstance(kwargs, Mapping) else kwargs or {})


def _by_method(option: str, given: Any, methods: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        kind = type(given).__name__
        raise ArgumentError(f"`{option}` must be a dict by the names of methods, not {kind}")
    for name in given or ():
        if name not in methods:
            raise ArgumentError(f"`{option}` has {name!r}, but the methods are {list(methods)}")
    return dict(given or {})


@progress_bar()
def _compile_model(
    model: Any,
    examples: Any,
    trace: Callable[[Any, Any], Imported],
    target: str,
    cpus: Cpus,
    tune: object,
) -> Instance:
    pipeline, seconds = pipeline_for(target), tuning.budget(tune)
    imported = trace(model, examples)
    plan = tuning.for_examples(seconds, imported, model, examples)
    module, builds = driver.load(imported.text.encode(), imported.weights, pipeline, cpus, plan)
    watch = watch_model(imported, model, examples, trace)
    return ModelInstance(module, imported.signatures, builds, watch)


def compile_mlir(
    source: str | bytes,
    *,
    function: str | None = None,
    weights: Mapping[str, torch.Tensor] | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    tune: bool | float = False,
    example: Sequence[torch.Tensor] = (),
) -> CompiledFunction:
    """Compiles torch or linalg IR, as text or bytecode.

    `function` is needed when several are public. `weights` gives, by name, the `dense_resource`s
    whose bytes the IR leaves out. `example` has the function's first inputs, for `tune`, which
    makes up the rest if their shapes are static. The other options are as for `compile`.
    """
    pipeline = pipeline_for(target)
    data = source.encode() if isinstance(source, str) else source
    if isinstance(example, list | tuple):
        example = list(map(as_tensor, example))
    if not isinstance(example, list) or not all(map(torch.is_tensor, example)):
        raise ArgumentError("`example` must be a tuple of tensors")
    seconds = tuning.budget(tune)
    plan = Tuning(seconds, [Call.of(function, example)]) if seconds else None
    tensors = {name: as_tensor(x, f"the weight '{name}'") for name, x in (weights or {}).items()}
    loaded = driver.load(data, tensors, pipeline, Cpus(cpu, triple), plan)
    instance = Instance.of_module(*loaded)
    return CompiledFunction(instance, choose_function(instance, function))


def load(
    folder: str | os.PathLike[str],
    *,
    function: str | None = None,
    instruction_set: str | None = None,
    skip_weights_checksum: bool = False,
) -> Any:
    """Opens what `save` or `tallow-compile` wrote. It holds native code, so it must be trusted.

    The result is a `CompiledModel`, a `CompiledFunction`, `CompiledMethods` or a `Generator`. It is
    called as the saved one was, and has the saved state. `function` picks one of several.

    `instruction_set`, such as "avx2", picks among the module's builds in place of the best that
    this CPU can run. With `skip_weights_checksum` loading reads none of the weights, and so does
    not notice a changed byte among them.
    """
    module = runtime.Module.from_folder(
        folder, skip_weights_checksum=skip_weights_checksum, instruction_set=instruction_set
    )
    if function is None and is_generator(module):
        return Generator(module, folder=Path(os.fsdecode(folder)).absolute())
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
    if (dialect := str(output).lower()) not in ("torch", "linalg"):
        raise ArgumentError(f"output {output!r} is not supported: it must be 'torch' or 'linalg'")
    imported = import_model(
        model, args, kwargs or {}, dynamic_shapes, keep_layouts=False, sparsify=sparsify
    )
    source = imported.text.encode()
    with driver.reproducing(source, driver.TO_LINALG):
        program = Program(source)
        if dialect == "linalg":
            program.run(driver.TO_LINALG)
    if embed_weights:
        for name in program.weights():
            program.attach(name, imported.weights[name])
    return program.text(locations=locations)
