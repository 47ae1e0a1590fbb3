// Square roots and quotients of f32 are correctly rounded, and keep subnormal numbers.
// RUN: tallow-opt %s --tallow-nvvm-pipeline | sed 's/\\0A/\n/g' \
// RUN:   | FileCheck %s --implicit-check-not=.approx --implicit-check-not=div.full \
// RUN:       --implicit-check-not=.ftz

// CHECK-DAG: sqrt.rn.f32
// CHECK-DAG: div.rn.f32

func.func @precise(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %root = math.sqrt %x : tensor<8xf32>
  %quotient = arith.divf %root, %y : tensor<8xf32>
  return %quotient : tensor<8xf32>
}
