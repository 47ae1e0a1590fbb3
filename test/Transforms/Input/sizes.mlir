// RUN: tallow-opt %s --tallow-canonicalize-input | FileCheck %s

// CHECK-LABEL: @a_reshape_keeps_the_dims_that_it_does_not_touch
// CHECK-NOT: arith.divsi
// CHECK: tensor.collapse_shape %arg0 {{\[}}[0, 1], [2], [3]]
// CHECK-NEXT: return
func.func @a_reshape_keeps_the_dims_that_it_does_not_touch(%x: tensor<?x4x?x8xf32>) -> tensor<?x?x8xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %batch = tensor.dim %x, %c0 : tensor<?x4x?x8xf32>
  %length = tensor.dim %x, %c2 : tensor<?x4x?x8xf32>
  %heads = arith.muli %batch, %c4 : index
  %rows = arith.muli %heads, %length : index
  %inferred = arith.divsi %rows, %length : index
  %is_negative = arith.cmpi slt, %heads, %c0 : index
  %first = arith.select %is_negative, %inferred, %heads : index
  %shape = tensor.from_elements %first, %length, %c8 : tensor<3xindex>
  %0 = tensor.reshape %x(%shape) : (tensor<?x4x?x8xf32>, tensor<3xindex>) -> tensor<?x?x8xf32>
  return %0 : tensor<?x?x8xf32>
}

// CHECK-LABEL: @an_expansion_stays_unless_its_size_is_asserted
// CHECK: %[[UNKNOWN:.*]] = linalg.generic
// CHECK: cf.assert
// CHECK-NEXT: return %[[UNKNOWN]], %arg0
func.func @an_expansion_stays_unless_its_size_is_asserted(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%empty : tensor<?xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %is_one = arith.cmpi eq, %size, %c1 : index
    %at = arith.select %is_one, %c0, %i : index
    %element = tensor.extract %x[%at] : tensor<?xf32>
    linalg.yield %element : f32
  } -> tensor<?xf32>
  %same = arith.cmpi eq, %size, %n : index
  cf.assert %same, "the sizes differ"
  %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%empty : tensor<?xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %is_one = arith.cmpi eq, %size, %c1 : index
    %at = arith.select %is_one, %c0, %i : index
    %element = tensor.extract %x[%at] : tensor<?xf32>
    linalg.yield %element : f32
  } -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}
