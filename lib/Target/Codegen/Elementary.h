// Elementary functions from arithmetic alone, for a CPU's vectors and for Vulkan, which has none on
// f64 and only rough ones on f32.
//
// Each may leave other math ops to be expanded in turn. Special values are treated as libm does.
#ifndef TALLOW_TARGET_CODEGEN_ELEMENTARY_H
#define TALLOW_TARGET_CODEGEN_ELEMENTARY_H

#include "Target/Codegen/Formula.h"

typedef MlirValue Unary(Builder *b, MlirValue x);
typedef MlirValue Binary(Builder *b, MlirValue x, MlirValue y);

// These take f32 and f64, and compute in that type. In Exponential.c.
Unary any_exp, any_exp2, any_expm1, any_log, any_log2, any_log10, any_cbrt;
Unary any_sinh, any_cosh, any_tanh, any_asinh, any_acosh, any_atanh, any_erf, any_erfc;
Binary any_pow;
Binary pow_through_f64; // takes f64 too. It rounds an f32's power correctly more often

// The same, in Angles.c.
Unary any_sin, any_cos, any_tan, any_asin, any_acos, any_atan;
Binary any_atan2;
// Quicker ones, for f64 angles below Math.h's MAX_EXPANDED_ANGLE. Only these take vectors.
Unary moderate_sin, moderate_cos, moderate_tan;

// On any type that the op takes. In Bits.c.
Unary expand_trunc, expand_round, expand_rsqrt, is_infinite, is_finite, is_normal;
Unary integer_magnitude, count_ones, count_leading_zeros, count_trailing_zeros;
Binary expand_copysign, float_remainder, integer_power;
Binary high_product; // of unsigned integers
Unary f16_from_f32;

//===- Helpers --------------------------------------------------------------------------------===//

static inline MlirValue magnitude_of(Builder *b, MlirValue x) { return s_unary(b, "math.absf", x); }
static inline MlirValue times(Builder *b, MlirValue x, double y) {
  return s_mul(b, x, like(b, x, y));
}
static inline int fraction_bits(MlirValue x) { return bit_width(type_of(x)) == 32 ? 23 : 52; }
// The sum of term(k) * x^k for k below `count`.
MlirValue power_series(Builder *b, MlirValue x, int count, double (*term)(int k));
double factorial(int n);
// x * 2^power, for an integer `power` as wide as x that is within twice the exponents' range.
MlirValue scale_by_power(Builder *b, MlirValue x, MlirValue power);
// Writes a finite |x| as significand * 2^power, with integers as wide as x.
MlirValue integer_significand(Builder *b, MlirValue x, MlirValue *power);

#endif
