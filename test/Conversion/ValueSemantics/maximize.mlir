// RUN: tallow-opt %s -pass-pipeline='builtin.module(func.func(torch-maximize-value-semantics))' | FileCheck %s
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin -pass-pipeline='builtin.module(func.func(torch-reduce-op-variants,torch-maximize-value-semantics))' | FileCheck %s

!tensor = !torch.tensor<[3],f32>

// CHECK-LABEL: @the_signature_stays(%arg0: !torch.tensor<[3],f32>)
// CHECK: %[[OLD:.*]] = torch.copy.to_vtensor %arg0
// CHECK: torch.aten.neg %[[OLD]]
// CHECK: %[[FIRST:.*]] = torch.aten.copy
// CHECK: torch.aten.exp %[[FIRST]]
// CHECK: %[[SECOND:.*]] = torch.aten.copy
// CHECK-NEXT: torch.overwrite.tensor.contents %[[SECOND]] overwrites %arg0
// CHECK-NEXT: return %arg0
func.func @the_signature_stays(%x: !tensor) -> !tensor {
  %0 = torch.aten.neg_ %x : !tensor -> !tensor
  %1 = torch.aten.exp_ %0 : !tensor -> !tensor
  return %1 : !tensor
}

// CHECK-LABEL: @what_is_not_understood_stays
// CHECK-NEXT: %[[COPY:.*]] = torch.copy.to_tensor %arg0
// CHECK-NEXT: torch.operator "torch.mine.scale_"(%[[COPY]])
func.func @what_is_not_understood_stays(%x: !torch.vtensor<[3],f32>) {
  %t = torch.copy.to_tensor %x : !tensor
  torch.operator "torch.mine.scale_"(%t) : (!tensor) -> ()
  return
}
