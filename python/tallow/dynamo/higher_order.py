"""Lets autograd differentiate a compiled backward pass, which AOTAutograd does not.

A backward pass with `create_graph=True` takes its gradients from one more compiled graph, which
computes the results again and differentiates them. That graph is treated in the same way. Where
this cannot be done the gradients stay AOTAutograd's, which raise if they are differentiated.
"""

import contextlib
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.fx import Graph, GraphModule

from tallow._torch import version_counter
from tallow.dynamo.aliases import Compiler, Function, describe
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import placeholders
from tallow.importer.tracing.autocast import without_autocast

Gradients = Sequence[Tensor | None]


def differentiable_again(
    compiled: Function, module: GraphModule, compile_for: Compiler
) -> Function:
    """For a graph that gives the same results whenever it is run again."""
    pullbacks: dict[Hashable, Function | None] = {}

    def gradients(args: Sequence[Any], seeds: dict[int, Tensor]) -> Gradients | None:
        inputs = [*args, *seeds.values()]
        key = tuple(seeds), *map(describe, inputs)
        if key not in pullbacks:
            graph, pullbacks[key] = _pullback(module, list(seeds)), None
            with contextlib.suppress(CompileError):  # Perhaps nothing will differentiate them.
                pullbacks[key] = differentiable_again(
                    compile_for(graph, inputs), graph, compile_for
                )
        pullback = pullbacks[key]
        return pullback(*inputs) if pullback else None

    def call(*args: Any) -> Any:
        results = compiled(*args)
        nodes = (getattr(x, "grad_fn", None) for x in results)
        earlier = [getattr(x, "grad_fn", None) for x in args]
        own = (x for x in nodes if isinstance(x, BackwardCFunction) and x not in earlier)
        if node := next(own, None):
            outputs = (x for x in enumerate(results) if getattr(x[1], "grad_fn", None) is node)
            node.register_hook(_Hook(args, {x.output_nr: i for i, x in outputs}, gradients))
        return results

    return call


class _Hook:
    """Runs after the compiled backward pass, and may replace what that gives."""

    def __init__(
        self,
        args: Sequence[Any],
        results: dict[int, int],  # the position of each, by its place among the node's outputs
        gradients: Callable[[Sequence[Any], dict[int, Tensor]], Gradients | None],
    ) -> None:
        self._args, self._versions = args, _versions(args)
        self._results, self._gradients = results, gradients

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, given: Gradients, seeds: Gradients) -> Gradients | None:
        if not torch.is_grad_enabled():
            self._args = ()  # They must not outlive what was saved for this pass.
            return None
        used = {i: seed for i, seed in enumerate(seeds) if seed is not None}
        is_intact = _versions(self._args) == self._versions and len(given) == len(self._versions)
        if not (is_intact and used and used.keys() <= self._results.keys()):
            return None
        with without_autocast():
            found = self._gradients(self._args, {self._results[i]: x for i, x in used.items()})
        if found is None:
            return None
        return tuple(
            None if old is None else old.detach() if new is None else new
            for old, new in zip(given, found, strict=True)
        )


def _versions(args: Sequence[Any]) -> list[int]:
    return [0 if x.is_inference() else version_counter(x) for x in args if isinstance(x, Tensor)]


def _differentiate(results: Sequence[Tensor], args: Sequence[Any], seeds: Sequence[Tensor]) -> Any:
    tensors = [x for x in args if isinstance(x, Tensor)]
    wanted = [x for x in tensors if x.requires_grad]
    found = iter(torch.autograd.grad(results, wanted, seeds, create_graph=True, allow_unused=True))
    return [next(found) if x.requires_grad else None for x in tensors]


def _pullback(module: GraphModule, positions: Sequence[int]) -> GraphModule:
    """Given the arguments and a seed for each of these results, it gives the gradients."""
    graph = Graph()
    copies = {x: graph.placeholder(x.name) for x in placeholders(module.graph)}
    args = list(copies.values())
    seeds = [graph.placeholder(f"seed_{len(args) + i}") for i in range(len(positions))]
    results: Any = graph.graph_copy(module.graph, copies)
    chosen = [graph.call_function(operator.getitem, (results, i)) for i in positions]
    graph.output(graph.call_function(_differentiate, (chosen, args, seeds)))
    return GraphModule(module, graph)
