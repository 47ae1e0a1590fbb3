// RUN: tallow-opt %s --linalg-generalize-named-ops --tallow-propagate-slices | FileCheck %s

// One token of each sequence goes through the matmul, although its rows are those of all.
// CHECK-LABEL: func.func @last_token
// CHECK:         %[[TOKEN:.*]] = tensor.extract_slice %arg0[0, 6, 0] [2, 1, 8] [1, 1, 1]
// CHECK:         %[[ROWS:.*]] = tensor.collapse_shape %[[TOKEN]]
// CHECK:         ins(%[[ROWS]], %{{.*}} : tensor<2x8xf32>, tensor<8x4xf32>)
func.func @last_token(%x: tensor<2x7x8xf32>, %bias: tensor<14x4xf32>) -> tensor<2x4xf32> {
  %w = arith.constant dense_resource<w> : tensor<8x4xf32>
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : tensor<2x7x8xf32> into tensor<14x8xf32>
  %0 = linalg.matmul ins(%rows, %w : tensor<14x8xf32>, tensor<8x4xf32>) outs(%bias : tensor<14x4xf32>) -> tensor<14x4xf32>
  %1 = tensor.expand_shape %0 [[0, 1], [2]] output_shape [2, 7, 4] : tensor<14x4xf32> into tensor<2x7x4xf32>
  %2 = tensor.extract_slice %1[0, 6, 0] [2, 1, 4] [1, 1, 1] : tensor<2x7x4xf32> to tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @product_of_activations
// CHECK:         ins(%arg0, %arg0 : tensor<8x8xf32>, tensor<8x8xf32>)
func.func @product_of_activations(%x: tensor<8x8xf32>) -> tensor<8xf32> {
  %0 = linalg.matmul ins(%x, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%x : tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = tensor.extract_slice %0[3, 0] [1, 8] [1, 1] : tensor<8x8xf32> to tensor<8xf32>
  return %1 : tensor<8xf32>
}
