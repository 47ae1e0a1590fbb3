"""The backend of `torch.compile`, which finds it by the package's entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule

from tallow import driver
from tallow.backend.partition import partition
from tallow.backend.regions import compile_regions
from tallow.compiled import CompiledModel
from tallow.compiler import pipeline_for
from tallow.errors import ArgumentError
from tallow.importer import import_region
from tallow.importer.nodes import SYMBOLIC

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

    compiler = aot_autograd(fw_compiler=compile_graph, partition_fn=partition)
    # What a backward pass assumes of dynamic sizes is guarded only if it is compiled now.
    is_dynamic = any(isinstance(x, SYMBOLIC) for x in examples)
    with config.patch(force_non_lazy_backward_lowering=is_dynamic):
        return compiler(module, examples)
