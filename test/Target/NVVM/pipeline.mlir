// The pipeline ends in PTX and in the LLVM dialect, in tallow-opt and in stock mlir-opt alike.
// RUN: tallow-opt %s --tallow-nvvm-pipeline -o %t
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(tallow-nvvm-pipeline)' | diff - %t
// RUN: FileCheck %s --implicit-check-not=gpu.module --implicit-check-not=".extern .func" < %t
// RUN: tallow-opt %s --tallow-nvvm-pipeline=chip=SM_90A | FileCheck %s --check-prefix=HOPPER

// CHECK-DAG: gpu.binary {{.*}}#nvvm.target<chip = "sm_80", features = "+ptx80">, assembly = "{{.*}}.version 8.0\0A.target sm_80\0A{{.*}}ex2.approx
// CHECK-DAG: @tallow_library(
// CHECK-DAG: @tallow_gpu_library(
// HOPPER: .target sm_90a\0A

!t = !torch.vtensor<[?,64],f32>
func.func @softmax(%x: !t) -> !t {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %y = torch.aten.softmax.int %x, %last, %none : !t, !torch.int, !torch.none -> !t
  return %y : !t
}
