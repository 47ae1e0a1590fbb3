// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: tallow-opt %s --convert-torch-to-scf | FileCheck %s --check-prefix=ALONE

!any = !torch.vtensor
!two = !torch.vtensor<[2,4],f32>
!three = !torch.vtensor<[3,4],f32>

// CHECK-LABEL: @branches_join_their_sizes
// CHECK: scf.if %arg0 -> (tensor<?x4xf32>) {
// CHECK-NEXT: tensor.cast %arg1
// CHECK: } else {
// CHECK-NEXT: tensor.cast %arg2
// ALONE-LABEL: @branches_join_their_sizes
// ALONE: %[[FLAG:.*]] = torch_c.to_i1 %arg0
// ALONE: %[[JOINED:.*]] = scf.if %[[FLAG]]
// ALONE: torch_c.from_builtin_tensor %[[JOINED]]
func.func @branches_join_their_sizes(%flag: !torch.bool, %x: !two, %y: !three) -> !any {
  %0 = torch.prim.If %flag -> (!any) {
    torch.prim.If.yield %x : !two
  } else {
    torch.prim.If.yield %y : !three
  }
  return %0 : !any
}

// CHECK-LABEL: @a_branch_not_taken_is_not_converted
// CHECK-NOT: scf.if
// CHECK: math.tanh
func.func @a_branch_not_taken_is_not_converted(%x: !two) -> !any {
  %false = torch.constant.bool false
  %y = torch.aten.tanh %x : !two -> !two
  %0 = torch.prim.If %false -> (!any) {
    %1 = torch.aten.mm %y, %y : !two, !two -> !any
    torch.prim.If.yield %1 : !any
  } else {
    torch.prim.If.yield %y : !two
  }
  return %0 : !any
}

// CHECK-LABEL: @counted_loop
// CHECK: scf.for {{.*}} iter_args(%{{.*}} = %arg1) -> (tensor<2x4xf32>)
// CHECK: math.tanh
// ALONE-LABEL: @counted_loop
// ALONE: scf.for
// ALONE: torch.aten.tanh
// ALONE: scf.yield
func.func @counted_loop(%trips: !torch.int, %x: !two) -> !two {
  %true = torch.constant.bool true
  %0 = torch.prim.Loop %trips, %true, init(%x) {
  ^bb0(%i: !torch.int, %y: !two):
    %1 = torch.aten.tanh %y : !two -> !two
    torch.prim.Loop.condition %true, iter(%1 : !two)
  } : (!torch.int, !torch.bool, !two) -> !two
  return %0 : !two
}

// CHECK-LABEL: @conditional_loop_keeps_its_trip_limit
// CHECK: scf.while (%[[I:.*]] = %{{.*}}, %[[GOES_ON:.*]] = %arg1, %{{.*}} = %arg2) : (i64, i1, f64)
// CHECK-NEXT: %[[HAS_TRIPS:.*]] = arith.cmpi slt, %[[I]],
// CHECK-NEXT: %[[BOTH:.*]] = arith.andi %[[HAS_TRIPS]], %[[GOES_ON]]
// CHECK-NEXT: scf.condition(%[[BOTH]])
func.func @conditional_loop_keeps_its_trip_limit(%trips: !torch.int, %flag: !torch.bool, %x: !torch.float) -> !torch.float {
  %0 = torch.prim.Loop %trips, %flag, init(%x) {
  ^bb0(%i: !torch.int, %y: !torch.float):
    %square = torch.aten.mul.float %y, %y : !torch.float, !torch.float -> !torch.float
    %grows = torch.aten.gt.float %square, %y : !torch.float, !torch.float -> !torch.bool
    torch.prim.Loop.condition %grows, iter(%square : !torch.float)
  } : (!torch.int, !torch.bool, !torch.float) -> !torch.float
  return %0 : !torch.float
}
