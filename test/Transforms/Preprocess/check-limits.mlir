// RUN: tallow-opt %s --tallow-check-limits --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @recursion_is_left_to_later_passes
// CHECK-NEXT: call @recursion_is_left_to_later_passes
func.func @recursion_is_left_to_later_passes() {
  call @recursion_is_left_to_later_passes() : () -> ()
  return
}

// -----

func.func @rank() {
  // expected-error @+1 {{cannot compile a tensor of rank 17: the limit is 16}}
  %0 = tensor.empty() : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
  return
}

// -----

// expected-error @+1 {{a function's name must not hold a null character}}
func.func @"a\00b"() {
  return
}

// -----

func.func @empty_but_vast(%n: index) {
  // expected-error @+1 {{multiply to more than the limit of 281474976710656}}
  %0 = tensor.empty(%n) : tensor<0x?x2x140737488355329xbf16>
  return
}
