// A function with no body gets builtin types, as its calls do.
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s

!pair = !torch.vtensor<[2],f32>

// CHECK: func.func private @elsewhere(tensor<2xf32>, i64) -> tensor<2xf32>
func.func private @elsewhere(!pair, !torch.int) -> !pair

// CHECK: call @elsewhere({{.*}}) : (tensor<2xf32>, i64) -> tensor<2xf32>
func.func @caller(%x: !pair, %n: !torch.int) -> !pair {
  %0 = call @elsewhere(%x, %n) : (!pair, !torch.int) -> !pair
  return %0 : !pair
}
