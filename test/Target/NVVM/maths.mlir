// The functions that upstream's conversion to libdevice leaves out still reach PTX.
// RUN: tallow-opt %s --tallow-nvvm-pipeline | sed 's/\\0A/\n/g' \
// RUN:   | FileCheck %s --implicit-check-not=.extern

// CHECK-DAG: cvt.rzi.f32.f32
// CHECK-DAG: clz.b64
// CHECK-DAG: popc.b64
// CHECK-DAG: cvt.rn.f64.s64

func.func @rare(%x: tensor<8xf32>, %n: tensor<8xi64>) -> tensor<8xi1> {
  %whole = math.trunc %x : tensor<8xf32>
  %zeros = math.ctlz %n : tensor<8xi64>
  %ones = math.ctpop %n : tensor<8xi64>
  %exponent = math.ipowi %zeros, %ones : tensor<8xi64>
  %power = math.fpowi %whole, %exponent : tensor<8xf32>, tensor<8xi64>
  %is_normal = math.isnormal %power : tensor<8xf32>
  return %is_normal : tensor<8xi1>
}
