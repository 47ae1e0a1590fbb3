// Correctly rounded division and square roots of f32 and f64, from Vulkan's rough ones.
// Where an operand or the result is not a normal number, the device's own result stands.
#ifndef TALLOW_TARGET_SPIRV_ROUNDING_H
#define TALLOW_TARGET_SPIRV_ROUNDING_H

#include "Support/Builder.h"

MlirValue rounded_quotient(Builder *b, MlirValue x, MlirValue y);
MlirValue rounded_root(Builder *b, MlirValue x);

// The quotient of two significands, i32 or i64, in fixed point.
typedef struct {
  MlirValue floor;
  int fraction_bits;
  MlirValue rest; // 0 if it is exact
} Quotient;

Quotient long_division(Builder *b, MlirValue rest, MlirValue divisor);
// Moves an integer one step toward the one that is nearest to the root of `square`, which may wrap.
MlirValue step_to_root(Builder *b, MlirValue root, MlirValue square);

#endif
