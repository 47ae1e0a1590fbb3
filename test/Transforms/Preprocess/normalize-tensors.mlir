// RUN: tallow-opt %s --tallow-normalize-tensors --cse --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @a_size_does_not_need_its_tensor
// CHECK-SAME:    %[[X:.*]]: tensor<?x4xf32>
// CHECK:         %[[N:.*]] = tensor.dim %[[X]]
// CHECK-NOT:     tensor.collapse_shape
// CHECK:         %[[SIZE:.*]] = arith.muli %[[N]], %c4
// CHECK:         return %[[SIZE]]
func.func @a_size_does_not_need_its_tensor(%x: tensor<?x4xf32>) -> index {
  %c0 = arith.constant 0 : index
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  %size = tensor.dim %flat, %c0 : tensor<?xf32>
  return %size : index
}

// -----

// CHECK-LABEL: @a_reshape_takes_scalar_sizes
// CHECK-SAME:    %[[N:[^:]*]]: index
// CHECK:         tensor.collapse_shape
// CHECK:         tensor.expand_shape {{.*}} output_shape [2, %[[N]]]
func.func @a_reshape_takes_scalar_sizes(%n: index, %x: tensor<?x4xf32>) -> tensor<2x?xf32> {
  %c2 = arith.constant 2 : index
  %shape = tensor.from_elements %c2, %n : tensor<2xindex>
  %y = tensor.reshape %x(%shape) : (tensor<?x4xf32>, tensor<2xindex>) -> tensor<2x?xf32>
  return %y : tensor<2x?xf32>
}

// -----

#id = affine_map<(i) -> (i)>
// CHECK-LABEL: @an_overwritten_destination_is_empty
// CHECK:         %[[EMPTY:.*]] = tensor.empty()
// CHECK:         outs(%[[EMPTY]]
func.func @an_overwritten_destination_is_empty(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %n = arith.negf %in : f32
    linalg.yield %n : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @+1 {{cannot compile a value of type memref<4xf32>}}
func.func @memrefs_are_refused(%x: memref<4xf32>) {
  return
}

// -----

// expected-error @+1 {{cannot compile a tensor of rank 17: the limit is 16}}
func.func @rank_has_a_limit(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// -----

// expected-error @+1 {{use scf for control flow}}
func.func @branches_are_refused() {
  cf.br ^next
^next:
  return
}

// -----

func.func @a_scatter_is_refused(%x: tensor<4xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{unless each parallel loop indexes its result exactly once}}
  %z = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (2 * i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%y : tensor<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8xf32>
  return %z : tensor<8xf32>
}
