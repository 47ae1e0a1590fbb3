// RUN: tallow-opt %s --torch-decompose-complex-ops --verify-diagnostics | FileCheck %s

!t = !torch.vtensor<[2,3],f32>

// CHECK-LABEL: @unknown_or_mutable
// CHECK-NEXT: torch.aten.silu
// CHECK-NEXT: torch.aten.silu
// CHECK-NEXT: return
func.func @unknown_or_mutable(%x: !torch.vtensor, %y: !torch.tensor<[2],f32>)
    -> (!torch.vtensor, !torch.tensor<[2],f32>) {
  %0 = torch.aten.silu %x : !torch.vtensor -> !torch.vtensor
  %1 = torch.aten.silu %y : !torch.tensor<[2],f32> -> !torch.tensor<[2],f32>
  return %0, %1 : !torch.vtensor, !torch.tensor<[2],f32>
}

// CHECK-LABEL: @run_time_dim
// CHECK-NEXT: torch.aten.glu
// CHECK-NEXT: return
func.func @run_time_dim(%x: !t, %dim: !torch.int) -> !torch.vtensor {
  %0 = torch.aten.glu %x, %dim : !t, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}

// CHECK-LABEL: @invalid
// CHECK-NEXT: torch.aten.t
// CHECK-NEXT: torch.aten.silu
// CHECK-NEXT: return
func.func @invalid(%x: !torch.vtensor<[2,3,4],f32>, %y: !t) -> (!t, !torch.vtensor<[5],f32>) {
  %0 = torch.aten.t %x : !torch.vtensor<[2,3,4],f32> -> !t
  %1 = torch.aten.silu %y : !t -> !torch.vtensor<[5],f32>
  return %0, %1 : !t, !torch.vtensor<[5],f32>
}

// CHECK-LABEL: @strides_are_read
// CHECK: torch.aten.repeat
// CHECK-NEXT: torch.aten.as_strided
func.func @strides_are_read(%x: !t) -> !t {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %three = torch.constant.int 3
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
  %size = torch.prim.ListConstruct %two, %three : (!torch.int, !torch.int) -> !torch.list<int>
  %0 = torch.aten.t %x : !t -> !torch.vtensor<[3,2],f32>
  %1 = torch.aten.repeat %0, %ones
      : !torch.vtensor<[3,2],f32>, !torch.list<int> -> !torch.vtensor<[3,2],f32>
  %2 = torch.aten.as_strided %1, %size, %ones, %none
      : !torch.vtensor<[3,2],f32>, !torch.list<int>, !torch.list<int>, !torch.none -> !t
  return %2 : !t
}
