// RUN: tallow-opt %s --split-input-file --verify-diagnostics \
// RUN:   --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s

// CHECK-LABEL: @narrower_words_are_shifted_out
// CHECK: arith.bitcast %{{.*}} : f32 to i32
// CHECK: arith.shrui %{{.*}} : i32
// CHECK: arith.trunci %{{.*}} : i32 to i8
// CHECK: return %{{.*}} : tensor<?x12xi8>
func.func @narrower_words_are_shifted_out(%x: !torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,12],ui8> {
  %uint8 = torch.constant.int 0
  %y = torch.aten.view.dtype %x, %uint8 : !torch.vtensor<[?,3],f32>, !torch.int -> !torch.vtensor<[?,12],ui8>
  return %y : !torch.vtensor<[?,12],ui8>
}

// -----

// CHECK-LABEL: @wider_words_check_a_dynamic_length
// CHECK: cf.assert %{{.*}}the last dim must be a multiple of 2
// CHECK: arith.extui %{{.*}} : i16 to i32
// CHECK: arith.shli
// CHECK: arith.ori
func.func @wider_words_check_a_dynamic_length(%x: !torch.vtensor<[?],si16>) -> !torch.vtensor<[?],si32> {
  %int32 = torch.constant.int 3
  %y = torch.aten.view.dtype %x, %int32 : !torch.vtensor<[?],si16>, !torch.int -> !torch.vtensor<[?],si32>
  return %y : !torch.vtensor<[?],si32>
}

// -----

func.func @a_ragged_length_is_refused(%x: !torch.vtensor<[6],si8>) -> !torch.vtensor<[1],si32> {
  %int32 = torch.constant.int 3
  // expected-error @+1 {{the last dim must be a multiple of 4}}
  %y = torch.aten.view.dtype %x, %int32 : !torch.vtensor<[6],si8>, !torch.int -> !torch.vtensor<[1],si32>
  return %y : !torch.vtensor<[1],si32>
}
