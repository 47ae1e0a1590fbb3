// Each chip multiplies bf16 in the best way that it has.
// DEFINE: %{codegen} = tallow-opt %s --tallow-gpu-kernels-pipeline --tallow-nvvm-codegen
// RUN: %{codegen}=chip=sm_80 | FileCheck %s --check-prefix=WARPS
// RUN: %{codegen}=chip=sm_90a | FileCheck %s --check-prefix=GROUPS
// RUN: %{codegen}=chip=sm_75 | FileCheck %s --check-prefix=PLAIN --implicit-check-not=nvvm.cp.async

// The copies for two stages ahead start before this one is multiplied.
// WARPS: nvvm.maxntid = array<i32: 128>
// WARPS: nvvm.cp.async.wait.group 1
// WARPS-NEXT: nvvm.barrier0
// WARPS-COUNT-16: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// WARPS: nvvm.cp.async.commit.group
// WARPS-COUNT-4: nvvm.ldmatrix {{.*}}mma_layout<row>
// WARPS: nvvm.ldmatrix {{.*}}mma_layout<col>
// WARPS-COUNT-128: nvvm.mma.sync {{.*}}mma_type<bf16>{{.*}} -> !llvm.struct<(f32, f32, f32, f32)>
// WARPS-NOT: nvvm.mma.sync

// The products of one stage are still running when the next starts.
// GROUPS: nvvm.maxntid = array<i32: 256>
// GROUPS: nvvm.cp.async.wait.group 1
// GROUPS-NEXT: nvvm.fence.proxy
// GROUPS-NEXT: nvvm.barrier0
// GROUPS: nvvm.wgmma.fence.aligned
// GROUPS-COUNT-4: "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16
// GROUPS: nvvm.wgmma.commit.group.sync.aligned
// GROUPS-COUNT-12: nvvm.cp.async.shared.global
// GROUPS: nvvm.wgmma.wait.group.sync.aligned 1
// GROUPS: nvvm.wgmma.wait.group.sync.aligned 0

// PLAIN: math.fma

!operand = tensor<4096x4096xbf16>
!total = tensor<4096x4096xf32>
func.func @product(%x: !operand, %y: !operand, %sum: !total) -> !total {
  %z = linalg.matmul ins(%x, %y : !operand, !operand) outs(%sum : !total) -> !total
  return %z : !total
}
