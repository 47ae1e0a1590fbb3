"""Replaces each op that the compiler does not lower by one of PyTorch's decompositions of it.

Ops are traced one at a time, and once for each set of shapes, so a model that needs few
decompositions pays for few. An op that has none stays, for the compiler to report.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from tallow import _torch
from tallow._bindings.compiler import lowered_ops
from tallow._torch import FakeTensorMode, OpOverload, is_composite, pytree, schema_of
from tallow.errors import CompileError
from tallow.importer.analysis.aliasing import HARMLESS
from tallow.importer.analysis.diagnostics import at_node, blaming
from tallow.importer.analysis.nodes import (
    EXPANDED_OP,
    TRACED,
    aten,
    copy_origin,
    example,
    op_name,
    placeholders,
    tensors_in,
)
from tallow.importer.analysis.sizes import static_shape
from tallow.importer.decompositions.cuda import cuda_form
from tallow.importer.decompositions.custom import USER_DECOMPOSITIONS, can_unwrap, unwrap, user_op
from tallow.importer.decompositions.table import REWRITES, for_each_tensor, wrap_numbers
from tallow.importer.emit.scalars import SCALAR_OPS
from tallow.importer.passes.as_strided import compute_geometry, expose_storage
from tallow.importer.passes.loops import is_loop, unify_loop
from tallow.importer.tracing.autocast import without_autocast
from tallow.importer.tracing.isolation import without_cpu_libraries
from tallow.importer.tracing.shape_env import run_decomposition

# What only the tracer or autograd cares about.
_IDENTITIES = (
    *HARMLESS,
    aten.detach.default,
    aten.lift_fresh.default,
    aten.lift_fresh_copy.default,
)
_HINTS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
    _torch.set_grad_enabled_target,
)
# Where the region stands among the arguments, and where its operands start.
_WRAPPERS = {
    "hints_wrapper": (0, 1),
    "invoke_subgraph": (0, 2),
    "wrap_with_autocast": (4, 5),
    "wrap_with_set_grad_enabled": (1, 2),
}

# Other libraries' ops that compute what one of PyTorch's does, but take more dtypes in eager mode.
_SYNONYMS = {"transformers.grouped_mm_fallback": aten._grouped_mm.default}

_MAX_DEPTH = 16


def decompose(module: GraphModule) -> Graph:
    """A new graph. Its nodes hold regions as graphs, and constant tensors in `meta["weight"]`."""
    values = [example(node) for node in module.graph.nodes]
    # The casts of autocast are in the graph by now.
    with without_autocast(), without_cpu_libraries():
        return _Decomposer(_torch.detect_fake_mode(tensors_in(values)) or FakeTensorMode()).rebuild(
            module
        )


def _is_identity(node: Node) -> bool:
    if node.target is aten.dropout.default:
        _, probability, is_training = node.args
        return not (is_training and probability)
    return node.target in _IDENTITIES


def _is_lowered(node: Node) -> bool:
    if node.op != "call_function" or node.target is operator.getitem or node.target in SCALAR_OPS:
        return True
    is_replaced = wrap_numbers(node) or user_op(node) or cuda_form(node)
    return op_name(node.target) in lowered_ops() and not is_replaced


def _remove_dead_nodes(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        is_check = node.op == "call_function" and isinstance(node.target, OpOverload)
        is_check = is_check and not schema_of(node.target).returns
        if not node.users and node.op not in ("placeholder", "output") and not is_check:
            graph.erase_node(node)


def _describe(value: Any) -> Any:
    """What a trace may depend on."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.device, str(value.shape)
    return type(value), repr(value)


def _alike(x: Any, y: Any) -> bool:
    if not isinstance(x, torch.Tensor) or not isinstance(y, torch.Tensor):
        return True
    sizes = zip(static_shape(x), static_shape(y), strict=True)
    is_alike = (x.dtype, x.dim()) == (y.dtype, y.dim())
    return is_alike and all(a == b or min(a, b) < 0 for a, b in sizes)


