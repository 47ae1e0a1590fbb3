// RUN: tallow-opt %s --tallow-update-in-place --split-input-file | FileCheck %s
// RUN: tallow-opt %s --tallow-update-in-place --tallow-form-kernels --tallow-plan-memory \
// RUN:   --split-input-file | FileCheck %s --check-prefix=PLAN

// CHECK-LABEL: @a_few_updates_stay_fused
// CHECK-NOT:     tallow.in_place
// CHECK:         return
func.func @a_few_updates_stay_fused(%x: tensor<4xf32>) -> tensor<8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  %y = tensor.insert_slice %x into %zeros[2] [4] [1] : tensor<4xf32> into tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

!all = tensor<8x4xf32>
!row = tensor<1x4xf32>

// The rows are read last of all, which would keep every version of the tensor alive.
// PLAN-LABEL: func.func @a_long_chain_is_copied_once
// PLAN:         bufferization.alloc_tensor
// PLAN-NOT:     bufferization.alloc_tensor
// PLAN:         return
// CHECK-LABEL: @a_long_chain_is_copied_once
// CHECK-COUNT-5: tensor.insert_slice {{.*}} {tallow.in_place}
func.func @a_long_chain_is_copied_once(%x: !all, %row: !row) -> (!all, tensor<2x4xf32>) {
  %a = tensor.insert_slice %row into %x[0, 0] [1, 4] [1, 1] : !row into !all
  %first = tensor.extract_slice %a[1, 0] [1, 4] [1, 1] : !all to !row
  %b = tensor.insert_slice %row into %a[1, 0] [1, 4] [1, 1] : !row into !all
  %second = tensor.extract_slice %b[2, 0] [1, 4] [1, 1] : !all to !row
  %c = tensor.insert_slice %row into %b[2, 0] [1, 4] [1, 1] : !row into !all
  %d = tensor.insert_slice %second into %c[3, 0] [1, 4] [1, 1] : !row into !all
  %e = tensor.insert_slice %row into %d[4, 0] [1, 4] [1, 1] : !row into !all
  %both = tensor.concat dim(0) %first, %second : (!row, !row) -> tensor<2x4xf32>
  return %e, %both : !all, tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @an_update_of_a_slice_writes_only_what_changes
// CHECK-NOT:     tensor.extract_slice
// CHECK:         tensor.insert_slice %{{.*}} into %arg0[3, 5] [1, 2] [1, 2] {tallow.in_place}
// CHECK-NEXT:    return
func.func @an_update_of_a_slice_writes_only_what_changes(%x: tensor<4x16xf32>, %pair: tensor<2xf32>) -> tensor<4x16xf32> {
  %row = tensor.extract_slice %x[3, 1] [1, 8] [1, 2] : tensor<4x16xf32> to tensor<1x8xf32>
  %flat = tensor.collapse_shape %row [[0, 1]] : tensor<1x8xf32> into tensor<8xf32>
  %new = tensor.insert_slice %pair into %flat[2] [2] [1] : tensor<2xf32> into tensor<8xf32>
  %back = tensor.expand_shape %new [[0, 1]] output_shape [1, 8] : tensor<8xf32> into tensor<1x8xf32>
  %y = tensor.insert_slice %back into %x[3, 1] [1, 8] [1, 2] : tensor<1x8xf32> into tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// -----

!column = tensor<4x1xf32>

// CHECK-LABEL: @many_columns_are_joined_as_rows
// CHECK:         tensor.empty() : tensor<9x4xf32>
// CHECK-COUNT-9: {tallow.in_place} : tensor<1x4xf32> into tensor<9x4xf32>
// CHECK:         linalg.generic {{.*}} ins(%{{.*}} : tensor<9x4xf32>) outs(%{{.*}} : tensor<4x9xf32>)
func.func @many_columns_are_joined_as_rows(%x: !column) -> tensor<4x9xf32> {
  %y = tensor.concat dim(1) %x, %x, %x, %x, %x, %x, %x, %x, %x
      : (!column, !column, !column, !column, !column, !column, !column, !column, !column) -> tensor<4x9xf32>
  return %y : tensor<4x9xf32>
}
