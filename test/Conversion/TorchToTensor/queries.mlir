// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!matrix = !torch.vtensor<[?,3],f32>
!one = !torch.vtensor<[?],ui8>

// CHECK-LABEL: @a_static_size_is_a_constant
// CHECK-NEXT: arith.constant 3 : i64
func.func @a_static_size_is_a_constant(%x: !matrix) -> !torch.int {
  %last = torch.constant.int -1
  %0 = torch.aten.size.int %x, %last : !matrix, !torch.int -> !torch.int
  return %0 : !torch.int
}

// CHECK-LABEL: @an_item_needs_exactly_one_element
// CHECK: cf.assert {{.*}} "aten.item: the tensor must have one element"
// CHECK: tensor.extract
// CHECK: arith.extui {{.*}} : i8 to i64
func.func @an_item_needs_exactly_one_element(%x: !one) -> !torch.int {
  %0 = torch.aten.item %x : !one -> !torch.int
  return %0 : !torch.int
}
