// The one conversion between f32 and the bits of an f16 or bf16. It takes scalars and vectors.
#ifndef TALLOW_SUPPORT_HALF_H
#define TALLOW_SUPPORT_HALF_H

#include "Support/Builder.h"

MlirValue half_from_bits(Builder *b, MlirValue bits, MlirType half);
// `value` must be one that the type can hold, as `round_to_half` gives.
MlirValue half_to_bits(Builder *b, MlirValue value, MlirType half);
// The nearest value that the type can hold, as an f32. Ties go to even, and NaN stays NaN.
MlirValue round_to_half(Builder *b, MlirValue value, MlirType half);

// Applies `cast` (arith.truncf, extf, sitofp or uitofp) to give an f32, rounding to odd. So a
// `round_to_half` after it has no double-rounding error.
MlirValue cast_for_rounding(Builder *b, const char *cast, MlirValue x);

// `fastmath<contract>`: arith may fold a truncf and an extf away if both have it.
Attr optional_cast_flag(Builder *b);
bool is_optional_cast(Builder *b, MlirOperation op); // false for a null op

#endif
