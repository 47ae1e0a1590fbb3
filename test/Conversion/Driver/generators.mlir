// A generator is a handle that a function can pass on.
// RUN: tallow-opt %s --torch-func-backend-type-conversion | FileCheck %s --check-prefix=CASTS
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s

// CASTS-LABEL: @through_casts(%arg0: i64) -> i64
// CHECK-LABEL: @through_casts(%arg0: i64) -> i64
// CHECK-NOT:   torch
func.func @through_casts(%generator: !torch.Generator) -> !torch.Generator {
  %handle = torch_c.generator_to_i64 %generator
  %same = torch_c.i64_to_generator %handle
  return %same : !torch.Generator
}
