"""The backend of `torch.compile`, which finds it by the package's entry point."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis, exceptions_allowed_to_be_fallback
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule

from tallow import driver
from tallow.backend.aliases import guard_overlaps
from tallow.backend.functions import keep_custom_rules
from tallow.backend.partition import partition
from tallow.backend.regions import compile_regions
from tallow.compiled import CompiledModel
from tallow.compiler import pipeline_for
from tallow.errors import ArgumentError, Error, ExportError
from tallow.importer import _TRACING, import_region
from tallow.importer.control_writes import hoist_writes
from tallow.importer.eager import eager_semantics
from tallow.importer.nodes import SYMBOLIC, op_name

_OPTIONS = {"target": "cpu"}


def tallow_backend(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph of TorchDynamo's, and its backward pass. Tallow has one `mode`."""
    on_cuda = any(getattr(x, "is_cuda", False) for x in examples)
    chosen = _OPTIONS | ({"target": "cuda"} if on_cuda else {})
    chosen |= {name.lower(): value for name, value in (options or {}).items()}
    if unknown := sorted(chosen.keys() - _OPTIONS.keys()):
        raise ArgumentError(f"there are no options {unknown}: the options are {list(_OPTIONS)}")
    pipeline = pipeline_for(chosen["target"])

    def compile_region(region: GraphModule) -> Callable[..., Any]:
        imported = import_region(region)
        function = driver.load(imported.text.encode(), imported.weights, pipeline=pipeline)
        return CompiledModel(function, imported.signature)

    def compile_graph(graph: GraphModule, _examples: Sequence[Any]) -> Any:
        with unset_fake_temporarily():
            return make_boxed_func(compile_regions(graph, compile_region).forward)

    def compile_for(inputs: Sequence[Any]) -> Callable[..., Any]:
        compiler = aot_autograd(
            fw_compiler=compile_graph,
            partition_fn=partition,
            keep_inference_input_mutations=_assigns_data(module),
        )
        # What a backward pass assumes of dynamic sizes is guarded only if it is compiled now.
        is_dynamic = any(isinstance(x, SYMBOLIC) for x in inputs)
        with (
            _TRACING,
            _refusing(),
            eager_semantics(),
            config.patch(force_non_lazy_backward_lowering=is_dynamic, donated_buffer=False),
        ):
            return compiler(module, inputs)

    keep_custom_rules(module)
    with _TRACING, _refusing(), eager_semantics():
        hoist_writes(module)
    compiled = compile_for(examples)
    return guard_overlaps(compiled, examples, _written_inputs(len(examples)), compile_for)


def _assigns_data(module: GraphModule) -> bool:
    """AOTAutograd can express `x.data = y` only if the writes to inputs stay in the graph."""
    return any(op_name(node.target) == "set_" for node in module.graph.nodes)


def _written_inputs(count: int) -> Collection[int]:
    """The positions of those that the graph just compiled may write to."""
    context = TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return range(count)
    inputs = context.fw_metadata.input_info
    written = {i for i, info in enumerate(inputs) if info.mutates_data}
    # AOTAutograd counts inputs that overlap as one.
    return range(count) if written and len(inputs) != count else written


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """TorchDynamo answers some exceptions itself, by tracing again or by breaking the graph."""
    try:
        yield
    except (Error, MemoryError, RestartAnalysis, *exceptions_allowed_to_be_fallback):
        raise
    except Exception as error:
        raise ExportError(
            "PyTorch cannot turn this code into a graph without writes. To leave it to PyTorch, "
            f"call it under @torch.compiler.disable.\n{type(error).__name__}: {error}"
        ) from error
