// RUN: tallow-opt %s --tallow-alter-op-layout=verify-each=true | FileCheck %s

!nodes = !torch.vtensor<[100,64],f32>
!edges = !torch.vtensor<[?,64],f32>
!index = !torch.vtensor<[?],si64>

// CHECK-LABEL: @two_scatters_along_the_same_edges_sort_them_once
// CHECK:         cf.assert {{.*}}index out of range
// CHECK:         {tallow.scan}
// CHECK-NOT:     {tallow.scan}
// CHECK-COUNT-2: linalg.generic {{.*}} {tallow.reads_once}
// CHECK-NOT:     tensor.insert
// CHECK:         return
func.func @two_scatters_along_the_same_edges_sort_them_once(%x: !nodes, %index: !index, %y: !edges)
    -> !nodes {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %0 = torch.aten.neg %x : !nodes -> !nodes
  %1 = torch.aten.index_add %0, %zero, %index, %y, %one : !nodes, !torch.int, !index, !edges, !torch.int -> !nodes
  %2 = torch.aten.index_add %1, %zero, %index, %y, %one : !nodes, !torch.int, !index, !edges, !torch.int -> !nodes
  return %2 : !nodes
}

// CHECK-LABEL: @some_rows_of_an_argument_are_updated_in_place
// CHECK-NOT:     tallow.reads_once
// CHECK:         tensor.insert
func.func @some_rows_of_an_argument_are_updated_in_place(%x: !nodes, %index: !index, %y: !edges)
    -> !nodes {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %0 = torch.aten.index_add %x, %zero, %index, %y, %one : !nodes, !torch.int, !index, !edges, !torch.int -> !nodes
  return %0 : !nodes
}
