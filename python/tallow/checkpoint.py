"""Compiles a model whose weights are in a safetensors checkpoint, and never all in memory."""

import contextlib
import inspect
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from tallow._bindings import abi
from tallow._bindings.compiler import DEFAULT_CPUS, Cpus, pipeline_for
from tallow._compile import driver, tuning
from tallow._serialize import saving
from tallow._serialize.filling import fill
from tallow._serialize.stored import Checkpoint, Scratch
from tallow.api import load
from tallow.errors import ArgumentError
from tallow.importer import Example, import_model


@contextlib.contextmanager
def meta_parameters() -> Iterator[None]:
    """Puts the parameters of modules that this thread builds on the meta device.

    Unlike `torch.device("meta")` it leaves buffers real. Those that a constructor computes, such
    as rotary frequencies, are in no checkpoint.
    """
    thread = threading.get_ident()
    twins = WeakIdKeyDictionary()  # so that a parameter with two owners stays one

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        if parameter.is_meta or nn.parameter.is_lazy(parameter) or threading.get_ident() != thread:
            return parameter
        twin = nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
        return twins.setdefault(parameter, twin)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield


def _takes_two_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind(0, 0)
    except TypeError:
        return False
    except ValueError:  # It is a builtin without a signature.
        pass
    return True


def compile_checkpoint(
    model: nn.Module,
    args: tuple[Any, ...],
    checkpoint: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    prefix: str = "",
    keep: Collection[str] = (),
    progress: saving.Progress | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    tune: bool | float = False,
) -> Any:
    """Compiles a model on the meta device into `folder`, and gives `tallow.load(folder)`.

    `checkpoint` is a safetensors file, the JSON index of its shards, or their folder. Its names
    are the model's, less `prefix`, or those that Transformers saves it under. It gives parameters
    and buffers their values, except those that `keep` names, alone or by their modules.
    `progress` is called with the bytes of weights written so far, and the bytes in all.
    With `cpu` or `triple` the module need not run here, so the result is None.
    `tune` is as for `compile`, and holds all the weights in memory while it runs.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"`model` must be a module, not {type(model).__name__}")
    if not isinstance(prefix, str):
        raise ArgumentError(f"`prefix` must be a string, not {type(prefix).__name__}")
    if isinstance(keep, str) or not isinstance(keep, Collection):
        raise ArgumentError(f"`keep` must be a list of names, not {type(keep).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise ArgumentError(f"`kwargs` must be a dict, not {type(kwargs).__name__}")
    if progress is not None and not _takes_two_arguments(progress):
        raise ArgumentError("`progress` must be a function of the bytes written and those in all")
    pipeline, seconds = pipeline_for(target), tuning.budget(tune)
    cpus, path = Cpus(cpu, triple), abi.encode_path(folder, "folder")
    scratch = Scratch(Path(os.fsdecode(path)))
    stored = Checkpoint(checkpoint)
    filled = fill(model, stored, prefix, keep, scratch)
    imported = import_model(filled, args, kwargs or {}, dynamic_shapes, keep_layouts=True)

    def report(bytes_written: int, total: int) -> None:
        scratch.release_pages()
        if progress is not None:
            progress(bytes_written, total)

    plan = tuning.for_examples(seconds, imported, filled, Example(args, kwargs or {}))
    with driver.native_code(imported.text.encode(), imported.weights, pipeline, cpus, plan) as code:
        contents = code.path, code.weights, saving.model_options(imported.signatures), code.builds
        saving.save_code(*contents, path, stored.handle, report)
    # The weights were read for their checksum a moment ago.
    return load(folder, skip_weights_checksum=True) if cpus == DEFAULT_CPUS else None
