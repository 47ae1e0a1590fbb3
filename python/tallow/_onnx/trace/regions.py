"""The FX graphs of a function and of its branches and loops, in the form that the printer takes."""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tallow._onnx.trace.sizes import Shape, Size, Symbolic
from tallow._torch import FloorDiv, Max, Min
from tallow.errors import CompileError

_ARITHMETIC: dict[Any, Any] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    FloorDiv: operator.floordiv,
    Max: torch.sym_max,
    Min: torch.sym_min,
}
_SMALL = 16  # elements of a constant that is one node with all its equals

_current = contextvars.ContextVar["Region"]("region")
current_region = _current.get


class Function:
    """What the regions of one function share."""

    def __init__(self, asks_for_settings: bool, broadcasts: bool) -> None:
        self.broadcasts = broadcasts  # Whether a dynamic size may be a 1 that broadcasts.
        # Whether `NotConstant` asks for the small inputs that give sizes, which could be read too.
        self.asks_for_settings = asks_for_settings
        self.body = Region(self, None)
        self.origin: dict[str, Any] = {}  # the `meta` that says where the next nodes come from
        self.symbols: dict[sympy.Symbol, Node] = {}
        self._weights: dict[Hashable, Node] = {}
        self._examples: dict[Hashable, torch.Tensor] = {}
        # The printer needs only the types of symbolic values, so one of each kind serves all.
        self.shape_env = ShapeEnv()
        self.any_int = self.shape_env.create_unbacked_symint()
        self.any_bool = self.shape_env.create_unbacked_symbool()

    def example(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        """A tensor without data, for a node's `meta["val"]`."""
        key = dtype, *(size if isinstance(size, int) else None for size in shape)
        if key not in self._examples:
            sizes = [size if isinstance(size, int) else self.any_int for size in shape]
            self._examples[key] = meta_tensor(sizes, dtype)
        return self._examples[key]

    def symbol(self, node: Node, name: str = "", *, is_dim: bool) -> Symbolic:
        """The size that stands for a node's integer."""
        if "size" not in node.meta:
            name = name or f"n{len(self.symbols)}"
            symbol = sympy.Symbol(name, integer=True, nonnegative=is_dim or None)
            while symbol in self.symbols:
                symbol = sympy.Symbol(f"{symbol}'", **symbol.assumptions0)
            self.symbols[symbol], node.meta["size"] = node, Symbolic(symbol)
        size: Symbolic = node.meta["size"]
        return size

    def weight(self, tensor: torch.Tensor, name: str) -> Node:
        key: Hashable = id(tensor)
        if tensor.numel() <= _SMALL:
            key = tensor.dtype, tensor.shape, repr(tensor.tolist())
        if key not in self._weights:
            node = self._weights[key] = self.body.parameter(
                self.example(tensor.shape, tensor.dtype)
            )
            node.meta["weight"] = name, tensor
        return self._weights[key]


def meta_tensor(sizes: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype, device="meta")


class Region:
    """It takes whatever it uses of the regions around it as further parameters."""

    def __init__(self, function: Function, parent: "Region | None") -> None:
        self.function, self.parent, self.graph = function, parent, Graph()
        self.captures: dict[Node, Node] = {}  # by the parent's nodes
        self._calls: dict[Hashable, Node] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator["Region"]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def child(self) -> "Region":
        return Region(self.function, self)

    def parameter(self, example: Any) -> Node:
        with self.graph.inserting_before(None):
            node = self.graph.placeholder("parameter")
        node.meta["val"] = example
        return node

    def sees(self, node: Node) -> bool:
        return node.graph is self.graph or bool(self.parent and self.parent.sees(node))

    def knows(self, size: Size) -> bool:
        """Whether the size can be computed here."""
        symbols = size.expr.free_symbols if isinstance(size, Symbolic) else ()
        return all(self.sees(self.function.symbols[symbol]) for symbol in symbols)

    def local(self, node: Node) -> Node:
        if node.graph is self.graph:
            return node
        assert self.parent
        outer = self.parent.local(node)
        if outer not in self.captures:
            self.captures[outer] = self.parameter(outer.meta["val"])
            self.captures[outer].meta["captured"] = outer
        return self.captures[outer]

    def add(
        self,
        target: Callable[..., Any],
        args: Sequence[Any],
        example: Any,
        kwargs: dict[str, Any] | None = None,
        *,
        is_pure: bool = True,
    ) -> Node:
        """Equal pure calls are one node, which is what makes their sizes one symbol."""
        operands = tuple(map(self._operand, args))
        keywords = {name: self._operand(x) for name, x in (kwargs or {}).items()}
        key = (target, repr(operands), repr(keywords)) if is_pure else object()
        if key not in self._calls:
            node = self._calls[key] = self.graph.call_function(target, operands, keywords)
            node.meta |= {"val": example, **self.function.origin}
        return self._calls[key]

    def _operand(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(self._operand, item))
        if isinstance(item, Symbolic):
            return self._integer(item.expr)
        return self.local(item) if isinstance(item, Node) else item

    def _integer(self, expr: sympy.Expr) -> Node | int:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            return self.local(self.function.symbols[expr])
        if expr.is_Pow and expr.exp.is_positive:
            target, terms = operator.mul, [expr.base] * int(expr.exp)
        elif expr.func in _ARITHMETIC:
            target, terms = _ARITHMETIC[expr.func], expr.args
        else:
            raise CompileError(f"the size {expr} cannot be computed")
        return functools.reduce(
            lambda x, y: self.add(target, (x, y), self.function.any_int), map(self._integer, terms)
        )

    def dim(self, tensor: Node, dim: int, name: str = "") -> Symbolic:
        node = self.add(torch.ops.aten.sym_size.int, (tensor, dim), self.function.any_int)
        return self.function.symbol(node, name, is_dim=True)

    def named_shape(self, tensor: Node, shape: Sequence[Size | None]) -> Shape:
        """With a symbol in place of each None."""
        return tuple(self.dim(tensor, i) if x is None else x for i, x in enumerate(shape))

    def finish(self, results: Sequence[Any]) -> None:
        """Ends the graph, and removes what no result and no check needs."""
        self.graph.output(tuple(map(self._operand, results)))
        for node in reversed(self.graph.nodes):
            if node.op == "call_function" and not node.users and node.meta["val"] is not None:
                self.graph.erase_node(node)

    def order_parameters(self, own: Sequence[Node], captured: Sequence[Node]) -> Graph:
        """`captured` are the parent's nodes, which may include some that are not used here."""
        for node in reversed([*own, *map(self.local, captured)]):
            if (first := next(iter(self.graph.nodes))) is not node:
                first.prepend(node)
        return self.graph
