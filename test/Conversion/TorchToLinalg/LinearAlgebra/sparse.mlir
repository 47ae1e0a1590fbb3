// RUN: tallow-opt %s --convert-torch-to-upstream --split-input-file --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// The passes of a partial conversion keep the encodings at their seams.
// RUN: sed '/^\/\/ -----/,$d' %s | tallow-opt --convert-torch-to-linalg --convert-torch-to-arith \
// RUN:   --torch-func-backend-type-conversion --torch-finalizing-backend-type-conversion | FileCheck %s
// Upstream's sparsifier takes the result too.
// RUN: mlir-opt %t --split-input-file --sparse-reinterpret-map --sparsification | FileCheck %s --check-prefix=UPSTREAM

// CHECK-DAG: #[[$CSR:.*]] = #sparse_tensor.encoding<{ map = (d0, d1) -> (d0 : dense, d1 : compressed), posWidth = 32, crdWidth = 32 }>
// CHECK-DAG: #[[$CSC:.*]] = #sparse_tensor.encoding<{ map = (d0, d1) -> (d1 : dense, d0 : compressed), posWidth = 32, crdWidth = 32 }>
// CHECK-DAG: #[[$COO:.*]] = #sparse_tensor.encoding<{ map = (d0, d1) -> (d0 : compressed(nonunique), d1 : singleton(soa)), posWidth = 64, crdWidth = 64 }>
#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed), posWidth = 32, crdWidth = 32}>

// CHECK-LABEL: func @product
// CHECK-SAME: tensor<8x4xf16, #[[$CSR]]>
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<8x4xf16, #[[$CSR]]>, tensor<4x?xf16>) outs({{.*}} : tensor<8x?xf32>)
// UPSTREAM-LABEL: func @product
// UPSTREAM: sparse_tensor.positions
func.func @product(%a: !torch.vtensor<[8,4],f16,#csr>, %x: !torch.vtensor<[4,?],f16>) -> !torch.vtensor<[8,?],f16> {
  %0 = torch.aten._sparse_mm %a, %x : !torch.vtensor<[8,4],f16,#csr>, !torch.vtensor<[4,?],f16> -> !torch.vtensor<[8,?],f16>
  return %0 : !torch.vtensor<[8,?],f16>
}

// CHECK-LABEL: func @a_transpose_stays_sparse
// CHECK: linalg.generic {{.*}} outs({{.*}} : tensor<4x8xf32, #[[$CSC]]>)
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<2x4xf32>, tensor<4x8xf32, #[[$CSC]]>)
func.func @a_transpose_stays_sparse(%a: !torch.vtensor<[8,4],f32,#csr>, %x: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[2,8],f32> {
  %0 = torch.aten.t %a : !torch.vtensor<[8,4],f32,#csr> -> !torch.vtensor
  %1 = torch.aten.mm %x, %0 : !torch.vtensor<[2,4],f32>, !torch.vtensor -> !torch.vtensor<[2,8],f32>
  return %1 : !torch.vtensor<[2,8],f32>
}

// CHECK-LABEL: func @built_from_indices
// CHECK: %[[A:.*]] = sparse_tensor.assemble {{.*}} to tensor<3x3xf32, #[[$COO]]>
// CHECK: linalg.generic {{.*}} ins(%[[A]] : {{.*}}) outs({{.*}} : tensor<3x3xf32>)
func.func @built_from_indices(%indices: !torch.vtensor<[2,?],si64>, %values: !torch.vtensor<[?],f32>) -> !torch.vtensor<[3,3],f32> {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %three = torch.constant.int 3
  %size = torch.prim.ListConstruct %three, %three : (!torch.int, !torch.int) -> !torch.list<int>
  %0 = torch.aten.sparse_coo_tensor.indices_size %indices, %values, %size, %none, %none, %none, %none, %true : !torch.vtensor<[2,?],si64>, !torch.vtensor<[?],f32>, !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none, !torch.bool -> !torch.vtensor
  %1 = torch.aten.to_dense %0, %none, %none : !torch.vtensor, !torch.none, !torch.none -> !torch.vtensor<[3,3],f32>
  return %1 : !torch.vtensor<[3,3],f32>
}

// -----

#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

func.func @never_made_dense(%a: !torch.vtensor<[8,4],f32,#csr>) -> !torch.vtensor<[8,4],f32> {
  // expected-error @below {{this op cannot take a sparse tensor here}}
  %0 = torch.aten.cos %a : !torch.vtensor<[8,4],f32,#csr> -> !torch.vtensor<[8,4],f32>
  return %0 : !torch.vtensor<[8,4],f32>
}

// -----

#dcsr = #sparse_tensor.encoding<{map = (i, j) -> (i : compressed, j : compressed)}>

// expected-error @below {{a sparse tensor must be a matrix in the layout CSR, CSC, BSR, BSC or COO}}
func.func @another_layout(%a: !torch.vtensor<[8,4],f32,#dcsr>) {
  return
}

// -----

#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

// expected-error @below {{a sparse tensor must be a matrix}}
func.func @another_rank(%a: !torch.vtensor<[8],f32,#csr>) {
  return
}
