// RUN: not tallow-opt %s --tallow-nvvm-pipeline=chip=sm_999 2>&1 | FileCheck %s --check-prefix=CHIP
// RUN: env TALLOW_LIBDEVICE=%t.absent not tallow-opt %s --tallow-nvvm-pipeline 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ABSENT
// RUN: env TALLOW_LIBDEVICE=%s not tallow-opt %s --tallow-nvvm-pipeline 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DAMAGED

// CHIP: error: there is no chip 'sm_999': the chips are sm_75, sm_80,
// ABSENT: error: cannot read libdevice from {{.*}}.absent: No such file
// DAMAGED: error: {{.*}}refusals.mlir is not libdevice

func.func @exp(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
