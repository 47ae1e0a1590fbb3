// RUN: tallow-opt %s --torch-refine-types | FileCheck %s
// A second run changes nothing.
// RUN: tallow-opt %s --torch-refine-types --torch-refine-types | FileCheck %s

!any = !torch.vtensor
!flags = !torch.vtensor<[2,?],i1>
!matrix = !torch.vtensor<[2,3],f32>

// CHECK-LABEL: @types_flow_to_the_result
// CHECK-SAME: -> !torch.vtensor<[],f32>
// CHECK: torch.aten.sum {{.*}} -> !torch.vtensor<[],si64>
// CHECK: torch.aten.sqrt {{.*}} -> !torch.vtensor<[],f32>
func.func @types_flow_to_the_result(%x: !flags) -> !any {
  %none = torch.constant.none
  %0 = torch.aten.sum %x, %none : !flags, !torch.none -> !any
  %1 = torch.aten.sqrt %0 : !any -> !any
  return %1 : !any
}

// CHECK-LABEL: @dynamic_sizes_become_static
// CHECK: torch.aten.t {{.*}} -> !torch.vtensor<[3,2],f32>
func.func @dynamic_sizes_become_static(%x: !matrix) -> !torch.vtensor<[?,?],f32> {
  %0 = torch.aten.t %x : !matrix -> !torch.vtensor<[?,?],f32>
  return %0 : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: @what_follows_an_unknown_op_stays_unknown
// CHECK: torch.aten.exp {{.*}} -> !torch.vtensor{{$}}
func.func @what_follows_an_unknown_op_stays_unknown(%x: !matrix) -> !any {
  %0 = torch.operator "torch.custom.op"(%x) : (!matrix) -> !any
  %1 = torch.aten.exp %0 : !any -> !any
  return %1 : !any
}

// CHECK-LABEL: @a_called_function_keeps_its_signature
// CHECK: torch.tensor_static_info_cast {{.*}} : !torch.vtensor<[2,3],f32> to !torch.vtensor
func.func private @a_called_function_keeps_its_signature(%x: !matrix) -> !any {
  %0 = torch.aten.exp %x : !matrix -> !any
  return %0 : !any
}

func.func @caller(%x: !matrix) -> !any {
  %0 = call @a_called_function_keeps_its_signature(%x) : (!matrix) -> !any
  return %0 : !any
}
