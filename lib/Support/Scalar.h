// Arithmetic on scalars and vectors. The operands' type picks the op, and integers are signed.
// Operations on scalar integer constants fold.
#ifndef TALLOW_SUPPORT_SCALAR_H
#define TALLOW_SUPPORT_SCALAR_H

#include "Support/Builder.h"

// Constants of any integer, index or float type, or splats of one. An integer wraps to fit.
MlirValue s_int(Builder *b, MlirType type, int64_t value);
MlirValue s_float(Builder *b, MlirType type, double value);
MlirValue s_index(Builder *b, int64_t value);
MlirValue s_bool(Builder *b, bool value);

// An op whose result has the type of its operands.
MlirValue s_unary(Builder *b, const char *name, MlirValue x);
MlirValue s_binary(Builder *b, const char *name, MlirValue x, MlirValue y);
MlirValue s_with_int(Builder *b, const char *name, MlirValue x, int64_t y);
// A cast op, whose result has the shape of `x`.
MlirValue s_cast(Builder *b, const char *name, MlirValue x, MlirType element);

// These four take complex scalars too. Integer division rounds toward zero.
MlirValue s_add(Builder *b, MlirValue x, MlirValue y);
MlirValue s_sub(Builder *b, MlirValue x, MlirValue y);
MlirValue s_mul(Builder *b, MlirValue x, MlirValue y);
MlirValue s_div(Builder *b, MlirValue x, MlirValue y);
MlirValue s_rem(Builder *b, MlirValue x, MlirValue y); // with the sign of `x`
MlirValue s_min(Builder *b, MlirValue x, MlirValue y); // NaN wins
MlirValue s_max(Builder *b, MlirValue x, MlirValue y); // NaN wins
MlirValue s_and(Builder *b, MlirValue x, MlirValue y);
MlirValue s_or(Builder *b, MlirValue x, MlirValue y);
MlirValue s_xor(Builder *b, MlirValue x, MlirValue y);
MlirValue s_not(Builder *b, MlirValue x);
MlirValue s_fma(Builder *b, MlirValue x, MlirValue y, MlirValue addend);

// With a NaN, only NE holds. The last four compare integers as unsigned.
typedef enum { EQ, NE, LT, LE, GT, GE, ULT, ULE, UGT, UGE } Relation;
MlirValue s_compare(Builder *b, Relation relation, MlirValue x, MlirValue y);
MlirValue s_is_nan(Builder *b, MlirValue x);
MlirValue s_select(Builder *b, MlirValue condition, MlirValue x, MlirValue y);

#endif
