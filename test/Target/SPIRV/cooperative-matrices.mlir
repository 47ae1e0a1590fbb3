// A matmul of halves gets a twin with cooperative matrices, whose shape is left to the device.
// RUN: tallow-opt %s --convert-torch-to-upstream --tallow-gpu-kernels-pipeline \
// RUN:   --tallow-spirv-codegen --tallow-spirv-expand-math --tallow-convert-to-spirv | FileCheck %s

// CHECK: spirv.module PhysicalStorageBuffer64 GLSL450
// CHECK-NOT: {{Cooperative|Float16}}
// CHECK: "LocalSize", 128, 1, 1

// CHECK: spirv.module PhysicalStorageBuffer64 Vulkan {{.*}}CooperativeMatrixKHR
// CHECK-DAG: spirv.SpecConstant @m spec_id(0)
// CHECK-DAG: spirv.SpecConstant @n spec_id(1)
// CHECK-DAG: spirv.SpecConstant @k spec_id(2)
// CHECK: spirv.Load "PhysicalStorageBuffer" {{.*}} ["Aligned", 16] : vector<4xi32>
// CHECK: spirv.Store "Workgroup" {{.*}} ["NonPrivatePointer"] : vector<4xi32>
// CHECK: spirv.ControlBarrier {{.*}}MakeAvailable|MakeVisible
// CHECK-COUNT-2: CooperativeMatrixLoad {{.*}} <RowMajor>, <NonPrivatePointer> {{.*}}MatrixA>
// CHECK-COUNT-4: CooperativeMatrixLoad {{.*}} <ColumnMajor>, <NonPrivatePointer> {{.*}}MatrixB>
// CHECK-COUNT-8: CooperativeMatrixMulAdd
// CHECK: "LocalSize", 128, 1, 1

!t = !torch.vtensor<[2048,2048],f16>
func.func @linear(%x: !t, %w: !t) -> !t {
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !t, !t, !torch.none -> !t
  return %y : !t
}
