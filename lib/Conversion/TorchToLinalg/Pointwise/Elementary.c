// Pointwise elementary functions, rounding, signs, and the parts of complex numbers.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <math.h>

//===- Signs and rounding -------------------------------------------------------------------===//

static MlirValue identity(Builder *b, const MlirValue *x) {
  (void)b;
  return x[0];
}

static MlirValue negate(Builder *b, const MlirValue *x) { return s_neg(b, x[0]); }
static MlirValue magnitude(Builder *b, const MlirValue *x) { return s_abs(b, x[0]); }
static MlirValue reciprocal(Builder *b, const MlirValue *x) { return s_over(b, 1, x[0]); }

static MlirValue copy_sign(Builder *b, const MlirValue *x) {
  return s_binary(b, "math.copysign", x[0], x[1]);
}

// NaN has the sign 0.
static MlirValue sign(Builder *b, const MlirValue *x) {
  if (is_complex(type_of(x[0])))
    return s_math(b, "sign", x[0]);
  MlirValue y = s_like(b, x[0], 0);
  for (int unit = -1; unit <= 1; unit += 2) {
    MlirValue applies = s_is(b, x[0], unit < 0 ? LT : GT, 0);
    y = s_select(b, applies, s_like(b, y, unit), y);
  }
  return y;
}

static const Pointwise *skip_integers(Builder *b, const Args *a, const Pointwise *row) {
  static const Pointwise unchanged = {"", 1, PROMOTED, INTEGERS, identity, .precision = STORED};
  return dtype_in(arg_operand(b, a, "self").dtype, INTEGERS) ? &unchanged : row;
}

static MlirValue fraction(Builder *b, const MlirValue *x) {
  return s_sub(b, x[0], s_math(b, "trunc", x[0]));
}

//===- Complex numbers ----------------------------------------------------------------------===//

static MlirValue real_part(Builder *b, const MlirValue *x) { return s_real(b, x[0]); }
static MlirValue imag_part(Builder *b, const MlirValue *x) { return s_imag(b, x[0]); }
static MlirValue conjugate(Builder *b, const MlirValue *x) { return s_conj(b, x[0]); }
static MlirValue from_parts(Builder *b, const MlirValue *x) { return s_complex(b, x[0], x[1]); }

static const Pointwise *check_parts(Builder *b, const Args *a, const Pointwise *row) {
  Tensor first = arg_operand(b, a, "real|abs");
  require_same_dtype(b, first, arg_operand(b, a, "imag|angle"));
  return row;
}

static MlirValue from_polar(Builder *b, const MlirValue *x) {
  MlirValue real = s_mul(b, x[0], s_math(b, "cos", x[1]));
  return s_complex(b, real, s_mul(b, x[0], s_math(b, "sin", x[1])));
}

static MlirValue arc(Builder *b, MlirValue y, MlirValue x) {
  return s_binary(b, "math.atan2", y, x);
}

static MlirValue angle(Builder *b, const MlirValue *x) {
  MlirValue real = s_real(b, x[0]);
  MlirValue imag = s_imag(b, x[0]);
  // Adding 0 turns a real -0 into 0, whose angle is 0.
  return arc(b, imag, is_complex(type_of(x[0])) ? real : s_plus(b, real, 0));
}

// These keep the signs of zeros, which choose the side of a branch cut.
static MlirValue times_i(Builder *b, MlirValue z) {
  MlirValue real = s_neg(b, s_imag(b, z));
  return s_complex(b, real, s_real(b, z));
}

static MlirValue over_i(Builder *b, MlirValue z) { return s_neg(b, times_i(b, z)); }

static MlirValue root_of_sum(Builder *b, MlirValue z, double offset) {
  MlirValue real = s_plus(b, s_real(b, z), offset);
  return s_math(b, "sqrt", s_complex(b, real, s_imag(b, z)));
}

static MlirValue scale_parts(Builder *b, MlirValue z, double factor) {
  MlirValue real = s_times(b, s_real(b, z), factor);
  return s_complex(b, real, s_times(b, s_imag(b, z), factor));
}

// The inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions".
static MlirValue complex_asin(Builder *b, MlirValue z) {
  MlirValue minus = root_of_sum(b, s_neg(b, z), 1);
  MlirValue plus = root_of_sum(b, z, 1);
  MlirValue adjacent = s_real(b, s_mul(b, minus, plus));
  MlirValue real = arc(b, s_real(b, z), adjacent);
  return s_complex(b, real, s_math(b, "asinh", s_imag(b, s_mul(b, s_conj(b, minus), plus))));
}

