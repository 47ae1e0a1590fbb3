// Attention is one kernel, in which nothing is stored between the two products.
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-gpu-kernels-pipeline --tallow-nvvm-codegen | FileCheck %s

// CHECK: nvvm.kernel
// CHECK: nvvm.mma.sync
// CHECK-NOT: llvm.store
// CHECK: nvvm.shfl.sync bfly
// CHECK-NOT: llvm.store
// CHECK: llvm.nvvm.ex2.approx
// CHECK-NOT: llvm.store
// CHECK: nvvm.mma.sync
// CHECK-NOT: nvvm.kernel

!t = !torch.vtensor<[2,4,200,64],f16>
func.func @attention(%q: !t, %k: !t, %v: !t) -> !t {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %false = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %false, %none, %false
      : !t, !t, !t, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !t
  return %y : !t
}
