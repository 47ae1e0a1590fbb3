// Scalar ops on constants fold to Python's answer.
// RUN: tallow-opt %s --canonicalize | FileCheck %s

!i = !torch.int
!f = !torch.float
!b = !torch.bool

// CHECK-LABEL: @arithmetic
// CHECK: return %int-5, %int-9, %int-14, %int7, %int2, %float-3.500000e00
func.func @arithmetic() -> (!i, !i, !i, !i, !i, !f) {
  %x = torch.constant.int -7
  %y = torch.constant.int 2
  %0 = torch.aten.add.int %x, %y : !i, !i -> !i
  %1 = torch.aten.sub.int %x, %y : !i, !i -> !i
  %2 = torch.aten.mul.int %x, %y : !i, !i -> !i
  %3 = torch.aten.neg.int %x : !i -> !i
  %4 = torch.prim.max.int %x, %y : !i, !i -> !i
  %5 = torch.aten.div.int %x, %y : !i, !i -> !f
  return %0, %1, %2, %3, %4, %5 : !i, !i, !i, !i, !i, !f
}

// CHECK-LABEL: @division_rounds_down
// CHECK: return %int-4, %int1, %int-1, %int-5
func.func @division_rounds_down() -> (!i, !i, !i, !i) {
  %x = torch.constant.int -7
  %y = torch.constant.int 2
  %0 = torch.aten.floordiv.int %x, %y : !i, !i -> !i
  %1 = torch.aten.remainder.int %x, %y : !i, !i -> !i
  %2 = torch.aten.floordiv.int %y, %x : !i, !i -> !i
  %3 = torch.aten.remainder.int %y, %x : !i, !i -> !i
  return %0, %1, %2, %3 : !i, !i, !i, !i
}

// CHECK-LABEL: @errors_wait_for_run_time
// CHECK: torch.aten.floordiv.int
// CHECK: torch.aten.floordiv.int
// CHECK: torch.aten.Int.float
func.func @errors_wait_for_run_time() -> (!i, !i, !i) {
  %least = torch.constant.int -9223372036854775808
  %zero = torch.constant.int 0
  %minus_one = torch.constant.int -1
  %huge = torch.constant.float 1.0e30
  %0 = torch.aten.floordiv.int %least, %zero : !i, !i -> !i
  %1 = torch.aten.floordiv.int %least, %minus_one : !i, !i -> !i
  %2 = torch.aten.Int.float %huge : !f -> !i
  return %0, %1, %2 : !i, !i, !i
}

// CHECK-LABEL: @conversions
// CHECK: return %int-1, %int-2, %float-2.000000e00, %true, %float3.000000e00
func.func @conversions() -> (!i, !i, !f, !b, !f) {
  %x = torch.constant.float -1.5
  %0 = torch.aten.Int.float %x : !f -> !i
  %1 = torch.aten.floor.float %x : !f -> !i
  %2 = torch.aten.Float.int %1 : !i -> !f
  %3 = torch.aten.Bool.float %x : !f -> !b
  %4 = torch.aten.mul.int_float %1, %x : !i, !f -> !f
  return %0, %1, %2, %3, %4 : !i, !i, !f, !b, !f
}

// The two are the same double.
// CHECK-LABEL: @large_ints_compare_exactly
// CHECK: return %true, %false, %false
func.func @large_ints_compare_exactly() -> (!b, !b, !b) {
  %x = torch.constant.int 9007199254740992
  %y = torch.constant.int 9007199254740993
  %0 = torch.aten.lt.int %x, %y : !i, !i -> !b
  %1 = torch.aten.eq.int %x, %y : !i, !i -> !b
  %2 = torch.aten.__not__ %0 : !b -> !b
  return %0, %1, %2 : !b, !b, !b
}

// CHECK-LABEL: @nan_is_unordered
// CHECK: return %false, %true, %false
func.func @nan_is_unordered() -> (!b, !b, !b) {
  %nan = torch.constant.float 0x7FF8000000000000
  %0 = torch.aten.eq.float %nan, %nan : !f, !f -> !b
  %1 = torch.aten.ne.float %nan, %nan : !f, !f -> !b
  %2 = torch.aten.ge.float %nan, %nan : !f, !f -> !b
  return %0, %1, %2 : !b, !b, !b
}
