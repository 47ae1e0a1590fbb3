"""Traces a model with torch.export, and removes the writes that other nodes can see."""

import copy
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _get_decomp_for_cia, _is_preservable_cia_op
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.dynamic_shapes import AdditionalInputs, ShapesCollection, _DimHint
from torch.fx import GraphModule
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils import _pytree as pytree

from tallow.errors import ArgumentError, ExportError
from tallow.importer.aliasing import gives_view, has_visible_writes, storage_id, writes
from tallow.importer.locations import recording_all_frames
from tallow.importer.nodes import example, graphs_in, op_name, placeholders
from tallow.importer.sparse import retrace_as_dense
from tallow.importer.storage import assumed_strides, expose_storage, reads_storage
from tallow.signature import Storage

# For each placeholder whose layout matters, by position: its value when traced, and that layout.
Layouts = dict[int, tuple[torch.Tensor, Storage]]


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


def _attribute_path(base: str, target: str) -> str:
    """Stands in for FX's own, which puts a name into Python code without escaping it."""
    for name in target.split("."):
        base = f"{base}.{name}" if name.isidentifier() else f"getattr({base}, {name!r})"
    return base


def _trace(trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any) -> ExportedProgram:
    try:
        with (
            recording_all_frames(),
            mock.patch.object(torch.fx.graph, "_format_target", _attribute_path),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use
            return trace(*args, **kwargs)
    except Exception as error:
        raise ExportError(f"torch.export failed: {type(error).__name__}: {error}") from error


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
    program = _trace(torch.export.export, module, args, kwargs, dynamic_shapes=dynamic_shapes)

    hints = pytree.tree_leaves(dynamic_shapes)
    return Captured(*_settle(program), names, not any(isinstance(h, _DimHint) for h in hints))


def _adopt(program: ExportedProgram) -> Captured:
    entry = program.module_call_graph[0].signature
    count = program.call_spec.in_spec.child(0).num_children
    names = (entry and entry.forward_arg_names) or [f"args[{i}]" for i in range(count)]
    if _has_writes(program) or _reads_storage(program):
        # Saving a program loses which of its values share storage, so a copy runs once more.
        module = copy.deepcopy(program.graph_module)
        inputs = example(placeholders(module.graph))
        FakeTensorProp(module, detect_fake_mode(inputs)).propagate_dont_convert_inputs(*inputs)
        program = program._update(module, program.graph_signature)
    return Captured(*_settle(program), names[:count])


def _settle(program: ExportedProgram) -> tuple[ExportedProgram, Layouts]:
    """Leaves a program whose meaning no longer depends on what shares memory with what."""
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    examples = [(node.name, example(node)) for node in placeholders(program.graph)]
    visible = any(has_visible_writes(module.graph) for module in modules)
    assumed = assumed_strides(program.graph, has_visible_writes=visible)
    # This comes first because a functional op may lay its result out otherwise than eager does.
    pinned, *_ = [expose_storage(module.graph) for module in modules]
    assumed |= pinned
    layouts = {i: (x, assumed[name]) for i, (name, x) in enumerate(examples) if name in assumed}
    if visible or _uses_autocast(program) or (_reads_storage(program) and _has_writes(program)):
        for module in modules:
            module.recompile()
        program = _functionalize(program)
    return program, layouts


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


def _nodes(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for graph in graphs_in(program.graph_module) for node in graph.nodes]


def _reads_storage(program: ExportedProgram) -> bool:
    return any(map(reads_storage, graphs_in(program.graph_module)))


def _has_writes(program: ExportedProgram) -> bool:
    return any(map(writes, _nodes(program)))


def _uses_autocast(program: ExportedProgram) -> bool:
    """The casts that autocast adds appear only in a second trace."""
    return torch.is_autocast_enabled("cpu") or any(
        op_name(node.target) == "wrap_with_autocast" and node.args[2] for node in _nodes(program)
    )


def _functionalize(program: ExportedProgram) -> ExportedProgram:
    # A composite op that stays whole counts as giving fresh memory, which not all of them do.
    views: set[Any] = {node.target for node in _nodes(program) if gives_view(node)}
    table = {op: _get_decomp_for_cia(op) for op in views if _is_preservable_cia_op(op)}
    return retrace_as_dense(program, lambda: _trace(program.run_decompositions, table))
