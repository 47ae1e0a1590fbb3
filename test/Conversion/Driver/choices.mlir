// RUN: tallow-opt %s --convert-torch-to-upstream | FileCheck %s
// RUN: tallow-opt %s --convert-torch-to-linalg | FileCheck %s
// RUN: tallow-opt %s --torch-restructure-non-constant-axes | FileCheck %s --check-prefix=TORCH

!x = !torch.vtensor<[2,3],f32>

// CHECK-LABEL: @a_branch_for_each_dim
// CHECK:       scf.if {{.*}} -> (tensor<?xf32>)
// CHECK:       } else {
// CHECK:       cf.assert {{.*}} "aten.select.int: `dim` must suit the operands and the declared results"
// CHECK-NOT:   scf.if
// TORCH-LABEL: @a_branch_for_each_dim
// TORCH:       torch.constant.int -2
// TORCH:       torch.prim.If
// TORCH:       torch.constant.int -1
// TORCH:       torch.runtime.assert
func.func @a_branch_for_each_dim(%x: !x, %dim: !torch.int) -> !torch.vtensor<[?],f32> {
  %one = torch.constant.int 1
  %y = torch.aten.select.int %x, %dim, %one : !x, !torch.int, !torch.int -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}

// CHECK-LABEL: @the_declared_type_leaves_one_dim
// CHECK-NOT:   scf.if
// CHECK:       cf.assert
// CHECK-NEXT:  tensor.extract_slice {{.*}} tensor<2x3xf32> to tensor<2x1xf32>
// TORCH-LABEL: @the_declared_type_leaves_one_dim
// TORCH-NOT:   torch.prim.If
// TORCH:       torch.runtime.assert
func.func @the_declared_type_leaves_one_dim(%x: !x, %dim: !torch.int) -> !torch.vtensor<[2],f32> {
  %one = torch.constant.int 1
  %y = torch.aten.select.int %x, %dim, %one : !x, !torch.int, !torch.int -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}

// CHECK-LABEL: @a_flag_that_nothing_reads
// CHECK-NOT:   {{scf.if|cf.assert}}
// CHECK:       return
// TORCH-LABEL: @a_flag_that_nothing_reads
// TORCH-NEXT:  torch.aten.copy
func.func @a_flag_that_nothing_reads(%x: !x, %y: !x, %non_blocking: !torch.bool) -> !x {
  %z = torch.aten.copy %x, %y, %non_blocking : !x, !x, !torch.bool -> !x
  return %z : !x
}
