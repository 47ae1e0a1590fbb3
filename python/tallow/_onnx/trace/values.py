"""The tensors that ONNX ops compute with, and `call`, which applies a torch op to them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from tallow._onnx.trace import shape_tensors
from tallow._onnx.trace.inference import END, Type, infer
from tallow._onnx.trace.regions import current_region
from tallow._onnx.trace.shape_tensors import Items, items_of
from tallow._onnx.trace.sizes import (
    NotConstant,
    Shape,
    Size,
    Symbolic,
    at_least,
    is_static,
    product,
)
from tallow._quantized_ops import dequantize
from tallow._torch import OpOverload
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten, example, tensors_in
from tallow.importer.analysis.sizes import static_shape

# A larger constant is computed here only if its operands are as large, so no weight grows.
_FOLDED_BYTES = 1 << 16
_SETTING = 16  # the most elements of a tensor that is taken for a setting, and not for data


def _binary(op: OpOverload, is_reversed: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    def method(self: "Value", other: "Operand") -> "Value":
        operands = self, as_value(other, self.dtype)
        return call(op, *(operands[::-1] if is_reversed else operands))

    return method


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor, which is one of: a constant, some sizes, or the result of a node of the graph."""

    shape: Shape
    dtype: torch.dtype
    data: torch.Tensor | None = None
    sizes: Items | None = None
    node: Node | None = None
    name: str = "constant"  # of its weight
    code_range: tuple[int, int] | None = None  # of integers of under 8 bits, which are held in 8
    fused: Mapping[Any, Callable[[], "Value"]] = dataclasses.field(default_factory=dict)

    __add__, __radd__ = _binary(aten.add.Tensor), _binary(aten.add.Tensor, True)
    __sub__, __rsub__ = _binary(aten.sub.Tensor), _binary(aten.sub.Tensor, True)
    __mul__, __rmul__ = _binary(aten.mul.Tensor), _binary(aten.mul.Tensor, True)
    __truediv__, __rtruediv__ = _binary(aten.div.Tensor), _binary(aten.div.Tensor, True)
    __mod__, __matmul__ = _binary(aten.remainder.Tensor), _binary(aten.matmul.default)
    __lt__, __le__ = _binary(aten.lt.Tensor), _binary(aten.le.Tensor)
    __gt__, __ge__ = _binary(aten.gt.Tensor), _binary(aten.ge.Tensor)
    __and__, __or__ = _binary(aten.bitwise_and.Tensor), _binary(aten.bitwise_or.Tensor)
    __xor__, equals = _binary(aten.bitwise_xor.Tensor), _binary(aten.eq.Tensor)
    __lshift__ = _binary(aten.bitwise_left_shift.Tensor)
    __rshift__ = _binary(aten.bitwise_right_shift.Tensor)
    maximum, minimum = _binary(aten.maximum.default), _binary(aten.minimum.default)

    def __floordiv__(self, other: "Operand") -> "Value":
        return call(aten.div.Tensor_mode, self, as_value(other, self.dtype), rounding_mode="floor")

    def __neg__(self) -> "Value":
        return call(aten.neg, self)

    def __invert__(self) -> "Value":
        return call(aten.logical_not if self.dtype is torch.bool else aten.bitwise_not, self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    @property
    def items(self) -> Items | None:
        """Its elements, if they are a few known integers or sizes."""
        if self.data is None or not _could_hold_sizes(self):
            return self.sizes
        return items_of(self.data.long().flatten().tolist(), self.shape)

    def axis(self, axis: int, added: int = 0) -> int:
        """Counted from the front, among the dims that it has with `added` more."""
        rank = self.rank + added
        if not -rank <= axis < rank:
            raise CompileError(f"the axis {axis} is out of range for {rank} dimensions")
        return axis % rank

    def fusing(self, reader: Any, result: Callable[[], "Value"]) -> "Value":
        """The same value, for which that unary op, or the cast to that dtype, gives `result`."""
        return dataclasses.replace(self, fused={reader: result})

    def apply(self, op: Any) -> "Value":
        return self.fused[op]() if op in self.fused else call(op, self)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype in self.fused:
            return self.fused[dtype]()
        return self if dtype is self.dtype else call(aten._to_copy, self, dtype=dtype)

    def widened(self) -> "Value":
        """In float32, if it is a narrower float."""
        is_narrow = self.dtype.is_floating_point and self.dtype.itemsize < 4
        return self.to(torch.float32) if is_narrow else self

    def clamp(self, least: "Operand", greatest: "Operand") -> "Value":
        return self.maximum(least).minimum(greatest)

    def reshape(self, *shape: Size) -> "Value":
        return self if shape == self.shape else call(aten.reshape, self, shape)

    def expand(self, *shape: Size) -> "Value":
        return self if shape == self.shape else call(aten.expand, self, shape)

    def permute(self, *dims: int) -> "Value":
        return self if dims == tuple(range(self.rank)) else call(aten.permute, self, dims)

    def movedim(self, source: int, destination: int) -> "Value":
        dims = list(range(self.rank))
        dims.insert(self.axis(destination), dims.pop(self.axis(source)))
        return self.permute(*dims)

    def unsqueeze(self, dim: int) -> "Value":
        dim = self.axis(dim, 1)
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def along(self, dim: int, rank: int) -> "Value":
        """A vector as a tensor of that rank, which broadcasts along all other dims."""
        return self.reshape(*(self.numel if i == dim % rank else 1 for i in range(rank)))

    def select(self, dim: int, index: Size) -> "Value":
        return call(aten.select.int, self, self.axis(dim), index)

    def slice(self, dim: int, start: Size, end: Size = END, step: int = 1) -> "Value":
        if (start, step) == (0, 1) and end in (END, self.shape[dim]):
            return self
        return call(aten.slice.Tensor, self, self.axis(dim), start, end, step)

    def narrow(self, dim: int, start: Size, length: Size) -> "Value":
        """The range must lie within the tensor."""
        shape = [length if i == self.axis(dim) else size for i, size in enumerate(self.shape)]
        return self.slice(dim, start, start + length).reshape(*shape)

    def flip(self, dim: int) -> "Value":
        return call(aten.flip, self, [self.axis(dim)])

    def take(self, dim: int, indices: "Value") -> "Value":
        return call(aten.index.Tensor, self, [None] * self.axis(dim) + [indices.to(torch.int64)])

    def reduce(self, op: Any, dims: Sequence[int], keepdim: bool = True) -> "Value":
        return call(op, self, sorted(map(self.axis, dims)), keepdim) if dims else self

    def sum(self, dims: Sequence[int], keepdim: bool = True) -> "Value":
        if not dims:
            return self
        axes = sorted(map(self.axis, dims))
        return call(aten.sum.dim_IntList, self, axes, keepdim, dtype=self.dtype)

    def pad(self, pads: Sequence[tuple[Size, Size]], value: float = 0) -> "Value":
        """`pads` are for the last dims, in their order. A negative one crops."""
        flat = [amount for pair in reversed(pads) for amount in pair]
        is_needed = any(amount != 0 for amount in flat)
        return call(aten.constant_pad_nd, self, flat, value) if is_needed else self


Operand = Value | Size | float


def _could_hold_sizes(x: Value | Type) -> bool:
    is_small = all(isinstance(size, int) for size in x.shape) and at_least(
        shape_tensors.MAX_ITEMS, product(x.shape)
    )
    return is_small and x.dtype in shape_tensors.DTYPES


def constant(data: Any, dtype: torch.dtype | None = None, name: str = "constant") -> Value:
    tensor = torch.as_tensor(data, dtype=dtype, device="cpu")
    return Value(tuple(tensor.shape), tensor.dtype, data=tensor, name=name)


def from_sizes(items: Items, dtype: torch.dtype = torch.int64) -> Value:
    if not is_static(items.flat):
        return Value(items.shape, dtype, sizes=items)
    wrapped = [(x + 2**63) % 2**64 - 2**63 for x in items.flat]
    return constant(torch.tensor(wrapped, dtype=torch.int64).reshape(items.shape).to(dtype))


def as_value(x: Operand, dtype: torch.dtype) -> Value:
    """A number takes the dtype, and a tensor keeps its own."""
    if isinstance(x, Symbolic):
        return from_sizes(items_of([x], ())).to(dtype)
    return x if isinstance(x, Value) else constant(x, dtype)


def from_node(node: Node, shape: Sequence[Size | None], dtype: torch.dtype) -> Value:
    """A size that cannot be shown to be nonnegative becomes a symbol, which is."""
    known = [None if size is None or not at_least(size, 0) else size for size in shape]
    return Value(current_region().named_shape(node, known), dtype, node=node)


def node_of(x: Value) -> Node:
    """The node that gives it when the model runs."""
    region = current_region()
    if x.node is not None:
        return x.node
    if x.data is not None:
        return region.function.weight(x.data, x.name)
    assert x.sizes is not None

    def add(op: OpOverload, shape: Sequence[Size], *args: Any, **kwargs: Any) -> Node:
        return region.add(op, args, region.function.example(shape, x.dtype), kwargs)

    parts = [add(aten.full.default, [1], [1], size, dtype=x.dtype) for size in x.sizes.flat]
    return add(aten.reshape.default, x.shape, add(aten.cat.default, [len(parts)], parts), x.shape)


def _leaves(args: Sequence[Any]) -> Iterator[Any]:
    for x in args:
        yield from _leaves(x) if isinstance(x, list | tuple) else [x]


def _mapped(function: Callable[[Value], Any], x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_mapped(function, each) for each in x]
    return function(x) if isinstance(x, Value) else x


def _bytes(tensors: Sequence[Value | Type]) -> Size:
    """A size that depends on data counts as 1."""
    counts = (product(size for size in x.shape if size is not None) for x in tensors)
    return sum(count * x.dtype.itemsize for count, x in zip(counts, tensors, strict=True))


def call_all(op: Any, *args: Any, **kwargs: Any) -> list[Value]:
    """Gives the results of an op, or of a packet's default overload."""
    op = op if isinstance(op, OpOverload) else op.default
    inferred = infer(op, args, kwargs)
    types = [inferred] if isinstance(inferred, Type) else inferred
    if any(isinstance(size, int) and size < 0 for x in types for size in x.shape):
        raise CompileError(f"the result would have the shape {list(types[0].shape)}")
    leaves = list(_leaves(args))
    tensors = [x for x in leaves if isinstance(x, Value)]
    is_pure = torch.Tag.nondeterministic_seeded not in op.tags
    is_known = is_pure and is_static(leaves) and all(x.data is not None for x in tensors)
    # The compiler keeps a quantised weight in its codes only if it sees them being decoded.
    if is_known and op is not dequantize:
        if at_least(max(_FOLDED_BYTES, int(_bytes(tensors))), _bytes(types)):
            given = op(*_mapped(operator.attrgetter("data"), args), **kwargs)
            name = max(tensors, key=lambda x: int(x.numel)).name if tensors else "constant"
            return [constant(x, name=name) for x in ([given] if torch.is_tensor(given) else given)]
    elif shape_tensors.takes(op) and _could_hold_sizes(types[0]):
        is_sizes = all(x.items is not None for x in tensors)
        if is_sizes and (items := shape_tensors.compute(op, args, kwargs)) is not None:
            return [from_sizes(items, types[0].dtype)]
    region = current_region()
    examples = [region.function.example(*x) for x in types]
    result = examples[0] if isinstance(inferred, Type) else examples
    node = region.add(op, _mapped(node_of, args), result, kwargs, is_pure=is_pure)
    return [from_node(node, *inferred)] if isinstance(inferred, Type) else results_of(node, types)


def results_of(node: Node, types: Sequence[Type], first: int = 0) -> list[Value]:
    """Those of a node that has several, from its result `first` on."""
    region, examples = current_region(), node.meta["val"]
    return [
        from_node(region.add(operator.getitem, (node, i), examples[i]), *x)
        for i, x in enumerate(types, first)
    ]


def call(op: Any, *args: Any, **kwargs: Any) -> Value:
    return call_all(op, *args, **kwargs)[0]


def full(shape: Sequence[Size], value: float, dtype: torch.dtype) -> Value:
    return call(aten.full, list(shape), value, dtype=dtype)


def arange(count: Size, dtype: torch.dtype = torch.int64) -> Value:
    return call(aten.arange, count, dtype=torch.int64).to(dtype)


def where(condition: Value, x: Operand, y: Operand) -> Value:
    dtype = next(each.dtype for each in (x, y) if isinstance(each, Value))
    if condition.data is not None and condition.rank == 0:
        chosen, other = (x, y) if condition.data else (y, x)
        if isinstance(chosen, Value) and getattr(other, "shape", ()) in ((), chosen.shape):
            return chosen
    return call(aten.where.self, condition, as_value(x, dtype), as_value(y, dtype))


def cat(tensors: Sequence[Value], dim: int) -> Value:
    dim = tensors[0].axis(dim)
    if any(x.rank != tensors[0].rank for x in tensors):
        raise CompileError("the tensors to be joined differ in rank")
    parts = [x for x in tensors if x.shape[dim] != 0] or tensors[:1]
    return parts[0] if len(parts) == 1 else call(aten.cat, parts, dim)


def stack(tensors: Sequence[Value], dim: int) -> Value:
    return cat([x.unsqueeze(dim) for x in tensors], dim)


def require(condition: Value, message: str) -> None:
    """Checks that every element is true, when the model runs unless that is known."""
    if condition.data is None:
        current_region().add(aten._assert_async.msg, (node_of(all_of(condition)), message), None)
    elif not condition.data.all():
        raise CompileError(message)


def all_of(condition: Value) -> Value:
    return (~condition).to(torch.int64).sum(range(condition.rank), False).equals(0)


# From tensors to what torch ops take as numbers


def _ancestors(x: Value) -> set[Node]:
    """The nodes on whose elements it depends."""
    symbols = current_region().function.symbols
    sizes = [] if x.sizes is None else [s for s in x.sizes.flat if isinstance(s, Symbolic)]
    pending = [x.node] if x.node else [symbols[s] for n in sizes for s in n.expr.free_symbols]
    seen: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in seen and node.target is not aten.sym_size.int:
            seen.add(node)
            pending += [node.meta["captured"]] if "captured" in node.meta else node.all_input_nodes
    return seen


def inputs_behind(x: Value) -> set[str]:
    return {node.meta["input"] for node in _ancestors(x) if "input" in node.meta}


def _is_setting(x: Value) -> bool:
    """Whether it is computed from inputs, and by way of a few numbers alone."""
    shapes = (static_shape(t) for node in _ancestors(x) for t in tensors_in(example(node)))
    is_small = all(min(s, default=0) >= 0 and math.prod(s) <= _SETTING for s in shapes)
    return is_small and bool(inputs_behind(x))


def known(x: Value, what: str) -> torch.Tensor:
    """The elements of a tensor that has to be a constant."""
    if x.data is None:
        raise NotConstant(f"{what} must be known while compiling", inputs_behind(x))
    return x.data


def ints(x: Value | Sequence[int], what: str) -> list[int]:
    """For what older opsets give as an attribute, and newer ones as an input."""
    return [int(n) for n in (known(x, what).flatten().tolist() if isinstance(x, Value) else x)]


def sizes_in(x: Value | Sequence[int]) -> list[Size]:
    """The same for sizes, which are read when the model runs if they are not known before."""
    if not isinstance(x, Value) or x.data is not None:
        return [*ints(x, "")]
    if x.sizes is not None:
        return list(x.sizes.flat)
    region = current_region()
    function = region.function
    if function.asks_for_settings and _is_setting(x):
        raise NotConstant("a size is best known while compiling", inputs_behind(x))
    flat = x.to(torch.int64).reshape(x.numel)
    elements = (node_of(flat.select(0, i)) for i in range(x.numel))
    read = functools.partial(region.add, aten._local_scalar_dense.default)
    return [function.symbol(read((node,), function.any_int), is_dim=False) for node in elements]


def size_in(x: Value | int) -> Size:
    (size,) = sizes_in(x) if isinstance(x, Value) else [x]
    return size
