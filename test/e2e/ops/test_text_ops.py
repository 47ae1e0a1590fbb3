"""Ops and forms that only IR from elsewhere has: Python numbers, queries, and loose broadcasts."""

import math
import operator
from pathlib import Path

import pytest
import torch

import tallow
from lowerings import sample
from tallow._bindings.compiler import lowered_ops

TYPES = {int: "!torch.int", float: "!torch.float", bool: "!torch.bool"}


def compile_ops(inputs, calls):
    """A function that gives the result of each (op, operand positions, result type)."""
    lines = []
    for n, (op, positions, result) in enumerate(calls):
        operands = ", ".join(f"%x{i}" for i in positions)
        types = ", ".join(inputs[i] for i in positions)
        lines.append(f"%{n} = torch.{op} {operands} : {types} -> {result}")
    results = ", ".join(result for *_, result in calls)
    return tallow.compile_mlir(f"""
        func.func @f({", ".join(f"%x{i}: {t}" for i, t in enumerate(inputs))}) -> ({results}) {{
          {" ".join(lines)}
          return {", ".join(f"%{n}" for n in range(len(calls)))} : {results}
        }}""")


def check_numbers(ops, *pairs):
    """`ops` maps an op's name to its Python function, which takes one argument or two."""

    def apply(function, pair):
        return function(*pair[: 2 if function in BINARY.values() else 1])

    calls = [
        (op, range(2 if f in BINARY.values() else 1), TYPES[type(apply(f, pairs[0]))])
        for op, f in ops.items()
    ]
    compiled = compile_ops([TYPES[type(x)] for x in pairs[0]], calls)
    for pair in pairs:
        expected = {op: float(apply(f, pair)) for op, f in ops.items()}
        assert dict(zip(ops, map(float, compiled(*pair)), strict=True)) == pytest.approx(expected)


BINARY = {
    f"aten.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")
} | {"aten.div": operator.truediv, "aten.remainder": operator.mod, "prim.min": min, "prim.max": max}
UNARY = {
    "aten.neg": operator.neg,
    "prim.abs": abs,
    "aten.floor": math.floor,
    "aten.ceil": math.ceil,
    "aten.exp": math.exp,
    "aten.Bool": bool,
}


def test_ints_behave_as_in_python(each_target):
    ops = {f"{op}.int": f for op, f in (BINARY | UNARY | {"aten.Float": float}).items()}
    check_numbers(ops, (7, 2), (-7, 2), (7, -2), (-6, -3), (0, 5), (4, 4), (5, -1))


def test_floats_behave_as_in_python(each_target):
    ops = {f"{op}.float": f for op, f in (BINARY | UNARY | {"aten.Int": int}).items()}
    check_numbers(ops, (7.5, 2.0), (-7.5, 2.0), (1.0, 0.1), (0.0, -3.0), (2.5, 2.5))


def test_dividing_a_number_by_zero_is_an_error(each_target):
    compiled = compile_ops([TYPES[int]] * 2, [("aten.floordiv.int", (0, 1), TYPES[int])])
    with pytest.raises(tallow.ExecutionError, match="divisor must not be zero"):
        compiled(1, 0)


MATRIX = "!torch.vtensor<[?,?],f32>"


def test_queries_read_run_time_sizes(each_target):
    ops = "aten.numel", "aten.len.Tensor", "aten.dim", "aten.sym_storage_offset"
    compiled = compile_ops([MATRIX], [(op, (0,), TYPES[int]) for op in ops])
    assert [int(n) for n in compiled(sample(3, 5))] == [15, 3, 2, 0]


def test_strides_and_offsets_are_those_of_the_view(each_target):
    compiled = tallow.compile_mlir(f"""
        func.func @f(%x: {MATRIX})
            -> (!torch.int, !torch.bool, !torch.int, !torch.bool, !torch.int) {{
          %zero = torch.constant.int 0
          %one = torch.constant.int 1
          %t = torch.aten.t %x : {MATRIX} -> {MATRIX}
          %row = torch.aten.select.int %x, %zero, %one
              : {MATRIX}, !torch.int, !torch.int -> !torch.vtensor
          %0 = torch.aten.sym_stride.int %x, %zero : {MATRIX}, !torch.int -> !torch.int
          %1 = torch.aten.sym_is_contiguous %x, %zero : {MATRIX}, !torch.int -> !torch.bool
          %2 = torch.aten.sym_stride.int %t, %zero : {MATRIX}, !torch.int -> !torch.int
          %3 = torch.aten.sym_is_contiguous %t, %zero : {MATRIX}, !torch.int -> !torch.bool
          %4 = torch.aten.sym_storage_offset %row : !torch.vtensor -> !torch.int
          return %0, %1, %2, %3, %4 : !torch.int, !torch.bool, !torch.int, !torch.bool, !torch.int
        }}""")
    for x in (sample(3, 5), sample(3, 1)):
        layouts = [answer for y in (x, x.t()) for answer in (y.stride(0), y.is_contiguous())]
        assert list(compiled(x)) == [*layouts, x[1].storage_offset()]


def test_an_out_argument_lends_its_dtype(each_target):
    wide = "!torch.vtensor<[0],f64>"
    call = "aten.atan2.out", (0, 0, 1), "!torch.vtensor<[?,?],f64>"
    x, out = sample(2, 3), torch.empty(0, dtype=torch.float64)
    actual = compile_ops([MATRIX, wide], [call])(x, out)
    torch.testing.assert_close(actual, torch.atan2(x, x, out=out), rtol=1e-6, atol=0)


def test_a_dynamic_size_of_one_broadcasts(each_target):
    compiled = compile_ops([MATRIX] * 2, [("aten.mul.Tensor", (0, 1), MATRIX)])
    for shapes in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 4), (1, 1)), ((1, 1), (0, 2))]:
        x, y = (sample(*shape) for shape in shapes)
        torch.testing.assert_close(compiled(x, y), x * y)
    with pytest.raises(tallow.ExecutionError, match="must be equal or 1"):
        compiled(sample(3, 4), sample(2, 4))


def test_mismatched_inner_sizes_are_an_error(each_target):
    compiled = compile_ops([MATRIX] * 2, [("aten.mm", (0, 1), MATRIX)])
    with pytest.raises(tallow.ExecutionError, match="inner sizes"):
        compiled(sample(3, 4), sample(5, 2))


def test_slice_bounds_may_be_known_only_at_run_time(each_target):
    compiled = tallow.compile_mlir(f"""
        func.func @f(%x: {MATRIX}, %start: !torch.int, %end: !torch.int, %step: !torch.int)
            -> {MATRIX} {{
          %dim = torch.constant.int -1
          %0 = torch.aten.slice.Tensor %x, %dim, %start, %end, %step
              : {MATRIX}, !torch.int, !torch.int, !torch.int, !torch.int -> {MATRIX}
          return %0 : {MATRIX}
        }}""")
    x = sample(2, 7)
    bounds = -(2**63), -9, -7, -2, 0, 3, 7, 2**63 - 1
    for start in bounds:
        for end in bounds:
            for step in (1, 3):
                assert torch.equal(compiled(x, start, end, step), x[:, start:end:step])
    with pytest.raises(tallow.ExecutionError, match="step must be positive"):
        compiled(x, 0, 1, 0)


def test_every_row_names_an_op_that_has_a_schema():
    table = (Path(__file__).parents[3] / "lib/Dialect/Torch/Schemas.inc").read_text()
    names = [name for name in lowered_ops() if name.startswith(("aten.", "prims."))]
    assert [name for name in names if f'"torch.{name}"' not in table] == []
