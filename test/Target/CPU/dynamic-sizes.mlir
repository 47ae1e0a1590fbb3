// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 --tallow-cpu-codegen \
// RUN:   --canonicalize --cse | FileCheck %s

// Every division by a dynamic size lies ahead of the loops, and a task takes a run of short rows.
// CHECK-LABEL: llvm.func {{.*}}@kernel.elementwise
// CHECK:         arith.divui %c9223372036854775807_i64
// CHECK:         scf.for
// CHECK-NOT:       arith.divui
// CHECK:           arith.mului_extended
// CHECK:           scf.for
// CHECK-NOT:         arith.{{divui|mului_extended}}
// CHECK:         llvm.return
func.func @short_rows(%x: tensor<?x?x8xf32>) -> tensor<?x?x8xf32> {
  %zero = arith.constant 0.0 : f32
  %y = tensor.pad %x low[0, 1, 0] high[0, 1, 0] {
  ^bb0(%i: index, %j: index, %k: index):
    tensor.yield %zero : f32
  } : tensor<?x?x8xf32> to tensor<?x?x8xf32>
  return %y : tensor<?x?x8xf32>
}
