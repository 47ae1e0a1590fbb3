// Chains of 2, 3 and 50 sparse products whose intermediate types are unknown. Each is verified
// after every rewrite, and a second run must change nothing.
// DEFINE: %{target} =
// DEFINE: %{alter} = tallow-opt --tallow-alter-op-layout='target=%{target} verify-each=true'
// DEFINE: %{twice} = tallow-opt %s --inline | %{alter} -o %t && %{alter} %t | diff %t -

// REDEFINE: %{target} = avx2
// RUN: %{twice}
// RUN: FileCheck %s --check-prefixes=CHECK,CPU --implicit-check-not=linalg.pack \
// RUN:   --implicit-check-not=linalg.unpack --implicit-check-not='tallow.sparse =' < %t

// REDEFINE: %{target} = CUDA
// RUN: %{twice}
// RUN: FileCheck %s --check-prefixes=CHECK,GPU --implicit-check-not=linalg.pack \
// RUN:   --implicit-check-not=linalg.unpack --implicit-check-not='tallow.sparse =' < %t

!any = !torch.vtensor

func.func private @layer(%x: !any) -> !any {
  %rows = torch.vtensor.literal(dense_resource<rows> : tensor<65xsi64>) : !torch.vtensor<[65],si64>
  %columns = torch.vtensor.literal(dense_resource<columns> : tensor<900xsi64>) : !torch.vtensor<[900],si64>
  %values = torch.vtensor.literal(dense_resource<values> : tensor<900xf32>) : !torch.vtensor<[900],f32>
  %bias = torch.vtensor.literal(dense_resource<bias> : tensor<64xf32>) : !torch.vtensor<[64],f32>
  %none = torch.constant.none
  %width = torch.constant.int 64
  %size = torch.prim.ListConstruct %width, %width : (!torch.int, !torch.int) -> !torch.list<int>
  %weight = torch.aten.sparse_csr_tensor.crow_col_value_size %rows, %columns, %values, %size, %none, %none, %none, %none : !torch.vtensor<[65],si64>, !torch.vtensor<[900],si64>, !torch.vtensor<[900],f32>, !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !any
  %y = torch.aten.linear %x, %weight, %bias : !any, !any, !torch.vtensor<[64],f32> -> !any
  %z = torch.aten.relu %y : !any -> !any
  return %z : !any
}

// CHECK-LABEL: func @two({{.*}}: tensor<40x64xf32>) -> tensor<40x64xf32>
// CPU: linalg.pack {{.*}} -> tensor<2x64x24xf32>
// CPU: tensor<2x64x24xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 1>, tallow.strategy = "packed_spmm"}
// CPU: tensor<40x64xf32>) attrs = {tallow.sparse = array<i64: 2, 0, 1>, tallow.strategy = "packed_spmm"}
// GPU: linalg.pack {{.*}} -> tensor<2x64x32xf32>
// GPU-COUNT-2: tensor<2x64x32xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 32>}
// GPU: linalg.unpack {{.*}} -> tensor<40x64xf32>
func.func @two(%x: !torch.vtensor<[40,64],f32>) -> !any {
  %0 = torch.tensor_static_info_cast %x : !torch.vtensor<[40,64],f32> to !any
  %1 = call @layer(%0) : (!any) -> !any
  %2 = call @layer(%1) : (!any) -> !any
  return %2 : !any
}

// CHECK-LABEL: func @three_with_a_dynamic_batch({{.*}}: tensor<?x?x64xf32>) -> tensor<?x?x64xf32>
// CHECK: linalg.pack {{.*}} -> tensor<?x64x32xf32>
// CPU-COUNT-2: tensor<?x64x32xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 1>
// CPU: tensor<?x64xf32>) attrs = {tallow.sparse = array<i64: 2, 0, 1>
// GPU-COUNT-3: tensor<?x64x32xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 32>}
// GPU: linalg.unpack
func.func @three_with_a_dynamic_batch(%x: !torch.vtensor<[?,?,64],f32>) -> !any {
  %0 = torch.tensor_static_info_cast %x : !torch.vtensor<[?,?,64],f32> to !any
  %1 = call @layer(%0) : (!any) -> !any
  %2 = call @layer(%1) : (!any) -> !any
  %3 = call @layer(%2) : (!any) -> !any
  return %3 : !any
}

func.func private @seven(%0: !any) -> !any {
  %1 = call @layer(%0) : (!any) -> !any
  %2 = call @layer(%1) : (!any) -> !any
  %3 = call @layer(%2) : (!any) -> !any
  %4 = call @layer(%3) : (!any) -> !any
  %5 = call @layer(%4) : (!any) -> !any
  %6 = call @layer(%5) : (!any) -> !any
  %7 = call @layer(%6) : (!any) -> !any
  return %7 : !any
}

// CHECK-LABEL: func @fifty({{.*}}: tensor<?x64xf32>) -> tensor<?x64xf32>
// CHECK: linalg.pack
// CPU-COUNT-49: tensor<?x64x32xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 1>
// CPU: tensor<?x64xf32>) attrs = {tallow.sparse = array<i64: 2, 0, 1>
// GPU-COUNT-50: tensor<?x64x32xf32>) attrs = {tallow.sparse = array<i64: 2, 2, 32>}
// GPU: linalg.unpack
func.func @fifty(%x: !torch.vtensor<[?,64],f32>) -> !any {
  %0 = torch.tensor_static_info_cast %x : !torch.vtensor<[?,64],f32> to !any
  %1 = call @seven(%0) : (!any) -> !any
  %2 = call @seven(%1) : (!any) -> !any
  %3 = call @seven(%2) : (!any) -> !any
  %4 = call @seven(%3) : (!any) -> !any
  %5 = call @seven(%4) : (!any) -> !any
  %6 = call @seven(%5) : (!any) -> !any
  %7 = call @seven(%6) : (!any) -> !any
  %8 = call @layer(%7) : (!any) -> !any
  return %8 : !any
}
