"""Imports a Transformers model as a generator. Only this package needs Transformers.

`step` calls the model once, for any number of new and past tokens. `functions` then cuts the
encoder out of that graph and gives it a KV cache, which `attention` reads in place. A GPU also
gets the functions of `sampling`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim
from torch.fx import Graph, Node
from transformers.integrations import sdpa_attention

from tallow._bindings.lifetimes import collecting_afterwards
from tallow._bindings.tuning import Call
from tallow.errors import CompileError
from tallow.importer import Imported, importing_captures
from tallow.importer.analysis.nodes import example, outputs_of
from tallow.importer.analysis.sizes import argument_nodes, dims_of, shape_env_of, size_expr
from tallow.importer.capture.program import Captured, capture_model
from tallow.importer.emit.printer import print_module
from tallow.importer.generation import functions, sampling
from tallow.importer.generation.step import Step
from tallow.importer.guards.objects import collect_reads
from tallow.importer.guards.specialize import SizeRules, cover_small_sizes
from tallow.importer.interface import Interface
from tallow.importer.module_state import ModuleState
from tallow.importer.passes.decompose import decompose
from tallow.importer.passes.inspect_codes import inspect_codes
from tallow.importer.passes.pack_codes import pack_weights

# The example's sizes, which differ so that the tracer takes no two for one.
_BATCH, _TOKENS, _PAST, _SOURCE = 2, 3, 7, 5
_TYPICAL_PROMPT = 128


@dataclass(frozen=True)
class Limits:
    max_length: int
    max_batch: int


@dataclass(frozen=True)
class ImportedGenerator(Imported):
    interfaces: Any = None  # as a manifest has them
    is_ragged: bool = False


def _example(limits: Limits, source: torch.Tensor | None) -> tuple[tuple[Any, ...], Any]:
    """The arguments of a `Step`, and their dynamic shapes."""
    batch, free = min(limits.max_batch, _BATCH), Dim.DYNAMIC
    rows = {0: free} if batch > 1 else {}

    def integers(*sizes: int) -> torch.Tensor:
        return torch.ones(batch, *sizes, dtype=torch.int64, device="cpu")

    past = torch.ones(_PAST, dtype=torch.bool, device="cpu")
    pairs = [(integers(_TOKENS), rows | {1: free}), (past, {0: Dim.DYNAMIC})]
    pairs += [(integers(), rows), (integers(), rows)]
    if source is not None and source.is_floating_point():
        pairs.append((source.new_zeros(batch, *source.shape[1:], device="cpu"), rows))
    elif source is not None:
        pairs += [(x, rows | {1: free}) for x in (integers(_SOURCE), integers(_SOURCE).bool())]
        pairs.append((integers(), rows))
    arguments, shapes = zip(*pairs, strict=True)
    return arguments, shapes


def typical_calls(limits: Limits, source: torch.Tensor | None) -> list[Call]:
    """For a tuner: an encoding, a prompt, and a step of decoding for one sequence and for all."""
    prompt = min(_TYPICAL_PROMPT, limits.max_length - 1)
    if source is not None and not source.is_floating_point():
        source = torch.empty(1, max(prompt, 1), dtype=source.dtype, device="meta")

    def call(function: str, batch: int, past: int, length: int) -> Call:
        def filled(value: float, *sizes: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
            return torch.full(sizes, value, dtype=dtype, device="cpu")

        inputs = [filled(0, batch, length), filled(0, past, dtype=torch.bool)]
        inputs += [filled(past + length, batch), torch.arange(batch, device="cpu")]
        if source is not None:
            sizes = batch, *source.shape[1:]
            inputs.append(filled(0, *sizes, *[0] * (function == "step"), dtype=source.dtype))
            if not source.is_floating_point():
                inputs += [filled(1, *sizes, dtype=torch.bool), filled(sizes[1], batch)]
        return Call.of(function, inputs)

    calls = [] if source is None else [call("encode", 1, 0, 1)]
    calls += [call("step", 1, 0, prompt)] if prompt > 1 and source is None else []
    return calls + [call("step", batch, prompt, 1) for batch in sorted({1, limits.max_batch})]


def _sizes_of(nodes: Iterable[Node]) -> set[Any]:
    return {size_expr(size) for x in nodes for _, size in dims_of(x)}


def _cover_small_sizes(captured: Captured, graph: Graph) -> SizeRules | None:
    """Transformers' SDPA wrapper has a quicker way for one query, which is not worth a trace."""
    env = shape_env_of(captured.program)
    env.assumed = {
        x: files for x, files in env.assumed.items() if files != {sdpa_attention.__file__}
    }
    tokens, _past, *others = argument_nodes(captured.program, graph).values()
    return cover_small_sizes(captured, graph, never_zero=_sizes_of([tokens, *others]))


def _import_sampler(function: Any, limits: Limits, vocabulary_size: int) -> functions.Function:
    arguments, shapes = sampling.example(min(limits.max_batch, _BATCH), vocabulary_size)
    with capture_model(function, arguments, {}, shapes) as captures:
        [captured] = captures.values()
        graph = decompose(captured.program.graph_module)
        sizes = _sizes_of(argument_nodes(captured.program, graph).values())
        rules = cover_small_sizes(captured, graph, never_zero=sizes)
        Interface(captured, graph, rules, ModuleState([captured]), is_callable=True)
    made = functions.Function.copy_of(graph)
    made.results = outputs_of(made.graph)
    return made


@collecting_afterwards()
def import_generator(
    model: Any, limits: Limits, source: torch.Tensor | None, *, for_gpu: bool
) -> ImportedGenerator:
    """`source` is like the encoder's input, if the model has one."""
    arguments, shapes = _example(limits, source)
    with importing_captures(capture_model(Step(model), arguments, {}, shapes)) as captures:
        [captured] = captures.values()
        graph, state = decompose(captured.program.graph_module), ModuleState([captured])
        rules = _cover_small_sizes(captured, graph)
        signature = Interface(captured, graph, rules, state, is_callable=True).signature
        if signature.state or signature.assignments:
            raise CompileError("the model keeps state of its own, besides its cache")
        inspect_codes([graph])
        sizes = limits.max_batch, limits.max_length
        made = {"step": functions.make_step(graph, *sizes)}
        made |= {} if source is None else {"encode": functions.make_encode(graph, *sizes)}
        reads = collect_reads([(captured, graph)], [])
        if for_gpu:
            pack_weights(x.graph for x in made.values())
            functions.route_on_device(made["step"].graph)
            size = int(example(made["step"].results[0]).shape[1])
            made |= {
                name: _import_sampler(x, limits, size) for name, x in sampling.FUNCTIONS.items()
            }
        text, weights = print_module({name: x.graph for name, x in made.items()})
    interfaces = {name: x.interface() for name, x in made.items()}
    return ImportedGenerator(
        text, weights, {}, reads, interfaces, functions.is_ragged(made["step"])
    )
