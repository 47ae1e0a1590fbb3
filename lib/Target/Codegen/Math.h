// Elementary functions of f32 scalars and vectors, from multiply-adds and bit operations.
// Each is within two units in the last place, and treats NaN, infinities and -0 as libm does.
#ifndef TALLOW_TARGET_CODEGEN_MATH_H
#define TALLOW_TARGET_CODEGEN_MATH_H

#include "Support/Builder.h"

enum { VANISHING_EXPONENT = -104 }; // below it, e^x is exactly zero
MlirValue expand_exp(Builder *b, MlirValue x);
MlirValue expand_nonpositive_exp(Builder *b,
                                 MlirValue x); // e^x in fewer steps, for an x that is not positive
MlirValue expand_exp2(Builder *b, MlirValue x);
MlirValue expand_cosh(Builder *b, MlirValue x);
MlirValue expand_sinh(Builder *b, MlirValue x);
MlirValue expand_atanh(Builder *b, MlirValue x);
MlirValue expand_expm1(Builder *b, MlirValue x);
MlirValue expand_log(Builder *b, MlirValue x);
MlirValue expand_log1p(Builder *b, MlirValue x); // takes f64 too, and then leaves a math.log
MlirValue expand_tanh(Builder *b, MlirValue x);
MlirValue expand_erf(Builder *b, MlirValue x);

// These two hold only up to this magnitude, beyond which the angle needs more digits of pi.
#define MAX_EXPANDED_ANGLE 65536.0
MlirValue expand_sin(Builder *b, MlirValue x);
MlirValue expand_cos(Builder *b, MlirValue x);

#endif
