// RUN: tallow-opt %s -split-input-file -verify-diagnostics --torch-functionalize | FileCheck %s

!matrix = !torch.tensor<[2,3],f32>
!row = !torch.tensor<[3],f32>

// CHECK-LABEL: @a_write_to_a_view_reaches_the_argument(%arg0: !torch.vtensor<[2,3],f32>)
// CHECK-SAME: -> (!torch.vtensor<[2,3],f32> {tallow.name = "tallow.update.0"})
// CHECK: %[[ROW:.*]] = torch.aten.select.int %arg0
// CHECK: %[[NEW:.*]] = torch.aten.relu %[[ROW]]
// CHECK: %[[FIT:.*]] = torch.aten.copy %[[ROW]], %[[NEW]]
// CHECK: %[[ALL:.*]] = torch.aten.select_scatter %arg0, %[[FIT]]
// CHECK: return %[[ALL]]
func.func @a_write_to_a_view_reaches_the_argument(%x: !matrix) {
  %zero = torch.constant.int 0
  %row = torch.aten.select.int %x, %zero, %zero : !matrix, !torch.int, !torch.int -> !row
  %same = torch.aten.relu_ %row : !row -> !row
  return
}

// -----

!value = !torch.vtensor<[3],f32>
!tensor = !torch.tensor<[3],f32>

// CHECK-NOT: @store
func.func private @store(%to: !tensor, %from: !value) {
  torch.overwrite.tensor.contents %from overwrites %to : !value, !tensor
  return
}

// CHECK-LABEL: @a_branch_yields_what_its_callee_writes
// CHECK: %[[ONES:.*]] = torch.vtensor.literal
// CHECK: %[[EITHER:.*]] = torch.prim.If %arg1
// CHECK-NEXT: yield %arg0
// CHECK-NEXT: else
// CHECK-NEXT: yield %[[ONES]]
// CHECK: return %[[ONES]], %[[EITHER]]
func.func @a_branch_yields_what_its_callee_writes(%x: !value, %flag: !torch.bool) -> (!value, !tensor) {
  %t = torch.tensor.literal(dense<1.0> : tensor<3xf32>) : !tensor
  %before = torch.copy.to_vtensor %t : !value
  torch.prim.If %flag -> () {
    func.call @store(%t, %x) : (!tensor, !value) -> ()
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return %before, %t : !value, !tensor
}

// -----

func.func @an_unknown_operator(%x: !torch.tensor<[3],f32>) {
  // expected-error @+1 {{what this op does to a mutable tensor is not known}}
  torch.operator "torch.mine.scale_"(%x) : (!torch.tensor<[3],f32>) -> ()
  return
}

// -----

// CHECK-LABEL: @a_constant_that_nothing_reads
// CHECK-NOT:     neg_
func.func @a_constant_that_nothing_reads() {
  %x = torch.vtensor.literal(dense<1.0> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %y = torch.aten.neg_ %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return
}

// -----

func.func @a_constant() -> !torch.vtensor<[3],f32> {
  %x = torch.vtensor.literal(dense<1.0> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  // expected-error @+1 {{it writes to a constant}}
  %y = torch.aten.neg_ %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return %y : !torch.vtensor<[3],f32>
}

// -----

func.func @the_callers_shape(%x: !torch.tensor) {
  // expected-error @+1 {{it changes the shape of a tensor that is visible elsewhere: use aten.t}}
  %y = torch.aten.t_ %x : !torch.tensor -> !torch.tensor
  return
}

// -----

func.func @recursion(%x: !torch.tensor) {
  // expected-error @+1 {{must not be recursive}}
  call @recursion(%x) : (!torch.tensor) -> ()
  return
}