static MlirValue complex_acos(Builder *b, MlirValue z) {
  MlirValue minus = root_of_sum(b, s_neg(b, z), 1);
  MlirValue plus = root_of_sum(b, z, 1);
  MlirValue opposite = s_real(b, minus);
  MlirValue real = s_times(b, arc(b, opposite, s_real(b, plus)), 2);
  return s_complex(b, real, s_math(b, "asinh", s_imag(b, s_mul(b, s_conj(b, plus), minus))));
}

static MlirValue complex_acosh(Builder *b, MlirValue z) {
  MlirValue minus = root_of_sum(b, z, -1);
  MlirValue plus = root_of_sum(b, z, 1);
  MlirValue opposite = s_imag(b, minus);
  MlirValue imag = s_times(b, arc(b, opposite, s_real(b, plus)), 2);
  return s_complex(b, s_math(b, "asinh", s_real(b, s_mul(b, s_conj(b, minus), plus))), imag);
}

static MlirValue complex_atanh(Builder *b, MlirValue z) {
  MlirValue above = s_math(b, "log1p", z);
  return scale_parts(b, s_sub(b, above, s_math(b, "log1p", s_neg(b, z))), 0.5);
}

static MlirValue complex_asinh(Builder *b, MlirValue z) {
  return times_i(b, complex_asin(b, over_i(b, z)));
}

static MlirValue complex_atan(Builder *b, MlirValue z) {
  return over_i(b, complex_atanh(b, times_i(b, z)));
}

static MlirValue complex_sinh(Builder *b, MlirValue z) {
  return over_i(b, s_math(b, "sin", times_i(b, z)));
}

static MlirValue complex_cosh(Builder *b, MlirValue z) { return s_math(b, "cos", times_i(b, z)); }

static MlirValue complex_log2(Builder *b, MlirValue z) {
  return scale_parts(b, s_math(b, "log", z), M_LOG2E);
}

static MlirValue complex_log10(Builder *b, MlirValue z) {
  return scale_parts(b, s_math(b, "log", z), M_LOG10E);
}

static MlirValue complex_exp2(Builder *b, MlirValue z) {
  return s_math(b, "exp", scale_parts(b, z, M_LN2));
}

//===- Functions of two reals ---------------------------------------------------------------===//

static MlirValue arc_tangent(Builder *b, const MlirValue *x) { return arc(b, x[0], x[1]); }

static MlirValue is_infinite(Builder *b, MlirValue x) { return s_is(b, s_abs(b, x), EQ, INFINITY); }

// Scaled by the longer side, so that no square overflows.
static MlirValue hypotenuse(Builder *b, const MlirValue *x) {
  MlirValue first = s_abs(b, x[0]);
  MlirValue second = s_abs(b, x[1]);
  MlirValue longer = s_max(b, first, second);
  MlirValue ratio = s_div(b, s_min(b, first, second), longer);
  MlirValue length = s_mul(b, longer, s_math(b, "sqrt", s_plus(b, s_mul(b, ratio, ratio), 1)));
  length = s_select(b, s_is(b, longer, EQ, 0), longer, length);
  length = s_select(b, is_infinite(b, first), first, length);
  return s_select(b, is_infinite(b, second), second, length);
}

static MlirValue log_add_exp(Builder *b, const MlirValue *x) {
  MlirValue larger = s_max(b, x[0], x[1]);
  MlirValue gap = s_sub(b, s_min(b, x[0], x[1]), larger);
  MlirValue sum = s_add(b, larger, s_math(b, "log1p", s_math(b, "exp", gap)));
  return s_select(b, is_infinite(b, larger), larger, sum);
}

