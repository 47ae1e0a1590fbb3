// The pipeline ends in the LLVM dialect, in tallow-opt and in stock mlir-opt alike.
// RUN: tallow-opt %s --tallow-cpu-pipeline -o %t
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(tallow-cpu-pipeline)' | diff - %t
// RUN: mlir-translate --mlir-to-llvmir %t | FileCheck %s

// CHECK-DAG: @tallow_library = constant
// CHECK-DAG: c"expf\00"
// CHECK-DAG: call <{{[0-9]+}} x float> @llvm.fma

!t = !torch.vtensor<[?,64],f32>
// The user's name for a function is data, so it cannot be mistaken for the C library's.
func.func @expf(%x: !t, %w: !torch.vtensor<[64,64],f32>) -> !t {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %y = torch.aten.mm %x, %w : !t, !torch.vtensor<[64,64],f32> -> !t
  %z = torch.aten.softmax.int %y, %last, %none : !t, !torch.int, !torch.none -> !t
  return %z : !t
}
