// RUN: tallow-opt %s --tallow-cpu-kernels-pipeline=target=avx2 --tallow-cpu-codegen --cse \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: llvm.func internal @kernel.elementwise_0
// CHECK-NOT:     arith.divui
// CHECK:         llvm.load {{.*}} -> vector<8xf32>
// CHECK:         llvm.store
// CHECK:         llvm.intr.masked.load
// CHECK:         llvm.intr.masked.store
// CHECK-LABEL: llvm.func internal @launch.elementwise_0
// CHECK:       llvm.mlir.global external constant @tallow_library
func.func @reshapes_cancel_and_the_tail_is_masked(%x: tensor<3x5x7xf32>) -> tensor<15x7xf32> {
  %a = tensor.collapse_shape %x [[0, 1, 2]] : tensor<3x5x7xf32> into tensor<105xf32>
  %b = tensor.expand_shape %a [[0, 1]] output_shape [15, 7] : tensor<105xf32> into tensor<15x7xf32>
  return %b : tensor<15x7xf32>
}

// -----

// CHECK-LABEL: llvm.func internal @kernel.reduction_0
// CHECK:         scf.for {{.*}} -> (vector<32xf32>)
// CHECK:         vector.reduction <add>
func.func @a_row_sum_has_four_accumulators(%x: tensor<4x256xf32>) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x256xf32>) outs(%zero : tensor<4xf32>)
      dimensions = [1]
  return %sum : tensor<4xf32>
}

// -----

// CHECK-LABEL: llvm.func internal @kernel.reduction_0
// CHECK-NOT:     {{gather|vector.reduction}}
// CHECK:         arith.addf {{.*}} : vector<
// CHECK-NOT:     {{gather|vector.reduction}}
func.func @a_column_sum_runs_across_the_columns(%x: tensor<100x64xf32>) -> tensor<64xf32> {
  %zero = arith.constant dense<0.0> : tensor<64xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<100x64xf32>) outs(%zero : tensor<64xf32>)
      dimensions = [0]
  return %sum : tensor<64xf32>
}

// -----

// Six rows by two vectors, four steps at a time.
// CHECK-LABEL: llvm.func internal @kernel.contraction_1
// CHECK-COUNT-48: math.fma {{.*}} : vector<8xf32>
// CHECK-NOT:      math.fma
// CHECK:          llvm.intr.prefetch
func.func @a_product_keeps_its_tile_in_registers(%a: tensor<24x64xf32>, %b: tensor<64x32xf32>,
                                                 %c: tensor<24x32xf32>) -> tensor<24x32xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<24x64xf32>, tensor<64x32xf32>)
                     outs(%c : tensor<24x32xf32>) -> tensor<24x32xf32>
  return %d : tensor<24x32xf32>
}

// -----

// expected-error @+1 {{cannot compile a value of type f8E5M2}}
func.func @an_unknown_element_type_is_refused(%x: tensor<4xf8E5M2>) -> tensor<4xf8E5M2> {
  return %x : tensor<4xf8E5M2>
}

// -----

func.func @an_unknown_op_is_refused(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{the back end cannot compile 'bufferization.materialize_in_destination'}}
  %y = bufferization.materialize_in_destination %x in %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: llvm.func internal @kernel.elementwise_0
// CHECK-NOT:     {{gather|vector.reduction}}
// CHECK:         scf.for {{.*}} -> (vector<32xf32>)
// CHECK-NOT:     {{gather|vector.reduction}}
func.func @lanes_share_a_loop_in_a_body(%x: tensor<?x64xf32>, %n: index) -> tensor<64xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %first = arith.constant 0.0 : f32
  %sums = tensor.generate {
  ^bb0(%j: index):
    %sum = scf.for %i = %zero to %n step %one iter_args(%total = %first) -> f32 {
      %term = tensor.extract %x[%i, %j] : tensor<?x64xf32>
      %next = arith.addf %total, %term : f32
      scf.yield %next : f32
    }
    tensor.yield %sum : f32
  } : tensor<64xf32>
  return %sums : tensor<64xf32>
}
