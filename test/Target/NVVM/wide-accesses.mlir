// A thread takes 16 bytes at once, and kernels that call no function need no libdevice.
// RUN: env TALLOW_LIBDEVICE=%t.absent tallow-opt %s --tallow-nvvm-pipeline | sed 's/\\0A/\n/g' \
// RUN:   | FileCheck %s --implicit-check-not=ld.global --implicit-check-not=st.global

// CHECK: .entry elementwise
// CHECK-COUNT-2: ld.global.nc.{{v4.b32|v2.b64}}
// CHECK: st.global.{{v4.b32|v2.b64}}

func.func @add(%x: tensor<4096x4096xf16>, %y: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %sum = arith.addf %x, %y : tensor<4096x4096xf16>
  return %sum : tensor<4096x4096xf16>
}
