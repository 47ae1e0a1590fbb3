// Short names for writing the expansions of functions on f32 and f64.
#ifndef TALLOW_TARGET_CODEGEN_FORMULA_H
#define TALLOW_TARGET_CODEGEN_FORMULA_H

#include "Support/Inspect.h"
#include "Support/Scalar.h"

MlirValue like(Builder *b, MlirValue x, double value);
MlirValue plus(Builder *b, MlirValue x, double y);
MlirValue times_plus(Builder *b, MlirValue x, double factor, MlirValue addend);
MlirValue holds(Builder *b, MlirValue x, Relation relation, double y);
// `value` where x stands in that relation to y, and `otherwise` elsewhere, as for a NaN.
MlirValue where(Builder *b, MlirValue x, Relation relation, double y, double value,
                MlirValue otherwise);
MlirValue bits_of(Builder *b, MlirValue x);
MlirValue from_bits(Builder *b, MlirValue bits);
// The coefficients are listed highest power first.
MlirValue polynomial(Builder *b, MlirValue x, const double *coefficients, int count);

#endif
