// RUN: tallow-opt %s --tallow-emulate-bf16 --split-input-file --verify-diagnostics

func.func @atomic_sum(%x: bf16, %total: memref<bf16>) {
  // expected-error @+1 {{cannot emulate bf16 in 'memref.atomic_rmw'}}
  %0 = memref.atomic_rmw addf %x, %total[] : (bf16, memref<bf16>) -> bf16
  return
}

// -----

func.func @unknown_meaning(%x: bf16) -> bf16 {
  // expected-error @+1 {{cannot emulate bf16 in 'llvm.fadd'}}
  %0 = llvm.fadd %x, %x : bf16
  return %0 : bf16
}

// -----

// expected-error @+1 {{cannot emulate the bf16 in complex<bf16>}}
func.func private @inside_another_type(tensor<2xcomplex<bf16>>)

// -----

func.func @directed_rounding(%x: f32) -> bf16 {
  // expected-error @+1 {{a rounding mode other than to_nearest_even}}
  %0 = arith.truncf %x downward : f32 to bf16
  return %0 : bf16
}

// -----

func.func @unranked(%x: tensor<*xbf16>) -> tensor<*xbf16> {
  // expected-error @+1 {{cannot convert the elements of tensor<*xf32>, whose rank is unknown}}
  %0 = arith.negf %x : tensor<*xbf16>
  return %0 : tensor<*xbf16>
}
