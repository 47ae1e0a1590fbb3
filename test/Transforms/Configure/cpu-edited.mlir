// A config that is edited in the IR gives that code, or a diagnostic.
// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 -o %t
// DEFINE: %{keys} =
// DEFINE: %{emit} = sed -E 's/config = \{kc[^}]*\}/config = {%{keys}}/' %t \
// DEFINE:   | tallow-opt --tallow-cpu-codegen --cse 2>&1
// DEFINE: %{refuse} = sed -E 's/config = \{kc[^}]*\}/config = {%{keys}}/' %t \
// DEFINE:   | not tallow-opt --tallow-cpu-codegen 2>&1

// Three rows by three vectors, unrolled four times. Keys that are left out get their defaults.
// REDEFINE: %{keys} = mr = 3, nr = 24
// RUN: %{emit} | FileCheck %s --check-prefix=TILE
// TILE-COUNT-36: math.fma {{.*}} : vector<8xf32>
// TILE-NOT:      math.fma

// Blocks of K are added to the accumulators in memory.
// REDEFINE: %{keys} = kc = 16
// RUN: %{emit} | FileCheck %s --check-prefix=BLOCKS
// BLOCKS: llvm.load volatile
// REDEFINE: %{keys} = kc = 64
// RUN: %{emit} | FileCheck %s --check-prefix=WHOLE
// WHOLE:     kernel.contraction
// WHOLE-NOT: llvm.load volatile

// Four tiles along M, by two blocks along N, make eight tasks.
// REDEFINE: %{keys} = nc = 48
// RUN: %{emit} | FileCheck %s --check-prefix=TASKS
// TASKS: llvm.func internal @launch.contraction
// TASKS: arith.constant 8 : i64

// REDEFINE: %{keys} = prefetch = 960
// RUN: %{emit} | FileCheck %s --check-prefix=PREFETCH
// PREFETCH: arith.constant 960 : i64
// PREFETCH: llvm.intr.prefetch{{.*}}hint = 3

// REDEFINE: %{keys} = kind = "reduction", lanes = 16
// RUN: %{emit} | FileCheck %s --check-prefix=PLAIN
// PLAIN:     kernel.contraction
// PLAIN-NOT: prefetch
// PLAIN:     math.fma {{.*}} : vector<16xf32>

// REDEFINE: %{keys} = mr = 8, nr = 32
// RUN: %{refuse} | FileCheck %s --check-prefix=REGISTERS
// REGISTERS: the config of @contraction_1 does not suit avx2: a tile of 8 x 32 takes 32 vector registers
// REDEFINE: %{keys} = nr = 20
// RUN: %{refuse} | FileCheck %s --check-prefix=LANES
// LANES: NR must be a multiple of the vector's 8 lanes
// REDEFINE: %{keys} = kc = 30
// RUN: %{refuse} | FileCheck %s --check-prefix=UNROLL
// UNROLL: KC must be a multiple of 4
// REDEFINE: %{keys} = mc = 10
// RUN: %{refuse} | FileCheck %s --check-prefix=BLOCK
// BLOCK: 'mc' must be a multiple of 'mr'
// REDEFINE: %{keys} = split_k = 4
// RUN: %{refuse} | FileCheck %s --check-prefix=UNUSED
// UNUSED: this kernel has no use for 'split_k'
// REDEFINE: %{keys} = kind = "attention"
// RUN: %{refuse} | FileCheck %s --check-prefix=KIND
// KIND: its kind must be "contraction" or "reduction"

// RUN: not tallow-opt %t --tallow-cpu-pipeline 2>&1 | FileCheck %s --check-prefix=PLANNED
// PLANNED: has kernels and a memory plan already: run a target's codegen pipeline

func.func @matmul(%a: tensor<24x64xf32>, %b: tensor<64x96xf32>, %c: tensor<24x96xf32>)
    -> tensor<24x96xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<24x64xf32>, tensor<64x96xf32>)
                     outs(%c : tensor<24x96xf32>) -> tensor<24x96xf32>
  return %d : tensor<24x96xf32>
}
