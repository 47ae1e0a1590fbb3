// RUN: tallow-opt %s --tallow-prepare-loops-for-iree | FileCheck %s
// RUN: tallow-opt %s --tallow-prepare-loops-for-iree --tallow-legalize-input | FileCheck %s --check-prefix=BACK

// CHECK: %[[ELEMENT:.*]] = tensor.from_elements %arg1 : tensor<1x1xf32>
// CHECK: tensor.insert_slice %[[ELEMENT]] into %{{.*}}[%[[I:.*]], %[[I]]] [1, 1] [1, 1]
// BACK-NOT: tensor.insert_slice
// BACK: tensor.insert %arg1 into %{{.*}}[%[[I:.*]], %[[I]]]
func.func @diagonal(%x: tensor<4x4xf32>, %y: f32, %start: index, %end: index, %step: index) -> tensor<4x4xf32> {
  %0 = scf.for %i = %start to %end step %step iter_args(%t = %x) -> tensor<4x4xf32> {
    %1 = tensor.insert %y into %t[%i, %i] : tensor<4x4xf32>
    scf.yield %1 : tensor<4x4xf32>
  }
  return %0 : tensor<4x4xf32>
}
