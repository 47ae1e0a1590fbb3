// RUN: tallow-opt %s --canonicalize | FileCheck %s

!i = !torch.int
!b = !torch.bool
!ints = !torch.list<int>
!fixed = !torch.vtensor<[2,3],f32>
!partial = !torch.vtensor<[?,3],f32>

// CHECK-LABEL: @a_bool_may_be_a_digit
// CHECK-NEXT: torch.constant.bool false
func.func @a_bool_may_be_a_digit() -> !torch.bool {
  %0 = torch.constant.bool 0
  return %0 : !torch.bool
}

// CHECK-LABEL: @static_sizes
// CHECK: return %int3, %int2, %int6, %int6, %int3
func.func @static_sizes(%x: !partial, %y: !fixed) -> (!i, !i, !i, !i, !i) {
  %last = torch.constant.int -1
  %0 = torch.aten.size.int %x, %last : !partial, !i -> !i
  %1 = torch.aten.dim %x : !partial -> !i
  %2 = torch.aten.numel %y : !fixed -> !i
  %3 = torch.prim.dtype %x : !partial -> !i
  %sizes = torch.aten.size %x : !partial -> !ints
  %4 = torch.aten.__getitem__.t %sizes, %last : !ints, !i -> !i
  return %0, %1, %2, %3, %4 : !i, !i, !i, !i, !i
}

// CHECK-LABEL: @unknown_sizes_stay
// CHECK: torch.aten.size.int %arg0, %int0
// CHECK: torch.aten.size.int %arg0, %int2
// CHECK: torch.aten.numel
// CHECK: torch.aten.dim
func.func @unknown_sizes_stay(%x: !partial, %unranked: !torch.vtensor) -> (!i, !i, !i, !i) {
  %first = torch.constant.int 0
  %beyond = torch.constant.int 2
  %0 = torch.aten.size.int %x, %first : !partial, !i -> !i
  %1 = torch.aten.size.int %x, %beyond : !partial, !i -> !i
  %2 = torch.aten.numel %x : !partial -> !i
  %3 = torch.aten.dim %unranked : !torch.vtensor -> !i
  return %0, %1, %2, %3 : !i, !i, !i, !i
}

// CHECK-LABEL: @lists
// CHECK-NOT: torch.prim
// CHECK: return %int2, %arg1, %arg0, %arg1
func.func @lists(%x: !i, %y: !i) -> (!i, !i, !i, !i) {
  %last = torch.constant.int -1
  %list = torch.prim.ListConstruct %x, %y : (!i, !i) -> !ints
  %0 = torch.aten.len.t %list : !ints -> !i
  %1 = torch.aten.__getitem__.t %list, %last : !ints, !i -> !i
  %2:2 = torch.prim.ListUnpack %list : !ints -> !i, !i
  return %0, %1, %2#0, %2#1 : !i, !i, !i, !i
}

// CHECK-LABEL: @bad_list_accesses_stay
// CHECK: torch.aten.__getitem__.t
// CHECK: torch.prim.ListUnpack
func.func @bad_list_accesses_stay(%x: !i) -> (!i, !i) {
  %beyond = torch.constant.int 1
  %list = torch.prim.ListConstruct %x : (!i) -> !ints
  %0 = torch.aten.__getitem__.t %list, %beyond : !ints, !i -> !i
  %1:2 = torch.prim.ListUnpack %list : !ints -> !i, !i
  return %0, %1#0 : !i, !i
}

// CHECK-LABEL: @none_tests
// CHECK: %[[UNKNOWN:.*]] = torch.aten.__is__ %arg1
// CHECK: return %false, %true, %[[UNKNOWN]]
func.func @none_tests(%x: !i, %maybe: !torch.optional<int>) -> (!b, !b, !b) {
  %none = torch.constant.none
  %some = torch.derefine %x : !i to !torch.optional<int>
  %0 = torch.aten.__is__ %some, %none : !torch.optional<int>, !torch.none -> !b
  %1 = torch.aten.__isnot__ %some, %none : !torch.optional<int>, !torch.none -> !b
  %2 = torch.aten.__is__ %maybe, %none : !torch.optional<int>, !torch.none -> !b
  return %0, %1, %2 : !b, !b, !b
}

// CHECK-LABEL: @casts_and_views_that_change_nothing
// CHECK-NEXT: return %arg0
func.func @casts_and_views_that_change_nothing(%x: !fixed) -> !fixed {
  %two = torch.constant.int 2
  %three = torch.constant.int 3
  %float32 = torch.constant.int 6
  %false = torch.constant.bool false
  %none = torch.constant.none
  %sizes = torch.prim.ListConstruct %two, %three : (!i, !i) -> !ints
  %0 = torch.aten.view %x, %sizes : !fixed, !ints -> !fixed
  %1 = torch.aten.to.dtype %0, %float32, %false, %false, %none : !fixed, !i, !b, !b, !torch.none -> !fixed
  %2 = torch.tensor_static_info_cast %1 : !fixed to !partial
  %3 = torch.tensor_static_info_cast %2 : !partial to !fixed
  %4 = torch_c.to_builtin_tensor %3 : !fixed -> tensor<2x3xf32>
  %5 = torch_c.from_builtin_tensor %4 : tensor<2x3xf32> -> !fixed
  return %5 : !fixed
}

// CHECK-LABEL: @equal_types_do_not_make_a_no_op
// CHECK: torch.aten.permute
// CHECK: torch.aten.view
func.func @equal_types_do_not_make_a_no_op(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %list = torch.prim.ListConstruct %one, %zero : (!i, !i) -> !ints
  %0 = torch.aten.permute %x, %list : !torch.vtensor<[?,?],f32>, !ints -> !torch.vtensor<[?,?],f32>
  %1 = torch.aten.view %0, %list : !torch.vtensor<[?,?],f32>, !ints -> !torch.vtensor<[?,?],f32>
  return %1 : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: @decided_branch
// CHECK-NEXT: %[[EXP:.*]] = torch.aten.exp
// CHECK-NEXT: %[[CAST:.*]] = torch.tensor_static_info_cast %[[EXP]]
// CHECK-NEXT: return %[[CAST]]
func.func @decided_branch(%x: !fixed) -> !partial {
  %false = torch.constant.bool false
  %0 = torch.prim.If %false -> (!partial) {
    torch.runtime.assert %false, "never reached"
    torch.prim.If.yield %x : !fixed
  } else {
    %1 = torch.aten.exp %x : !fixed -> !fixed
    torch.prim.If.yield %1 : !fixed
  }
  return %0 : !partial
}

// CHECK-LABEL: @loop_that_never_runs
// CHECK-NEXT: return %arg0
func.func @loop_that_never_runs(%x: !i, %flag: !b) -> !i {
  %zero = torch.constant.int 0
  %0 = torch.prim.Loop %zero, %flag, init(%x) {
  ^bb0(%i: !i, %carried: !i):
    torch.prim.Loop.condition %flag, iter(%i : !i)
  } : (!i, !b, !i) -> !i
  return %0 : !i
}

// CHECK-LABEL: @only_a_true_assertion_goes
// CHECK-NOT: "holds"
// CHECK: torch.runtime.assert %false, "fails"
func.func @only_a_true_assertion_goes() {
  %true = torch.constant.bool true
  %false = torch.constant.bool false
  torch.runtime.assert %true, "holds"
  torch.runtime.assert %false, "fails"
  return
}
