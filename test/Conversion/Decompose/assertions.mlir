// RUN: tallow-opt %s --torch-decompose-complex-ops | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[NONZERO:.*]] = torch.aten.ne.int %arg0, %int0
// CHECK-NEXT: torch.runtime.assert %[[NONZERO]], "the program's own words"
// CHECK-NEXT: %[[LOW:.*]] = torch.aten.ge.int %arg0, %int0
// CHECK-NEXT: %[[HIGH:.*]] = torch.aten.le.int %arg0, %int9
// CHECK-NEXT: %[[BOTH:.*]] = torch.aten.__and__.bool %[[LOW]], %[[HIGH]]
// CHECK-NEXT: torch.runtime.assert %[[BOTH]]
// CHECK-NEXT: return
func.func @main(%n: !torch.int) {
  %none = torch.constant.none
  %nine = torch.constant.int 9
  %message = torch.constant.str "the program's own words"
  torch.aten._assert_scalar %n, %message : !torch.int, !torch.str
  torch.aten.sym_constrain_range_for_size %n, %none, %nine : !torch.int, !torch.none, !torch.int
  return
}
