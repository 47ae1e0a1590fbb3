"""Generated code brings the functions that libgcc, or a recent glibc, would have to supply."""

import ctypes
import itertools
import operator
import platform
import re
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tallow._bindings.compiler import Cpu, Program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")

BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
FUNCTIONS = [
    ("fpext", "f16", "f32"),
    *(("fptrunc", wide, narrow) for wide in ("f32", "f64") for narrow in ("f16", "bf16")),
    *((op, kind, kind) for op in ("intr.roundeven", "intr.exp") for kind in ("f32", "f64")),
]


def source(op, given, result):
    """It takes and gives bits."""
    applied = f"{op} %x : {given} to" if given != result else f"{op}(%x) : ({given}) ->"
    return f"""llvm.func @{op}.{given}.{result}(%bits: i{BITS[given]}) -> i{BITS[result]} {{
      %x = llvm.bitcast %bits : i{BITS[given]} to {given}
      %y = llvm.{applied} {result}
      %z = llvm.bitcast %y : {result} to i{BITS[result]}
      llvm.return %z : i{BITS[result]}
    }}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("builtins") / "code.so"
    text = "\n".join(source(*function) for function in FUNCTIONS)
    Program(text.encode()).write_shared_object(path, Cpu("generic"))
    assert list(path.parent.iterdir()) == [path]
    return path


def apply(library, op, given, result, values):
    function = ctypes.CDLL(library)[f"{op}.{given}.{result}"]
    function.argtypes = [ctypes.c_uint64]
    function.restype = getattr(ctypes, f"c_uint{BITS[result]}")
    bits = values.view(f"u{values.itemsize}").tolist()
    return np.array(list(map(function, bits)), f"u{BITS[result] // 8}")


def numbers(bits, kind):
    with np.errstate(invalid="ignore"):
        wide = bits.view("f2") if kind == "f16" else (bits.astype("u4") << 16).view("f4")
        return wide.astype("f8")


def test_it_needs_only_libm_and_no_version_of_that(library):
    listing = subprocess.check_output(
        ["readelf", "-W", "--dynamic", "--dyn-syms", library]
    ).decode()
    assert re.findall(r"NEEDED.*\[(.*)\]", listing) == ["libm.so.6"]
    assert sorted(re.findall(r"UND (\S+)", listing)) == ["exp", "expf", "rint", "rintf"]


def test_every_half_widens_exactly(library):
    halves = np.arange(2**16, dtype="u2")
    wide = apply(library, "fpext", "f16", "f32", halves).view("f4")
    assert_array_equal(wide, numbers(halves, "f16"))
    assert_array_equal(np.signbit(wide), halves >= 2**15)


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
@pytest.mark.parametrize(("wide", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_narrowing_rounds_once_with_ties_to_even(library, wide, dtype, narrow):
    """Around the midpoint of each two neighbours, up to the one above which comes infinity."""
    infinity = 0x7C00 if narrow == "f16" else 0x7F80
    bits = np.arange(infinity, dtype="u2")
    lows = numbers(bits, narrow)
    steps = np.diff(lows)
    ties = (lows + np.append(steps, steps[-1]) / 2).astype(dtype)
    cases = [
        (lows.astype(dtype), bits),
        (np.nextafter(ties, dtype(0)), bits),
        (-ties, (bits + bits % 2) | 0x8000),
        (np.nextafter(ties, dtype(np.inf)), bits + 1),
        (np.array([np.finfo(dtype).max, np.inf], dtype), infinity),
    ]
    for values, expected in cases:
        assert_array_equal(apply(library, "fptrunc", wide, narrow, values), expected)
    nan = (np.array([np.inf], dtype).view(f"u{BITS[wide] // 8}") + 1).view(dtype)
    assert np.isnan(numbers(apply(library, "fptrunc", wide, narrow, nan), narrow))


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_rounding_to_even(library, kind, dtype):
    x = np.array([-2.5, -0.5, 0.5, 1.5, 2.5, 2.6, 1e30, np.nan], dtype)
    assert_array_equal(apply(library, "intr.roundeven", kind, kind, x).view(dtype), np.rint(x))


@pytest.mark.parametrize(("op", "expected"), [("udiv", operator.floordiv), ("urem", operator.mod)])
def test_division_of_128_bits(op, expected, tmp_path):
    text = f"""llvm.func @f(%x: !llvm.ptr, %y: !llvm.ptr) {{
      %a = llvm.load %x {{alignment = 1}} : !llvm.ptr -> i128
      %b = llvm.load %y {{alignment = 1}} : !llvm.ptr -> i128
      %c = llvm.{op} %a, %b : i128
      llvm.store %c, %x {{alignment = 1}} : i128, !llvm.ptr
      llvm.return
    }}"""
    Program(text.encode()).write_shared_object(tmp_path / "code.so", Cpu("generic"))
    function = ctypes.CDLL(tmp_path / "code.so").f
    for x, y in itertools.product([1, 7, 2**63 - 1, 2**64 + 5, 2**128 - 1], repeat=2):
        first, second = (ctypes.create_string_buffer(n.to_bytes(16, "little"), 16) for n in (x, y))
        function(first, second)
        assert int.from_bytes(first.raw, "little") == expected(x, y)
