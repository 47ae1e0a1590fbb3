// RUN: tallow-opt %s --tallow-cpu-expand-math | FileCheck %s

// CHECK-DAG: llvm.func @log10(f64) -> f64
// CHECK-DAG: llvm.func @exp(f64) -> f64

// CHECK-LABEL: @common_functions_are_polynomials
// CHECK-NOT:     {{llvm.call|math.exp|math.erf|math.tanh|math.log}}
// CHECK:         math.fma {{.*}} : vector<8xf32>
// CHECK-NOT:     {{llvm.call|math.exp|math.erf|math.tanh|math.log}}
func.func @common_functions_are_polynomials(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.exp %x : vector<8xf32>
  %b = math.erf %a : vector<8xf32>
  %c = math.tanh %b : vector<8xf32>
  %d = math.log %c : vector<8xf32>
  return %d : vector<8xf32>
}

// CHECK-LABEL: @other_functions_of_vectors_go_through_f64
// CHECK:         arith.extf {{.*}} to vector<8xf64>
// CHECK-NOT:     {{llvm.call|math.atanh|math.log}}
// CHECK:         arith.truncf
func.func @other_functions_of_vectors_go_through_f64(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.atanh %x : vector<8xf32>
  return %a : vector<8xf32>
}

// CHECK-LABEL: @the_rest_call_libm_for_each_lane
// CHECK:         scf.for
// CHECK:           llvm.call @log10
// CHECK:         llvm.call @exp(
func.func @the_rest_call_libm_for_each_lane(%x: vector<8xf64>, %y: f64) -> (vector<8xf64>, f64) {
  %a = math.log10 %x : vector<8xf64>
  %b = math.exp %y : f64
  return %a, %b : vector<8xf64>, f64
}

// CHECK-LABEL: @a_large_angle_goes_to_libm
// CHECK:         math.fma
// CHECK:         scf.if
// CHECK:         } else {
// CHECK:           llvm.call @sinf
func.func @a_large_angle_goes_to_libm(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.sin %x : vector<8xf32>
  return %a : vector<8xf32>
}
