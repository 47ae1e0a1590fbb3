"""Makes a generator's functions out of the traced step, and puts the KV cache in them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from tallow.errors import CompileError
from tallow.importer.analysis.nodes import (
    add_call,
    aten,
    example,
    named_arguments,
    outputs_of,
    placeholders,
)
from tallow.importer.analysis.sizes import dims_of, size_expr, static_shape
from tallow.importer.generation import ops
from tallow.importer.generation.attention import build_attention, match_attention

_MASKS = 5  # among the arguments of `cached_attention`


@dataclass
class Function:
    graph: Graph
    inputs: dict[str, Node]
    results: list[Node] = field(default_factory=list)  # that the caller gets
    caches: dict[str, Node | None] = field(default_factory=dict)  # with their new values

    @classmethod
    def copy_of(cls, traced: Graph) -> "Function":
        graph = Graph()
        graph.output(graph.graph_copy(traced, {}))
        function = cls(
            graph, {x.meta["input"]: x for x in placeholders(graph) if "input" in x.meta}
        )
        function._measure_inputs()
        return function

    def _measure_inputs(self) -> None:
        """A size that an input has is read from there, so that it keeps nothing else alive."""
        places = {size_expr(n): (x, dim) for x in self.inputs.values() for dim, n in dims_of(x)}
        for node in self.graph.find_nodes(op="call_function", target=aten.sym_size.int):
            if example(node) is not None:  # A guard reads the inputs already.
                node.args = places.get(size_expr(example(node)), node.args)

    def updates(self) -> list[Node]:
        return list(self.graph.find_nodes(op="call_function", target=ops.cache_update))

    def add_cache(self, name: str, update: Node, slots: int, max_length: int) -> Node:
        _, heads, length, width = static_shape(value := example(update))
        capacity, tiled_dim = max_length if length < 0 else length, example(update.args[4])
        shape = ops.cache_shape(slots, heads, capacity, width, tiled_dim)
        with self.graph.inserting_after(placeholders(self.graph)[-1]):
            cache = self.graph.placeholder("cache")
        cache.meta |= {"input": name, "val": value.new_empty(shape)}
        self.caches[name] = None
        return cache

    def write(self, cache: Node, update: Node) -> Node:
        added, slots, lengths, _, tiled_dim, _ = update.args
        with self.graph.inserting_before(update):
            arguments = cache, added, slots, lengths, tiled_dim
            written = add_call(self.graph, ops.cache_write, *arguments, origin=update)
        self.caches[cache.meta["input"]] = written
        return written

    def finish(self, unread: Iterable[str]) -> bool:
        """Drops what is not needed. False if that leaves a reader of these inputs' elements."""
        self.graph.output_node().args = ((*self.results, *filter(None, self.caches.values())),)
        sources = [self.inputs[name] for name in unread if name in self.inputs]
        elements = _dependents(sources, lambda x, node: _reads(x, node) if x in sources else True)
        for node in reversed(self.graph.nodes):
            is_check = example(node) is None and node not in elements
            if node.op not in ("placeholder", "output") and not node.users and not is_check:
                self.graph.erase_node(node)
        return self.graph.output_node() not in elements

    def interface(self) -> dict[str, Any]:
        """Its entry in a manifest's "interfaces"."""
        inputs: list[dict[str, Any]] = [{} for _ in self.inputs]
        positions = {node: i for i, node in enumerate(outputs_of(self.graph))}
        for name, written in self.caches.items():
            inputs.append({"state": name} | ({"update": positions[written]} if written else {}))
        return {"inputs": inputs, "outputs": [{"result": i} for i in range(len(self.results))]}


def _reads(_: Node, user: Node) -> bool:
    return user.target is not aten.sym_size.int


def _dependents(sources: list[Node], passes: Callable[[Node, Node], bool]) -> set[Node]:
    found = set(sources)
    for node in sources[0].graph.nodes if sources else ():
        if any(x in found and passes(x, node) for x in node.all_input_nodes):
            found.add(node)
    return found


def _cache_name(position: int, update: Node) -> str:
    kind = "keys" if update.args[4] == ops.KEYS else "values"
    return f"{'source_' * bool(update.args[5])}{kind}.{position // 2}"


def make_encode(traced: Graph, slots: int, max_length: int) -> Function:
    """It runs the encoder, and stores what the decoder's cross-attention makes of its output."""
    f = Function.copy_of(traced)
    for i, update in enumerate(f.updates()):
        if update.args[5]:
            f.write(f.add_cache(_cache_name(i, update), update, slots, max_length), update)
    if not f.caches or not f.finish(["tokens", "past", "lengths"]):
        raise CompileError("the model does not cache keys and values of its encoder's output")
    return f


def make_step(traced: Graph, slots: int, max_length: int) -> Function:
    f = Function.copy_of(traced)
    f.results, graph = outputs_of(f.graph), f.graph
    caches = {}
    for i, update in enumerate(f.updates()):
        cache = f.add_cache(_cache_name(i, update), update, slots, max_length)
        caches[update] = cache if update.args[5] else f.write(cache, update)
    if not any(f.caches.values()):
        raise CompileError(
            "the model does not use its cache of keys and values, or does so in another way when a "
            "step has one token or no past: use tallow.compile_methods"
        )
    for node in list(graph.nodes):
        if match := match_attention(node):
            found, values, last = match
            if found.keys.args[1:4] == values.args[1:4] and _heads(found.keys) == _heads(values):
                both, width = (caches[found.keys], caches[values]), example(values).shape[3]
                with graph.inserting_before(last):
                    last.replace_all_uses_with(build_attention(graph, found, both, width, last))
    for update, cache in caches.items():
        _, own_slots, _, length, tiled_dim, _ = update.args
        arguments = cache, own_slots, length, example(update).shape[3], tiled_dim
        with graph.inserting_before(update):
            update.replace_all_uses_with(add_call(graph, ops.cache_read, *arguments, origin=update))
    if not f.finish(["source"]):
        raise CompileError("the decoder reads its encoder's output other than through its cache")
    if source := f.inputs.get("source"):
        source.meta["val"] = example(source).new_empty(*example(source).shape, 0)
    return f


def route_on_device(graph: Graph) -> None:
    """Spares a step of decoding the waits for a mixture of experts' offsets."""
    for node in graph.find_nodes(op="call_function", target=aten._grouped_mm.default):
        given = named_arguments(aten._grouped_mm.default, node.args, node.kwargs)
        operands = given["self"], given["mat2"], given["offs"]
        ranks = [x and example(x).dim() for x in operands]
        if ranks == [2, 3, 1] and not given["bias"] and not given["out_dtype"]:
            with graph.inserting_before(node):
                node.replace_all_uses_with(add_call(graph, ops.routed_mm, *operands, origin=node))
            graph.erase_node(node)


def _heads(update: Node) -> int:
    return static_shape(example(update))[1]


def is_ragged(step: Function) -> bool:
    """Whether the padding of a batch reaches nothing but the masks of `cached_attention`."""

    def passes(x: Node, user: Node) -> bool:
        is_attention = user.target is ops.cached_attention
        return not is_attention or any(x is y for y in user.args[:_MASKS])

    padded = _dependents([step.inputs["past"]], passes)
    has_reads = step.graph.find_nodes(op="call_function", target=ops.cache_read)
    return not has_reads and step.graph.output_node() not in padded
