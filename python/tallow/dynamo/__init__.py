"""The backend of `torch.compile`, which finds it by the package's entry point."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule

from tallow import _torch
from tallow._bindings.compiler import has_tf32, pipeline_for
from tallow._compile import driver, tuning
from tallow._torch import functorch_config
from tallow.dynamo.aliases import guard_overlaps
from tallow.dynamo.channels_last import keep_channels_last
from tallow.dynamo.freezing import region_caller, tuned_caller, weights_of
from tallow.dynamo.functions import keep_custom_rules
from tallow.dynamo.higher_order import differentiable_again
from tallow.dynamo.partition import decompositions, partition
from tallow.dynamo.regions import DATA_ASSIGNMENTS, compile_regions
from tallow.dynamo.tf32 import following_tf32
from tallow.errors import ArgumentError, Error, ExportError
from tallow.importer import import_region
from tallow.importer.analysis.nodes import SYMBOLIC, graphs_in, is_random, op_name, tensors_in
from tallow.importer.passes.hoist_mutations import hoist_mutations
from tallow.importer.region import Region
from tallow.importer.tracing.autocast import is_autocasting
from tallow.importer.tracing.export import tracing
from tallow.importer.tracing.kernels import eager_semantics
from tallow.importer.tracing.torchao import recording_twins
from tallow.importer.tracing.view_mutations import make_splits_views

_OPTIONS: dict[str, Any] = {"target": "cpu", "freeze": True, "tune": False}


def tallow_backend(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph of TorchDynamo's, and its backward pass. Tallow has one `mode`."""
    chosen = _OPTIONS | {"target": default_target(module, examples)}
    chosen |= {name.lower(): value for name, value in (options or {}).items()}
    if unknown := sorted(chosen.keys() - _OPTIONS.keys()):
        raise ArgumentError(f"there are no options {unknown}: the options are {list(_OPTIONS)}")
    if not isinstance(chosen["freeze"], bool):
        raise ArgumentError(f"the option 'freeze' must be True or False, not {chosen['freeze']!r}")
    seconds = tuning.budget(chosen["tune"])
    compiler = _Compiler(pipeline_for(chosen["target"]), seconds, freezes=chosen["freeze"])

    keep_custom_rules(module)
    with _tracing():
        hoist_mutations(module)
    make_splits_views(module)
    compiled = compiler.compile(module, examples)
    if written := _written_inputs(len(examples)):
        return guard_overlaps(compiled, module, examples, written, compiler.compile)
    # Autograd sees only the first derivative of a body, such as that of a custom function.
    has_bodies = len(graphs_in(module)) > 1
    if compiler.has_backward and not (compiler.draws or has_bodies or is_autocasting()):
        return differentiable_again(compiled, module, compiler.compile)
    return compiled


def default_target(module: GraphModule, examples: Sequence[Any]) -> str:
    """A graph may take no tensor on the GPU, and still make or move one there."""
    values = [examples, [node.meta.get("example_value") for node in module.graph.nodes]]
    return "cuda" if any(x.is_cuda for x in tensors_in(values)) else "cpu"


class _Compiler:
    """Runs AOTAutograd, and notes what it finds in the graphs that it is given."""

    def __init__(self, pipeline: str, tuning_seconds: float, *, freezes: bool) -> None:
        self._pipeline, self._tuning_seconds = pipeline, tuning_seconds
        self._freezes = freezes and pipeline == driver.TO_CPU  # A GPU reads weights as they are.
        self.draws = False  # random numbers
        self.has_backward = False

    def compile(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        assigns_data = _assigns_data(module)
        # AOTAutograd keeps its compilers, and they must not keep the inputs.
        known = list(inputs) if self._freezes and not assigns_data else []
        compiler = _torch.aot_autograd(
            fw_compiler=lambda graph, _: self._compile_pass(graph, {}),
            inference_compiler=lambda graph, _: self._compile_pass(graph, weights_of(graph, known)),
            partition_fn=self._partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=assigns_data,
        )
        # What a backward pass assumes of dynamic sizes is guarded only if it is compiled now.
        is_dynamic = any(isinstance(x, SYMBOLIC) for x in inputs)
        try:
            with _tracing(), functorch_config.patch(force_non_lazy_backward_lowering=is_dynamic):
                return compiler(module, inputs)
        finally:
            known.clear()

    def _partition(self, *args: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
        self.has_backward = True
        forward, backward = partition(*args, **options)
        if self._pipeline == driver.TO_CPU:
            keep_channels_last(forward, backward, options["num_fwd_outputs"])
        return forward, backward

    def _compile_pass(self, module: GraphModule, weights: Mapping[str, Tensor]) -> Any:
        self.draws |= any(map(is_random, module.graph.nodes))
        if (context := _torch.TracingContext.try_get()) and context.fw_metadata:
            # No region reuses a saved tensor's memory, so a backward pass may run twice.
            context.fw_metadata.bw_donated_idxs = []

        def caller(region: Region) -> Callable[..., Any]:
            if self._tuning_seconds:
                return tuned_caller(region, set(weights), self._pipeline, self._tuning_seconds)
            return region_caller(region, weights, self._pipeline)

        def compile_region(graph: GraphModule) -> Callable[..., Any]:
            region = import_region(graph)
            return following_tf32(region, caller) if has_tf32(self._pipeline) else caller(region)

        with _torch.unset_fake_temporarily():
            return _torch.make_boxed_func(compile_regions(module, compile_region).forward)


def _assigns_data(module: GraphModule) -> bool:
    """AOTAutograd can express `x.data = y` only if the writes to inputs stay in the graph."""
    return any(op_name(node.target) in DATA_ASSIGNMENTS for node in module.graph.nodes)


def _written_inputs(count: int) -> Collection[int]:
    """The positions of those that the graph just compiled may write to."""
    context = _torch.TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return range(count)
    inputs = context.fw_metadata.input_info
    written = {i for i, info in enumerate(inputs) if info.mutates_data}
    # It counts otherwise if it has merged or split some, such as tensor subclasses.
    return range(count) if written and len(inputs) != count else written


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """TorchDynamo answers some exceptions itself, by tracing again or by breaking the graph."""
    try:
        with (
            tracing(),
            eager_semantics(),
            recording_twins(),
            # AOTAutograd would build the overlaps of the examples into the graph.
            _torch.patch_overlapping_inputs(lambda *_: set()),
        ):
            yield
    except (Error, MemoryError, _torch.RestartAnalysis, *_torch.exceptions_allowed_to_be_fallback):
        raise
    except Exception as error:
        raise ExportError(
            "AOTAutograd cannot trace this code. To leave it to PyTorch, "
            f"call it under @torch.compiler.disable.\n{type(error).__name__}: {error}"
        ) from error
