"""The ops of the torch dialect that stand for Python's arithmetic on symbolic numbers."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import torch

from tallow.importer.analysis.nodes import aten
from tallow.importer.emit.syntax import BOOL, FLOAT, INT


@dataclass(frozen=True)
class ScalarOp:
    """The op for each type of operands, narrowest first. None means that nothing is to be done."""

    overloads: dict[str, str | None]
    result: str | None = None  # else the type of the operands


def _numeric(name: str, result: str | None = None) -> ScalarOp:
    return ScalarOp({INT: f"aten.{name}.int", FLOAT: f"aten.{name}.float"}, result)


_ARITHMETIC: dict[Any, ScalarOp] = {
    operator.add: _numeric("add"),
    operator.sub: _numeric("sub"),
    operator.mul: _numeric("mul"),
    operator.neg: _numeric("neg"),
    operator.pow: ScalarOp({INT: "aten.pow.int_to_int", FLOAT: "aten.pow.float"}),
    operator.eq: _numeric("eq", BOOL),
    operator.ne: _numeric("ne", BOOL),
    operator.lt: _numeric("lt", BOOL),
    operator.le: _numeric("le", BOOL),
    operator.gt: _numeric("gt", BOOL),
    operator.ge: _numeric("ge", BOOL),
    operator.floordiv: _numeric("floordiv"),
    operator.mod: _numeric("remainder"),
    operator.truediv: ScalarOp({FLOAT: "aten.div.float"}),
    operator.abs: ScalarOp({INT: "prim.abs.int", FLOAT: "prim.abs.float"}),
    operator.pos: ScalarOp({INT: None, FLOAT: None}),
    operator.and_: ScalarOp({BOOL: "aten.__and__.bool", INT: "aten.__and__.int"}),
    operator.or_: ScalarOp({BOOL: "aten.__or__.bool", INT: "aten.__or__.int"}),
    torch.sym_not: ScalarOp({BOOL: "aten.__not__"}),
    torch.sym_max: ScalarOp({INT: "prim.max.int", FLOAT: "prim.max.float"}),
    torch.sym_min: ScalarOp({INT: "prim.min.int", FLOAT: "prim.min.float"}),
    torch.sym_float: ScalarOp({FLOAT: None}),
    torch.sym_int: ScalarOp({INT: None, FLOAT: "aten.Int.float"}, INT),
    math.trunc: ScalarOp({INT: None, FLOAT: "aten.Int.float"}, INT),
    math.floor: ScalarOp({INT: None, FLOAT: "aten.floor.float"}, INT),
    math.ceil: ScalarOp({INT: None, FLOAT: "aten.ceil.float"}, INT),
    torch.sym_sqrt: ScalarOp({FLOAT: "aten.sqrt.float"}),
}

WIDENINGS = {
    (BOOL, INT): "aten.Int.bool",
    (BOOL, FLOAT): "aten.Float.Scalar",
    (INT, FLOAT): "aten.Float.Scalar",
}

# These have forms of their own in the printer, or are gone before it runs.
SCALAR_OPS = {
    *_ARITHMETIC,
    round,
    torch.sym_ite,
    torch.sym_sum,
    aten.sym_size.int,
    aten.sym_numel.default,
    aten.sym_stride.int,
    aten.sym_storage_offset.default,
    aten._assert_scalar.default,
}


def choose(function: Any, types: list[str]) -> tuple[str | None, str, str] | None:
    """The op, the type to which its operands widen, and the type of its result."""
    if function in _ARITHMETIC:
        row = _ARITHMETIC[function]
        for wanted, name in row.overloads.items():
            if all(given == wanted or (given, wanted) in WIDENINGS for given in types):
                return name, wanted, row.result or wanted
    return None
