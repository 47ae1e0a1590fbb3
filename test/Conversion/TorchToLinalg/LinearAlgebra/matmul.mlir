// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!tokens = !torch.vtensor<[2,3,8],bf16>
!weight = !torch.vtensor<[5,8],bf16>
!bias = !torch.vtensor<[5],bf16>
!heads = !torch.vtensor<[2,4,6,6],f32>

// CHECK-LABEL: @linear_is_one_matmul_that_rounds_after_the_bias
// CHECK: linalg.matmul ins({{.*}} : tensor<6x8xbf16>, tensor<8x5xbf16>) outs({{.*}} : tensor<6x5xf32>)
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
// CHECK: return {{.*}} : tensor<2x3x5xbf16>
func.func @linear_is_one_matmul_that_rounds_after_the_bias(%x: !tokens, %w: !weight, %b: !bias) -> !any {
  %0 = torch.aten.linear %x, %w, %b : !tokens, !weight, !bias -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_broadcast_batch_is_not_copied
// CHECK: affine_map<(d0, d1, d2, d3, d4) -> (d1, d4, d3)>
// CHECK-SAME: ins(%arg0, %arg1 :
func.func @a_broadcast_batch_is_not_copied(%x: !heads, %y: !torch.vtensor<[4,6,7],f32>) -> !any {
  %0 = torch.aten.matmul %x, %y : !heads, !torch.vtensor<[4,6,7],f32> -> !any
  return %0 : !any
}
