// CSE and DCE merge and erase pure ops, and leave the others alone.
// RUN: tallow-opt %s --cse | FileCheck %s

!value = !torch.vtensor<[4],f32>
!reference = !torch.tensor<[4],f32>

// CHECK-LABEL: @pure
// CHECK-NEXT: %[[TANH:.*]] = torch.aten.tanh
// CHECK-NEXT: return %[[TANH]], %[[TANH]]
func.func @pure(%x: !value) -> (!value, !value) {
  %0 = torch.aten.tanh %x : !value -> !value
  %1 = torch.aten.tanh %x : !value -> !value
  %unused = torch.operator "torch.aten.exp"(%x) : (!value) -> !value
  return %0, %1 : !value, !value
}

// CHECK-LABEL: @constants_differ_by_value
// CHECK: return %int1, %int2, %int1
func.func @constants_differ_by_value() -> (!torch.int, !torch.int, !torch.int) {
  %0 = torch.constant.int 1
  %1 = torch.constant.int 2
  %2 = torch.constant.int 1
  return %0, %1, %2 : !torch.int, !torch.int, !torch.int
}

// An unused draw still advances the generator.
// CHECK-LABEL: @random
// CHECK-COUNT-3: torch.aten.bernoulli
func.func @random(%x: !value, %none: !torch.none) -> (!value, !value) {
  %0 = torch.aten.bernoulli %x, %none : !value, !torch.none -> !value
  %1 = torch.aten.bernoulli %x, %none : !value, !torch.none -> !value
  %unused = torch.aten.bernoulli %x, %none : !value, !torch.none -> !value
  return %0, %1 : !value, !value
}

// CHECK-LABEL: @dropout_is_random_only_in_training
// CHECK: torch.aten.dropout %arg0, %arg1, %true
// CHECK-NOT: torch.aten.dropout
func.func @dropout_is_random_only_in_training(%x: !value, %p: !torch.float) {
  %true = torch.constant.bool true
  %0 = torch.aten.dropout %x, %p, %true : !value, !torch.float, !torch.bool -> !value
  %false = torch.constant.bool false
  %1 = torch.aten.dropout %x, %p, %false : !value, !torch.float, !torch.bool -> !value
  return
}

// CHECK-LABEL: @assertions_and_unknown_operators
// CHECK-NEXT: torch.runtime.assert
// CHECK-NEXT: torch.aten._assert_async
// CHECK-NEXT: torch.operator
func.func @assertions_and_unknown_operators(%x: !value, %flag: !torch.bool) {
  torch.runtime.assert %flag, "holds"
  torch.aten._assert_async %x : !value
  %unused = torch.operator "torch.custom.log"(%x) : (!value) -> !value
  return
}

// CHECK-LABEL: @read_after_a_write
// CHECK-NEXT: torch.copy.to_vtensor
// CHECK-NEXT: torch.aten.relu_
// CHECK-NEXT: torch.copy.to_vtensor
func.func @read_after_a_write(%x: !reference) -> (!value, !value) {
  %before = torch.copy.to_vtensor %x : !value
  %unused = torch.aten.relu_ %x : !reference -> !reference
  %after = torch.copy.to_vtensor %x : !value
  return %before, %after : !value, !value
}

// CHECK-LABEL: @new_references_are_distinct
// CHECK: return %0, %1
func.func @new_references_are_distinct(%x: !value) -> (!reference, !reference) {
  %0 = torch.copy.to_tensor %x : !reference
  %1 = torch.copy.to_tensor %x : !reference
  return %0, %1 : !reference, !reference
}

// CHECK-LABEL: @a_branch_has_the_effects_inside_it
// CHECK-NEXT: torch.prim.If
// CHECK-NEXT: torch.runtime.assert
// CHECK-NOT: torch.prim.If %
func.func @a_branch_has_the_effects_inside_it(%flag: !torch.bool) {
  torch.prim.If %flag -> () {
    torch.runtime.assert %flag, "holds"
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  torch.prim.If %flag -> () {
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return
}