class _Rewriting(_torch.TorchDispatchMode):
    """Applies the rewrites, and turns the `prims` in which many decompositions end into ATen."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function = USER_DECOMPOSITIONS.get(op) or REWRITES.get(op) or getattr(op, "impl_aten", op)
        return function(*args, **(kwargs or {}))


class _Decomposer:
    def __init__(self, mode: FakeTensorMode) -> None:
        self._mode = mode
        self._expansions: dict[Any, Graph | None] = {}
        self._depth = 0

    def rebuild(self, module: GraphModule) -> Graph:
        graph = Graph()
        inputs = [graph.node_copy(node) for node in placeholders(module.graph)]
        graph.output(self._inline(module.graph, module, inputs, graph, None))
        _remove_dead_nodes(graph)
        compute_geometry(graph)
        return graph

    def _inline(
        self,
        source: Graph,
        module: GraphModule | None,
        inputs: Sequence[Any],
        graph: Graph,
        origin: Node | None,
    ) -> Any:
        """Copies `source` to the end of `graph`. Without a module it is already decomposed."""
        copies: dict[Node, Any] = dict(zip(placeholders(source), inputs, strict=True))
        for node in source.nodes:
            if node.op in ("placeholder", "output") or node.target in _HINTS:
                continue
            with blaming(node):
                copies[node] = self._copy(node, copies, module, graph, origin)
        return map_arg(source.output_node().args[0], copies.__getitem__)

    def _copy(
        self,
        node: Node,
        copies: dict[Node, Any],
        module: GraphModule | None,
        graph: Graph,
        origin: Node | None,
    ) -> Any:
        args: Any = map_arg(node.args, copies.__getitem__)
        if node.target is operator.getitem and not isinstance(args[0], Node):
            return args[0][args[1]]
        if _is_identity(node):
            return args[0]
        if module and node.op == "get_attr":
            return self._attribute(node, module, graph)
        if places := _WRAPPERS.get(op_name(node.target)):
            region, operands = args[places[0]], pytree.tree_leaves(args[places[1] :])
            assert isinstance(region, Graph)
            return self._inline(region, None, operands, graph, None)
        if module and not _is_lowered(node) and (expansion := self._expand(node)):
            leaves = pytree.tree_leaves((node.args, node.kwargs))
            operands = [copies[leaf] for leaf in leaves if _is_traced(leaf)]
            results = self._inline(expansion, None, operands, graph, node)
            return pytree.tree_structure(example(node)).unflatten(results)
        copy = graph.node_copy(node, copies.__getitem__)
        copy_origin(copy, origin or node)
        if origin:
            copy.meta[EXPANDED_OP] = origin.target
        copy.target = _SYNONYMS.get(op_name(node.target), node.target)
        return unify_loop(copy) if is_loop(copy) else copy

    def _attribute(self, node: Node, module: GraphModule, graph: Graph) -> Graph | Node:
        value = operator.attrgetter(str(node.target))(module)
        if isinstance(value, GraphModule):
            return self.rebuild(value)
        constant = graph.node_copy(node)
        constant.meta["weight"] = "constant", value
        return constant

    def _expand(self, node: Node) -> Graph | None:
        """A graph of lowered ops that takes the node's traced operands and gives its leaves."""
        is_op = isinstance(node.target, OpOverload) or can_unwrap(node)
        if not is_op or self._depth > _MAX_DEPTH:
            return None
        leaves, structure = pytree.tree_flatten((node.args, node.kwargs))
        key = node.target, str(structure), tuple(_describe(example(leaf)) for leaf in leaves)
        if key not in self._expansions:
            self._expansions[key] = None  # This ends the search if a decomposition leads back here.
            self._depth += 1
            graphs = (self._trace(node, function) for function in _decompositions(node))
            self._expansions[key] = next(filter(None, graphs), None)
            self._depth -= 1
            if self._depth and not self._expansions[key]:
                del self._expansions[key]  # It may have failed only for the ops that enclose it.
                return None
        return self._expansions[key]

    def _trace(self, node: Node, function: Callable[..., Any]) -> Graph | None:
        leaves, structure = pytree.tree_flatten((node.args, node.kwargs))

        def call(*traced: Any) -> list[Any]:
            operands = iter(traced)
            given = [next(operands) if _is_traced(leaf) else example(leaf) for leaf in leaves]
            args, kwargs = structure.unflatten(given)
            with _Rewriting():
                return pytree.tree_leaves(run_decomposition(function, *args, **kwargs))

        try:
            with self._mode, _torch.enable_python_dispatcher():
                # Fresh row-major operands keep the storage that `as_strided` sees within the trace.
                operands = pytree.tree_map_only(
                    torch.Tensor,
                    lambda x: torch.empty(x.shape, dtype=x.dtype, device=x.device),
                    [example(leaf) for leaf in leaves if _is_traced(leaf)],
                )
                functional = _torch.dispatch_functionalize(call, _torch.FunctionalTensorMode())
                module = _torch.trace_with_constants(functional)(*operands)
                expose_storage(module.graph)
        except Exception as error:  # A decomposition may refuse these arguments in any way.
            if user_op(node):
                raise _blame_user(node, f"raised {type(error).__name__}: {error}") from error
            return None
        graph = self.rebuild(module)
        results = example(graph.output_node().args[0])
        expected = pytree.tree_leaves(example(node))
        faithful = len(results) == len(expected) and all(map(_alike, results, expected))
        if user_op(node) and not faithful:
            raise _blame_user(node, f"gives {_types(results)}, but the op gives {_types(expected)}")
        # What a user's decomposition leaves is reported by its own name.
        return graph if faithful and (user_op(node) or all(map(_is_lowered, graph.nodes))) else None


def _blame_user(node: Node, fault: str) -> CompileError:
    return at_node(f"the decomposition of {op_name(user_op(node))} {fault}", node)


def _types(values: Sequence[Any]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors_in(values)) or "no tensor"


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, Node) and isinstance(example(leaf), TRACED)


def _decompositions(node: Node) -> Iterator[Callable[..., Any]]:
    """The ways to express a node's op in others, with the nearest to eager first."""
    op = node.target
    if not isinstance(op, OpOverload):
        yield functools.partial(unwrap, op)
    elif rewrite := wrap_numbers(node):
        yield rewrite
    elif schema_of(op).is_mutable:
        yield lambda target, *args, **kwargs: op(target.clone(), *args, **kwargs)
    elif op in USER_DECOMPOSITIONS:
        yield USER_DECOMPOSITIONS[op]
    elif form := cuda_form(node):
        yield form
    elif op in REWRITES:
        yield REWRITES[op]
    elif function := for_each_tensor(op):
        yield function
    else:
        if is_composite(op):
            yield op.decompose
        if op in _torch.decomposition_table:
            yield _torch.decomposition_table[op]
        if op.namespace == "prims":
            yield op
