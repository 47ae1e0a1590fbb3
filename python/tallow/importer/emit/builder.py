"""Builds ops of the torch dialect as text, with their constants, lists and locations."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tallow._bindings.compiler import registered_ops
from tallow.errors import CompileError
from tallow.importer.analysis.diagnostics import user_frames
from tallow.importer.emit import syntax
from tallow.importer.emit.scalars import WIDENINGS
from tallow.importer.emit.syntax import BOOL, FLOAT, INT, NONE

_MAX_CALLS = 100  # each nests a location, and IR may nest only so deep


class Value(NamedTuple):
    name: str
    type: str


def names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def typed(values: Sequence[Value]) -> str:
    """As a terminator lists its operands."""
    return f"{names(values)} : {types(values)}" if values else ""


def assigning(values: Sequence[Value]) -> str:
    return f"{names(values)} = " if values else ""


class Builder:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = "loc(unknown)"  # of the ops to come
        self._numbers = itertools.count()
        self._indent = "    "
        self._constants: ChainMap[str, Value] = ChainMap()

    def fresh(self, type_: str) -> Value:
        return Value(f"%{next(self._numbers)}", type_)

    def write(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def finish(self, text: str) -> None:
        """Writes the last line of an op."""
        self.write(f"{text} {self.location}")

    def define(self, text: str, type_: str) -> Value:
        value = self.fresh(type_)
        self.finish(f"{value.name} = {text}")
        return value

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        outer = self._indent, self._constants, self.location
        self._indent += "  "
        self._constants = self._constants.new_child()
        yield
        self._indent, self._constants, self.location = outer

    def op(
        self, name: str, operands: Sequence[Value], result_types: Sequence[str], attrs: str = ""
    ) -> list[Value]:
        results = [self.fresh(type_) for type_ in result_types]
        if name in registered_ops() and operands and results:
            text = f"torch.{name} {names(operands)}{attrs} : {types(operands)} -> {types(results)}"
        else:
            generic = syntax.quote(f"torch.{name}")
            text = f"torch.operator {generic}({names(operands)}){attrs}"
            text += f" : ({types(operands)}) -> ({types(results)})"
        self.finish(assigning(results) + text)
        return results

    def once(self, text: str, type_: str) -> Value:
        """Defines a value unless an enclosing region already has it."""
        if text not in self._constants:
            self._constants[text] = self.define(text, type_)
        return self._constants[text]

    def value(self, item: Any) -> Value:
        """A value itself, or the constant for a Python object."""
        match item:
            case Value():
                return item
            case None:
                return self.once("torch.constant.none", NONE)
            case bool():
                return self.once(f"torch.constant.bool {str(item).lower()}", BOOL)
            case int() if -(2**63) <= item < 2**63:
                return self.once(f"torch.constant.int {item}", INT)
            case int() | float():
                return self.once(f"torch.constant.float {syntax.float_literal(item)}", FLOAT)
            case str():
                return self.once(f"torch.constant.str {syntax.quote(item)}", "!torch.str")
            case torch.device():
                return self.once(
                    f"torch.constant.device {syntax.quote(str(item))}", "!torch.Device"
                )
            case torch.dtype() | torch.layout() | torch.memory_format() if item in syntax.CODES:
                return self.value(syntax.CODES[item])
        raise CompileError(f"the argument {item!r} is not supported")

    def convert(self, item: Any, wanted: str) -> Value:
        """Widens a number, or changes how much a tensor's type says about its sizes."""
        python_type = {BOOL: bool, INT: int, FLOAT: float}.get(wanted)
        if python_type and isinstance(item, int):
            return self.value(python_type(item))
        value = self.value(item)
        if (value.type, wanted) in WIDENINGS:
            return self.op(WIDENINGS[value.type, wanted], [value], [wanted])[0]
        if value.type != wanted and "vtensor" in wanted:
            cast = f"torch.tensor_static_info_cast {value.name} : {value.type} to {wanted}"
            return self.define(cast, wanted)
        return value

    def operand(self, item: Any, parameter: Any, length: int | None = None) -> Value:
        """An argument as the type of a schema's parameter wants it."""
        if item is None:
            return self.value(None)
        if isinstance(parameter, torch.OptionalType):
            parameter = parameter.getElementType()
        if not isinstance(parameter, torch.ListType):
            wanted = {"BoolType": BOOL, "IntType": INT, "FloatType": FLOAT}.get(parameter.kind())
            return self.convert(item, wanted) if wanted else self.value(item)
        if isinstance(item, Value) or not isinstance(item, Sequence):
            item = [item] * (length or 1)
        element = parameter.getElementType()
        values = [self.operand(x, element) for x in item]
        spelling = str(element).replace("Optional[Tensor]", "optional<Tensor>")
        list_type = f"!torch.list<{spelling.replace('Tensor', 'vtensor')}>"
        text = f"torch.prim.ListConstruct {names(values)} : ({types(values)}) -> {list_type}"
        return self.once(text, list_type)


class Locations:
    """The location aliases of one module."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._by_trace: dict[str | None, str] = {}

    def of(self, stack_trace: str | None, module: str) -> str:
        """The innermost line outside PyTorch and the calls that led to it, in the module's name."""
        if stack_trace not in self._by_trace:
            location = None
            for file, line in user_frames(stack_trace)[-_MAX_CALLS:]:
                callee = self._alias(f"{syntax.quote(file)}:{line}:0")
                location = self._alias(f"callsite({callee} at {location})") if location else callee
            self._by_trace[stack_trace] = location or "unknown"
        lines = self._by_trace[stack_trace]
        return f"loc({self._alias(f'{syntax.quote(module)}({lines})') if module else lines})"

    def _alias(self, location: str) -> str:
        return self._aliases.setdefault(location, f"#loc{len(self._aliases)}")

    def definitions(self) -> list[str]:
        return [f"{alias} = loc({location})" for location, alias in self._aliases.items()]
