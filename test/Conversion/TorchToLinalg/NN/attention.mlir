// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!heads = !torch.vtensor<[2,4,6,6],f32>

// CHECK-LABEL: @causal_attention_masks_by_position
// CHECK: "reduction"
// CHECK: linalg.index 0
// CHECK: arith.cmpi sle
// CHECK: math.exp
// CHECK: return {{.*}} : tensor<2x4x6x6xf32>
func.func @causal_attention_masks_by_position(%x: !heads) -> !any {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %true = torch.constant.bool true
  %false = torch.constant.bool false
  %0 = torch.aten.scaled_dot_product_attention %x, %x, %x, %none, %zero, %true, %none, %false
      : !heads, !heads, !heads, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !any
  return %0 : !any
}
