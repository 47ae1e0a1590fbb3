// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-cpu-kernels-pipeline=target=avx2 --split-input-file | FileCheck %s

!x = !torch.vtensor<[12,40],f32>
!y = !torch.vtensor<[12,32],f32>
// CHECK-LABEL: @a_layer_is_one_kernel_on_packed_weights.prepare(
// CHECK-NEXT:    call @pack
// CHECK-LABEL: @a_layer_is_one_kernel_on_packed_weights(
// CHECK-NEXT:    call @contraction
// CHECK-NEXT:    return
func.func @a_layer_is_one_kernel_on_packed_weights(%x: !x) -> !y {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<32x40xf32>) : !torch.vtensor<[32,40],f32>
  %b = torch.vtensor.literal(dense_resource<b> : tensor<32xf32>) : !torch.vtensor<[32],f32>
  %y = torch.aten.linear %x, %w, %b : !x, !torch.vtensor<[32,40],f32>, !torch.vtensor<[32],f32> -> !y
  %z = torch.aten.relu %y : !y -> !y
  return %z : !y
}

// -----

!qkv = !torch.vtensor<[2,4096,32],f32>
// CHECK-LABEL: @attention_stores_no_scores(
// CHECK-SAME:    tallow.arena_bytes = 2097152
// CHECK-COUNT-2: call @pack
// CHECK-NEXT:    call @attention
// CHECK-NEXT:    return
func.func @attention_stores_no_scores(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %no = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %no, %none, %no
      : !qkv, !qkv, !qkv, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !qkv
  return %y : !qkv
}

// -----

!image = tensor<1x16x8x8xf32>
!filter = tensor<16x16x1x1xf32>
// CHECK:       func.func private @contraction{{.*}} -> (tensor<1x16x8x8xf32> {tallow.innermost_dim = 1 : i64})
// CHECK:       func.func private @contraction{{.*}} {tallow.innermost_dim = 1 : i64}{{.*}} -> tensor<1x16x8x8xf32>
// CHECK-LABEL: @channels_are_innermost_only_between_convolutions(
func.func @channels_are_innermost_only_between_convolutions(%x: !image, %w: !filter) -> !image {
  %zero = arith.constant dense<0.0> : !image
  %y = linalg.conv_2d_nchw_fchw ins(%x, %w : !image, !filter) outs(%zero : !image) -> !image
  %z = linalg.conv_2d_nchw_fchw ins(%y, %w : !image, !filter) outs(%zero : !image) -> !image
  return %z : !image
}
