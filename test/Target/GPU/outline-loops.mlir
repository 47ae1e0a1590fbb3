// Loops over single elements become kernels that update their arguments in place.
// RUN: tallow-opt %s --split-input-file --tallow-plan-memory --tallow-gpu-outline-loops | FileCheck %s

// CHECK: func private @loops_0(%{{.*}}: tensor<?xf32> {tallow.sizes = array<i64: 3>, tallow.updated}
// CHECK-SAME: tensor<f32> {tallow.updated}
// CHECK: scf.execute_region
// CHECK-LABEL: func @scalar_comes_back
// CHECK: %[[COPY:.*]] = bufferization.alloc_tensor() copy
// CHECK: %[[CELL:.*]] = tensor.empty() : tensor<f32>
// CHECK: call @loops_0({{.*}}%[[COPY]], %[[CELL]],
// CHECK: %[[LAST:.*]] = tensor.extract %[[CELL]][]
// CHECK: return %[[COPY]], %[[LAST]]
func.func @scalar_comes_back(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, f32) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %first = arith.constant 0.0 : f32
  %r:2 = scf.for %i = %zero to %n step %one iter_args(%y = %x, %last = %first) -> (tensor<?xf32>, f32) {
    %old = tensor.extract %y[%i] : tensor<?xf32>
    %next = tensor.insert %last into %y[%i] : tensor<?xf32>
    scf.yield %next, %old : tensor<?xf32>, f32
  }
  return %r#0, %r#1 : tensor<?xf32>, f32
}

// -----

// Only the host can know which memory each result ends up in.
// CHECK-NOT: @loops
// CHECK-LABEL: func @swapped
// CHECK: scf.for
func.func @swapped(%x: tensor<4xf32>, %y: tensor<4xf32>, %n: index, %v: f32) -> tensor<4xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r:2 = scf.for %i = %zero to %n step %one iter_args(%a = %x, %b = %y) -> (tensor<4xf32>, tensor<4xf32>) {
    %next = tensor.insert %v into %a[%i] : tensor<4xf32>
    scf.yield %b, %next : tensor<4xf32>, tensor<4xf32>
  }
  return %r#0 : tensor<4xf32>
}
