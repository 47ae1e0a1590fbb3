// RUN: tallow-opt %s --split-input-file --verify-diagnostics --cse --canonicalize \
// RUN:   --torch-functionalize --canonicalize | FileCheck %s

// CHECK-LABEL: func @a_change_reaches_only_later_uses
// CHECK-DAG:     %[[ONE:.*]] = torch.constant.int 1
// CHECK-DAG:     %[[TWO:.*]] = torch.constant.int 2
// CHECK:         return %[[ONE]], %[[TWO]], %[[ONE]]
func.func @a_change_reaches_only_later_uses(%n: !torch.int) -> (!torch.int, !torch.int, !torch.int) {
  %list = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>
  %twin = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>
  %before = torch.aten.len.t %list : !torch.list<int> -> !torch.int
  %same = torch.aten.append.t %list, %n : !torch.list<int>, !torch.int -> !torch.list<int>
  %after = torch.aten.len.t %list : !torch.list<int> -> !torch.int
  %other = torch.aten.len.t %twin : !torch.list<int> -> !torch.int
  return %before, %after, %other : !torch.int, !torch.int, !torch.int
}

// -----

func.func @changed_in_a_branch(%n: !torch.int, %flag: !torch.bool) -> !torch.int {
  %list = torch.prim.ListConstruct : () -> !torch.list<int>
  torch.prim.If %flag -> () {
    // expected-error @+1 {{a list can be changed only in the block that makes it}}
    %same = torch.aten.append.t %list, %n : !torch.list<int>, !torch.int -> !torch.list<int>
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  %length = torch.aten.len.t %list : !torch.list<int> -> !torch.int
  return %length : !torch.int
}

// -----

func.func @an_argument(%list: !torch.list<int>) {
  // expected-error @+1 {{can change only a list that its function makes}}
  torch.aten.clear.t %list : !torch.list<int>
  return
}

// -----

func.func @with_a_second_name() -> !torch.optional<list<int>> {
  %list = torch.prim.ListConstruct : () -> !torch.list<int>
  %alias = torch.derefine %list : !torch.list<int> to !torch.optional<list<int>>
  // expected-error @+1 {{cannot change a list that torch.derefine has taken}}
  torch.aten.reverse.t %list : !torch.list<int>
  return %alias : !torch.optional<list<int>>
}
