// DEFINE: %{alter} = tallow-opt %s --tallow-alter-op-layout
// RUN: %{alter}='target=avx2 verify-each=true' | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: %{alter}='target=vulkan subgroup-size=8 verify-each=true' | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: not %{alter}='target=vulkan subgroup-size=24' 2>&1 | FileCheck %s --check-prefix=SIZE
// SIZE: subgroup-size must be a power of two up to 128, not '24'

#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
#bsr = #sparse_tensor.encoding<{map = (i, j) -> (i floordiv 4 : dense, j floordiv 4 : compressed, i mod 4 : dense, j mod 4 : dense)}>
#same = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: func @a_weight_is_padded_on_a_gpu
// CPU: tallow.sparse = array<i64: 2, 1, 1>, tallow.strategy = "packed_spmm"
// GPU: tensor.empty() : tensor<48x1x1xf32>
// GPU: tensor<8x4x8xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 8>}
// GPU: scf.for {{.*}} step %c8
// GPU: scf.for {{.*}} to %c8
// GPU: arith.select
func.func @a_weight_is_padded_on_a_gpu(%x: tensor<13x64xf32>, %y: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %rows = arith.constant dense_resource<rows> : tensor<5xindex>
  %columns = arith.constant dense_resource<columns> : tensor<20xindex>
  %values = arith.constant dense_resource<values> : tensor<20xf32>
  %a = sparse_tensor.assemble (%rows, %columns), %values : (tensor<5xindex>, tensor<20xindex>), tensor<20xf32> to tensor<4x13xf32, #csr>
  %0 = linalg.matmul ins(%a, %x : tensor<4x13xf32, #csr>, tensor<13x64xf32>) outs(%y : tensor<4x64xf32>) -> tensor<4x64xf32>
  return %0 : tensor<4x64xf32>
}

// CHECK-LABEL: func @rows_narrower_than_a_subgroup_stay_plain
// GPU: tallow.sparse = array<i64: 2, 2, 1>
func.func @rows_narrower_than_a_subgroup_stay_plain(%x: tensor<7x64xf32>, %y: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %rows = arith.constant dense_resource<rows> : tensor<5xindex>
  %columns = arith.constant dense_resource<columns> : tensor<20xindex>
  %values = arith.constant dense_resource<values> : tensor<20xf32>
  %a = sparse_tensor.assemble (%rows, %columns), %values : (tensor<5xindex>, tensor<20xindex>), tensor<20xf32> to tensor<4x7xf32, #csr>
  %0 = linalg.matmul ins(%a, %x : tensor<4x7xf32, #csr>, tensor<7x64xf32>) outs(%y : tensor<4x64xf32>) -> tensor<4x64xf32>
  return %0 : tensor<4x64xf32>
}

// CHECK-LABEL: func @rows_that_would_be_mostly_padding_stay_plain
// GPU: tallow.sparse = array<i64: 2, 2, 1>
func.func @rows_that_would_be_mostly_padding_stay_plain(%x: tensor<16x64xf32>, %y: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %rows = arith.constant dense_resource<rows> : tensor<5xindex>
  %columns = arith.constant dense_resource<few_columns> : tensor<7xindex>
  %values = arith.constant dense_resource<few_values> : tensor<7xf32>
  %a = sparse_tensor.assemble (%rows, %columns), %values : (tensor<5xindex>, tensor<7xindex>), tensor<7xf32> to tensor<4x16xf32, #csr>
  %0 = linalg.matmul ins(%a, %x : tensor<4x16xf32, #csr>, tensor<16x64xf32>) outs(%y : tensor<4x64xf32>) -> tensor<4x64xf32>
  return %0 : tensor<4x64xf32>
}

// The second product learns its sizes from the first, and the two conversions between them cancel.
// CHECK-LABEL: func @sizes_that_the_types_leave_open
// CPU: linalg.pack {{.*}} -> tensor<1x64x16xf32>
// GPU: linalg.pack {{.*}} -> tensor<2x64x8xf32>
// CHECK-NOT: linalg.{{(un)?}}pack
// CPU: tensor<64x16xf32>) attrs = {tallow.sparse = array<i64: 2, 1, 1>, tallow.strategy = "packed_spmm"}
// GPU: linalg.unpack {{.*}} tensor<2x64x8xf32> -> tensor<64x16xf32>
// CHECK: tensor.cast {{.*}} : tensor<64x16xf32> to tensor<?x?xf32>
func.func @sizes_that_the_types_leave_open(%a: tensor<64x64xf32, #bsr>, %x: tensor<64x16xf32>) -> tensor<?x?xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<64x16xf32>
  %open = tensor.cast %empty : tensor<64x16xf32> to tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%open : tensor<?x?xf32>) -> tensor<?x?xf32>
  %0 = linalg.matmul ins(%a, %x : tensor<64x64xf32, #bsr>, tensor<64x16xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = linalg.exp ins(%0 : tensor<?x?xf32>) outs(%0 : tensor<?x?xf32>) -> tensor<?x?xf32>
  %2 = linalg.matmul ins(%a, %1 : tensor<64x64xf32, #bsr>, tensor<?x?xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}

// CHECK-LABEL: func @an_op_that_reads_its_position_keeps_the_conversions
// CHECK-COUNT-2: linalg.pack
func.func @an_op_that_reads_its_position_keeps_the_conversions(%a: tensor<8x8xf32, #csr>, %x: tensor<8x5xf32>) -> tensor<8x5xf32> {
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%x : tensor<8x5xf32>) -> tensor<8x5xf32>
  %0 = linalg.matmul ins(%a, %x : tensor<8x8xf32, #csr>, tensor<8x5xf32>) outs(%zeros : tensor<8x5xf32>) -> tensor<8x5xf32>
  %1 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]} ins(%0 : tensor<8x5xf32>) outs(%x : tensor<8x5xf32>) {
  ^bb0(%in: f32, %out: f32):
    %token = linalg.index 1 : index
    %row = linalg.index 0 : index
    %is_above = arith.cmpi ult, %row, %token : index
    %kept = arith.select %is_above, %in, %zero : f32
    linalg.yield %kept : f32
  } -> tensor<8x5xf32>
  %2 = linalg.matmul ins(%a, %1 : tensor<8x8xf32, #csr>, tensor<8x5xf32>) outs(%zeros : tensor<8x5xf32>) -> tensor<8x5xf32>
  return %2 : tensor<8x5xf32>
}

// CHECK-LABEL: func @dense_weights_are_a_rule_too
// CPU: linalg.pack
// CPU: tallow.strategy = "packed_matmul"
func.func @dense_weights_are_a_rule_too(%x: tensor<12x8xf32>, %y: tensor<12x32xf32>) -> tensor<12x32xf32> {
  %w = arith.constant dense_resource<dense> : tensor<8x32xf32>
  %0 = linalg.matmul ins(%x, %w : tensor<12x8xf32>, tensor<8x32xf32>) outs(%y : tensor<12x32xf32>) -> tensor<12x32xf32>
  return %0 : tensor<12x32xf32>
}
