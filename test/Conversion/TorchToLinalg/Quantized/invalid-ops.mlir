// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline --split-input-file --verify-diagnostics

func.func @a_range_beyond_the_dtype(%x: !torch.vtensor<[8],f32>) -> !torch.vtensor {
  %scale = torch.constant.float 0.25
  %min = torch.constant.int 0
  %max = torch.constant.int 256
  // expected-error @+1 {{uint8 cannot hold codes from 0 to 256}}
  %0 = torch.quantized_decomposed.quantize_per_tensor %x, %scale, %min, %min, %max, %min : !torch.vtensor<[8],f32>, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @too_few_scales(%x: !torch.vtensor<[8,2],f32>, %scales: !torch.vtensor<[4],f32>) -> !torch.vtensor {
  %zero = torch.constant.int 0
  %max = torch.constant.int 255
  // expected-error @+1 {{a scale or a zero point must have an element for each block}}
  %0 = torch.quantized_decomposed.quantize_per_channel %x, %scales, %scales, %zero, %zero, %max, %zero : !torch.vtensor<[8,2],f32>, !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @a_float_operand(%x: !torch.vtensor<[8,8],f32>) -> !torch.vtensor {
  // expected-error @+1 {{it multiplies int8 or uint8 by int8, not float32 by float32}}
  %0 = torch.aten._int_mm %x, %x : !torch.vtensor<[8,8],f32>, !torch.vtensor<[8,8],f32> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @an_unknown_layout(%codes: !torch.vtensor<[16,8],si32>) -> !torch.vtensor {
  %one = torch.constant.int 1
  // expected-error @+1 {{`int4_layout` must be}}
  %0 = torch.aten._convert_weight_to_int4pack_for_cpu %codes, %one {int4_layout = array<i64: 32, 4>} : !torch.vtensor<[16,8],si32>, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}
