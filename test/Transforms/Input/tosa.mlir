// RUN: tallow-opt %s --tallow-normalize-pipeline | FileCheck %s

// CHECK-DAG: #[[WINDOW:.*]] = affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d0, d6, d2 + d4, d3 + d5)>

// CHECK-LABEL: @transposes_around_a_convolution_cancel
// CHECK-SAME: %[[IMAGE:arg0]]
// CHECK: indexing_maps = [#[[WINDOW]],{{.*}} ins(%[[IMAGE]],
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @transposes_around_a_convolution_cancel(%x: tensor<1x3x8x8xf32>, %w: tensor<4x3x3x3xf32>, %bias: tensor<4xf32>) -> tensor<1x4x6x6xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %0 = tosa.transpose %x {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x3x8x8xf32>) -> tensor<1x8x8x3xf32>
  %1 = tosa.conv2d %0, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x8x8x3xf32>, tensor<4x3x3x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x6x6x4xf32>
  %2 = tosa.transpose %1 {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x6x6x4xf32>) -> tensor<1x4x6x6xf32>
  return %2 : tensor<1x4x6x6xf32>
}

// CHECK-LABEL: @softmax_is_recognised
// CHECK: tallow.softmax = 0
func.func @softmax_is_recognised(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %0 = tosa.reduce_max %x {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %1 = tosa.sub %x, %0 : (tensor<2x8xf32>, tensor<2x1xf32>) -> tensor<2x8xf32>
  %2 = tosa.exp %1 : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %3 = tosa.reduce_sum %2 {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %4 = tosa.reciprocal %3 : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %5 = tosa.mul %2, %4, %shift : (tensor<2x8xf32>, tensor<2x1xf32>, tensor<1xi8>) -> tensor<2x8xf32>
  return %5 : tensor<2x8xf32>
}

// CHECK-LABEL: @a_sum_along_another_dim_is_no_softmax
// CHECK-NOT: tallow.softmax
// CHECK: return
func.func @a_sum_along_another_dim_is_no_softmax(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %0 = tosa.reduce_max %x {axis = 1 : i32} : (tensor<8x8xf32>) -> tensor<8x1xf32>
  %1 = tosa.sub %x, %0 : (tensor<8x8xf32>, tensor<8x1xf32>) -> tensor<8x8xf32>
  %2 = tosa.exp %1 : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %3 = tosa.reduce_sum %2 {axis = 1 : i32} : (tensor<8x8xf32>) -> tensor<8x1xf32>
  %4 = tosa.transpose %3 {perms = array<i32: 1, 0>} : (tensor<8x1xf32>) -> tensor<1x8xf32>
  %5 = tosa.reciprocal %4 : (tensor<1x8xf32>) -> tensor<1x8xf32>
  %6 = tosa.mul %2, %5, %shift : (tensor<8x8xf32>, tensor<1x8xf32>, tensor<1xi8>) -> tensor<8x8xf32>
  return %6 : tensor<8x8xf32>
}
