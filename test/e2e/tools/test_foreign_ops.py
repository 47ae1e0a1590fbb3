"""The ops that other stacks emit beside linalg give PyTorch's answers."""

import functools
import math

import pytest
import torch
from torch.nn import functional as F

import tallow
from harness import assert_agrees

UPSTREAM = """
!X = tensor<?x4x5xf32>
func.func @main(%x: !X, %i: tensor<3x2xi32>) -> (!X, !X, tensor<3x4xf32>, tensor<3x1x4x1xf32>, !X) {
  %0 = linalg.softmax dimension(2) ins(%x : !X) outs(%x : !X) -> !X
  %1 = linalg.softmax dimension(0) ins(%x : !X) outs(%x : !X) -> !X
  %2 = tensor.gather %x[%i] gather_dims([0, 2]) : (!X, tensor<3x2xi32>) -> tensor<3x4xf32>
  %3 = tensor.gather %0[%i] gather_dims([0, 2]) : (!X, tensor<3x2xi32>) -> tensor<3x1x4x1xf32>
  %4 = tensor.scatter %2 into %1[%i] scatter_dims([0, 2]) unique
      : (tensor<3x4xf32>, !X, tensor<3x2xi32>) -> !X
  return %0, %1, %2, %3, %4 : !X, !X, tensor<3x4xf32>, tensor<3x1x4x1xf32>, !X
}
"""


@pytest.mark.every_target
def test_softmax_gather_and_scatter(each_target):
    def expected(x, i):
        at = i[:, 0].long(), slice(None), i[:, 1].long()
        scattered = x.softmax(0)
        scattered[at] = x[at]
        return x.softmax(2), x.softmax(0), x[at], x.softmax(2)[at][:, None, :, None], scattered

    compiled = tallow.compile_mlir(UPSTREAM)
    x, i = torch.randn(3, 4, 5), torch.tensor([[2, 0], [0, 4], [1, 1]], dtype=torch.int32)
    assert_agrees(compiled, expected, x, i)
    with pytest.raises(tallow.ExecutionError, match="out of range"):
        compiled(x[:2], i)


SCANS = """
!X = tensor<3x?xf32>
!A = tensor<3xf32>
func.func @main(%x: !X, %a: !A) -> (!X, !X, !A, !X) {
  %0:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : !X) outs(%x, %a : !X, !A) {
  ^bb0(%sum: f32, %term: f32):
    %r = arith.addf %sum, %term : f32
    tm_tensor.yield %r : f32
  } -> !X, !A
  %1:2 = tm_tensor.scan dimension(1) inclusive(false) ins(%x : !X) outs(%x, %a : !X, !A) {
  ^bb0(%sum: f32, %term: f32):
    %r = arith.subf %sum, %term : f32
    tm_tensor.yield %r : f32
  } -> !X, !A
  %2:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : !X) outs(%x, %a : !X, !A) {
  ^bb0(%sum: f32, %term: f32):
    %r = arith.subf %sum, %term : f32
    tm_tensor.yield %r : f32
  } -> !X, !A
  return %0#0, %1#0, %1#1, %2#0 : !X, !X, !A, !X
}
"""


@pytest.mark.every_target
def test_scans(each_target):
    def expected(x, a):
        exclusive = a[:, None] - (x.cumsum(1) - x)
        return x.cumsum(1), exclusive, exclusive[:, -1], 2 * x[:, :1] - x.cumsum(1)

    x, a = torch.randint(9, (3, 40)).float(), torch.tensor([1.0, 2, 3])
    assert_agrees(tallow.compile_mlir(SCANS), expected, x, a, exact=True)


SORTS = """
!X = tensor<?x3xf32>
!I = tensor<?x3xi64>
func.func @main(%x: !X, %i: !I) -> (!X, !I, !I, tensor<2x3xf32>, tensor<2x3xi32>) {
  %0:2 = tm_tensor.sort dimension(0) outs(%x, %i : !X, !I) {
  ^bb0(%a: f32, %b: f32, %c: i64, %d: i64):
    %r = arith.cmpf oge, %a, %b : f32
    tm_tensor.yield %r : i1
  } -> !X, !I
  %1:2 = tm_tensor.sort dimension(0) outs(%i, %x : !I, !X) {
  ^bb0(%a: i64, %b: i64, %c: f32, %d: f32):
    %r = arith.cmpf olt, %c, %d : f32
    tm_tensor.yield %r : i1
  } -> !I, !X
  %lowest = arith.constant dense<0xFF800000> : tensor<2x3xf32>
  %none = arith.constant dense<2147483647> : tensor<2x3xi32>
  %2:2 = tm_tensor.topk dimension(0) ins(%x : !X)
      outs(%lowest, %none : tensor<2x3xf32>, tensor<2x3xi32>) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.cmpf ogt, %a, %b : f32
    tm_tensor.yield %r : i1
  } -> tensor<2x3xf32>, tensor<2x3xi32>
  return %0#0, %0#1, %1#0, %2#0, %2#1 : !X, !I, !I, tensor<2x3xf32>, tensor<2x3xi32>
}
"""


