"""Prints functional FX graphs as the functions of a module in the torch dialect.

A placeholder is an argument if it has `meta["input"]`, its name. A node with `meta["weight"]`, a
name and a tensor, is a literal. With `meta["replaceable"]` it is a resource of that very name,
whatever its size and its address, so that the code can be loaded with other values.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from tallow._bindings import abi
from tallow._call import sparse
from tallow._torch import OpOverload, pytree, schema_of
from tallow.errors import CompileError
from tallow.importer.analysis.diagnostics import at_node, blaming
from tallow.importer.analysis.layouts import READS_STORAGE
from tallow.importer.analysis.nodes import (
    aten,
    example,
    module_name,
    named_arguments,
    op_name,
    outputs_of,
    placeholders,
    stacking_loop,
)
from tallow.importer.analysis.quantized import quantized_dtypes
from tallow.importer.analysis.sizes import size_expr
from tallow.importer.emit import scalars, syntax
from tallow.importer.emit.attributes import attributes_of
from tallow.importer.emit.builder import Builder, Locations, Value, assigning, names, typed, types
from tallow.importer.emit.syntax import BOOL, FLOAT, INT

_INT64_MAX = 2**63 - 1


def print_module(
    graphs: Mapping[str, Graph], *, has_strict_shapes: bool = True
) -> tuple[str, dict[str, torch.Tensor]]:
    """The text, and the tensors behind its `dense_resource`s, which the functions share.

    With strict shapes, a dynamic size never broadcasts.
    """
    printer = _Printer(has_strict_shapes)
    return printer.module(graphs), printer.weights


def _computes_in_uint64(node: Node) -> bool:
    is_comparison = node.target in (aten.eq.Scalar, aten.ne.Scalar)
    value = example(node.args[0] if is_comparison else node)
    return isinstance(value, torch.Tensor) and value.dtype is torch.uint64


def _fills_top_bit(number: Any) -> bool:
    """A `!torch.int` is signed, so such a number travels as the negative one with its bits."""
    return isinstance(number, int) and _INT64_MAX < number < 2**64


class _Printer:
    def __init__(self, has_strict_shapes: bool) -> None:
        self._has_strict_shapes = has_strict_shapes
        self.weights: dict[str, torch.Tensor] = {}
        self._weight_names: dict[Any, str] = {}
        self._quantized: dict[Node, torch.dtype] = {}
        self._out = Builder()
        self._locations = Locations()
        self._forms: dict[Any, Callable[..., Any]] = {
            operator.getitem: lambda _node, values, position: values[position],
            aten.sym_size.int: lambda _node, tensor, dim: self._size(tensor, dim),
            aten.sym_numel.default: self._numel,
            aten._assert_scalar.default: self._assert,
            torch.sym_sum: lambda _node, terms: self._fold(operator.add, terms, 0),
            round: self._round,
            torch.sym_ite: self._select,
            torch.ops.higher_order.cond: self._cond,
            torch.ops.higher_order.while_loop: self._while_loop,
            stacking_loop: self._stacking_loop,
        }

    def module(self, graphs: Mapping[str, Graph]) -> str:
        lines = [line for name, graph in graphs.items() for line in self._function(name, graph)]
        return "\n".join([*self._locations.definitions(), _module_header(), *lines, "}", ""])

    def _function(self, name: str, graph: Graph) -> list[str]:
        self._out = out = Builder()
        inputs = [node for node in placeholders(graph) if "input" in node.meta]
        values = {node: out.fresh(syntax.type_of(example(node))) for node in inputs}
        arguments = ", ".join(
            f"{value.name}: {value.type} {{tallow.name = {syntax.quote(node.meta['input'])}}}"
            for node, value in values.items()
        )
        self._bind_shapes(values)
        results = self._body(graph, values)
        out.finish(f"return {typed(results)}")
        header = f"  func.func @{syntax.quote(name)}({arguments}) -> ({types(results)})"
        if self._has_strict_shapes:
            header += " attributes {torch.assume_strict_symbolic_shapes}"
        return [header + " {", *out.lines, "  }"]

    def _bind_shapes(self, arguments: dict[Node, Value]) -> None:
        """States which sizes of the arguments are equal, or derived from each other."""
        for node, value in arguments.items():
            sizes = [size_expr(size) for size in getattr(example(node), "shape", ())]
            symbols = sorted({s for size in sizes for s in size.free_symbols}, key=str)
            if not symbols or not all(size.is_polynomial() for size in sizes):
                continue
            declared = [self._symbol(symbol, node.meta["ranges"][symbol]) for symbol in symbols]
            renamed = {symbol: sympy.Symbol(f"s{i}") for i, symbol in enumerate(symbols)}
            shape = ", ".join(syntax.affine(size.xreplace(renamed)) for size in sizes)
            affine = f"affine_map<()[{', '.join(map(str, renamed.values()))}] -> ({shape})>"
            self._out.finish(
                f"torch.bind_symbolic_shape {value.name}, [{names(declared)}], {affine}"
                f" : {value.type}"
            )

    def _symbol(self, symbol: sympy.Symbol, bounds: tuple[int, float]) -> Value:
        limits = f"min_val = {bounds[0]}, max_val = {min(bounds[1], _INT64_MAX)}"
        return self._out.once(f'torch.symbolic_int "{symbol}" {{{limits}}} : {INT}', INT)

    def _body(self, graph: Graph, arguments: dict[Node, Any]) -> list[Value]:
        values = dict(arguments)
        self._quantized |= quantized_dtypes(graph)
        for node in graph.nodes:
            if node.op == "call_function" or ("weight" in node.meta and node.users):
                self._out.location = self._locations.of(node.stack_trace, module_name(node))
                try:
                    with blaming(node):
                        values[node] = self._node(node, values)
                except CompileError as error:
                    raise at_node(str(error), node) from error.__cause__
        results = outputs_of(graph)
        return [self._out.value(values[x] if isinstance(x, Node) else x) for x in results]

    def _region(self, graph: Graph, operands: Sequence[Any]) -> list[Value]:
        pairs = zip(placeholders(graph), operands, strict=True)
        arguments = {node: self._out.convert(x, syntax.type_of(example(node))) for node, x in pairs}
        return self._body(graph, arguments)

    def _node(self, node: Node, values: dict[Node, Any]) -> Any:
        if "weight" in node.meta:
            name, tensor = node.meta["weight"]
            return self._literal(name, tensor, "replaceable" in node.meta)
        if isinstance(example(node), int | float):
            return example(node)
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target in self._forms:
            return self._forms[node.target](node, *args, **kwargs)
        if isinstance(node.target, OpOverload):
            return self._aten(node, node.target, named_arguments(node.target, args, kwargs))
        if node.target in scalars.SCALAR_OPS and (value := self._scalar(node.target, *args)):
            return value
        # The compiler reports it, along with every other op that it cannot lower.
        operands = [values[x] for x in node.all_input_nodes if isinstance(values[x], Value)]
        leaves, structure = pytree.tree_flatten(example(node))
        result_types = list(map(syntax.type_of, leaves))
        return structure.unflatten(self._out.op(op_name(node.target), operands, result_types))

    def _literal(self, name: str, tensor: torch.Tensor, is_replaceable: bool = False) -> Value:
        if sparse.is_sparse(tensor):
            return self._sparse_literal(name, tensor)
        if is_replaceable:
            self.weights[name], elements = tensor, f"dense_resource<{syntax.quote(name)}>"
        elif tensor.numel() <= 1 and (tensor.is_cpu or tensor.is_cuda):
            elements = syntax.dense_elements(tensor)
        else:
            elements = f"dense_resource<{syntax.quote(self._weight_name(name, tensor))}>"
        type_ = syntax.type_of(tensor)
        text = f"torch.vtensor.literal({elements} : {syntax.builtin_type(tensor)}) : {type_}"
        return self._out.once(text, type_)

    def _sparse_literal(self, name: str, tensor: torch.Tensor) -> Value:
        op, options = aten.sparse_compressed_tensor.comp_plain_value_size, {"layout": tensor.layout}
        if tensor.layout is torch.sparse_coo:
            op, tensor = aten.sparse_coo_tensor.indices_size, tensor.coalesce()
        parts = [self._literal(f"{name}.{key}", x) for key, x in sparse.parts_of(tensor).items()]
        return self._call(op, syntax.type_of(tensor), *parts, tensor.shape, **options)

    def _weight_name(self, name: str, tensor: torch.Tensor) -> str:
        """Tied weights share a name, and all others have their own."""
        syntax.type_of(tensor)
        place = abi.address_of(tensor) or id(tensor)
        key = place, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
        if key not in self._weight_names:
            while name in self.weights:
                name += f"_{len(self.weights)}"
            self._weight_names[key], self.weights[name] = name, tensor
        return self._weight_names[key]

    def _call(self, op: OpOverload, result_type: str, *args: Any, **kwargs: Any) -> Value:
        given, parameters = named_arguments(op, args, kwargs), schema_of(op).arguments
        operands = [self._out.operand(given[p.name], p.type) for p in parameters]
        return self._out.op(op_name(op), operands, [result_type])[0]

    def _aten(self, node: Node, op: OpOverload, given: dict[str, Any]) -> Any:
        out, schema = self._out, schema_of(op)
        if op in READS_STORAGE:
            # This tells the compiler that the operand is the whole storage, even if it is a view.
            memory, row_major = given["self"], out.value(torch.contiguous_format)
            given["self"] = out.op("aten.clone", [memory, row_major], [memory.type])[0]
        if torch.get_default_dtype() is not torch.float32 and {"dtype", "layout"} <= given.keys():
            given["dtype"] = example(node).dtype  # In the dialect the default is always float32.
        parameters: list[Any] = schema.arguments
        if _computes_in_uint64(node):
            given |= {key: x - 2**64 for key, x in given.items() if _fills_top_bit(x)}
        operands = [out.operand(given[p.name], p.type, p.N) for p in parameters]
        examples = [example(node)] if len(schema.returns) == 1 else example(node) or []
        quantized = self._quantized.get(node)
        result_types = [
            "!torch.list<vtensor>" if isinstance(x, Sequence) else syntax.type_of(x, quantized)
            for x in examples
        ]
        results = out.op(op_name(op), operands, result_types, attributes_of(node))
        unpacked = [
            self._unpack(result, x) if isinstance(x, Sequence) else result
            for result, x in zip(results, examples, strict=True)
        ]
        return unpacked[0] if len(schema.returns) == 1 else unpacked

    def _unpack(self, items: Value, examples: Sequence[Any]) -> list[Value]:
        results = [self._out.fresh(syntax.type_of(x)) for x in examples]
        if results:
            unpack = f"torch.prim.ListUnpack {typed([items])} -> {types(results)}"
            self._out.finish(assigning(results) + unpack)
        return results

    def _scalar(self, function: Any, *args: Any) -> Value | None:
        choice = scalars.choose(function, [self._out.value(x).type for x in args])
        if choice is None:
            return None
        name, operand_type, result_type = choice
        operands = [self._out.convert(x, operand_type) for x in args]
        return self._out.op(name, operands, [result_type])[0] if name else operands[0]

    def _fold(self, function: Any, items: Sequence[Any], empty: int) -> Any:
        return functools.reduce(functools.partial(self._scalar, function), items or [empty])

    def _round(self, _node: Node, number: Any, digits: int | None = None) -> Value | None:
        given = self._out.value(number)
        if given.type == INT and (digits is None or (isinstance(digits, int) and digits >= 0)):
            return given
        value = self._out.convert(given, FLOAT)
        if digits is None:
            [rounded] = self._out.op("aten.round.float", [value], [FLOAT])
        else:
            [rounded] = self._out.op("prim.round.digits", [value, self._out.value(digits)], [FLOAT])
            if given.type == FLOAT:
                return rounded
        return self._scalar(torch.sym_int, rounded)

    def _size(self, tensor: Value, dim: int) -> Value:
        return self._out.op("aten.size.int", [tensor, self._out.value(dim)], [INT])[0]

    def _numel(self, node: Node, tensor: Value) -> Any:
        dims = range(example(node.args[0]).dim())
        return self._fold(operator.mul, [self._size(tensor, dim) for dim in dims], 1)

    def _truth(self, item: Any) -> Value:
        value = self._out.value(item)
        if value.type == BOOL:
            return value
        if "vtensor" in value.type:
            return self._out.op("aten.Bool.Tensor", [value], [BOOL])[0]
        return self._out.value(self._scalar(operator.ne, value, 0))

    def _assert(self, _node: Node, condition: Any, assert_msg: str) -> None:
        if condition is not True:
            truth = self._truth(condition)
            self._out.finish(f"torch.runtime.assert {truth.name}, {syntax.quote(assert_msg)}")

    def _if(
        self, node: Node, condition: Any, *branches: Callable[[], Sequence[Any]]
    ) -> list[Value]:
        out = self._out
        truth = self._truth(condition)
        results = [out.fresh(syntax.type_of(x)) for x in pytree.tree_leaves(example(node))]
        openings = (
            f"{assigning(results)}torch.prim.If {truth.name} -> ({types(results)}) {{",
            "} else {",
        )
        for opening, branch in zip(openings, branches, strict=True):
            out.write(opening)
            with out.region():
                yielded = [out.convert(x, r.type) for x, r in zip(branch(), results, strict=True)]
                out.finish(f"torch.prim.If.yield {typed(yielded)}")
        out.finish("}")
        return results

    def _select(self, node: Node, condition: Any, chosen: Any, other: Any) -> Value:
        return self._if(node, condition, lambda: [chosen], lambda: [other])[0]

    def _cond(
        self, node: Node, condition: Any, chosen: Graph, other: Graph, operands: Sequence[Any]
    ) -> list[Value]:
        branches = (functools.partial(self._region, graph, operands) for graph in (chosen, other))
        return self._if(node, condition, *branches)

    def _loop(
        self,
        node: Node,
        limit: Any,
        enters: Any,
        initial: Sequence[Any],
        trip: Callable[[Value, list[Value]], tuple[Any, Sequence[Any]]],
    ) -> list[Value]:
        """`trip` takes the counter and what is carried. It gives whether to go on, and how."""
        out = self._out
        results = [out.fresh(syntax.type_of(x)) for x in example(node)]

        def carry(values: Sequence[Any]) -> list[Value]:
            return [out.convert(x, r.type) for x, r in zip(values, results, strict=True)]

        out.location = self._locations.of(node.stack_trace, module_name(node))
        bounds = names([out.value(limit), self._truth(enters)])
        out.write(f"{assigning(results)}torch.prim.Loop {bounds}, init({names(carry(initial))}) {{")
        counter, carried = out.fresh(INT), [out.fresh(result.type) for result in results]
        out.write(f"^bb0({', '.join(f'{x.name}: {x.type}' for x in [counter, *carried])}):")
        with out.region():
            goes_on, state = trip(counter, carried)
            truth = self._truth(goes_on)
            out.finish(f"torch.prim.Loop.condition {truth.name}, iter({typed(carry(state))})")
        out.finish(f"}} : ({INT}, {BOOL}, {types(results)}) -> ({types(results)})")
        return results

    def _while_loop(
        self, node: Node, test: Graph, body: Graph, initial: Sequence[Any], extra: Sequence[Any]
    ) -> list[Value]:
        def trip(_counter: Value, carried: list[Value]) -> tuple[Value, list[Value]]:
            state = self._region(body, [*carried, *extra])
            return self._region(test, [*state, *extra])[0], state

        enters = self._region(test, [*initial, *extra])[0]
        return self._loop(node, _INT64_MAX, enters, initial, trip)

    def _stacking_loop(
        self,
        node: Node,
        body: Graph,
        initial: Sequence[Any],
        sequences: Sequence[Value],
        extra: Sequence[Any],
        stacks: Sequence[Value],
    ) -> list[Value]:
        count = len(initial)
        row_types = [syntax.type_of(example(x)) for x in placeholders(body)[count:]]

        def trip(counter: Value, carried: list[Value]) -> tuple[bool, list[Value]]:
            pairs = zip(sequences, row_types, strict=False)
            rows = [self._call(aten.select.int, type_, x, 0, counter) for x, type_ in pairs]
            given = self._region(body, [*carried[:count], *rows, *extra])
            filled = [
                self._call(aten.select_scatter.default, stack.type, stack, row, 0, counter)
                for stack, row in zip(carried[count:], given[count:], strict=True)
            ]
            return True, [*given[:count], *filled]

        return self._loop(node, self._size(sequences[0], 0), True, [*initial, *stacks], trip)


def _module_header() -> str:
    """A few of eager's answers differ by release, and IR that names none has the oldest one's."""
    major, minor = map(int, torch.__version__.split(".")[:2])
    if (major, minor) == (2, 13):
        return "module {"
    return f"module attributes {{tallow.pytorch = array<i64: {major}, {minor}>}} {{"
