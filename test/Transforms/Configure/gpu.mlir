// The same kernels get other configs on other GPUs, and edits give that code or a diagnostic.
// RUN: tallow-opt %s --convert-torch-to-upstream --tallow-gpu-kernels-pipeline -o %t
// DEFINE: %{configure} = tallow-opt %t --tallow-configure-kernels
// RUN: %{configure}=target=vulkan | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,BOTH
// RUN: %{configure}='target=cuda chip=sm_75' | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,FMA
// RUN: %{configure}=target=cuda | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,MMA
// RUN: %{configure}='target=cuda chip=sm_90a' | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,WGMMA

// BOTH:  {cooperative_matrices = "preferred", instruction = "fma", kc = 16, kind = "contraction", mc = 128, mr = 8, nc = 64, nr = 8}
// FMA:   {instruction = "fma", kc = 16, kind = "contraction", mc = 128, mr = 8, nc = 64, nr = 8}
// MMA:   {instruction = "mma", kind = "contraction", mc = 128, mr = 64, nc = 128, nr = 64, pipeline_depth = 3}
// WGMMA: {instruction = "wgmma", kind = "contraction", mc = 128, mr = 16, nc = 256, nr = 256, pipeline_depth = 4}
// CHECK: {group_order = "adjacent", group_size = 256, kind = "reduction", split_k = 1024}

// DEFINE: %{keys} =
// DEFINE: %{edit} = sed -E '/@contraction_0.* attributes/s/attributes \{/&tallow.config = {%{keys}}, /' %t

// REDEFINE: %{keys} = mc = 32, nc = 16, mr = 2, nr = 2, kc = 8
// RUN: %{edit} | tallow-opt --tallow-spirv-codegen | FileCheck %s --check-prefix=SMALL
// SMALL:         func.func @contraction_0{{.*}}tallow.threads = 128
// SMALL-COUNT-4: math.fma
// SMALL-NOT:     math.fma
// SMALL:         func.func @reduction_1

// REDEFINE: %{keys} = instruction = "fma"
// RUN: %{edit} | tallow-opt --tallow-nvvm-codegen | FileCheck %s --check-prefix=PLAIN
// PLAIN-NOT: nvvm.mma.sync
// PLAIN:     math.fma

// REDEFINE: %{keys} = instruction = "wgmma"
// RUN: %{edit} | not tallow-opt --tallow-nvvm-codegen 2>&1 | FileCheck %s --check-prefix=CHIP
// CHIP: does not suit sm_80: with these operands on this chip, 'instruction' can be "fma" or "mma"
// REDEFINE: %{keys} = mc = 24
// RUN: %{edit} | not tallow-opt --tallow-spirv-codegen 2>&1 | FileCheck %s --check-prefix=THREADS
// THREADS: a workgroup has a power of two of threads from 64 to 256, but this makes 24
// REDEFINE: %{keys} = cooperative_matrices = "preferred", mc = 8, mr = 1
// RUN: %{edit} | not tallow-opt --tallow-spirv-codegen 2>&1 | FileCheck %s --check-prefix=BLOCK
// BLOCK: cooperative matrices cannot cover this block
// REDEFINE: %{keys} = kc = 64
// RUN: %{edit} | not tallow-opt --tallow-spirv-codegen 2>&1 | FileCheck %s --check-prefix=SHARED
// SHARED: needs 51200 bytes of shared memory, but vulkan has 16384

!t = !torch.vtensor<[2048,2048],f16>
func.func @matmul(%x: !t, %w: !t) -> !t {
  %y = torch.aten.mm %x, %w : !t, !t -> !t
  return %y : !t
}

func.func @long_sum(%x: !torch.vtensor<[1000000],f32>) -> !torch.vtensor<[],f32> {
  %none = torch.constant.none
  %y = torch.aten.sum %x, %none : !torch.vtensor<[1000000],f32>, !torch.none -> !torch.vtensor<[],f32>
  return %y : !torch.vtensor<[],f32>
}
