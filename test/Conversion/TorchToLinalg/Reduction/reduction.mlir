// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!ids = !torch.vtensor<[2,128],si64>
!halves = !torch.vtensor<[2,8],f16>
!floats = !torch.vtensor<[2,?],f32>

// torch.ne(ids, pad).sum(-1) - 1
// CHECK-LABEL: @a_sum_over_bool_counts_in_int64
// CHECK: arith.cmpi ne
// CHECK: arith.extui {{.*}} : i1 to i64
// CHECK: iterator_types = ["parallel", "reduction"]
// CHECK: arith.addi {{.*}} : i64
// CHECK: arith.subi {{.*}} : i64
// CHECK: return {{.*}} : tensor<2xi64>
func.func @a_sum_over_bool_counts_in_int64(%ids: !ids, %pad: !torch.int) -> !any {
  %one = torch.constant.int 1
  %last = torch.constant.int -1
  %false = torch.constant.bool false
  %none = torch.constant.none
  %dims = torch.prim.ListConstruct %last : (!torch.int) -> !list
  %0 = torch.aten.ne.Scalar %ids, %pad : !ids, !torch.int -> !any
  %1 = torch.aten.sum.dim_IntList %0, %dims, %false, %none : !any, !list, !torch.bool, !torch.none -> !any
  %2 = torch.aten.sub.Scalar %1, %one, %one : !any, !torch.int, !torch.int -> !any
  return %2 : !any
}

// CHECK-LABEL: @halves_accumulate_in_float32
// CHECK: linalg.fill {{.*}} -> tensor<f32>
// CHECK: arith.addf {{.*}} : f32
// CHECK: return {{.*}} : tensor<f16>
func.func @halves_accumulate_in_float32(%x: !halves) -> !any {
  %none = torch.constant.none
  %0 = torch.aten.sum %x, %none : !halves, !torch.none -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_maximum_needs_an_element
// CHECK: cf.assert {{.*}} "aten.max: dim 1 must not be empty"
// CHECK: arith.maximumf
func.func @a_maximum_needs_an_element(%x: !floats) -> !any {
  %0 = torch.aten.max %x : !floats -> !any
  return %0 : !any
}
