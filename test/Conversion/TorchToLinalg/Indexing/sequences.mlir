// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!rows = !torch.vtensor<[2,?],f32>
!index = !torch.vtensor<[2,3],si64>
!mask = !torch.vtensor<[2,?],i1>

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

// CHECK-LABEL: @a_real_transform_keeps_half_of_the_spectrum
// CHECK: scf.while {{.*}} : (tensor<?x?xf64>, tensor<?x?xf64>, index)
// CHECK: return {{.*}} : tensor<7xcomplex<f32>>
func.func @a_real_transform_keeps_half_of_the_spectrum(%x: !torch.vtensor<[12],f32>) -> !any {
  %zero = torch.constant.int 0
  %true = torch.constant.bool true
  %dims = torch.prim.ListConstruct %zero : (!torch.int) -> !list
  %0 = torch.aten._fft_r2c %x, %dims, %zero, %true : !torch.vtensor<[12],f32>, !list, !torch.int, !torch.bool -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_special_function_works_in_float64
// CHECK: math.log {{.*}} : f64
// CHECK: return {{.*}} : tensor<2x3xf32>
func.func @a_special_function_works_in_float64(%x: !index) -> !any {
  %0 = torch.aten.lgamma %x : !index -> !any
  return %0 : !any
}
