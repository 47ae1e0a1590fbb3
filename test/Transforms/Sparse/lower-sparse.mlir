// RUN: tallow-opt %s --linalg-generalize-named-ops --tallow-lower-sparse --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s --implicit-check-not=sparse_tensor --implicit-check-not=memref

#bsr = #sparse_tensor.encoding<{map = (i, j) -> (i floordiv 2 : dense, j floordiv 4 : compressed, i mod 2 : dense, j mod 4 : dense), posWidth = 32, crdWidth = 32}>

// CHECK-LABEL: func @an_argument_becomes_its_checked_parts
// CHECK-SAME: tensor<?xi32> {tallow.name = "a.crow_indices"}
// CHECK-SAME: tensor<?xi32> {tallow.name = "a.col_indices"}
// CHECK-SAME: tensor<?x2x4xf32> {tallow.name = "a.values"}
// CHECK-SAME: tensor<8x5xf32> {tallow.name = "x"}
// CHECK: cf.assert {{.*}} "the sizes of the sparse argument 'a' do not fit its indices and values"
// CHECK: cf.assert {{.*}} "the sparse argument 'a' has compressed indices that do not rise
// CHECK: cf.assert {{.*}} "the sparse argument 'a' has an index that is out of range"
// CHECK-NOT: tensor.insert
// CHECK: tallow.sparse = array<i64: 1, 1, 1>
func.func @an_argument_becomes_its_checked_parts(%a: tensor<6x8xf32, #bsr> {tallow.name = "a"}, %x: tensor<8x5xf32> {tallow.name = "x"}, %y: tensor<6x5xf32>) -> tensor<6x5xf32> {
  %0 = linalg.matmul ins(%a, %x : tensor<6x8xf32, #bsr>, tensor<8x5xf32>) outs(%y : tensor<6x5xf32>) -> tensor<6x5xf32>
  return %0 : tensor<6x5xf32>
}

// -----

#coo = #sparse_tensor.encoding<{map = (i, j) -> (i : compressed(nonunique), j : singleton)}>

// CHECK-LABEL: func @one_sort_serves_two_products
// CHECK-SAME: tensor<2x?xi64> {tallow.name = "arg0.indices"}
// CHECK-SAME: tensor<?xf32> {tallow.name = "arg0.values"}
// CHECK-SAME: index {tallow.name = "arg0.rows"}
// CHECK: {tallow.scan}
// CHECK: {tallow.sort}
// CHECK-NOT: tensor.insert
// CHECK-COUNT-2: tallow.sparse = array<i64: 0, 0, 1>
func.func @one_sort_serves_two_products(%a: tensor<?x8xf32, #coo>, %x: tensor<5x8xf32>) -> tensor<5x8xf32> {
  %0 = linalg.matmul ins(%x, %a : tensor<5x8xf32>, tensor<?x8xf32, #coo>) outs(%x : tensor<5x8xf32>) -> tensor<5x8xf32>
  %1 = linalg.matmul ins(%0, %a : tensor<5x8xf32>, tensor<?x8xf32, #coo>) outs(%x : tensor<5x8xf32>) -> tensor<5x8xf32>
  return %1 : tensor<5x8xf32>
}

// -----

#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

// CHECK-LABEL: func @the_sparsifier_walks_two_matrices_together
// CHECK: scf.while {{.*}} -> (index, index, tensor<4x4xf32>)
func.func @the_sparsifier_walks_two_matrices_together(%a: tensor<4x4xf32, #csr>, %b: tensor<4x4xf32, #csr>, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = linalg.add ins(%a, %b : tensor<4x4xf32, #csr>, tensor<4x4xf32, #csr>) outs(%y : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

func.func @a_sparse_result(%x: tensor<4x4xf32>) -> tensor<4x4xf32, #csr> {
  // expected-error @below {{cannot compile 'sparse_tensor.convert' with a sparse result}}
  %0 = sparse_tensor.convert %x : tensor<4x4xf32> to tensor<4x4xf32, #csr>
  return %0 : tensor<4x4xf32, #csr>
}
