// RUN: tallow-opt %s --inline | FileCheck %s

func.func private @double(%x: !torch.int) -> !torch.int {
  %0 = torch.aten.add.int %x, %x : !torch.int, !torch.int -> !torch.int
  return %0 : !torch.int
}

// CHECK-NOT: @double
// CHECK-LABEL: @call_in_a_branch
// CHECK: torch.prim.If
// CHECK-NEXT: torch.prim.If.yield %int6
// CHECK-NEXT: else
// CHECK-NEXT: torch.aten.add.int %arg1, %arg1
func.func @call_in_a_branch(%flag: !torch.bool, %x: !torch.int) -> !torch.int {
  %three = torch.constant.int 3
  %0 = torch.prim.If %flag -> (!torch.int) {
    %1 = func.call @double(%three) : (!torch.int) -> !torch.int
    torch.prim.If.yield %1 : !torch.int
  } else {
    %1 = func.call @double(%x) : (!torch.int) -> !torch.int
    torch.prim.If.yield %1 : !torch.int
  }
  return %0 : !torch.int
}
