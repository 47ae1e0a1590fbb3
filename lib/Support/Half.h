// The one conversion between f32 and the bits of an f16 or bf16. It takes scalars and vectors.
#ifndef TALLOW_SUPPORT_HALF_H
#define TALLOW_SUPPORT_HALF_H

#include "Support/Builder.h"

MlirValue half_from_bits(Builder *b, MlirValue bits, MlirType half);
// `value` must be one that the type can hold, as `round_to_half` gives.
MlirValue half_to_bits(Builder *b, MlirValue value, MlirType half);
// The nearest value that the type can hold, as an f32. Ties go to even, and NaN stays NaN.
MlirValue round_to_half(Builder *b, MlirValue value, MlirType half);

// Takes the operand of `cast`, which is arith.truncf, extf, sitofp or uitofp, as far as f32.
// `round_to_half` then gives what a single rounding would, which it would not after a plain cast.
MlirValue cast_for_rounding(Builder *b, const char *cast, MlirValue x);

// Upstream's convention: a round trip through a narrow type may go if both casts have this flag.
Attr optional_cast_flag(Builder *b);
bool is_optional_cast(Builder *b, MlirOperation op); // false for a null op

#endif
