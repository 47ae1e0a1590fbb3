// Only the f32 matmuls that allow TF32 go to the tensor cores, on chips that have it.
// DEFINE: %{ptx} = sed 's/\\0A/\n/g' | grep -oE 'entry|mma.sync[^ ]*|cvt.rna.tf32' | uniq
// RUN: tallow-opt %s --tallow-nvvm-pipeline=chip=sm_90a | %{ptx} | FileCheck %s --check-prefix=PTX
// RUN: tallow-opt %s --tallow-torch-to-linalg-pipeline | FileCheck %s --check-prefix=LINALG

// DEFINE: %{kernels} = tallow-opt %s --tallow-torch-to-linalg-pipeline \
// DEFINE:   | tallow-opt --tallow-gpu-kernels-pipeline
// RUN: %{kernels} --tallow-configure-kernels=target=cuda | FileCheck %s --check-prefix=MARKED
// RUN: %{kernels} --tallow-configure-kernels="target=cuda tf32=true" \
// RUN:   | FileCheck %s --implicit-check-not='"fma"'
// RUN: %{kernels} --tallow-configure-kernels="target=cuda tf32=true chip=sm_75" \
// RUN:   | FileCheck %s --implicit-check-not='"mma"'

// PTX: cvt.rna.tf32
// PTX: mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32

// LINALG: linalg.matmul {tallow.tf32}
// LINALG: linalg.matmul ins

// MARKED: instruction = "mma"
// MARKED: arith.mulf {{.*}} {tallow.tf32}
// MARKED: instruction = "fma"
// MARKED-NOT: tallow.tf32

// CHECK-COUNT-2: instruction =

!matrix = !torch.vtensor<[64,64],f32>
func.func @products(%x: !matrix, %y: !matrix) -> !matrix {
  %rough = torch.aten.mm %x, %y {tallow.tf32} : !matrix, !matrix -> !matrix
  %exact = torch.aten.mm %rough, %y : !matrix, !matrix -> !matrix
  return %exact : !matrix
}
