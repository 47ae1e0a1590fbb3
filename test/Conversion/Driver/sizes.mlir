// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!vector = !torch.vtensor<[?],f32>

// CHECK-LABEL: @bound_arguments_share_one_size
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: cf.assert {{.*}} "dim 0 of x must be at most 64"
// CHECK: cf.assert {{.*}} "dim 0 of argument 1 must agree with its symbolic size"
// CHECK-NOT: cf.assert
// CHECK: tensor.empty(%[[N]])
func.func @bound_arguments_share_one_size(%x: !vector {tallow.name = "x"}, %y: !vector) -> !any {
  %n = torch.symbolic_int "n" {min_val = 0, max_val = 64} : !torch.int
  torch.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0)> : !vector
  torch.bind_symbolic_shape %y, [%n], affine_map<()[s0] -> (s0)> : !vector
  %0 = torch.aten.mul.Tensor %y, %x : !vector, !vector -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_derived_size_is_checked
// CHECK: %[[ROOT:.*]] = arith.divsi %[[N:.*]], %c3
// CHECK: %[[WHOLE:.*]] = arith.muli %[[ROOT]], %c3
// CHECK: arith.cmpi eq, %[[WHOLE]], %[[N]]
func.func @a_derived_size_is_checked(%x: !vector) -> !vector {
  %k = torch.symbolic_int "k" {min_val = 0, max_val = 9223372036854775807} : !torch.int
  torch.bind_symbolic_shape %x, [%k], affine_map<()[s0] -> (s0 * 3)> : !vector
  return %x : !vector
}

// CHECK-LABEL: @strict_sizes_are_checked_once
// CHECK: cf.assert {{.*}} "aten.mul.Tensor: sizes that broadcast must be equal or 1"
// CHECK-NOT: cf.assert
// CHECK-NOT: tensor.extract
// CHECK: return
func.func @strict_sizes_are_checked_once(%x: !vector, %y: !vector) -> !any
    attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.mul.Tensor %x, %y : !vector, !vector -> !any
  %1 = torch.aten.mul.Tensor %y, %0 : !vector, !any -> !any
  return %1 : !any
}

// CHECK-LABEL: @a_loose_size_may_be_a_one_that_broadcasts
// CHECK: arith.minsi
// CHECK-NEXT: tensor.extract %arg0
func.func @a_loose_size_may_be_a_one_that_broadcasts(%x: !vector, %y: !torch.vtensor<[4],f32>) -> !any {
  %0 = torch.aten.mul.Tensor %x, %y : !vector, !torch.vtensor<[4],f32> -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_more_static_declared_size_is_checked
// CHECK: cf.assert {{.*}} "aten.clone: the result must have its declared size"
// CHECK: tensor.cast %arg0 : tensor<?xf32> to tensor<4xf32>
func.func @a_more_static_declared_size_is_checked(%x: !vector) -> !torch.vtensor<[4],f32> {
  %none = torch.constant.none
  %0 = torch.aten.clone %x, %none : !vector, !torch.none -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// CHECK-LABEL: @equal_polynomials_are_one_value
// CHECK: %[[TRUE:.*]] = arith.constant true
// CHECK-NEXT: return %[[TRUE]]
func.func @equal_polynomials_are_one_value(%n: !torch.int) -> !torch.bool {
  %two = torch.constant.int 2
  %0 = torch.aten.add.int %n, %n : !torch.int, !torch.int -> !torch.int
  %1 = torch.aten.floordiv.int %0, %two : !torch.int, !torch.int -> !torch.int
  %2 = torch.aten.eq.int %1, %n : !torch.int, !torch.int -> !torch.bool
  return %2 : !torch.bool
}
