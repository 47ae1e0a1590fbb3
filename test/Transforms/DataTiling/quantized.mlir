// RUN: tallow-opt %s --tallow-normalize-pipeline --tallow-data-tiling=verify-each=true --cse | FileCheck %s
// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s --check-prefix=CPU
// RUN: tallow-opt %s --tallow-gpu-kernels-pipeline | FileCheck %s --check-prefix=GPU

#all = affine_map<(n, k) -> (n, k)>
#blocks = affine_map<(n, k) -> (n, k floordiv 32)>
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (n, k)>
#out = affine_map<(m, n, k) -> (m, n)>

func.func private @decode(%codes: tensor<32x64xi8>, %scales: tensor<32x2xf32>) -> tensor<32x64xf32> {
  %empty = tensor.empty() : tensor<32x64xf32>
  %0 = linalg.generic {indexing_maps = [#all, #blocks, #all], iterator_types = ["parallel", "parallel"]}
      ins(%codes, %scales : tensor<32x64xi8>, tensor<32x2xf32>) outs(%empty : tensor<32x64xf32>)
      attrs = {tallow.range = array<i64: -32, 31>} {
  ^bb0(%code: i8, %scale: f32, %out: f32):
    %real = arith.sitofp %code : i8 to f32
    %scaled = arith.mulf %real, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<32x64xf32>
  return %0 : tensor<32x64xf32>
}

func.func private @linear(%x: tensor<32x64xf32>, %bias: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %codes = arith.constant dense_resource<codes> : tensor<32x64xi8>
  %scales = arith.constant dense_resource<scales> : tensor<32x2xf32>
  %w = call @decode(%codes, %scales) : (tensor<32x64xi8>, tensor<32x2xf32>) -> tensor<32x64xf32>
  %0 = linalg.contract indexing_maps = [#lhs, #rhs, #out]
      ins(%x, %w : tensor<32x64xf32>, tensor<32x64xf32>) outs(%bias : tensor<32x32xf32>) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// Six bits are a plane of four and one of two. Both are in panels, as the scales are.
// CHECK-LABEL: func.func @float_activations
// CHECK-DAG:     cf.assert {{.*}} outside the range
// CHECK-DAG:     linalg.pack {{.*}} -> tensor<2x8x16xi32>
// CHECK-DAG:     linalg.pack {{.*}} -> tensor<2x4x16xi32>
// CHECK-DAG:     linalg.pack {{.*}} -> tensor<2x2x16xf32>
// CHECK:         %[[W:.*]] = linalg.generic {{.*}} outs({{.*}} : tensor<32x64xf32>) attrs = {tallow.decode
// CHECK:         ins(%arg0, %[[W]] : {{.*}}tallow.strategy = "packed_matmul"
func.func @float_activations(%x: tensor<32x64xf32>, %bias: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %0 = call @linear(%x, %bias) : (tensor<32x64xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// CHECK-LABEL: func.func @quantized_activations
// CHECK:         outs({{.*}} : tensor<32x16xi32>) attrs = {tallow.quads}
// CHECK:         %[[SUMS:.*]] = linalg.generic {{.*}} tensor<32x32x2xi32>) attrs = {tallow.dot = array<i64: 1, 63, 16128>
// CHECK:         ins(%[[SUMS]], {{.*}} outs(%arg2 : tensor<32x32xf32>) attrs = {tallow.strategy = "block_sum"}
func.func @quantized_activations(%codes: tensor<32x64xi8>, %scales: tensor<32x2xf32>,
                                 %bias: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %x = call @decode(%codes, %scales) : (tensor<32x64xi8>, tensor<32x2xf32>) -> tensor<32x64xf32>
  %0 = call @linear(%x, %bias) : (tensor<32x64xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// Both functions share one copy, which no float is as large as.
// CPU: func.func private @module.prepare
// CPU:   return %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} : tensor<2x{{[248]}}x16x{{[if]}}32>, tensor<2x{{[248]}}x16x{{[if]}}32>, tensor<2x{{[248]}}x16x{{[if]}}32>
// GPU: func.func private @module.prepare
// GPU:   return %{{[a-z0-9]+}}, %{{[a-z0-9]+}}, %{{[a-z0-9]+}} : tensor<32x{{[248]}}x{{[if]}}32>, tensor<32x{{[248]}}x{{[if]}}32>, tensor<32x{{[248]}}x{{[if]}}32>
