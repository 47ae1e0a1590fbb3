// RUN: tallow-opt %s --convert-torch-to-upstream --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// An op with a lowering of its own does not go through its formula.
// CHECK-LABEL: @direct
// CHECK: linalg.generic
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @direct(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.hardswish %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// -----

// CHECK-LABEL: @formula_infers_the_type
// CHECK-SAME: -> tensor<?x2x6x?xf32>
func.func @formula_infers_the_type(%x: !torch.vtensor<[?,8,3,?],f32>) -> !torch.vtensor {
  %two = torch.constant.int 2
  %0 = torch.aten.pixel_shuffle %x, %two : !torch.vtensor<[?,8,3,?],f32>, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @broken_assertion(%x: !torch.vtensor<[6,3,3],f32>) -> !torch.vtensor {
  %two = torch.constant.int 2
  // expected-error @+1 {{aten.pixel_shuffle: the square of the factor must divide the channels}}
  %0 = torch.aten.pixel_shuffle %x, %two : !torch.vtensor<[6,3,3],f32>, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}
