// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

// CHECK-LABEL: @a_literal_loses_its_signedness
// CHECK-NEXT: arith.constant dense<[1, -2]> : tensor<2xi64>
func.func @a_literal_loses_its_signedness() -> !torch.vtensor<[2],si64> {
  %0 = torch.vtensor.literal(dense<[1, -2]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  return %0 : !torch.vtensor<[2],si64>
}

// CHECK-LABEL: @a_weight_keeps_its_name
// CHECK-NEXT: arith.constant dense_resource<positions> : tensor<8xi32>
func.func @a_weight_keeps_its_name() -> !torch.vtensor<[8],si32> {
  %0 = torch.vtensor.literal(dense_resource<positions> : tensor<8xsi32>) : !torch.vtensor<[8],si32>
  return %0 : !torch.vtensor<[8],si32>
}

// CHECK-LABEL: @constant_ints_round_as_in_python
// CHECK-NEXT: arith.constant -4 : i64
func.func @constant_ints_round_as_in_python() -> !torch.int {
  %x = torch.constant.int -7
  %y = torch.constant.int 2
  %0 = torch.aten.floordiv.int %x, %y : !torch.int, !torch.int -> !torch.int
  return %0 : !torch.int
}

// CHECK-LABEL: @an_assertion_keeps_its_message
// CHECK-NEXT: cf.assert %arg0, "too long"
func.func @an_assertion_keeps_its_message(%holds: !torch.bool) {
  torch.runtime.assert %holds, "too long"
  return
}
