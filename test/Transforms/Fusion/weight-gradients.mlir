// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s

!image = !torch.vtensor<[4,32,64,64],f32>
!filter = !torch.vtensor<[32,32,3,3],f32>
!ints = !torch.list<int>

// CHECK-LABEL: @parts_are_summed_before_they_are_transposed
// CHECK:         call @contraction
// CHECK-NEXT:    call @reduction
// CHECK-NEXT:    call @elementwise
// CHECK-NEXT:    return
func.func @parts_are_summed_before_they_are_transposed(%dy: !image, %x: !image, %w: !filter) -> !filter {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %false = torch.constant.bool false
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %zeros = torch.prim.ListConstruct %zero, %zero : (!torch.int, !torch.int) -> !ints
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !ints
  %mask = torch.prim.ListConstruct %false, %true, %false : (!torch.bool, !torch.bool, !torch.bool) -> !torch.list<bool>
  %0:3 = torch.aten.convolution_backward %dy, %x, %w, %none, %ones, %ones, %ones, %false, %zeros, %one, %mask
      : !image, !image, !filter, !torch.none, !ints, !ints, !ints, !torch.bool, !ints, !torch.int, !torch.list<bool>
      -> !torch.none, !filter, !torch.none
  return %0#1 : !filter
}
