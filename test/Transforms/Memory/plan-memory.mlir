// RUN: tallow-opt %s --tallow-plan-memory --split-input-file --verify-diagnostics | FileCheck %s

func.func private @step(%x: tensor<100xf32>) -> tensor<100xf32> attributes {tallow.kernel} {
  return %x : tensor<100xf32>
}

// CHECK-LABEL: @dead_tensors_give_way
// CHECK-SAME:    tallow.arena_bytes = 896
// CHECK-NEXT:    tallow.arena_offsets = array<i64: 0>
// CHECK-NEXT:    tallow.arena_offsets = array<i64: 448>
// CHECK-NEXT:    tallow.arena_offsets = array<i64: 0>
// CHECK-NEXT:    tallow.arena_offsets = array<i64: -1>, tallow.result_positions = array<i64: 0>
func.func @dead_tensors_give_way(%x: tensor<100xf32>) -> tensor<100xf32> {
  %a = call @step(%x) : (tensor<100xf32>) -> tensor<100xf32>
  %b = call @step(%a) : (tensor<100xf32>) -> tensor<100xf32>
  %c = call @step(%b) : (tensor<100xf32>) -> tensor<100xf32>
  %d = call @step(%c) : (tensor<100xf32>) -> tensor<100xf32>
  return %d : tensor<100xf32>
}

// -----

func.func private @step(%x: tensor<?xf32>) -> tensor<?xf32> attributes {tallow.kernel} {
  return %x : tensor<?xf32>
}

// CHECK-LABEL: @a_dynamic_tensor_is_freed_after_its_last_use
// CHECK-NEXT:    %[[A:.*]] = call @step
// CHECK-NEXT:    call @step(%[[A]])
// CHECK-NEXT:    bufferization.dealloc_tensor %[[A]]
func.func @a_dynamic_tensor_is_freed_after_its_last_use(%x: tensor<?xf32>) -> tensor<?xf32> {
  %a = call @step(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %b = call @step(%a) : (tensor<?xf32>) -> tensor<?xf32>
  return %b : tensor<?xf32>
}

// -----

// CHECK-LABEL: @a_loop_copies_an_argument_once_and_then_updates_in_place
// CHECK:         %[[COPY:.*]] = bufferization.alloc_tensor() copy(%arg0)
// CHECK:         scf.for {{.*}} = %[[COPY]])
// CHECK-NOT:       bufferization
// CHECK:         return
func.func @a_loop_copies_an_argument_once_and_then_updates_in_place(
    %x: tensor<8xf32>, %v: f32, %n: index, %c: i1) -> tensor<8xf32> {
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%t = %x) -> tensor<8xf32> {
    %next = scf.if %c -> tensor<8xf32> {
      %u = tensor.insert %v into %t[%i] : tensor<8xf32>
      scf.yield %u : tensor<8xf32>
    } else {
      scf.yield %t : tensor<8xf32>
    }
    scf.yield %next : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}

// -----

// CHECK-LABEL: @a_tensor_that_is_still_needed_is_copied
// CHECK:         %[[A:.*]] = tensor.insert
// CHECK-NEXT:    %[[COPY:.*]] = bufferization.alloc_tensor() copy(%[[A]])
// CHECK-NEXT:    tensor.insert %{{.*}} into %[[COPY]]
func.func @a_tensor_that_is_still_needed_is_copied(%v: f32, %i: index, %j: index)
    -> (tensor<8xf32>, tensor<8xf32>) {
  %e = tensor.empty() : tensor<8xf32>
  %a = tensor.insert %v into %e[%i] : tensor<8xf32>
  %b = tensor.insert %v into %a[%j] : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// -----

func.func private @elsewhere() -> f32

func.func @an_external_call_is_refused() -> f32 {
  // expected-error @+1 {{cannot compile a call to 'elsewhere'}}
  %x = call @elsewhere() : () -> f32
  return %x : f32
}
