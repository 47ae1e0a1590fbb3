// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: tallow-opt %s --convert-torch-to-linalg | FileCheck %s

!list = !torch.list<int>
!matrix = !torch.vtensor<[5,5],f32>
!row = !torch.vtensor<[5],f32>

// The second column starts at offset 1 of the matrix's storage.
// CHECK-LABEL: @a_view_reads_the_storage_of_its_base
// CHECK-NOT: tensor.extract_slice
// CHECK-DAG: %[[ONE:.*]] = arith.constant 1 : index
// CHECK-DAG: %[[STORAGE:.*]] = tensor.collapse_shape {{.*}} : tensor<5x5xf32> into tensor<25xf32>
// CHECK: %[[ADDRESS:.*]] = arith.addi %[[ONE]],
// CHECK: tensor.extract %[[STORAGE]][%[[ADDRESS]]]
func.func @a_view_reads_the_storage_of_its_base(%x: !matrix) -> !row {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %five = torch.constant.int 5
  %fives = torch.prim.ListConstruct %five : (!torch.int) -> !list
  %column = torch.aten.select.int %x, %one, %one : !matrix, !torch.int, !torch.int -> !row
  %0 = torch.aten.as_strided %column, %fives, %fives, %none : !row, !list, !list, !torch.none -> !row
  return %0 : !row
}
