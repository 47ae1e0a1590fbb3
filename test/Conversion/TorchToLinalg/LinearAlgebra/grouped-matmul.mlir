// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt | FileCheck %s
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s --check-prefix=CPU

!rows = !torch.vtensor<[?,256],f32>
!experts = !torch.vtensor<[3,256,256],f32>
!offsets = !torch.vtensor<[3],si32>

// CPU: linalg.pack {{.*}} -> tensor<3x16x256x16xf32>
// CPU: gemv_nr = 32
// CPU: linalg.unpack
// CPU: tensor.extract_slice

// CHECK-LABEL: @each_group_of_rows_takes_its_own_matrix
// CHECK: scf.for
// CHECK: cf.assert {{.*}}the offsets must not decrease
// CHECK: linalg.matmul {{.*}}tensor<?x256xf32>, tensor<256x256xf32>
func.func @each_group_of_rows_takes_its_own_matrix(%x: !rows, %offsets: !offsets) -> !rows {
  %none = torch.constant.none
  %experts = torch.vtensor.literal(dense_resource<experts> : tensor<3x256x256xf32>) : !experts
  %0 = torch.aten._grouped_mm %x, %experts, %offsets, %none, %none
      : !rows, !experts, !offsets, !torch.none, !torch.none -> !rows
  return %0 : !rows
}
