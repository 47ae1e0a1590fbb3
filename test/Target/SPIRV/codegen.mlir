// How each kind of kernel uses the device.
// RUN: tallow-opt %s --split-input-file --tallow-torch-to-linalg-pipeline \
// RUN:   --tallow-gpu-kernels-pipeline --tallow-spirv-codegen --cse | FileCheck %s

// A thread takes one element, whatever the size is.
// CHECK-LABEL: func.func @elementwise_0() attributes {tallow.threads = 256
// CHECK-NOT: scf.for
// CHECK: math.tanh
// CHECK: scf.if
// CHECK: spirv.Store "PhysicalStorageBuffer"
// CHECK-NOT: scf.for
// CHECK: return
func.func @elementwise(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %y = torch.aten.tanh %x : !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}

// -----

// Shared memory is used only if the device's subgroups turn out smaller than the team.
// CHECK-LABEL: func.func @rows_0()
// CHECK: addressof @SubgroupSize
// CHECK: spirv.GroupNonUniformShuffleXor
// CHECK: scf.if
// CHECK: spirv.ControlBarrier
// CHECK: spirv.Store "Workgroup"
// CHECK: spirv.ControlBarrier
// CHECK: math.exp
!t = !torch.vtensor<[8,1024],f32>
func.func @softmax(%x: !t) -> !t {
  %last = torch.constant.int -1
  %none = torch.constant.none
  %y = torch.aten.softmax.int %x, %last, %none : !t, !torch.int, !torch.none -> !t
  return %y : !t
}

// -----

// bf16 is loaded as i16, and widened on its way into shared memory.
// CHECK-LABEL: func.func @contraction_0()
// CHECK-NOT: bf16
// CHECK: spirv.Load "PhysicalStorageBuffer" {{.*}} : i16
// CHECK: spirv.Store "Workgroup" {{.*}} : f32
// CHECK: spirv.ControlBarrier
// CHECK: scf.for
// CHECK: spirv.Load "Workgroup"
// CHECK-COUNT-64: math.fma
// CHECK: spirv.Store "PhysicalStorageBuffer" {{.*}} : i16
!t = !torch.vtensor<[384,384],bf16>
func.func @matmul(%x: !t, %y: !t) -> !t {
  %z = torch.aten.mm %x, %y : !t, !t -> !t
  return %z : !t
}

// -----

// CHECK-LABEL: func.func @reduction_0()
// CHECK: func.func @reduction_0_phase_1()
// CHECK: limit on loop iterations
func.func @long_sum(%x: !torch.vtensor<[1000000],f32>) -> !torch.vtensor<[],f32> {
  %none = torch.constant.none
  %y = torch.aten.sum %x, %none : !torch.vtensor<[1000000],f32>, !torch.none -> !torch.vtensor<[],f32>
  return %y : !torch.vtensor<[],f32>
}

// -----

// A failed check sets the status word, and many indices are added atomically.
// CHECK-LABEL: func.func @loops_0()
// CHECK-NOT: cf.assert
// CHECK: spirv.AtomicCompareExchange
// CHECK: scf.while
// CHECK: spirv.AtomicCompareExchange
// CHECK: index out of range
!t = !torch.vtensor<[1000],f32>
func.func @scatter(%x: !t, %index: !torch.vtensor<[1000],si64>) -> !t {
  %zero = torch.constant.int 0
  %y = torch.aten.scatter_add %x, %zero, %index, %x : !t, !torch.int, !torch.vtensor<[1000],si64>, !t -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @loops_0() attributes {tallow.threads = 256
// CHECK: spirv.ControlBarrier
!t = !torch.vtensor<[100000],si64>
func.func @scan(%x: !t) -> !t {
  %zero = torch.constant.int 0
  %none = torch.constant.none
  %y = torch.aten.cumsum %x, %zero, %none : !t, !torch.int, !torch.none -> !t
  return %y : !t
}
