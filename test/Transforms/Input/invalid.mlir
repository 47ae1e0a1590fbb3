// RUN: tallow-opt %s --tallow-legalize-input --split-input-file --verify-diagnostics

func.func @unknown_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{tm_tensor.fft: there is no such op}}
  %0 = "tm_tensor.fft"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @unknown_attribute(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{its attribute 'window' is not supported}}
  %0 = tm_tensor.attention {window = 2} ins(%x, %x, %x : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

func.func @head_sizes(%x: tensor<4x4xf32>, %k: tensor<4x5xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{the operands' shapes do not match}}
  %0 = tm_tensor.attention ins(%x, %k, %x : tensor<4x4xf32>, tensor<4x5xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

func.func @comparator(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{its region must take 2 elements of its operands, and yield one i1}}
  %0 = tm_tensor.sort dimension(0) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    tm_tensor.yield %a : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @dimension(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{its dimension must be at least 0 and below the rank, 1}}
  %0 = tm_tensor.sort dimension(1) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.cmpf olt, %a, %b : f32
    tm_tensor.yield %r : i1
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

ml_program.global private @w(#ml_program.extern<tensor<4xf32>>) : tensor<4xf32>
func.func @external_global() -> tensor<4xf32> {
  // expected-error @+1 {{the global 'w' needs a value of its type}}
  %0 = ml_program.global_load_const @w : tensor<4xf32>
  return %0 : tensor<4xf32>
}
