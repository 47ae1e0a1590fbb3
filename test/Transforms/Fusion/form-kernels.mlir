// RUN: tallow-opt %s --convert-elementwise-to-linalg --linalg-generalize-named-ops \
// RUN:   --tallow-normalize-tensors --cse --tallow-form-kernels=store-stages=true --split-input-file | FileCheck %s

// CHECK:       func.func private @[[KERNEL:elementwise_0]]
// CHECK:         math.exp
// CHECK:         tensor.collapse_shape
// CHECK:         arith.negf
// CHECK-LABEL: @elementwise_ops_fuse_through_views
// CHECK-NEXT:    call @elementwise_0
// CHECK-NEXT:    return
func.func @elementwise_ops_fuse_through_views(%x: tensor<4x8xf32>) -> tensor<32xf32> {
  %a = math.exp %x : tensor<4x8xf32>
  %b = tensor.collapse_shape %a [[0, 1]] : tensor<4x8xf32> into tensor<32xf32>
  %c = arith.negf %b : tensor<32xf32>
  return %c : tensor<32xf32>
}

// -----

// CHECK:       func.func private @elementwise_0
// CHECK-NOT:   func.func private
// CHECK-LABEL: @equal_kernels_are_one
// CHECK-COUNT-2: call @elementwise_0
func.func @equal_kernels_are_one(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = math.exp %x : tensor<8xf32>
  %b = math.exp %a : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @a_broadcast_value_is_computed_once
// CHECK-NEXT:    call @elementwise_0({{.*}}) : (tensor<8xf32>) -> tensor<8xf32>
// CHECK-NEXT:    call @elementwise_1
func.func @a_broadcast_value_is_computed_once(%x: tensor<8xf32>) -> tensor<4x8xf32> {
  %a = math.exp %x : tensor<8xf32>
  %e = tensor.empty() : tensor<4x8xf32>
  %b = linalg.broadcast ins(%a : tensor<8xf32>) outs(%e : tensor<4x8xf32>) dimensions = [0]
  return %b : tensor<4x8xf32>
}

// -----

// CHECK:       func.func private @rows_0({{.*}} attributes {tallow.kernel}
// CHECK:         tallow.stage = array<i64: 0, -1>
// CHECK:         math.exp
// CHECK:         "reduction"{{.*}}tallow.stage = array<i64: 0>
// CHECK-LABEL: @a_row_is_normalised_in_one_kernel
// CHECK-NEXT:    call @rows_0
// CHECK-NEXT:    return
func.func @a_row_is_normalised_in_one_kernel(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %a = math.exp %x : tensor<4x8xf32>
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %sum = linalg.reduce { arith.addf } ins(%a : tensor<4x8xf32>) outs(%zero : tensor<4xf32>)
      dimensions = [1]
  %e = tensor.empty() : tensor<4x8xf32>
  %b = linalg.broadcast ins(%sum : tensor<4xf32>) outs(%e : tensor<4x8xf32>) dimensions = [1]
  %c = arith.divf %a, %b : tensor<4x8xf32>
  return %c : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @a_column_statistic_is_stored
// CHECK-NEXT:    call @reduction_0
// CHECK-NEXT:    call @elementwise_1
func.func @a_column_statistic_is_stored(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<8xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x8xf32>) outs(%zero : tensor<8xf32>)
      dimensions = [0]
  %e = tensor.empty() : tensor<4x8xf32>
  %b = linalg.broadcast ins(%sum : tensor<8xf32>) outs(%e : tensor<4x8xf32>) dimensions = [0]
  %c = arith.divf %x, %b : tensor<4x8xf32>
  return %c : tensor<4x8xf32>
}

// -----

// CHECK:       func.func private @elementwise_0(
// CHECK-SAME:    index, %{{.*}}: tensor<?xf32> {tallow.sizes = array<i64: 0>})
// CHECK-SAME:    -> (tensor<?xf32> {tallow.sizes = array<i64: 0>})
// CHECK-LABEL: @a_dynamic_size_is_passed_once
// CHECK:         %[[N:.*]] = tensor.dim
// CHECK-NEXT:    call @elementwise_0(%[[N]], %arg0)
func.func @a_dynamic_size_is_passed_once(%x: tensor<?xf32>) -> tensor<?xf32> {
  %a = math.exp %x : tensor<?xf32>
  return %a : tensor<?xf32>
}

// -----

// CHECK:       func.func private @elementwise_0({{.*}}) -> (tensor<8xf16> {tallow.promoted})
// CHECK:       func.func private @elementwise_1(%{{.*}}: tensor<8xf16> {tallow.promoted}) -> tensor<4x8xf16>
// CHECK-LABEL: @only_an_intermediate_stays_wide
func.func @only_an_intermediate_stays_wide(%x: tensor<8xf32>) -> tensor<4x8xf16> {
  %a = arith.truncf %x fastmath<contract> : tensor<8xf32> to tensor<8xf16>
  %e = tensor.empty() : tensor<4x8xf16>
  %b = linalg.broadcast ins(%a : tensor<8xf16>) outs(%e : tensor<4x8xf16>) dimensions = [0]
  return %b : tensor<4x8xf16>
}

// -----

// The kernel that divides each row by its sum also stores the sums, for a later reader.
// CHECK-LABEL: func.func @stored_stage
// CHECK-NEXT:    %[[ROWS:.*]]:2 = call @rows_0(%arg0) : (tensor<8x32xf32>) -> (tensor<8x32xf32>, tensor<8xf32>)
// CHECK-NEXT:    call @elementwise_1(%[[ROWS]]#1)
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @stored_stage(%x: tensor<8x32xf32>) -> (tensor<8x32xf32>, tensor<8xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<8x32xf32>) outs(%zeros : tensor<8xf32>) dimensions = [1]
  %shares = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%sums : tensor<8xf32>) outs(%x : tensor<8x32xf32>) {
  ^bb0(%sum: f32, %element: f32):
    %share = arith.divf %element, %sum : f32
    linalg.yield %share : f32
  } -> tensor<8x32xf32>
  %roots = linalg.sqrt ins(%sums : tensor<8xf32>) outs(%zeros : tensor<8xf32>) -> tensor<8xf32>
  return %shares, %roots : tensor<8x32xf32>, tensor<8xf32>
}

// -----

// CHECK-NOT:   tallow.row_rank
// CHECK-LABEL: @a_matrix_of_unknown_size_is_not_one_row
// CHECK:         call @reduction_
// CHECK:         call @elementwise_
func.func @a_matrix_of_unknown_size_is_not_one_row(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %peak = linalg.reduce { arith.maximumf } ins(%x : tensor<?x64xf32>) outs(%zero : tensor<f32>) dimensions = [0, 1]
  %spread = linalg.broadcast ins(%peak : tensor<f32>) outs(%x : tensor<?x64xf32>) dimensions = [0, 1]
  %scaled = arith.divf %x, %spread : tensor<?x64xf32>
  return %scaled : tensor<?x64xf32>
}
