// The plugin gives stock mlir-opt the dialect, and does no harm in a tool that has it already.
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --canonicalize --cse | FileCheck %s
// RUN: tallow-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin --canonicalize --cse | FileCheck %s
// RUN: not mlir-opt %s 2>&1 | FileCheck %s --check-prefix=WITHOUT

// CHECK-LABEL: @folds_and_merges
// CHECK-NEXT: %int1 = torch.constant.int 1
// CHECK-NEXT: %0 = torch.aten.tanh
// CHECK-NEXT: return %0, %0, %int1
// WITHOUT: error: {{.*}}torch
!vector = !torch.vtensor<[4],f32>
func.func @folds_and_merges(%x: !vector) -> (!vector, !vector, !torch.int) {
  %0 = torch.aten.tanh %x : !vector -> !vector
  %1 = torch.aten.tanh %x : !vector -> !vector
  %2 = torch.aten.dim %1 : !vector -> !torch.int
  return %0, %1, %2 : !vector, !vector, !torch.int
}
