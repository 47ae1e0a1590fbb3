"""The table of ONNX ops.

A row is a function. It takes the node's inputs by position, with None for one that is left out, and
the node's attributes by keyword. So one that a row does not know is refused, and never ignored.
A row that gives None leaves the node to the function body by which ONNX defines its op.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tallow._onnx.trace.values import Value
from tallow.errors import CompileError

MICROSOFT, ML, TRAINING = "com.microsoft", "ai.onnx.ml", "ai.onnx.preview.training"

Row = TypeVar("Row", bound=Callable[..., Any])


@dataclass
class Subgraph:
    """The value of an attribute that is a graph. It sees the names around its node."""

    proto: Any
    run: Callable[[Mapping[str, Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.run({x.name: value for x, value in zip(self.proto.input, inputs, strict=True)})


class Translation:
    """A row with the keyword `outputs` is told the names of the node's outputs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        kinds = [x.kind for x in self._signature.parameters.values()]
        is_variadic = inspect.Parameter.VAR_POSITIONAL in kinds
        self._arity = None if is_variadic else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)

    def __call__(
        self, inputs: Sequence[Any], attributes: dict[str, Any], outputs: Sequence[str]
    ) -> Sequence[Any] | None:
        if "outputs" in self._signature.parameters:
            attributes = attributes | {"outputs": outputs}
        if all(x is None for x in inputs[self._arity :]):  # Tools name the inputs that they omit.
            inputs = inputs[: self._arity]
        try:
            self._signature.bind(*inputs, **attributes)
        except TypeError as error:
            raise CompileError(f"its inputs and attributes are not supported: {error}") from None
        results: Value | Sequence[Any] | None = self._function(*inputs, **attributes)
        return [results] if isinstance(results, Value) else results


_ROWS: dict[tuple[str, str], dict[int, Translation]] = {}


def op(names: str, since: int = 1, domain: str = "") -> Callable[[Row], Row]:
    """Makes a function the row of some ops, from an opset up to that of their next row."""

    def register(function: Row) -> Row:
        for name in names.split():
            _ROWS.setdefault((domain, name), {})[since] = Translation(function)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Translation | None:
    rows = _ROWS.get((domain, name), {})
    return rows.get(max((since for since in rows if since <= opset), default=0))


def option(name: str, given: Any, choices: Mapping[Any, Any]) -> Any:
    """The meaning of an attribute's value."""
    if given not in choices:
        raise CompileError(f"{name}={given!r} is not supported, but only {list(choices)}")
    return choices[given]


def refuse(**settings: object) -> None:
    """Each is an input or an attribute that is supported only if it is absent or false."""
    for name, given in settings.items():
        if given:
            raise CompileError(f"`{name}` is not supported")
