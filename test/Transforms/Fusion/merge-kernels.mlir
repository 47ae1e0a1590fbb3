// RUN: tallow-opt %s --tallow-normalize-pipeline --tallow-form-kernels --tallow-merge-kernels \
// RUN:   | FileCheck %s

!all = tensor<8x4xf32>
!row = tensor<1x4xf32>

// CHECK:       func.func private @elementwise_0(%[[X:.*]]: tensor<8x4xf32>, %[[ROW:.*]]: index)
// CHECK:         tensor.extract_slice %[[X]][%[[ROW]], 0]
// CHECK-NOT:   func.func private
// CHECK-LABEL: @six_rows_share_a_kernel
// CHECK-COUNT-5: call @elementwise_0
// CHECK-NEXT:    %[[LAST:.*]] = arith.constant 5 : index
// CHECK-NEXT:    call @elementwise_0(%arg0, %[[LAST]])
func.func @six_rows_share_a_kernel(%x: !all) -> (!row, !row, !row, !row, !row, !row) {
  %0 = tensor.extract_slice %x[0, 0] [1, 4] [1, 1] : !all to !row
  %1 = tensor.extract_slice %x[1, 0] [1, 4] [1, 1] : !all to !row
  %2 = tensor.extract_slice %x[2, 0] [1, 4] [1, 1] : !all to !row
  %3 = tensor.extract_slice %x[3, 0] [1, 4] [1, 1] : !all to !row
  %4 = tensor.extract_slice %x[4, 0] [1, 4] [1, 1] : !all to !row
  %5 = tensor.extract_slice %x[5, 0] [1, 4] [1, 1] : !all to !row
  return %0, %1, %2, %3, %4, %5 : !row, !row, !row, !row, !row, !row
}

// CHECK-COUNT-2: func.func private
// CHECK-LABEL: @two_keep_their_offsets
func.func @two_keep_their_offsets(%x: !all) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = tensor.extract_slice %x[0, 0] [2, 4] [1, 1] : !all to tensor<2x4xf32>
  %1 = tensor.extract_slice %x[2, 0] [2, 4] [1, 1] : !all to tensor<2x4xf32>
  return %0, %1 : tensor<2x4xf32>, tensor<2x4xf32>
}
