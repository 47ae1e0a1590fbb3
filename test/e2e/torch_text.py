"""Writes small programs in the torch dialect, and runs the same programs in eager PyTorch."""

import dataclasses
import itertools
import operator
import struct

import torch

import tallow
from tallow.testing import difference

ELEMENTS = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int32: "si32",
    torch.int64: "si64",
    torch.bool: "i1",
    torch.complex64: "complex<f32>",
}
DTYPE_CODES = {torch.int32: 3, torch.int64: 4, torch.float32: 6, torch.float64: 7}
NUMBERS = {bool: "!torch.bool", int: "!torch.int", float: "!torch.float"}
LIST_OPS = {  # which Python cannot call through `torch.ops`
    "slice.t": lambda items, *bounds: items[slice(*bounds)],
    "mul.left_t": operator.mul,
    "__getitem__.t": operator.getitem,
    "len.t": len,
}


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    type: str


def vtensor(x, dynamic=False):
    sizes = ",".join("?" if dynamic else str(size) for size in x.shape)
    return f"!torch.vtensor<[{sizes}],{ELEMENTS[x.dtype]}>"


def find_op(name):
    stem, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, stem), overload or "default")


class Eager:
    """A program is a function of one of these, or of a Writer, and of its arguments."""

    def call(self, name, *args):
        if name in LIST_OPS:
            return LIST_OPS[name](*args)
        op = find_op(name)
        pairs = zip(op._schema.arguments, args, strict=False)
        named = {argument.name: x for argument, x in pairs if argument.kwarg_only}
        return op(*args[: len(args) - len(named)], **named)

    def unpack(self, pieces, count):
        assert len(pieces) == count
        return list(pieces)

    def element(self, pieces, index):
        return pieces[index]

    def branch(self, condition, then, otherwise):
        return then() if condition else otherwise()

    def loop(self, trips, body, carried=()):
        for i in range(trips):
            carried = body(i, *carried)
        return list(carried)


