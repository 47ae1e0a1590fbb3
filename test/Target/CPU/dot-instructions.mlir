// Each target's dot instruction, as it reaches the assembly.
// RUN: tallow-opt %s --tallow-cpu-pipeline=target=avx512vnni | mlir-translate --mlir-to-llvmir | llc -mtriple=x86_64 -mcpu=cascadelake | FileCheck %s --check-prefix=AVX512VNNI
// RUN: tallow-opt %s --tallow-cpu-pipeline=target=avxvnni | mlir-translate --mlir-to-llvmir | llc -mtriple=x86_64 -mcpu=alderlake | FileCheck %s --check-prefix=AVXVNNI
// RUN: tallow-opt %s --tallow-cpu-pipeline=target=avx2 | mlir-translate --mlir-to-llvmir | llc -mtriple=x86_64 -mcpu=haswell | FileCheck %s --check-prefix=AVX2 --implicit-check-not=vpmaddubsw
// RUN: tallow-opt %s --tallow-cpu-pipeline=target=dotprod | mlir-translate --mlir-to-llvmir | llc -mtriple=aarch64 -mattr=+dotprod | FileCheck %s --check-prefix=DOTPROD
// RUN: tallow-opt %s --tallow-cpu-pipeline=target=i8mm | mlir-translate --mlir-to-llvmir | llc -mtriple=aarch64 -mattr=+i8mm | FileCheck %s --check-prefix=I8MM

// A config cannot ask for one that would saturate.
// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 | sed s/vpmaddwd/vpmaddubsw/ | not tallow-opt --tallow-configure-kernels 2>&1 | FileCheck %s --check-prefix=SATURATES

// AVX512VNNI: vpdpbusd {{.*}}%zmm
// AVXVNNI: {vex} vpdpbusd {{.*}}%ymm
// AVX2: vpmaddwd {{.*}}%ymm
// DOTPROD: sdot v{{[0-9]+}}.4s
// I8MM: {{usdot|sudot}} v{{[0-9]+}}.4s
// SATURATES: no such 'instruction' that is exact for pairs of products up to 65280
func.func @main(%x: tensor<4x64xi8>, %sums: tensor<4x32xi32>) -> tensor<4x32xi32> {
  %w = arith.constant dense_resource<w> : tensor<64x32xi8>
  %0 = linalg.matmul ins(%x, %w : tensor<4x64xi8>, tensor<64x32xi8>) outs(%sums : tensor<4x32xi32>) -> tensor<4x32xi32>
  return %0 : tensor<4x32xi32>
}
