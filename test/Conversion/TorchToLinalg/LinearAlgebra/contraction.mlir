// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!tokens = !torch.vtensor<[2,3,8],bf16>
!weight = !torch.vtensor<[5,8],bf16>
!bias = !torch.vtensor<[5],bf16>
!heads = !torch.vtensor<[2,4,6,6],f32>
!filters = !torch.vtensor<[8,4,3,3],f32>
!half_filters = !torch.vtensor<[8,2,3,3],f32>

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

// CHECK-LABEL: @a_convolution_pads_first
// CHECK: tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1]
// CHECK: linalg.conv_2d_nchw_fchw {{.*}} strides = dense<2>
// CHECK: return {{.*}} : tensor<2x8x3x3xf32>
func.func @a_convolution_pads_first(%x: !heads, %w: !filters) -> !any {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %twos = torch.prim.ListConstruct %two : (!torch.int) -> !list
  %0 = torch.aten.conv2d %x, %w, %none, %twos, %ones, %ones, %one
      : !heads, !filters, !torch.none, !list, !list, !list, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @groups_get_a_loop_of_their_own
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<2x2x2x6x6xf32>, tensor<2x4x2x3x3xf32>)
// CHECK: return {{.*}} : tensor<2x8x4x4xf32>
func.func @groups_get_a_loop_of_their_own(%x: !heads, %w: !half_filters) -> !any {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %valid = torch.constant.str "valid"
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %0 = torch.aten.conv2d.padding %x, %w, %none, %ones, %valid, %ones, %two
      : !heads, !half_filters, !torch.none, !list, !torch.str, !list, !torch.int -> !any
  return %0 : !any
}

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
