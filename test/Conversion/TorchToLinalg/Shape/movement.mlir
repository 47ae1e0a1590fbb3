// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!cube = !torch.vtensor<[2,3,4],f32>
!rows = !torch.vtensor<[?,12],f32>

// CHECK-LABEL: @a_view_touches_only_the_dims_that_change
// CHECK-NEXT: tensor.collapse_shape %arg0 {{\[}}[0, 1], [2]] : tensor<2x3x4xf32> into tensor<6x4xf32>
// CHECK-NEXT: return
func.func @a_view_touches_only_the_dims_that_change(%x: !cube) -> !any {
  %rest = torch.constant.int -1
  %four = torch.constant.int 4
  %shape = torch.prim.ListConstruct %rest, %four : (!torch.int, !torch.int) -> !list
  %0 = torch.aten.view %x, %shape : !cube, !list -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_inferred_size_cancels_the_dynamic_ones
// CHECK-NOT: arith.div
// CHECK: tensor.expand_shape %arg0 {{\[}}[0], [1, 2]] {{.*}} into tensor<?x3x4xf32>
func.func @an_inferred_size_cancels_the_dynamic_ones(%x: !rows) -> !any {
  %rest = torch.constant.int -1
  %four = torch.constant.int 4
  %n = torch.aten.len.Tensor %x : !rows -> !torch.int
  %shape = torch.prim.ListConstruct %n, %rest, %four : (!torch.int, !torch.int, !torch.int) -> !list
  %0 = torch.aten.view %x, %shape : !rows, !list -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_transpose_is_an_indexing_map
// CHECK: affine_map<(d0, d1, d2) -> (d2, d1, d0)>
// CHECK: return {{.*}} : tensor<4x3x2xf32>
func.func @a_transpose_is_an_indexing_map(%x: !cube) -> !any {
  %first = torch.constant.int 0
  %last = torch.constant.int -1
  %0 = torch.aten.transpose.int %x, %first, %last : !cube, !torch.int, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_slice_of_everything_is_nothing
// CHECK-NEXT: return %arg0
func.func @a_slice_of_everything_is_nothing(%x: !rows) -> !any {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %end = torch.constant.int 9223372036854775807
  %0 = torch.aten.slice.Tensor %x, %zero, %zero, %end, %one
      : !rows, !torch.int, !torch.int, !torch.int, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_negative_bound_counts_from_the_end
// CHECK: tensor.extract_slice %arg0[0, 0, 1] [2, 3, 2] [1, 1, 2]
func.func @a_negative_bound_counts_from_the_end(%x: !cube) -> !any {
  %two = torch.constant.int 2
  %start = torch.constant.int -3
  %none = torch.constant.none
  %0 = torch.aten.slice.Tensor %x, %two, %start, %none, %two
      : !cube, !torch.int, !torch.int, !torch.none, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @cat_leaves_out_an_empty_vector
// CHECK-NEXT: tensor.concat dim(1) %arg0, %arg0
func.func @cat_leaves_out_an_empty_vector(%x: !cube, %empty: !torch.vtensor<[0],f32>) -> !any {
  %dim = torch.constant.int -2
  %parts = torch.prim.ListConstruct %empty, %x, %x
      : (!torch.vtensor<[0],f32>, !cube, !cube) -> !torch.list<vtensor>
  %0 = torch.aten.cat %parts, %dim : !torch.list<vtensor>, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @arange_of_integers_is_int64
// CHECK: cf.assert {{.*}} "aten.arange: the step must lead from the start to the end"
// CHECK: linalg.index 0
// CHECK: return {{.*}} : tensor<?xi64>
func.func @arange_of_integers_is_int64(%n: !torch.int) -> !any {
  %none = torch.constant.none
  %0 = torch.aten.arange %n, %none, %none, %none, %none
      : !torch.int, !torch.none, !torch.none, !torch.none, !torch.none -> !any
  return %0 : !any
}
