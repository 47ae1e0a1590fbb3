// The pipeline ends in valid binaries and host code, in tallow-opt and in stock mlir-opt alike.
// RUN: tallow-opt %s --tallow-spirv-pipeline -o %t
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(tallow-spirv-pipeline)' | diff - %t
// RUN: FileCheck %s --input-file=%t
// RUN: rm -rf %t.module && tallow-compile %s --target=vulkan -o %t.module
// RUN: ls %t.module/*.spv | xargs -n 1 spirv-val --target-env vulkan1.2

// CHECK-DAG: gpu.binary @device.0 [#gpu.object<#spirv.target_env<
// CHECK-DAG: gpu.binary @device.1 [#gpu.object<#spirv.target_env<
// CHECK-DAG: llvm.mlir.global external constant @tallow_library
// CHECK-DAG: llvm.mlir.global external constant @tallow_gpu_library

!t = !torch.vtensor<[?,64],f32>
func.func @classify(%x: !t, %w: !torch.vtensor<[64,64],f32>) -> !t {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %y = torch.aten.mm %x, %w : !t, !torch.vtensor<[64,64],f32> -> !t
  %z = torch.aten.softmax.int %y, %last, %none : !t, !torch.int, !torch.none -> !t
  return %z : !t
}
