"""Checks the examples that the user gave, and makes the call to trace from them."""

import copy
import inspect
import sys
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export.dynamic_shapes import AdditionalInputs, ShapesCollection

from tallow._call.conversions import as_examples, as_nested
from tallow._torch import is_wrapper_subclass, pytree
from tallow.errors import ArgumentError
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.capture.calls import Call


def check_examples(args: Any, kwargs: Any) -> None:
    if not isinstance(args, tuple):
        kind, hint = type(args).__name__, ": pass keywords as `kwargs`" * isinstance(args, Mapping)
        raise ArgumentError(f"`args` must be a tuple of example inputs, not {kind}{hint}")
    if not isinstance(kwargs, Mapping):
        raise ArgumentError(
            f"`kwargs` must be a dict of example inputs, not {type(kwargs).__name__}"
        )


def example_call(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    owner: Any,
) -> Call:
    """Checks what the user gave."""
    check_examples(args, kwargs)
    given = [*args, *kwargs.values()]
    args, kwargs = as_examples((args, dict(kwargs)))
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise ArgumentError("TorchScript cannot be exported: pass the model that it was made from")
    if any(isinstance(x, torch.nn.Module) for x in pytree.tree_leaves((args, kwargs))):
        raise ArgumentError(
            "a module cannot be an argument: compile a function that closes over it"
        )
    for leaf in filter(is_wrapper_subclass, pytree.tree_leaves((args, kwargs))):
        raise ArgumentError(
            f"a tensor subclass such as {type(leaf).__name__} cannot be an argument: make it a "
            "weight of the model, or pass the plain tensors within it"
        )
    if not callable(model):
        raise ArgumentError("`model` must be a module, a function or an ExportedProgram")
    names = _positional_names(
        model.forward if isinstance(model, torch.nn.Module) else model, len(args)
    )
    pairs = zip([*names, *kwargs], given, strict=True)
    mappings = {name: _emptied(x) for name, x in pairs if _is_foreign_mapping(x)}
    if isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = as_nested(dynamic_shapes, pytree.SUPPORTED_NODES)
    if isinstance(dynamic_shapes, bool):
        dynamic_shapes = dynamic_shapes or None
    elif isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        # It looks only at the signature.
        subject = model if isinstance(model, torch.nn.Module) else lambda *args, **kwargs: None
        try:
            dynamic_shapes = dynamic_shapes.dynamic_shapes(subject, args, kwargs)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"`dynamic_shapes` does not fit the examples: {error}") from error
    elif not isinstance(model, torch.nn.Module):
        dynamic_shapes = _for_wrapper(dynamic_shapes, names, list(kwargs))
    if "transformers.cache_utils" in sys.modules:
        # A model may keep a cache in an attribute, and only this explains one to PyTorch.
        from transformers.integrations.executorch import register_dynamic_cache_export_support

        register_dynamic_cache_export_support()
    args, kwargs = _unshared((args, kwargs))
    return Call(model, args, kwargs, dynamic_shapes, owner, names, mappings)


def _is_foreign_mapping(value: Any) -> bool:
    return isinstance(value, UserDict) and type(value) not in pytree.SUPPORTED_NODES


def _emptied(mapping: UserDict[Any, Any]) -> UserDict[Any, Any]:
    (other := copy.copy(mapping)).data = {}
    return other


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
