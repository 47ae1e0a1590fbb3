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

// CHECK-LABEL: @scan_by_doubling
// CHECK-NOT: scf.for
// CHECK: scf.while
// CHECK: linalg.generic
// CHECK: arith.addi %{{.*}} : i32
// CHECK: arith.select
// CHECK-NOT: scf.for
func.func @scan_by_doubling(%x: tensor<100xi32>) -> tensor<100xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %zero = arith.constant 0 : i32
  %empty = tensor.empty() : tensor<100xi32>
  %0:2 = scf.for %i = %c0 to %c100 step %c1 iter_args(%t = %empty, %acc = %zero) -> (tensor<100xi32>, i32) {
    %term = tensor.extract %x[%i] : tensor<100xi32>
    %sum = arith.addi %acc, %term : i32
    %1 = tensor.insert %sum into %t[%i] : tensor<100xi32>
    scf.yield %1, %sum : tensor<100xi32>, i32
  } {tallow.scan}
  return %0#0 : tensor<100xi32>
}
