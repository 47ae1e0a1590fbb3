// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>
!image = !torch.vtensor<[1,4,8,8],f32>
!any_image = !torch.vtensor<[1,4,?,?],f32>

// CHECK-LABEL: @a_plain_window_is_a_reduction_over_a_pad
// CHECK: tensor.pad {{.*}} low[0, 0, 1, 1] high[0, 0, 0, 0]
// CHECK: (d0, d1, d2 * 2 + d4, d3 * 2 + d5)
// CHECK: arith.maximumf
// CHECK-NOT: scf.for
// CHECK: return {{.*}} : tensor<1x4x4x4xf32>
func.func @a_plain_window_is_a_reduction_over_a_pad(%x: !image) -> !any {
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %three = torch.constant.int 3
  %false = torch.constant.bool false
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %stride = torch.prim.ListConstruct %two : (!torch.int) -> !list
  %kernel = torch.prim.ListConstruct %three : (!torch.int) -> !list
  %0:2 = torch.aten.max_pool2d_with_indices %x, %kernel, %stride, %ones, %ones, %false
      : !image, !list, !list, !list, !list, !torch.bool -> !any, !any
  return %0#0 : !any
}

// CHECK-LABEL: @a_global_average_is_a_mean
// CHECK: iterator_types = ["parallel", "parallel", "reduction", "reduction"]
// CHECK-NOT: scf.for
// CHECK: return {{.*}} : tensor<1x4x1x1xf32>
func.func @a_global_average_is_a_mean(%x: !any_image) -> !any {
  %one = torch.constant.int 1
  %size = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !list
  %0 = torch.aten._adaptive_avg_pool2d %x, %size : !any_image, !list -> !any
  return %0 : !any
}

// CHECK-LABEL: @doubling_by_nearest_needs_no_coordinates
// CHECK-NOT: math.floor
// CHECK: return {{.*}} : tensor<1x4x?x?xf32>
func.func @doubling_by_nearest_needs_no_coordinates(%x: !any_image) -> !any {
  %none = torch.constant.none
  %two = torch.constant.float 2.0
  %factors = torch.prim.ListConstruct %two, %two : (!torch.float, !torch.float) -> !torch.list<float>
  %0 = torch.aten.upsample_nearest2d.vec %x, %none, %factors : !any_image, !torch.none, !torch.list<float> -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_reflection_checks_a_dynamic_size
// CHECK: cf.assert {{.*}} "aten.reflection_pad2d: the padding must be less than the size"
// CHECK: tensor.extract
func.func @a_reflection_checks_a_dynamic_size(%x: !any_image) -> !any {
  %two = torch.constant.int 2
  %padding = torch.prim.ListConstruct %two : (!torch.int) -> !list
  %0 = torch.aten.reflection_pad2d %x, %padding : !any_image, !list -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_grid_sample_has_the_shape_of_its_grid
// CHECK: math.roundeven
// CHECK: return {{.*}} : tensor<1x4x3x5xf32>
func.func @a_grid_sample_has_the_shape_of_its_grid(%x: !any_image, %grid: !torch.vtensor<[1,3,5,2],f32>) -> !any {
  %one = torch.constant.int 1
  %false = torch.constant.bool false
  %0 = torch.aten.grid_sampler_2d %x, %grid, %one, %one, %false
      : !any_image, !torch.vtensor<[1,3,5,2],f32>, !torch.int, !torch.int, !torch.bool -> !any
  return %0 : !any
}
