// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!codes = !torch.vtensor<[4,64],si8>
!scales = !torch.vtensor<[4,2],f32>
!int = !torch.int
!list = !torch.list<int>

// CHECK-LABEL: @a_decode_is_one_generic_in_the_shape_of_its_codes
// CHECK: linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1 floordiv 32)>
// CHECK-SAME: ins(%arg0, %arg1, %arg2, %arg1 :
// CHECK-SAME: tallow.range = array<i64: -8, 7>
// CHECK: arith.extsi
// CHECK: arith.subi
// CHECK-NEXT: arith.sitofp
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NOT: linalg.generic
func.func @a_decode_is_one_generic_in_the_shape_of_its_codes(%codes: !codes, %scale: !scales, %zero: !torch.vtensor<[4,2],si8>) -> !any {
  %one = torch.constant.int 1
  %group = torch.constant.int 32
  %min = torch.constant.int -8
  %max = torch.constant.int 7
  %f32 = torch.constant.int 6
  %block = torch.prim.ListConstruct %one, %group : (!int, !int) -> !list
  %0 = torch.tallow.dequantize %codes, %scale, %zero, %scale, %block, %min, %max, %f32 : !codes, !scales, !torch.vtensor<[4,2],si8>, !scales, !list, !int, !int, !int -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_symmetric_mapping_subtracts_no_zero_point
// CHECK: math.absf
// CHECK: math.roundeven
// CHECK: tallow.range = array<i64: -128, 127>
// CHECK-NOT: arith.subi
// CHECK: return
func.func @a_symmetric_mapping_subtracts_no_zero_point(%x: !torch.vtensor<[?,64],f32>) -> !any {
  %one = torch.constant.int 1
  %row = torch.constant.int 64
  %f32 = torch.constant.int 6
  %none = torch.constant.none
  %false = torch.constant.bool false
  %mapping = torch.constant.str "SYMMETRIC"
  %block = torch.prim.ListConstruct %one, %row : (!int, !int) -> !list
  %scale, %zero = torch.torchao.choose_qparams_affine %x, %mapping, %block, %one, %none, %none, %none, %none, %one, %false : !torch.vtensor<[?,64],f32>, !torch.str, !list, !int, !torch.none, !torch.none, !torch.none, !torch.none, !int, !torch.bool -> !any, !any
  %codes = torch.torchao.quantize_affine %x, %block, %scale, %zero, %one, %none, %none : !torch.vtensor<[?,64],f32>, !list, !any, !any, !int, !torch.none, !torch.none -> !any
  %0 = torch.torchao.dequantize_affine %codes, %block, %scale, %zero, %one, %none, %none, %f32 : !any, !list, !any, !any, !int, !torch.none, !torch.none, !int -> !any
  return %0 : !any
}

// CHECK-LABEL: @static_parameters_are_scalars
// CHECK: arith.constant 4.000000e+00 : f32
// CHECK: math.roundeven
// CHECK: arith.constant 2.500000e-01 : f32
// CHECK: ins(%{{[0-9]+}} : tensor<8xi8>){{.*}}tallow.range = array<i64: 0, 255>
// CHECK: arith.extui
func.func @static_parameters_are_scalars(%x: !torch.vtensor<[8],f32>) -> !any {
  %scale = torch.constant.float 0.25
  %zero = torch.constant.int 117
  %min = torch.constant.int 0
  %max = torch.constant.int 255
  %none = torch.constant.none
  %codes = torch.quantized_decomposed.quantize_per_tensor %x, %scale, %zero, %min, %max, %min : !torch.vtensor<[8],f32>, !torch.float, !int, !int, !int, !int -> !any
  %0 = torch.operator "torch.quantized_decomposed.dequantize_per_tensor"(%codes, %scale, %zero, %min, %max, %min, %none) : (!any, !torch.float, !int, !int, !int, !int, !torch.none) -> !any
  return %0 : !any
}

// CHECK-LABEL: @wide_parameters_are_narrowed_outside_the_decode
// CHECK: arith.truncf {{.*}} : f64 to f32
// CHECK: arith.trunci {{.*}} : i64 to i32
// CHECK: affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0)>{{.*}} tensor<4x64xi8>, tensor<4xf32>, tensor<4xi32>){{.*}}tallow.range
func.func @wide_parameters_are_narrowed_outside_the_decode(%codes: !codes, %scale: !torch.vtensor<[4],f64>, %zero: !torch.vtensor<[4],si64>) -> !any {
  %axis = torch.constant.int 0
  %int8 = torch.constant.int 1
  %min = torch.constant.int -127
  %max = torch.constant.int 127
  %none = torch.constant.none
  %0 = torch.quantized_decomposed.dequantize_per_channel %codes, %scale, %zero, %axis, %min, %max, %int8, %none : !codes, !torch.vtensor<[4],f64>, !torch.vtensor<[4],si64>, !int, !int, !int, !int, !torch.none -> !any
  return %0 : !any
}

// CHECK-LABEL: @fake_quantize_makes_real_codes
// CHECK-NOT: cf.assert
// CHECK: math.roundeven
// CHECK: ins(%{{.*}} : tensor<8xi8>){{.*}}tallow.range = array<i64: 0, 15>
func.func @fake_quantize_makes_real_codes(%x: !torch.vtensor<[8],f32>) -> !any {
  %scale = torch.constant.float 0.1
  %zero = torch.constant.int 8
  %min = torch.constant.int 0
  %max = torch.constant.int 15
  %0 = torch.aten.fake_quantize_per_tensor_affine %x, %scale, %zero, %min, %max : !torch.vtensor<[8],f32>, !torch.float, !int, !int, !int -> !any
  return %0 : !any
}

// CHECK-LABEL: @out_dtype_may_be_left_out
// CHECK-SAME: -> tensor<4x64xf32>
func.func @out_dtype_may_be_left_out(%codes: !codes, %scale: !torch.float, %zero: !int) -> !any {
  %int8 = torch.constant.int 1
  %min = torch.constant.int -128
  %max = torch.constant.int 127
  %0 = torch.operator "torch.quantized_decomposed.dequantize_per_tensor"(%codes, %scale, %zero, %min, %max, %int8) : (!codes, !torch.float, !int, !int, !int, !int) -> !any
  return %0 : !any
}
