"""Runs one of PyTorch's tracers, and makes its failure an `ExportError`."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.meta_utils import disable_inference_mode_for_fake_prop
from torch.export import ExportedProgram, _trace
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow.errors import Error, ExportError
from tallow.importer.analysis.aliasing import storage_id, writes
from tallow.importer.analysis.diagnostics import at_node, explain
from tallow.importer.analysis.nodes import example, op_name, tensors_in
from tallow.importer.emit.locations import recording_all_frames
from tallow.importer.passes.loops import scanning_dynamic_lengths
from tallow.importer.tracing.kernels import eager_semantics
from tallow.importer.tracing.transforms import trace_through_transforms


def _attribute_path(base: str, target: str) -> str:
    """Stands in for FX's own, which puts a name into Python code without escaping it."""
    for name in target.split("."):
        base = f"{base}.{name}" if name.isidentifier() else f"getattr({base}, {name!r})"
    return base


def _make_fx(function: Callable[..., Any], **options: Any) -> Callable[..., GraphModule]:
    """A call can write to the elements of an argument or a buffer, but cannot reshape it."""

    def layouts(inputs: Any) -> list[str]:
        return [
            str(list(map(optimization_hint, (*x.shape, *x.stride()))))
            for x in tensors_in(inputs)
            if x.layout is torch.strided
        ]

    def trace(*inputs: Any) -> GraphModule:
        before = layouts(inputs)
        module: GraphModule = make_fx(function, **options)(*inputs)
        if layouts(inputs) == before:
            return module
        memories = set(map(storage_id, tensors_in(inputs)))
        writers = [
            node
            for node in filter(writes, module.graph.nodes)
            if not memories.isdisjoint(map(storage_id, tensors_in(example(node))))
        ]
        for node in [x for x in writers if torch.Tag.inplace_view in x.target.tags] or writers:
            raise at_node(
                f"{op_name(node.target)} changes the shape or the strides of an argument or a "
                "buffer, which a compiled call cannot do: use the op that returns a new tensor",
                node,
            )
        return module

    return trace


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """That mode skips autograd, where composite ops are taken apart and tracers are corrected."""
    has_gradients = torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(has_gradients),
        disable_inference_mode_for_fake_prop(),
    ):
        yield


def run_tracer(trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any) -> ExportedProgram:
    try:
        with (
            recording_all_frames(),
            _outside_inference_mode(),
            eager_semantics(),
            scanning_dynamic_lengths(),
            mock.patch.object(torch.fx.graph, "_format_target", _attribute_path),
            mock.patch.object(_trace, "make_fx", _make_fx),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use
            return trace_through_transforms(trace, *args, **kwargs)
    except Error:
        raise
    except Exception as error:
        raise ExportError(f"torch.export failed: {explain(error)}") from error
