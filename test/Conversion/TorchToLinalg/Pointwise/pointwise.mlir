// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!floats = !torch.vtensor<[4],f32>
!halves = !torch.vtensor<[4],f16>
!ints = !torch.vtensor<[4],si64>
!bytes = !torch.vtensor<[4],ui8>
!index = !torch.vtensor<[2,3],si64>

// CHECK-LABEL: @a_unit_dim_broadcasts_through_the_map
// CHECK: indexing_maps = [affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d1)>,
// CHECK: arith.mulf
// CHECK: return {{.*}} : tensor<3x4xf32>
func.func @a_unit_dim_broadcasts_through_the_map(%x: !torch.vtensor<[3,1],f32>, %y: !floats) -> !any {
  %0 = torch.aten.mul.Tensor %x, %y : !torch.vtensor<[3,1],f32>, !floats -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_float_number_promotes_integers_to_float32
// CHECK: arith.sitofp {{.*}} : i64 to f32
// CHECK: return {{.*}} : tensor<4xf32>
func.func @a_float_number_promotes_integers_to_float32(%x: !ints) -> !any {
  %half = torch.constant.float 0.5
  %0 = torch.aten.mul.Scalar %x, %half : !ints, !torch.float -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_tensor_of_rank_0_does_not_widen_its_category
// CHECK: return {{.*}} : tensor<4xf16>
func.func @a_tensor_of_rank_0_does_not_widen_its_category(%x: !halves, %y: !torch.vtensor<[],f64>) -> !any {
  %0 = torch.aten.mul.Tensor %x, %y : !halves, !torch.vtensor<[],f64> -> !any
  return %0 : !any
}

// CHECK-LABEL: @halves_are_computed_in_float32
// CHECK: arith.extf %{{.*}} fastmath<contract> : f16 to f32
// CHECK-NEXT: math.tanh %{{.*}} : f32
// CHECK-NEXT: arith.truncf %{{.*}} fastmath<contract> : f32 to f16
func.func @halves_are_computed_in_float32(%x: !halves) -> !any {
  %0 = torch.aten.tanh %x : !halves -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_comparison_sees_rounded_halves
// CHECK-NOT: fastmath
// CHECK: arith.cmpf olt
func.func @a_comparison_sees_rounded_halves(%x: !halves, %y: !halves) -> !any {
  %0 = torch.aten.lt.Tensor %x, %y : !halves, !halves -> !any
  return %0 : !any
}

// CHECK-LABEL: @uint8_is_unsigned
// CHECK: arith.extui {{.*}} : i8 to i16
// CHECK: arith.maxsi {{.*}} : i16
func.func @uint8_is_unsigned(%x: !bytes, %y: !bytes) -> !any {
  %0 = torch.aten.maximum %x, %y : !bytes, !bytes -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_integer_divisor_is_checked_first
// CHECK: cf.assert {{.*}} "aten.floor_divide: integer division by zero"
// CHECK: arith.divsi
func.func @an_integer_divisor_is_checked_first(%x: !ints, %y: !ints) -> !any {
  %0 = torch.aten.floor_divide %x, %y : !ints, !ints -> !any
  return %0 : !any
}

// CHECK-LABEL: @gelu_follows_its_approximate_argument
// CHECK-NOT: math.erf
// CHECK: math.tanh
func.func @gelu_follows_its_approximate_argument(%x: !floats) -> !any {
  %tanh = torch.constant.str "tanh"
  %0 = torch.aten.gelu %x, %tanh : !floats, !torch.str -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_special_function_works_in_float64
// CHECK: math.log {{.*}} : f64
// CHECK: return {{.*}} : tensor<2x3xf32>
func.func @a_special_function_works_in_float64(%x: !index) -> !any {
  %0 = torch.aten.lgamma %x : !index -> !any
  return %0 : !any
}
