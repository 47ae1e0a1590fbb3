// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 --tallow-cpu-codegen \
// RUN:   --canonicalize --cse | FileCheck %s
// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s --check-prefix=LINES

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

// LINES: kind = "contraction", m_tiling = "lines"
!image = tensor<?x3x?x?xf32>
!filter = tensor<32x3x5x5xf32>
!features = tensor<?x32x?x?xf32>
func.func @few_channels(%x: !image, %w: !filter, %init: !features) -> !features {
  %y = linalg.conv_2d_nchw_fchw ins(%x, %w : !image, !filter) outs(%init : !features) -> !features
  return %y : !features
}
