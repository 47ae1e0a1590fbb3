// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope | FileCheck %s --implicit-check-not=torch
// The passes, one after another, also leave nothing of torch.
// RUN: tallow-opt %s --convert-torch-to-linalg --convert-torch-to-tensor --convert-torch-to-arith \
// RUN:   --torch-func-backend-type-conversion --torch-finalizing-backend-type-conversion \
// RUN:   | mlir-opt | FileCheck %s --check-prefix=STEPS --implicit-check-not=torch

!vector = !torch.vtensor<[4],f32>

// CHECK-LABEL: @locations_and_attributes_stay(%arg0: tensor<4xf32> {tallow.name = "x"}
// CHECK: math.exp {{.*}} loc("model.py":7:3)
// STEPS: math.exp
func.func @locations_and_attributes_stay(%x: !vector {tallow.name = "x"}) -> !vector {
  %0 = torch.aten.exp %x : !vector -> !vector loc("model.py":7:3)
  return %0 : !vector
}

// CHECK-LABEL: @calls_are_converted
// CHECK: call @locations_and_attributes_stay(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
// STEPS: call @locations_and_attributes_stay(%arg0)
func.func @calls_are_converted(%x: !vector) -> !vector {
  %0 = call @locations_and_attributes_stay(%x) : (!vector) -> !vector
  return %0 : !vector
}

// CHECK-LABEL: @no_dead_op_remains
// CHECK-NEXT: return %arg0
func.func @no_dead_op_remains(%x: !vector) -> !vector {
  %0 = torch.aten.exp %x : !vector -> !vector
  return %x : !vector
}

// CHECK-LABEL: @upstream_ops_are_left_alone
// CHECK-NEXT: arith.addf
func.func @upstream_ops_are_left_alone(%x: f32) -> f32 {
  %0 = arith.addf %x, %x : f32
  return %x : f32
}

// CHECK-LABEL: @casts_from_elsewhere_are_removed
// CHECK: ins(%arg0 : tensor<4xf32>)
func.func @casts_from_elsewhere_are_removed(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = torch_c.from_builtin_tensor %x : tensor<4xf32> -> !vector
  %1 = torch.aten.exp %0 : !vector -> !vector
  %2 = torch_c.to_builtin_tensor %1 : !vector -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
