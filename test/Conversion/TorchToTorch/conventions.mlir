// RUN: tallow-opt %s --torch-adjust-calling-conventions --torch-refine-public-return --canonicalize | FileCheck %s

!pair = !torch.tuple<int, tuple<none, float>>

// CHECK-LABEL: @callee(%arg0: !torch.int, %arg1: !torch.float) -> (!torch.int, !torch.float)
func.func private @callee(%n: !torch.int, %none: !torch.none, %x: !torch.float) -> !pair {
  %inner = torch.prim.TupleConstruct %none, %x : !torch.none, !torch.float -> !torch.tuple<none, float>
  %pair = torch.prim.TupleConstruct %n, %inner : !torch.int, !torch.tuple<none, float> -> !pair
  return %pair : !pair
}

// CHECK-LABEL: @calls_follow_their_callee
// CHECK-NEXT: %0:2 = call @callee(%arg0, %arg1)
// CHECK-NEXT: return %0#0, %0#1
func.func @calls_follow_their_callee(%n: !torch.int, %x: !torch.float) -> !pair {
  %none = torch.constant.none
  %pair = call @callee(%n, %none, %x) : (!torch.int, !torch.none, !torch.float) -> !pair
  return %pair : !pair
}

// CHECK-LABEL: @a_bound_becomes_the_type(%arg0: !torch.vtensor<[?],f32> {tallow.name = "x"}) -> !torch.vtensor<[?],f32>
// CHECK-NEXT: return %arg0
func.func @a_bound_becomes_the_type(
    %x: !torch.tensor {tallow.name = "x", torch.type_bound = !torch.vtensor<[?],f32>}) -> !torch.tensor {
  return %x : !torch.tensor
}
