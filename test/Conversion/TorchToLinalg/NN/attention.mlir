// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | mlir-opt --mlir-print-local-scope \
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

!long = !torch.vtensor<[1,2,512,8],f32>

// CHECK-LABEL: @training_takes_long_attention_by_blocks_of_queries
// CHECK: scf.for
// CHECK: math.exp
// CHECK: -> tensor<1x2x128x512xf32>
// CHECK-NOT: 512x512
// CHECK: return
func.func @training_takes_long_attention_by_blocks_of_queries(%x: !long) -> (!any, !any) {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %false = torch.constant.bool false
  %0:2 = torch.aten._scaled_dot_product_flash_attention_for_cpu %x, %x, %x, %zero, %false, %none, %none
      : !long, !long, !long, !torch.float, !torch.bool, !torch.none, !torch.none -> !any, !any
  return %0#0, %0#1 : !any, !any
}
