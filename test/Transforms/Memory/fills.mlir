// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s

// CHECK-NOT:   prepare
// CHECK-LABEL: @zeros_that_are_updated_are_no_constant
// CHECK:         call @elementwise_0()
func.func @zeros_that_are_updated_are_no_constant(%x: f32, %at: index) -> tensor<4096xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4096xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4096xf32>) -> tensor<4096xf32>
  %y = tensor.insert %x into %zeros[%at] : tensor<4096xf32>
  return %y : tensor<4096xf32>
}
