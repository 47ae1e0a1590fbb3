// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s

// CHECK-LABEL: @rows_that_stay_in_the_cache_are_read_in_place
// CHECK-NOT:     call @elementwise
// CHECK:         call @contraction
func.func @rows_that_stay_in_the_cache_are_read_in_place(%x: tensor<1024x192xf32>,
    %y: tensor<1024x64xf32>, %z: tensor<192x64xf32>) -> tensor<192x64xf32> {
  %e = tensor.empty() : tensor<192x1024xf32>
  %t = linalg.transpose ins(%x : tensor<1024x192xf32>) outs(%e : tensor<192x1024xf32>)
                        permutation = [1, 0]
  %0 = linalg.matmul ins(%t, %y : tensor<192x1024xf32>, tensor<1024x64xf32>)
                     outs(%z : tensor<192x64xf32>) -> tensor<192x64xf32>
  return %0 : tensor<192x64xf32>
}

// CHECK-LABEL: @rows_that_share_few_sets_are_copied
// CHECK:         call @elementwise
// CHECK:         call @contraction
func.func @rows_that_share_few_sets_are_copied(%x: tensor<1024x1024xf32>,
    %y: tensor<1024x64xf32>, %z: tensor<1024x64xf32>) -> tensor<1024x64xf32> {
  %e = tensor.empty() : tensor<1024x1024xf32>
  %t = linalg.transpose ins(%x : tensor<1024x1024xf32>) outs(%e : tensor<1024x1024xf32>)
                        permutation = [1, 0]
  %0 = linalg.matmul ins(%t, %y : tensor<1024x1024xf32>, tensor<1024x64xf32>)
                     outs(%z : tensor<1024x64xf32>) -> tensor<1024x64xf32>
  return %0 : tensor<1024x64xf32>
}
