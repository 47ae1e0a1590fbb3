// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: tallow-opt %s --convert-torch-to-linalg | FileCheck %s

!floats = !torch.vtensor<[4],f32>

// CHECK-LABEL: @random_ops_share_one_trailing_seed
// CHECK-SAME: (%arg0: {{[^%]*}}{tallow.name = "x"}, %arg1: i64 {tallow.name = "tallow.seed"})
func.func @random_ops_share_one_trailing_seed(%x: !floats {tallow.name = "x"}) -> !floats {
  %none = torch.constant.none
  %0 = torch.aten.bernoulli %x, %none : !floats, !torch.none -> !floats
  %1 = torch.aten.bernoulli %0, %none : !floats, !torch.none -> !floats
  return %1 : !floats
}

// CHECK-LABEL: @dropout_outside_training_needs_no_seed
// CHECK-NOT: tallow.seed
// CHECK-NOT: linalg
func.func @dropout_outside_training_needs_no_seed(%x: !floats) -> !floats {
  %half = torch.constant.float 0.5
  %false = torch.constant.bool false
  %0 = torch.aten.dropout %x, %half, %false : !floats, !torch.float, !torch.bool -> !floats
  return %0 : !floats
}
