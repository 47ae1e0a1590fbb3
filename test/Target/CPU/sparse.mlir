// RUN: tallow-opt %s --convert-torch-to-upstream --tallow-cpu-kernels-pipeline=target=avx2 -o %t
// RUN: FileCheck %s --check-prefix=FUSED < %t
// RUN: tallow-opt %t --tallow-cpu-codegen | FileCheck %s --check-prefix=LOOPS

#bsr = #sparse_tensor.encoding<{map = (i, j) -> (i floordiv 16 : dense, j : compressed, i mod 16 : dense)}>

// The bias and the activation are in the product's kernel.
// FUSED-LABEL: func private @sparse_
// FUSED-SAME: tallow.config = {kind = "sparse", mc = 64 : i64, mr = 4 : i64, nr = 16 : i64}
// FUSED-NOT: return
// FUSED: math.tanh

// Two searches find a task's rows, a tile has 4 by 2 totals, and they are transposed in registers.
// LOOPS-LABEL: llvm.func internal @kernel.sparse_
// LOOPS-COUNT-2: scf.while
// LOOPS-COUNT-8: math.fma {{.*}} : vector<8xf32>
// LOOPS-NEXT: scf.yield
// LOOPS: vector.shuffle
// LOOPS-NOT: masked
// LOOPS: llvm.return
func.func @layer(%x: !torch.vtensor<[64,48],f32>, %w: !torch.vtensor<[256,48],f32,#bsr>, %b: !torch.vtensor<[256],f32>) -> !torch.vtensor<[64,256],f32> {
  %0 = torch.aten.linear %x, %w, %b : !torch.vtensor<[64,48],f32>, !torch.vtensor<[256,48],f32,#bsr>, !torch.vtensor<[256],f32> -> !torch.vtensor<[64,256],f32>
  %1 = torch.aten.tanh %0 : !torch.vtensor<[64,256],f32> -> !torch.vtensor<[64,256],f32>
  return %1 : !torch.vtensor<[64,256],f32>
}
