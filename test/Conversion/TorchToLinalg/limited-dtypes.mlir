// The 8-bit floats and the wider unsigned integers are signless integers in builtin IR.
// RUN: tallow-opt %s --split-input-file --verify-diagnostics --convert-torch-to-upstream | FileCheck %s

// CHECK-LABEL: @attributes_keep_the_dtypes
// CHECK-SAME: tensor<4xi8> {tallow.float8 = f8E5M2FNUZ}
// CHECK-SAME: tensor<4xi32> {tallow.unsigned}
// CHECK-SAME: -> (tensor<4xi8> {tallow.float8 = f8E5M2FNUZ}, tensor<4xi32> {tallow.unsigned})
func.func @attributes_keep_the_dtypes(%x: !torch.vtensor<[4],f8E5M2FNUZ>, %y: !torch.vtensor<[4],ui32>) -> (!torch.vtensor<[4],f8E5M2FNUZ>, !torch.vtensor<[4],ui32>) {
  return %x, %y : !torch.vtensor<[4],f8E5M2FNUZ>, !torch.vtensor<[4],ui32>
}

// -----

// CHECK-LABEL: @a_weight_is_decoded_without_a_branch
// CHECK: %[[BITS:.*]] = arith.constant dense<[56, -64]> : tensor<2xi8>
// CHECK: linalg.generic {{.*}} ins(%[[BITS]] :
// CHECK: arith.extsi %{{.*}} : i8 to i16
// CHECK-NOT: arith.select
// CHECK: arith.extf %{{.*}} : f16 to f32
// CHECK-NOT: arith.select
// CHECK: linalg.yield
// CHECK-NOT: linalg.generic
func.func @a_weight_is_decoded_without_a_branch() -> !torch.vtensor<[2],f32> {
  %w = torch.vtensor.literal(dense<[1.0, -2.0]> : tensor<2xf8E4M3FN>) : !torch.vtensor<[2],f8E4M3FN>
  %f32 = torch.constant.int 6
  %0 = torch.prims.convert_element_type %w, %f32 : !torch.vtensor<[2],f8E4M3FN>, !torch.int -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}

// -----

func.func @an_op_that_pytorch_lacks(%x: !torch.vtensor<[4],ui64>) -> !torch.vtensor<[],ui64> {
  // expected-error @+1 {{it does not take uint64 tensors}}
  %0 = torch.aten.max %x : !torch.vtensor<[4],ui64> -> !torch.vtensor<[],ui64>
  return %0 : !torch.vtensor<[],ui64>
}

// -----

func.func @float8_is_never_promoted(%x: !torch.vtensor<[4],f8E5M2>, %y: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  // expected-error @+1 {{float8_e5m2 and float32 have no common dtype}}
  %0 = torch.aten.mul.Tensor %x, %y : !torch.vtensor<[4],f8E5M2>, !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}
