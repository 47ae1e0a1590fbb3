// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!rows = !torch.vtensor<[2,?],f32>
!index = !torch.vtensor<[2,3],si64>
!mask = !torch.vtensor<[2,?],i1>
!cube = !torch.vtensor<[2,3,4],f32>
!ids = !torch.vtensor<[5],si64>

// CHECK-LABEL: @cumsum_accumulates_in_float64
// CHECK: arith.addf {{.*}} : f64
// CHECK: return {{.*}} : tensor<2x?xf32>
func.func @cumsum_accumulates_in_float64(%x: !rows) -> !any {
  %one = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.cumsum %x, %one, %none : !rows, !torch.int, !torch.none -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_scatter_checks_each_index_before_it_writes
// CHECK: scf.for
// CHECK: cf.assert {{.*}} "aten.scatter.value: index out of range"
// CHECK: tensor.insert
func.func @a_scatter_checks_each_index_before_it_writes(%x: !rows, %index: !index) -> !any {
  %one = torch.constant.int 1
  %0 = torch.aten.scatter.value %x, %one, %index, %one : !rows, !torch.int, !index, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @assigning_one_value_under_a_mask_is_a_select
// CHECK-NOT: scf.for
// CHECK: arith.select
// CHECK-NOT: scf.for
// CHECK: return
func.func @assigning_one_value_under_a_mask_is_a_select(%x: !rows, %mask: !mask, %value: !torch.vtensor<[],f32>) -> !any {
  %false = torch.constant.bool false
  %indices = torch.prim.ListConstruct %mask : (!mask) -> !torch.list<vtensor>
  %0 = torch.aten.index_put %x, %indices, %value, %false
      : !rows, !torch.list<vtensor>, !torch.vtensor<[],f32>, !torch.bool -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_small_topk_keeps_only_the_best_so_far
// CHECK: scf.for {{.*}} -> (tensor<2x6xi32>, tensor<2x6xi64>)
// CHECK: return {{.*}} : tensor<2x5xi64>
func.func @a_small_topk_keeps_only_the_best_so_far(%x: !rows) -> !any {
  %one = torch.constant.int 1
  %five = torch.constant.int 5
  %true = torch.constant.bool true
  %0:2 = torch.aten.topk %x, %five, %one, %true, %true : !rows, !torch.int, !torch.int, !torch.bool, !torch.bool -> !any, !any
  return %0#1 : !any
}

// CHECK-LABEL: @nonzero_has_a_dynamic_count
// CHECK: return {{.*}} : tensor<?x2xi64>
func.func @nonzero_has_a_dynamic_count(%x: !index) -> !any {
  %0 = torch.aten.nonzero %x : !index -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_index_is_checked_before_it_is_used
// CHECK: arith.cmpi ult
// CHECK-NEXT: cf.assert {{.*}} "aten.index_select: index out of range for size 4"
// CHECK: tensor.extract %arg0
func.func @an_index_is_checked_before_it_is_used(%x: !cube, %ids: !ids) -> !any {
  %dim = torch.constant.int 2
  %0 = torch.aten.index_select %x, %dim, %ids : !cube, !torch.int, !ids -> !any
  return %0 : !any
}