static const Pointwise rows[] = {
    {"aten.neg", 1, PROMOTED, NUMBERS, negate},
    {"aten.abs", 1, TO_REAL, NUMBERS, magnitude},
    {"aten.sign", 1, PROMOTED, REALS, sign, .precision = ROUNDED},
    {"aten.sgn", 1, PROMOTED, ALL_DTYPES, sign, .precision = ROUNDED},
    {"aten.copysign.Tensor aten.copysign.Scalar", 2, INT_TO_FLOAT, FLOATS, copy_sign},
    {"aten.reciprocal", 1, INT_TO_FLOAT, INEXACT, reciprocal},

    {"aten.floor", 1, PROMOTED, FLOATS, .math = "floor", ROUNDED, .refine = skip_integers},
    {"aten.ceil", 1, PROMOTED, FLOATS, .math = "ceil", ROUNDED, .refine = skip_integers},
    {"aten.trunc", 1, PROMOTED, FLOATS, .math = "trunc", ROUNDED, .refine = skip_integers},
    {"aten.round", 1, PROMOTED, FLOATS, .math = "roundeven", ROUNDED, .refine = skip_integers},
    {"aten.frac", 1, PROMOTED, FLOATS, fraction, .precision = ROUNDED},

    {"aten.sqrt prims.sqrt", 1, INT_TO_FLOAT, INEXACT, .math = "sqrt"},
    {"aten.rsqrt", 1, INT_TO_FLOAT, INEXACT, .math = "rsqrt"},
    {"aten.exp", 1, INT_TO_FLOAT, INEXACT, .math = "exp"},
    {"aten.exp2", 1, INT_TO_FLOAT, INEXACT, .math = "exp2", .complex = complex_exp2},
    {"aten.expm1", 1, INT_TO_FLOAT, INEXACT, .math = "expm1"},
    {"aten.log", 1, INT_TO_FLOAT, INEXACT, .math = "log"},
    {"aten.log2", 1, INT_TO_FLOAT, INEXACT, .math = "log2", .complex = complex_log2},
    {"aten.log10", 1, INT_TO_FLOAT, INEXACT, .math = "log10", .complex = complex_log10},
    {"aten.log1p", 1, INT_TO_FLOAT, INEXACT, .math = "log1p"},
    {"aten.sin", 1, INT_TO_FLOAT, INEXACT, .math = "sin"},
    {"aten.cos", 1, INT_TO_FLOAT, INEXACT, .math = "cos"},
    {"aten.tan", 1, INT_TO_FLOAT, INEXACT, .math = "tan"},
    {"aten.asin", 1, INT_TO_FLOAT, INEXACT, .math = "asin", .complex = complex_asin},
    {"aten.acos", 1, INT_TO_FLOAT, INEXACT, .math = "acos", .complex = complex_acos},
    {"aten.atan", 1, INT_TO_FLOAT, INEXACT, .math = "atan", .complex = complex_atan},
    {"aten.sinh", 1, INT_TO_FLOAT, INEXACT, .math = "sinh", .complex = complex_sinh},
    {"aten.cosh", 1, INT_TO_FLOAT, INEXACT, .math = "cosh", .complex = complex_cosh},
    {"aten.tanh", 1, INT_TO_FLOAT, INEXACT, .math = "tanh"},
    {"aten.asinh", 1, INT_TO_FLOAT, INEXACT, .math = "asinh", .complex = complex_asinh},
    {"aten.acosh", 1, INT_TO_FLOAT, INEXACT, .math = "acosh", .complex = complex_acosh},
    {"aten.atanh", 1, INT_TO_FLOAT, INEXACT, .math = "atanh", .complex = complex_atanh},
    {"aten.erf", 1, INT_TO_FLOAT, FLOATS, .math = "erf"},
    {"aten.erfc", 1, INT_TO_FLOAT, FLOATS, .math = "erfc"},

    {"aten.atan2 aten.atan2.out", 2, INT_TO_FLOAT, FLOATS, arc_tangent},
    {"aten.hypot", 2, PROMOTED, FLOATS, hypotenuse},
    {"aten.logaddexp", 2, PROMOTED, FLOATS, log_add_exp},

    {"aten.real", 1, TO_REAL, ALL_DTYPES, real_part, .precision = STORED},
    {"aten.imag", 1, TO_REAL, COMPLEXES, imag_part},
    {"aten.angle", 1, FLOAT_TO_REAL, INEXACT, angle},
    {"aten.conj aten._conj aten.conj_physical aten._conj_physical", 1, PROMOTED, ALL_DTYPES,
     conjugate, .precision = STORED},
    {"aten.complex", 2, TO_COMPLEX, FLOATS, from_parts, .refine = check_parts},
    {"aten.polar", 2, TO_COMPLEX, FLOATS, from_polar, .refine = check_parts},
};

const Family elementary_family = {"elementary functions", TO_LINALG, ROWS(rows), drive_pointwise};
