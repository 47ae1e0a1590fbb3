// A tensor of qint8, quint8 or qint32 is its codes, and its parameters reach the op that reads them.
// RUN: tallow-opt %s --split-input-file --verify-diagnostics --convert-torch-to-upstream | FileCheck %s

// CHECK-LABEL: @a_scale_passes_through_views
// CHECK: %[[CODES:.*]] = tensor.collapse_shape %arg0
// CHECK: linalg.generic {{.*}} ins(%[[CODES]] : {{.*}}tallow.range = array<i64: 0, 255>
// CHECK: arith.extui
// CHECK: arith.subi
// CHECK: arith.sitofp
// CHECK: arith.mulf
// CHECK-NOT: linalg.generic
func.func @a_scale_passes_through_views(%x: !torch.vtensor<[?,4],ui8>, %scale: !torch.float) -> !torch.vtensor<[?],f32> {
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %q = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %1 : !torch.vtensor<[?,4],ui8>, !torch.float, !torch.int -> !torch.vtensor<[?,4],!torch.quint8>
  %flat = torch.aten.flatten.using_ints %q, %0, %1 : !torch.vtensor<[?,4],!torch.quint8>, !torch.int, !torch.int -> !torch.vtensor
  %y = torch.aten.dequantize.self %flat : !torch.vtensor -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}

// -----

// CHECK: #[[COLUMN:.*]] = affine_map<(d0, d1) -> (d1)>
// CHECK-LABEL: @a_channel_has_its_own_parameters
// CHECK: linalg.generic {indexing_maps = [#{{.*}}, #[[COLUMN]], #[[COLUMN]], #{{.*}}]{{.*}} ins(%arg0, %arg1, %arg2 :
// CHECK-SAME: tallow.range = array<i64: -128, 127>
func.func @a_channel_has_its_own_parameters(%x: !torch.vtensor<[3,4],si8>, %scales: !torch.vtensor<[4],f32>, %zeros: !torch.vtensor<[4],si8>) -> !torch.vtensor<[3,4],f32> {
  %1 = torch.constant.int 1
  %q = torch.aten._make_per_channel_quantized_tensor %x, %scales, %zeros, %1 : !torch.vtensor<[3,4],si8>, !torch.vtensor<[4],f32>, !torch.vtensor<[4],si8>, !torch.int -> !torch.vtensor<[3,4],!torch.qint8>
  %y = torch.aten.dequantize.tensor %q : !torch.vtensor<[3,4],!torch.qint8> -> !torch.vtensor<[3,4],f32>
  return %y : !torch.vtensor<[3,4],f32>
}

// -----

// CHECK-LABEL: @parameters_can_be_read_back
// CHECK: arith.index_cast %arg2
// CHECK: return %arg0, %arg1, %{{.*}} : tensor<4xi32>, f64, i64
func.func @parameters_can_be_read_back(%x: !torch.vtensor<[4],si32>, %scale: !torch.float, %zero: !torch.int) -> (!torch.vtensor<[4],si32>, !torch.float, !torch.int) {
  %q = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %zero : !torch.vtensor<[4],si32>, !torch.float, !torch.int -> !torch.vtensor<[4],!torch.qint32>
  %0 = torch.aten.int_repr %q : !torch.vtensor<[4],!torch.qint32> -> !torch.vtensor<[4],si32>
  %1 = torch.aten.q_scale %q : !torch.vtensor<[4],!torch.qint32> -> !torch.float
  %2 = torch.aten.q_zero_point %q : !torch.vtensor<[4],!torch.qint32> -> !torch.int
  return %0, %1, %2 : !torch.vtensor<[4],si32>, !torch.float, !torch.int
}

// -----

// CHECK-LABEL: @the_parameters_of_channels_can_be_read_back
// CHECK: %[[AXIS:.*]] = arith.constant 0 : i64
// CHECK: return %arg1, %arg2, %[[AXIS]] :
func.func @the_parameters_of_channels_can_be_read_back(%x: !torch.vtensor<[4],si8>, %scales: !torch.vtensor<[4],f64>, %zeros: !torch.vtensor<[4],si64>) -> (!torch.vtensor<[4],f64>, !torch.vtensor<[4],si64>, !torch.int) {
  %axis = torch.constant.int 0
  %q = torch.aten._make_per_channel_quantized_tensor %x, %scales, %zeros, %axis : !torch.vtensor<[4],si8>, !torch.vtensor<[4],f64>, !torch.vtensor<[4],si64>, !torch.int -> !torch.vtensor<[4],!torch.qint8>
  %0 = torch.aten.q_per_channel_scales %q : !torch.vtensor<[4],!torch.qint8> -> !torch.vtensor<[4],f64>
  %1 = torch.aten.q_per_channel_zero_points %q : !torch.vtensor<[4],!torch.qint8> -> !torch.vtensor<[4],si64>
  %2 = torch.aten.q_per_channel_axis %q : !torch.vtensor<[4],!torch.qint8> -> !torch.int
  return %0, %1, %2 : !torch.vtensor<[4],f64>, !torch.vtensor<[4],si64>, !torch.int
}

// -----

// CHECK-LABEL: @an_argument_is_its_codes
// CHECK-SAME: (%arg0: tensor<4xi8> {tallow.unsigned}) -> (tensor<4xi8> {tallow.unsigned})
// CHECK-NEXT: return %arg0
func.func @an_argument_is_its_codes(%q: !torch.vtensor<[4],!torch.quint8>) -> !torch.vtensor<[4],ui8> {
  %0 = torch.aten.int_repr %q : !torch.vtensor<[4],!torch.quint8> -> !torch.vtensor<[4],ui8>
  return %0 : !torch.vtensor<[4],ui8>
}

// -----

func.func @an_argument_has_no_scale(%q: !torch.vtensor<[4],!torch.qint8>) -> !torch.vtensor<[4],f32> {
  // expected-error @+1 {{loses its scale when it enters a function}}
  %0 = torch.aten.dequantize.self %q : !torch.vtensor<[4],!torch.qint8> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// -----

func.func @codes_are_not_numbers(%q: !torch.vtensor<[4],!torch.qint8>) -> !torch.vtensor<[4],f32> {
  // expected-error @+1 {{it does not take a quantised tensor as `self`}}
  %0 = torch.aten.exp %q : !torch.vtensor<[4],!torch.qint8> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}
