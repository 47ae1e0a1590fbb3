"""Traces a model with torch.export."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.dynamic_shapes import AdditionalInputs, ShapesCollection, _DimHint
from torch.utils import _pytree as pytree

from tallow.errors import ArgumentError
from tallow.importer.aliasing import storage_id
from tallow.importer.functionalize import Layouts, settle, with_aliases
from tallow.importer.tracer import run_tracer


@dataclass
class Captured:
    program: ExportedProgram
    layouts: Layouts
    names: list[str]  # of the arguments that were given by position
    # The tracer gives a size that it chose to keep dynamic a minimum of 2, which it does not mean.
    has_exact_minimums: bool = False


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        # This makes a method's parameters and buffers part of the module.
        self.owner = getattr(function, "__self__", None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def capture(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
) -> Captured:
    if not isinstance(args, tuple):
        raise ArgumentError(f"`args` must be a tuple of example inputs, not {type(args).__name__}")
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ArgumentError("an ExportedProgram already has its dynamic shapes")
        return _adopt(model)
    if not callable(model):
        raise ArgumentError("`model` must be a module, a function or an ExportedProgram")
    return _export(model, args, dict(kwargs), dynamic_shapes)


def _export(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Captured:
    is_module = isinstance(model, torch.nn.Module)
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    names = _positional_names(module.forward if is_module else model, len(args))
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    elif not is_module:
        dynamic_shapes = _for_wrapper(dynamic_shapes, names, list(kwargs))
    if "transformers.cache_utils" in sys.modules:
        # Its decoders return a cache by default, which it explains to PyTorch only on request.
        from transformers.integrations.executorch import register_dynamic_cache_export_support

        register_dynamic_cache_export_support()
    args, kwargs = _unshared((args, kwargs))
    program = run_tracer(torch.export.export, module, args, kwargs, dynamic_shapes=dynamic_shapes)

    hints = pytree.tree_leaves(dynamic_shapes)
    return Captured(*settle(program), names, not any(isinstance(h, _DimHint) for h in hints))


def _adopt(program: ExportedProgram) -> Captured:
    entry = program.module_call_graph[0].signature
    count = program.call_spec.in_spec.child(0).num_children
    names = (entry and entry.forward_arg_names) or [f"args[{i}]" for i in range(count)]
    return Captured(*settle(with_aliases(program)), names[:count])


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # It is a builtin.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return names[:count] + [f"{rest}[{i}]" for i in range(count - len(names))]


def _for_wrapper(dynamic_shapes: Any, names: list[str], keywords: list[str]) -> Any:
    """Regroups one entry for each argument into entries for `*args` and `**kwargs`."""
    if dynamic_shapes is None:
        return None
    everything = names + keywords
    if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(everything):
        dynamic_shapes = dict(zip(everything, dynamic_shapes, strict=True))
    if not isinstance(dynamic_shapes, dict) or not dynamic_shapes.keys() <= set(everything):
        raise ArgumentError(f"`dynamic_shapes` must have one entry for each of {everything}")
    groups = {
        "args": tuple(dynamic_shapes.get(name) for name in names),
        "kwargs": {name: dynamic_shapes.get(name) for name in keywords},
    }
    return {name: group for name, group in groups.items() if group}


def _unshared(examples: Any) -> Any:
    """Gives each example memory of its own. The tracer would take two that share it for one."""
    seen: set[int] = set()

    def separate(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if storage_id(tensor) not in seen:
            seen.add(storage_id(tensor))
            return tensor
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *geometry)

    return pytree.tree_map_only(torch.Tensor, separate, examples)
