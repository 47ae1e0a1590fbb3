// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 --tallow-cpu-codegen | FileCheck %s

// A task finds its part by dividing by a dynamic size, and the part still counts as long.
// CHECK-LABEL: llvm.func {{.*}}@kernel.reduction_0
// CHECK:         scf.for {{.*}} -> (vector<32xi32>)
// CHECK-LABEL: llvm.func {{.*}}@launch.reduction_0
func.func @least(%x: tensor<?x50000xi32>, %init: tensor<i32>) -> tensor<i32> {
  %y = linalg.reduce { arith.minsi } ins(%x : tensor<?x50000xi32>) outs(%init : tensor<i32>)
      dimensions = [0, 1]
  return %y : tensor<i32>
}
