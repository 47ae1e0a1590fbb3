// The one conversion between f32 and the bits of an f16 or bf16. It takes scalars and vectors.
#ifndef TALLOW_TARGET_CODEGEN_HALF_H
#define TALLOW_TARGET_CODEGEN_HALF_H

#include "Support/Builder.h"

MlirValue half_from_bits(Builder *b, MlirValue bits, MlirType half);
// `value` must be one that the type can hold, as `round_to_half` gives.
MlirValue half_to_bits(Builder *b, MlirValue value, MlirType half);
// The nearest value that the type can hold, as an f32. Ties go to even, and NaN stays NaN.
MlirValue round_to_half(Builder *b, MlirValue value, MlirType half);

#endif
