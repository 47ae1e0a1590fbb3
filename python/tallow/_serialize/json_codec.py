"""The JSON codec for Python constants, pytree specs and sympy expressions.

Nothing is pickled or evaluated. A class is stored by its name, and reading it imports its module.
"""

import collections
import enum
import functools
import importlib
from collections.abc import Callable
from typing import Any

import sympy
import torch

from tallow._torch import pytree
from tallow.errors import Error, ModuleError

_TORCH_CONSTANTS = torch.dtype, torch.layout, torch.memory_format

# By tag: the type, how a value is written, and how it is read. JSON's own numbers are too narrow.
_PLAIN: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, str, int),
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "device": (torch.device, str, torch.device),
}
_CONTAINERS = {"list": list, "tuple": tuple, "size": torch.Size}


def encode(value: Any) -> Any:
    """None, a bool or a string as it is, and anything else as a list that starts with a tag."""
    if value is None or type(value) in (bool, str):
        return value
    for tag, (kind, write, _) in _PLAIN.items():
        if type(value) is kind:
            return [tag, write(value)]
    for tag, kind in _CONTAINERS.items():
        if type(value) is kind:
            return [tag, *map(encode, value)]
    if type(value) is dict:
        return ["dict", *map(encode, value.items())]
    if isinstance(value, _TORCH_CONSTANTS):
        return ["named", *str(value).split(".")]
    if isinstance(value, enum.Enum):
        return ["member", encode(type(value)), value.name]
    if isinstance(value, pytree.TreeSpec):
        parts = [] if value.is_leaf() else [value.type, value.context, *value.children()]
        return ["nesting", *map(encode, parts)]
    if isinstance(value, sympy.Basic):
        return _encode_expression(value)
    if pytree.is_namedtuple_class(value):
        return ["namedtuple", value.__module__, value.__qualname__, *value._fields]
    if isinstance(value, type) or value is collections.namedtuple:
        return ["named", value.__module__, value.__qualname__]
    raise Error(f"cannot save a model whose arguments or outputs hold a {type(value).__name__}")


def _encode_expression(expr: sympy.Basic) -> Any:
    if expr.is_Symbol:
        return ["symbol", expr.name, bool(expr.is_integer)]
    if expr.is_Rational or expr.is_Float:
        number = sympy.Rational(expr)
        return ["number", str(number.p), str(number.q)]
    return ["apply", encode(expr.func), *map(encode, expr.args)]


def _named(module: str, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ModuleError(f"the model needs {module}.{name}, which cannot be imported") from error


def _namedtuple(module: str, name: str, *fields: str) -> Any:
    """The class itself if it can be found, and otherwise one just like it."""
    try:
        found = _named(module, name)
    except ModuleError:
        found = None
    if getattr(found, "_fields", None) == fields:
        return found
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


def _nesting(*parts: Any) -> pytree.TreeSpec:
    if not parts:
        return pytree.tree_structure(0)
    kind, context, *children = map(decode, parts)
    if kind not in pytree.SUPPORTED_NODES:
        raise ModuleError(f"the model needs {kind} to be registered with PyTorch's pytree")
    return pytree.TreeSpec(kind, context, children)


def _apply(head: Any, *arguments: Any) -> sympy.Basic:
    function = decode(head)
    if not issubclass(function, sympy.Basic):
        raise TypeError(f"{function} is not one of sympy's functions")
    return function(*(sympy.sympify(decode(argument), strict=True) for argument in arguments))


_READERS: dict[str, Any] = {
    "dict": lambda *items: dict(map(decode, items)),
    "named": _named,
    "member": lambda kind, name: decode(kind)[name],
    "nesting": _nesting,
    "namedtuple": _namedtuple,
    "symbol": lambda name, is_integer: sympy.Symbol(name, integer=is_integer or None),
    "number": lambda numerator, denominator: sympy.Rational(int(numerator), int(denominator)),
    "apply": _apply,
}


def decode(encoded: Any) -> Any:
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    if tag in _PLAIN:
        return _PLAIN[tag][2](*parts)
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](map(decode, parts))
    return _READERS[tag](*parts)
