"""Runs torch.export's tracers with all of Tallow's corrections in place."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow import _torch
from tallow._torch import pytree
from tallow.errors import Error, ExportError
from tallow.importer.analysis.aliasing import storages, writes
from tallow.importer.analysis.diagnostics import at_node, explain, model_stack_trace
from tallow.importer.analysis.nodes import aten, op_name, tensors_in
from tallow.importer.tracing.fake_rules import dispatch_fake
from tallow.importer.tracing.isolation import isolating_export, isolating_make_fx
from tallow.importer.tracing.kernels import eager_semantics
from tallow.importer.tracing.transforms import trace_through_transforms


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """What all work on fake tensors must run under, on either route."""
    with (
        _torch.tracing_session(),
        isolating_make_fx(),
        _torch.patch_fake_dispatch(dispatch_fake),
        _torch.caching_size_arithmetic(),
        # Autograd's own threads, on which it runs a GPU's backward pass, would see no patch.
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


def run_tracer(trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any) -> ExportedProgram:
    """For `torch.export.export` and `run_decompositions`. Makes a failure an `ExportError`."""
    has_gradients = torch.is_grad_enabled()
    try:
        with (
            # That mode skips autograd, where composite ops are decomposed and kernels corrected.
            torch.inference_mode(False),
            torch.set_grad_enabled(has_gradients),
            _torch.disable_inference_mode_for_fake_prop(),
            eager_semantics(),
            isolating_export(),
            _torch.patch_create_node(_with_model_lines),
            # Nothing reads a node's memory format, and with dynamic sizes it is slow to find.
            _torch.patch_tensor_metadata(lambda extract, x: extract(x, include_contiguity=False)),
            _torch.patch_proxy_call(_into_subclasses),
            _torch.patch_generic_scan(_scan_dynamic_lengths),
            _torch.patch_attribute_codegen(_attribute_path),
            _torch.patch_export_make_fx(_keeping_layouts),
            _torch.ignoring_warning(".*LeafSpec"),  # PyTorch warns of its own use of that class.
            _torch.muting_failed_rules(),
        ):
            return trace_through_transforms(trace, *args, **kwargs)
    except Error:
        raise
    except Exception as error:
        raise ExportError(f"torch.export failed: {explain(error)}") from error


def _with_model_lines(create: Any, tracer: Any, *args: Any, **kwargs: Any) -> Any:
    """FX would look up the source of the whole stack, and then keep only each `forward`."""
    if not tracer.record_stack_traces:
        return create(tracer, *args, **kwargs)
    tracer.record_stack_traces = False
    try:
        node = create(tracer, *args, **kwargs)
    finally:
        tracer.record_stack_traces = True
    if not node.stack_trace and (lines := model_stack_trace()):
        node.stack_trace = lines
    return node


def _into_subclasses(
    record: Any, mode: Any, op: Any, is_pre_dispatch: bool, args: Any, kwargs: Any
) -> Any:
    """The tracer declines an op on a subclass that is no input, as a closure's weight is not."""
    result = record(mode, op, is_pre_dispatch, args, kwargs)
    if result is not NotImplemented or not is_pre_dispatch or _torch.schema_of(op).is_mutable:
        return result
    kinds = [type(x) for x in tensors_in((args, kwargs)) if _torch.is_wrapper_subclass(x)]
    if not kinds:
        return result
    if op is aten.detach.default:  # Export fails on a constant's `detach` that is not used.
        return args[0]
    with mode:
        if _torch.is_composite(op):
            return op.decompose(*args, **kwargs)
        return kinds[0].__torch_dispatch__(op, kinds, args, kwargs)


def _attribute_path(_: Any, base: str, target: str) -> str:
    """FX puts a name into Python code without escaping it."""
    for name in target.split("."):
        base = f"{base}.{name}" if name.isidentifier() else f"getattr({base}, {name!r})"
    return base


def _keeping_layouts(make_fx: Any, *args: Any, **options: Any) -> Callable[..., GraphModule]:
    """A call can write to the elements of an argument or a buffer, but cannot reshape it."""

    def layouts(inputs: Any) -> list[list[int]]:
        dense = (x for x in tensors_in(inputs) if x.layout is torch.strided)
        return [list(map(optimization_hint, (*x.shape, *x.stride()))) for x in dense]

    def trace(*inputs: Any) -> GraphModule:
        before = layouts(inputs)
        module: GraphModule = make_fx(*args, **options)(*inputs)
        if layouts(inputs) == before:
            return module
        writers = [x for x in filter(writes, module.graph.nodes) if storages(x) & storages(inputs)]
        for node in [x for x in writers if torch.Tag.inplace_view in x.target.tags] or writers:
            raise at_node(
                f"{op_name(node.target)} changes the shape or the strides of an argument or a "
                "buffer, which a compiled call cannot do: use the op that returns a new tensor",
                node,
            )
        return module

    return trace


def _scan_dynamic_lengths(by_halving: Any, combine: Any, leaves: Any, **options: Any) -> Any:
    """PyTorch's generic `associative_scan` reads every size in Python, which specializes it."""
    is_static = all(isinstance(size, int) for x in leaves for size in x.shape)
    if is_static or options.get("additional_inputs"):
        return by_halving(combine, leaves, **options)

    def step(state: Any, rows: Any) -> Any:
        is_first, totals = state
        combined = pytree.tree_leaves(combine(*[x[None] for x in (*totals, *rows)]))
        totals = [row.where(is_first, x[0]) for row, x in zip(rows, combined, strict=True)]
        return (torch.zeros_like(is_first), totals), [x.clone() for x in totals]

    is_first = leaves[0].new_ones((), dtype=torch.bool)
    rows = [x.clone(memory_format=torch.contiguous_format) for x in leaves]
    return _torch.scan(step, (is_first, [x[0].clone() for x in rows]), rows)[1]
