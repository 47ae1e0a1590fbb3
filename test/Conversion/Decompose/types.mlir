// RUN: tallow-opt %s --torch-decompose-complex-ops | FileCheck %s

// CHECK-LABEL: @steps_have_every_known_size
// CHECK: torch.aten.max.dim {{.*}} -> !torch.vtensor<[?,1,5],f32>, !torch.vtensor<[?,1,5],si64>
// CHECK: torch.aten.exp {{.*}} -> !torch.vtensor<[?,3,5],f32>
// CHECK: torch.aten.sum.dim_IntList {{.*}} -> !torch.vtensor<[?,1,5],f32>
// CHECK: %[[Y:.*]] = torch.aten.div.Tensor {{.*}} -> !torch.vtensor<[?,3,5],f32>
// CHECK: torch.tensor_static_info_cast %[[Y]] : {{.*}} to !torch.vtensor{{$}}
func.func @steps_have_every_known_size(%x: !torch.vtensor<[?,3,5],f32>) -> !torch.vtensor {
  %dim = torch.constant.int -2
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %dim, %none
      : !torch.vtensor<[?,3,5],f32>, !torch.int, !torch.none -> !torch.vtensor
  return %0 : !torch.vtensor
}

// CHECK-LABEL: @a_half_is_rounded_once
// CHECK: torch.aten.to.dtype {{.*}} -> !torch.vtensor<[4],f32>
// CHECK-NEXT: torch.aten.sigmoid
// CHECK-NEXT: torch.aten.mul.Tensor
// CHECK-NEXT: torch.aten.to.dtype {{.*}} -> !torch.vtensor<[4],f16>
// CHECK-NEXT: return
func.func @a_half_is_rounded_once(%x: !torch.vtensor<[4],f16>) -> !torch.vtensor<[4],f16> {
  %0 = torch.aten.silu %x : !torch.vtensor<[4],f16> -> !torch.vtensor<[4],f16>
  return %0 : !torch.vtensor<[4],f16>
}

// CHECK-LABEL: @a_declared_size_is_kept
// CHECK: torch.runtime.assert {{.*}} "the part must lie within the dim"
// CHECK: %[[Y:.*]] = torch.aten.slice.Tensor {{.*}} -> !torch.vtensor<[2],f32>
// CHECK-NEXT: return %[[Y]]
func.func @a_declared_size_is_kept(%x: !torch.vtensor<[?],f32>, %start: !torch.int)
    -> !torch.vtensor<[2],f32> {
  %dim = torch.constant.int 0
  %length = torch.constant.int 2
  %0 = torch.aten.narrow %x, %dim, %start, %length
      : !torch.vtensor<[?],f32>, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}

// CHECK-LABEL: @in_a_branch_with_a_run_time_number
// CHECK: torch.prim.If
// CHECK: torch.aten.mul.Scalar %arg0, %arg1
// CHECK: torch.aten.where.self
// CHECK: else
!t = !torch.vtensor<[4],f32>
func.func @in_a_branch_with_a_run_time_number(%x: !t, %slope: !torch.float, %c: !torch.bool) -> !t {
  %0 = torch.prim.If %c -> (!t) {
    %1 = torch.aten.leaky_relu %x, %slope : !t, !torch.float -> !t
    torch.prim.If.yield %1 : !t
  } else {
    torch.prim.If.yield %x : !t
  }
  return %0 : !t
}
