// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!floats = !torch.vtensor<[2,?],f32>
!list = !torch.list<int>
!halves = !torch.vtensor<[2,8],f16>

// CHECK-LABEL: @softmax_subtracts_the_maximum_first
// CHECK-NOT: tensor.collapse_shape
// CHECK: arith.maximumf
// CHECK: arith.subf
// CHECK: math.exp
// CHECK: arith.addf
func.func @softmax_subtracts_the_maximum_first(%x: !floats) -> !any {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %last, %none : !floats, !torch.int, !torch.none -> !any
  return %0 : !any
}

// CHECK-LABEL: @layer_norm_takes_the_variance_of_centred_values
// CHECK: "reduction"
// CHECK: arith.subf
// CHECK: "reduction"
// CHECK: math.rsqrt
// CHECK: return {{.*}} : tensor<2x8xf16>
func.func @layer_norm_takes_the_variance_of_centred_values(%x: !halves) -> !any {
  %width = torch.constant.int 8
  %eps = torch.constant.float 1.0e-05
  %none = torch.constant.none
  %true = torch.constant.bool true
  %shape = torch.prim.ListConstruct %width : (!torch.int) -> !list
  %0 = torch.aten.layer_norm %x, %shape, %none, %none, %eps, %true
      : !halves, !list, !torch.none, !torch.none, !torch.float, !torch.bool -> !any
  return %0 : !any
}
