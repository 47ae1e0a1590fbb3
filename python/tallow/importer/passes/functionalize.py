"""Functionalizes a program whose mutations an alias can see, and expands autocast's casts."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from tallow import _torch
from tallow._call.signature import Storage
from tallow.importer.analysis.aliasing import gives_view, has_visible_writes, writes
from tallow.importer.analysis.layouts import READS_STORAGE, assumed_strides
from tallow.importer.analysis.nodes import (
    example,
    inputs_of,
    keep_names,
    modules_in,
    nodes_in,
    op_name,
    placeholders,
)
from tallow.importer.passes.as_strided import expose_storage
from tallow.importer.passes.contiguous import layouts_behind_copies
from tallow.importer.passes.hoist_mutations import hoist_mutations
from tallow.importer.tracing.autocast import (
    casting_inside_composites,
    is_autocasting,
    without_autocast,
)
from tallow.importer.tracing.export import run_tracer
from tallow.importer.tracing.kernels import eager_semantics
from tallow.importer.tracing.sparse import retrace_as_dense
from tallow.importer.tracing.transforms import has_transforms, is_post_dispatch
from tallow.importer.tracing.twins import replace_twins
from tallow.importer.tracing.view_mutations import make_splits_views

# For each placeholder whose layout matters, by position: its value when traced, and that layout.
Layouts = dict[int, tuple[torch.Tensor, Storage]]

# A region is left unwrapped if it holds a branch or a loop. Their third argument turns it on.
_AUTOCAST_REGIONS = ("wrap_with_autocast", _torch.ENTER_AUTOCAST)


def with_aliases(program: ExportedProgram) -> ExportedProgram:
    """For a program that was exported elsewhere."""
    if has_transforms(program):
        return run_tracer(program.run_decompositions, {})
    if any(writes(x) or x.target in READS_STORAGE for x in nodes_in(program.graph_module)):
        # Saving a program loses which of its values share storage, so a copy runs once more.
        module = copy.deepcopy(program.graph_module)
        keep_names(program.graph, module.graph)
        inputs = example(placeholders(module.graph))
        with eager_semantics():
            FakeTensorProp(module, _torch.detect_fake_mode(inputs)).propagate_dont_convert_inputs(
                *inputs
            )
        program = _torch.update_program(program, module, program.graph_signature)
    return program


def functionalize(program: ExportedProgram) -> tuple[ExportedProgram, Layouts]:
    """Leaves a program whose meaning no longer depends on what shares memory with what."""
    modules = modules_in(program.graph_module)
    examples = [(node.name, example(node)) for node in placeholders(program.graph)]
    visible = any(has_visible_writes(module.graph) for module in modules)
    assumed = layouts_behind_copies(program.graph) | assumed_strides(
        program.graph, has_visible_writes=visible, is_decomposed=is_post_dispatch(program)
    )
    # This comes first because a functional op may lay its result out otherwise than eager does.
    pinned, *_ = [expose_storage(module.graph) for module in modules]
    assumed |= pinned
    layouts = {i: (x, assumed[name]) for i, (name, x) in enumerate(examples) if name in assumed}
    nodes = nodes_in(program.graph_module)
    mutates_storage = any(x.target in READS_STORAGE for x in nodes) and any(map(writes, nodes))
    if visible or mutates_storage or _uses_autocast(program):
        for module in modules:
            module.recompile()
        program = _retrace_with_storages(program, pinned)
    return program, layouts


def _retrace_with_storages(program: ExportedProgram, pinned: dict[str, Storage]) -> ExportedProgram:
    """The tracer makes a weight's placeholder anew, so it must find the storage in its place."""
    extents = {
        x.target: pinned[node.name].extent for x, node in inputs_of(program) if node.name in pinned
    }
    stores = program.state_dict, program.constants
    views = [{key: x for key, x in store.items() if extents.get(key)} for store in stores]

    def replace(changed: ExportedProgram, convert: Callable[[str, torch.Tensor], Any]) -> None:
        pairs = zip((changed.state_dict, changed.constants), views, strict=True)
        _torch.set_weights(
            changed,
            *({**store, **{k: convert(k, x) for k, x in own.items()}} for store, own in pairs),
        )

    def storage(key: str, view: torch.Tensor) -> torch.Tensor:
        flat = view.detach().as_strided((extents[key] or 0,), (1,), 0)
        is_parameter = isinstance(view, torch.nn.Parameter)
        return torch.nn.Parameter(flat, view.requires_grad) if is_parameter else flat

    replace(program, storage)
    traced = _retrace(program)
    for changed in (program, traced):
        replace(changed, lambda _, view: view)
    return traced


def _uses_autocast(program: ExportedProgram) -> bool:
    """The casts that autocast adds appear only in a second trace."""
    return (is_autocasting() and not is_post_dispatch(program)) or any(
        op_name(node.target) in _AUTOCAST_REGIONS and node.args[2]
        for node in nodes_in(program.graph_module)
    )


def _retrace(program: ExportedProgram) -> ExportedProgram:
    # A composite op that stays whole counts as giving fresh memory and writing to nothing.
    impure: set[Any] = {
        x.target for x in nodes_in(program.graph_module) if gives_view(x) or writes(x)
    }
    table = {
        op: _torch.composite_kernel(op) for op in impure if _torch.is_preservable_composite(op)
    }
    with contextlib.ExitStack() as stack:
        if _uses_autocast(program):
            stack.enter_context(casting_inside_composites())
        elif is_post_dispatch(program):
            stack.enter_context(without_autocast())
        with eager_semantics():
            hoist_mutations(program.graph_module)
        make_splits_views(program.graph_module)
        program = retrace_as_dense(program, lambda: run_tracer(program.run_decompositions, table))
    for module in modules_in(program.graph_module):
        replace_twins(module.graph)
    return program
