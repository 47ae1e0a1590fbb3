// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!x = !torch.vtensor<[?,64],f32>
!rhs = !torch.vtensor<[64,16],si8>

// CHECK-LABEL: @int_mm_sums_bytes_in_i32
// CHECK: linalg.matmul ins(%arg0, %arg1 : tensor<?x64xi8>, tensor<64x16xi8>) outs(%{{.*}} : tensor<?x16xi32>)
func.func @int_mm_sums_bytes_in_i32(%lhs: !torch.vtensor<[?,64],si8>, %rhs: !rhs) -> !any {
  %0 = torch.aten._int_mm %lhs, %rhs : !torch.vtensor<[?,64],si8>, !rhs -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_unsigned_lhs_is_centered_and_not_widened
// CHECK: arith.xori
// CHECK: linalg.matmul ins(%{{.*}}, %arg1 : tensor<3x64xi8>, tensor<64x16xi8>)
func.func @an_unsigned_lhs_is_centered_and_not_widened(%lhs: !torch.vtensor<[3,64],ui8>, %rhs: !rhs) -> !any {
  %0 = torch.aten._int_mm %lhs, %rhs : !torch.vtensor<[3,64],ui8>, !rhs -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_int8_weight_is_decoded_by_channel
// CHECK: ins(%arg1, %arg2 : tensor<16x64xi8>, tensor<16xf32>){{.*}}tallow.range = array<i64: -128, 127>
// CHECK: linalg.matmul ins(%arg0
func.func @an_int8_weight_is_decoded_by_channel(%x: !x, %codes: !torch.vtensor<[16,64],si8>, %scales: !torch.vtensor<[16],f32>) -> !any {
  %0 = torch.aten._weight_int8pack_mm %x, %codes, %scales : !x, !torch.vtensor<[16,64],si8>, !torch.vtensor<[16],f32> -> !any
  return %0 : !any
}

// CHECK-LABEL: @an_int4_weight_is_unpacked_from_whole_panels_and_a_short_one
// CHECK: arith.shrui
// CHECK: -> tensor<1x2x16x64xi8>
// CHECK: arith.shrui
// CHECK: -> tensor<1x8x2x64xi8>
// CHECK: tensor<48x64xi8>, tensor<48x2xf32>, tensor<48x2xf32>){{.*}}tallow.range = array<i64: 0, 15>
// CHECK: linalg.matmul ins(%arg0
func.func @an_int4_weight_is_unpacked_from_whole_panels_and_a_short_one(%x: !x, %bytes: !torch.vtensor<[48,32],ui8>, %pairs: !torch.vtensor<[2,48,2],f32>) -> !any {
  %group = torch.constant.int 32
  %0 = torch.aten._weight_int4pack_mm_for_cpu %x, %bytes, %group, %pairs {int4_layout = array<i64: 32, 16>} : !x, !torch.vtensor<[48,32],ui8>, !torch.int, !torch.vtensor<[2,48,2],f32> -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_dynamic_int4_matmul_decodes_both_operands
// CHECK-DAG: tallow.range = array<i64: -128, 127>
// CHECK-DAG: tallow.range = array<i64: 0, 15>
// CHECK: linalg.matmul
func.func @a_dynamic_int4_matmul_decodes_both_operands(%x: !x, %packed: !torch.vtensor<[272],f32>) -> !any {
  %group = torch.constant.int 32
  %k = torch.constant.int 64
  %n = torch.constant.int 8
  %0 = torch.aten._dyn_quant_matmul_4bit %x, %packed, %group, %k, %n : !x, !torch.vtensor<[272],f32>, !torch.int, !torch.int, !torch.int -> !any
  return %0 : !any
}
