"""Tells the user's code from that of libraries, and finds the names that it uses."""

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

_LIBRARIES = ("torch", "numpy", "tallow")
_OUTSIDE = ("time", "datetime", "secrets", "uuid")
_GLOBAL_OPS = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")


def package_of(value: Any) -> str:
    return str(getattr(value, "__module__", None) or "__main__").partition(".")[0]


def is_library(value: Any) -> bool:
    """Whether a class or a function is Python's own or PyTorch's, apart from its layers."""
    package = package_of(value)
    is_layer = str(getattr(value, "__module__", "")).startswith(("torch.nn.", "torch.ao."))
    return package in sys.stdlib_module_names or (package in _LIBRARIES and not is_layer)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_own_module(module: types.ModuleType) -> bool:
    file, package = vars(module).get("__file__"), module.__name__.partition(".")[0]
    is_known = package in sys.stdlib_module_names or package in _LIBRARIES
    return bool(file) and not is_installed(str(file)) and not is_known


def is_outside(value: Any) -> bool:
    """Whether it is a module, or a function of one, that reads the clock or draws secrets."""
    if isinstance(value, types.ModuleType):
        return value.__name__ in _OUTSIDE
    return (
        isinstance(value, types.BuiltinFunctionType | types.FunctionType | type)
        and package_of(value) in _OUTSIDE
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


@functools.lru_cache(maxsize=4096)
def global_names(code: types.CodeType) -> list[str]:
    steps = (step for part in _codes(code) for step in dis.get_instructions(part))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in _GLOBAL_OPS))


def names_in(code: types.CodeType) -> set[str]:
    """Those of globals and of attributes alike."""
    return {name for part in _codes(code) for name in part.co_names}
