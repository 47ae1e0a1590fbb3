// Device functions become SPIR-V that leaves nothing to the driver's discretion.
// RUN: tallow-opt %s --split-input-file --verify-diagnostics --tallow-spirv-expand-math \
// RUN:   --tallow-spirv-emulate-f64 --tallow-convert-to-spirv | FileCheck %s

// CHECK: spirv.module PhysicalStorageBuffer64 GLSL450
// CHECK-NOT: Float64
// CHECK-LABEL: spirv.func @f32_stays_f32
// CHECK-NOT: spirv.GL.{{Exp|Tanh|Sin}}
// CHECK: spirv.FAdd {{.*}} {no_contraction}
// CHECK-NOT: spirv.GL.{{Exp|Tanh|Sin}}
// CHECK: "LocalSize", 64, 1, 1
// CHECK: "SignedZeroInfNanPreserve", 32
gpu.module @device {
  func.func @f32_stays_f32() attributes {tallow.threads = 64 : i32} {
    %x = spirv.Undef : f32
    %exp = math.exp %x : f32
    %tanh = math.tanh %x : f32
    %erf = math.erf %x : f32
    %sin = math.sin %x : f32
    %pow = math.powf %x, %x : f32
    %angle = math.atan2 %x, %x : f32
    return
  }
}

// -----

// CHECK: spirv.module {{.*}} Float64
// CHECK-LABEL: spirv.func @the_devices_f64
// CHECK: spirv.FAdd {{.*}} : f64
gpu.module @device {
  func.func @the_devices_f64() attributes {tallow.threads = 64 : i32} {
    %x = arith.constant 1.0 : f64
    %y = arith.addf %x, %x : f64
    return
  }
}

// -----

// CHECK: spirv.module
// CHECK-NOT: Float64
// CHECK-LABEL: spirv.func @emulated
// CHECK-NOT: f64
// CHECK: spirv.Return
gpu.module @device {
  func.func @emulated() attributes {tallow.soft_f64, tallow.threads = 64 : i32} {
    %x = arith.constant 1.0 : f64
    %y = arith.divf %x, %x : f64
    %z = arith.truncf %y : f64 to f32
    return
  }
}

// -----

// CHECK-LABEL: spirv.func @remainder_and_f16
// CHECK: spirv.SDiv
// CHECK-NOT: {{SRem|f16}}
// CHECK: spirv.Return
gpu.module @device {
  func.func @remainder_and_f16() attributes {tallow.threads = 64 : i32} {
    %n = spirv.Undef : i32
    %x = spirv.Undef : f32
    %r = arith.remsi %n, %n : i32
    %h = arith.truncf %x : f32 to f16
    return
  }
}

// -----

gpu.module @device {
  func.func @odd_width() attributes {tallow.threads = 64 : i32} {
    // expected-error @below {{SPIR-V cannot hold a value of type i128}}
    %n = arith.constant 1 : i128
    return
  }
}
