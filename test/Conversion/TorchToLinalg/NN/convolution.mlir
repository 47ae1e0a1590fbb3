// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!heads = !torch.vtensor<[2,4,6,6],f32>
!filters = !torch.vtensor<[8,4,3,3],f32>
!half_filters = !torch.vtensor<[8,2,3,3],f32>

// CHECK-LABEL: @a_convolution_pads_first
// CHECK: tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1]
// CHECK: linalg.conv_2d_nchw_fchw {{.*}} strides = dense<2>
// CHECK: return {{.*}} : tensor<2x8x3x3xf32>
func.func @a_convolution_pads_first(%x: !heads, %w: !filters) -> !any {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %twos = torch.prim.ListConstruct %two : (!torch.int) -> !list
  %0 = torch.aten.conv2d %x, %w, %none, %twos, %ones, %ones, %one
      : !heads, !filters, !torch.none, !list, !list, !list, !torch.int -> !any
  return %0 : !any
}

// CHECK-LABEL: @groups_get_a_loop_of_their_own
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<2x2x2x6x6xf32>, tensor<2x4x2x3x3xf32>)
// CHECK: return {{.*}} : tensor<2x8x4x4xf32>
func.func @groups_get_a_loop_of_their_own(%x: !heads, %w: !half_filters) -> !any {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %valid = torch.constant.str "valid"
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %0 = torch.aten.conv2d.padding %x, %w, %none, %ones, %valid, %ones, %two
      : !heads, !half_filters, !torch.none, !list, !torch.str, !list, !torch.int -> !any
  return %0 : !any
}