@pytest.mark.every_target
def test_sorts_are_stable_and_take_nan_for_the_greatest(each_target):
    def expected(x, _):
        values, order = x.sort(dim=0, descending=True, stable=True)
        return values, order, x.argsort(dim=0, stable=True), values[:2], order[:2].int()

    compiled = tallow.compile_mlir(SORTS)
    for length in (2, 37):
        x = torch.randint(5, (length, 3)).float()
        x[1::7, 0], x[::5, 0], x[:, 2] = math.nan, math.inf, -math.inf
        places = torch.arange(length)[:, None].repeat(1, 3)
        assert_agrees(compiled, expected, x, places, exact=True)


SCATTER = """
!X = tensor<5x6x4xf32>
!U = tensor<?x2x4xf32>
func.func @main(%x: !X, %u: !U, %i: tensor<?x2xi32>) -> !X {
  %0 = tm_tensor.scatter {dimension_map = array<i64: 1, 0>} unique_indices(false)
      ins(%u, %i : !U, tensor<?x2xi32>) outs(%x : !X) {
  ^bb0(%update: f32, %old: f32):
    %r = arith.subf %old, %update : f32
    tm_tensor.yield %r : f32
  } -> !X
  return %0 : !X
}
"""


@pytest.mark.every_target
def test_a_scatter_of_windows_that_overlap(each_target):
    def expected(x, updates, indices):
        x = x.clone()
        for update, (column, row) in zip(updates, indices.tolist(), strict=True):
            x[row, column : column + 2] -= update
        return x

    compiled = tallow.compile_mlir(SCATTER)
    x, updates = torch.randn(5, 6, 4), torch.randn(3, 2, 4)
    indices = torch.tensor([[4, 1], [3, 1], [0, 4]], dtype=torch.int32)
    assert_agrees(compiled, expected, x, updates, indices)
    with pytest.raises(tallow.ExecutionError, match="out of range"):
        compiled(x, updates, indices + torch.tensor([1, 0], dtype=torch.int32))
    with pytest.raises(tallow.ExecutionError, match="shapes do not match"):
        compiled(x, updates, indices[:2])


def attention(element, mask, attributes):
    return f"""
!Q = tensor<2x?x16x{element}>
!M = tensor<1x?x?x{mask}>
func.func @main(%q: !Q, %k: !Q, %v: !Q, %m: !M) -> !Q {{
  %0 = tm_tensor.attention {attributes} ins(%q, %k, %v, %m : !Q, !Q, !Q, !M) outs(%q : !Q) -> !Q
  return %0 : !Q
}}
"""


@pytest.mark.every_target
@pytest.mark.parametrize(
    ("element", "mask_type", "scale"),
    [("f32", "i1", None), pytest.param("f16", "f16", 0.3, marks=pytest.mark.sweep)],
)
def test_attention_is_fused(each_target, element, mask_type, scale):
    dtype = {"f32": torch.float32, "f16": torch.float16}[element]
    q, k, v = (torch.randn(2, length, 16, dtype=dtype) for length in (40, 70, 70))
    mask = torch.rand(1, 40, 70) < 0.7
    mask[0, 3] = False
    if mask_type != "i1":
        mask = torch.where(mask, 0.5, -math.inf).to(dtype)
    text = attention(element, mask_type, f"{{scale = {scale} : f64}}" if scale else "")
    compiled = tallow.compile_mlir(text)
    expected = functools.partial(F.scaled_dot_product_attention, scale=scale)
    assert_agrees(compiled, expected, q, k, v, mask)
    kernels = "cpu" if each_target == "cpu" else "gpu"
    assert "@attention" in tallow.run_pipeline(text, f"tallow-{kernels}-kernels-pipeline")


GLOBALS = """
!T = tensor<2xf32>
ml_program.global private @step(dense<[1.0, 10.0]> : !T) : !T
ml_program.global private mutable @total(dense<0.0> : !T) : !T
ml_program.global private mutable @calls(7 : i64) : i64

func.func @add(%times: index) -> i64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  scf.for %i = %zero to %times step %one {
    %is_later = arith.cmpi sgt, %i, %zero : index
    scf.if %is_later {
      %step = ml_program.global_load_const @step : !T
      %old = ml_program.global_load @total : !T
      %new = arith.addf %old, %step : !T
      ml_program.global_store @total = %new : !T
    }
  }
  %calls = ml_program.global_load @calls : i64
  %next = arith.addi %calls, %calls : i64
  ml_program.global_store @calls = %next : i64
  return %calls : i64
}

ml_program.func @peek() -> !T {
  %total = ml_program.global_load @total : !T
  ml_program.return %total : !T
}
"""


@pytest.mark.every_target
def test_mutable_globals_are_state(each_target, tmp_path):
    add = tallow.compile_mlir(GLOBALS, function="add")
    assert [add(3), add(2)] == [7, 14]
    assert add.state["total"].tolist() == [3, 30]
    add.save(tmp_path / "saved")
    loaded = tallow.load(tmp_path / "saved")
    assert loaded.add(2) == 28
    assert loaded.peek().tolist() == [4, 40]
    add.state.reset()
    assert add(0) == 7
