// A loop becomes a kernel if threads can share its iterations.
// RUN: tallow-opt %s --split-input-file --tallow-plan-memory --tallow-cpu-outline-loops | FileCheck %s

// CHECK: func private @loops_0({{.*}}tensor<8x4xf32> {tallow.updated}
// CHECK: scf.execute_region
// CHECK-LABEL: func @own_rows
// CHECK: %[[COPY:.*]] = bufferization.alloc_tensor() copy
// CHECK-NOT: scf.for
// CHECK: call @loops_0({{.*}}%[[COPY]]
// CHECK: return %[[COPY]]
func.func @own_rows(%x: tensor<8x4xf32>, %n: index, %from: index, %to: index) -> tensor<8x4xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> tensor<8x4xf32> {
    %old = tensor.extract %y[%i, %from] : tensor<8x4xf32>
    %next = tensor.insert %old into %y[%i, %to] : tensor<8x4xf32>
    scf.yield %next : tensor<8x4xf32>
  }
  return %r : tensor<8x4xf32>
}

// -----

// An iteration reads the column that another writes as its row.
// CHECK-NOT: @loops
// CHECK-LABEL: func @crossed
// CHECK: scf.for
func.func @crossed(%x: tensor<8x8xf32>, %n: index, %j: index) -> tensor<8x8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> tensor<8x8xf32> {
    %old = tensor.extract %y[%j, %i] : tensor<8x8xf32>
    %next = tensor.insert %old into %y[%i, %j] : tensor<8x8xf32>
    scf.yield %next : tensor<8x8xf32>
  }
  return %r : tensor<8x8xf32>
}

// -----

// The outer loop is serial, so each task runs all of it, for its own part of the inner one.
// CHECK: func private @loops_0
// CHECK-COUNT-2: scf.for
// CHECK-LABEL: func @serial_outside
// CHECK-NOT: scf.for
// CHECK: call @loops_0
func.func @serial_outside(%x: tensor<8xf32>, %n: index, %v: f32) -> tensor<8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> tensor<8xf32> {
    %s = scf.for %j = %zero to %n step %one iter_args(%z = %y) -> tensor<8xf32> {
      %next = tensor.insert %v into %z[%j] : tensor<8xf32>
      scf.yield %next : tensor<8xf32>
    }
    scf.yield %s : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}