class Writer:
    """Tensors have the type `tensor`, which by default knows no sizes and no dtype."""

    def __init__(self, tensor="!torch.tensor"):
        self.tensor, self.lines = tensor, []
        self._names = (f"%v{i}" for i in itertools.count())

    def emit(self, text, *types):
        values = [Value(next(self._names), kind) for kind in types]
        self.lines.append(f"{names(values)} = {text}" if values else text)
        return values

    def value(self, x):
        if isinstance(x, Value):
            return x
        if isinstance(x, list):
            items = [self.value(item) for item in x]
            kinds = {item.type.removeprefix("!torch.") for item in items} or {"int"}
            kind = kinds.pop() if len(kinds) == 1 else "optional<tensor>"
            kind = f"!torch.list<{kind}>"
            return self.emit(
                f"torch.prim.ListConstruct {names(items)} : ({types(items)}) -> {kind}", kind
            )[0]
        x = DTYPE_CODES.get(x, 0) if isinstance(x, torch.dtype | torch.memory_format) else x
        if isinstance(x, float):
            text = f"float 0x{struct.pack('>d', x).hex().upper()}"
        elif isinstance(x, str):
            text = f'str "{x}"'
        else:
            text = "none" if x is None else f"{type(x).__name__} {str(x).lower()}"
        return self.emit(f"torch.constant.{text}", f"!torch.{text.split()[0]}")[0]

    def call(self, name, *args):
        """Arguments that are left out get their defaults."""
        schema = find_op(name)._schema
        defaults = [argument.default_value for argument in schema.arguments[len(args) :]]
        operands = [self.value(x) for x in (*args, *defaults)]
        kinds = {"Tensor": self.tensor, "List[Tensor]": f"!torch.list<{self.tensor[7:]}>"}
        kinds |= {"t": "!torch.int", "List[t]": "!torch.list<int>"}
        results = [kinds.get(str(x.type), f"!torch.{x.type}") for x in schema.returns]
        text = f"torch.aten.{name} {names(operands)} : {types(operands)} -> {', '.join(results)}"
        values = self.emit(text, *results)
        return values[0] if len(values) == 1 else values

    def unpack(self, pieces, count):
        results = [self.tensor] * count
        return self.emit(
            f"torch.prim.ListUnpack {pieces.name} : {pieces.type} -> {', '.join(results)}", *results
        )

    def element(self, pieces, index):
        operands = pieces, self.value(index)
        text = f"torch.aten.__getitem__.t {names(operands)} : {types(operands)} -> {self.tensor}"
        return self.emit(text, self.tensor)[0]

    def _region(self, body, *arguments):
        outer, self.lines = self.lines, []
        yielded = list(body(*arguments))
        inner, self.lines = self.lines, outer
        return "\n".join(inner), f"{names(yielded)} : {types(yielded)}" if yielded else "", yielded

    def branch(self, condition, then, otherwise):
        first, yields, values = self._region(then)
        second, other_yields, _ = self._region(otherwise)
        return self.emit(
            f"torch.prim.If {condition.name} -> ({types(values)}) {{\n{first}\n"
            f"torch.prim.If.yield {yields}\n}} else {{\n{second}\n"
            f"torch.prim.If.yield {other_yields}\n}}",
            *(value.type for value in values),
        )

    def loop(self, trips, body, carried=()):
        true = self.value(True)
        arguments = [Value(next(self._names), x.type) for x in (trips, *carried)]
        inner, yields, _ = self._region(body, *arguments)
        return self.emit(
            f"torch.prim.Loop {trips.name}, {true.name}, init({names(carried)}) {{\n"
            f"^bb0({declare(arguments)}):\n{inner}\n"
            f"torch.prim.Loop.condition {true.name}, iter({yields})\n"
            f"}} : ({types([trips, true, *carried])}) -> ({types(carried)})",
            *(value.type for value in carried),
        )

    def cast(self, x, kind):
        return self.emit(f"torch.tensor_static_info_cast {x.name} : {x.type} to {kind}", kind)[0]

    def enter(self, x):
        """Gives a copy of a tensor argument, of the type that all tensors have."""
        if not x.type.startswith("!torch.vtensor"):
            return x
        if self.tensor == "!torch.vtensor":
            return x
        x = self.cast(x, "!torch.vtensor")
        return self.emit(f"torch.copy.to_tensor {x.name} : {self.tensor}", self.tensor)[0]


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(value.type for value in values)


def declare(values):
    return ", ".join(f"{value.name}: {value.type}" for value in values)


def write(program, *args, dynamic=False, tensor="!torch.tensor"):
    """The text of a function that copies its tensors, and returns the list that `program` does."""
    writer = Writer(tensor)
    kinds = [NUMBERS.get(type(x)) or vtensor(x, dynamic) for x in args]
    arguments = [Value(f"%arg{i}", kind) for i, kind in enumerate(kinds)]
    results = list(program(writer, *map(writer.enter, arguments)))
    header = f"func.func @main({declare(arguments)}) -> ({types(results)}) {{"
    return "\n".join([header, *writer.lines, f"return {names(results)} : {types(results)}", "}"])


def run_eagerly(program, *args):
    return list(program(Eager(), *(x.clone() if torch.is_tensor(x) else x for x in args)))


def check_text(program, *args, also=(), passes=None, **options):
    """Compiles for `args`, after `passes` if there are any, and compares on them and on `also`."""
    text = write(program, *args, **options)
    if passes:
        text = tallow.run_pipeline(text, f"builtin.module({passes})")
    compiled = tallow.compile_mlir(text)
    for arguments in (args, *also):
        actual = compiled(*arguments)
        actual = list(actual) if isinstance(actual, tuple) else [actual]
        fault = difference(actual, run_eagerly(program, *arguments))
        assert fault is None, f"{fault}, in\n{text}"
    return text
