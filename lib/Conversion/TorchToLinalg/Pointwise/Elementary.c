// Pointwise elementary functions, rounding, signs, and the parts of complex numbers.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

//===- Signs and rounding -------------------------------------------------------------------===//

static MlirValue reciprocal(Builder *b, MlirValue x) { return s_over(b, 1, x); }

static MlirValue copy_sign(Builder *b, MlirValue x, MlirValue y) {
  return s_binary(b, "math.copysign", x, y);
}

// NaN has the sign 0.
static MlirValue sign(Builder *b, MlirValue x) {
  if (is_complex(type_of(x)))
    return s_math(b, "sign", x);
  MlirValue y = s_like(b, x, 0);
  for (int unit = -1; unit <= 1; unit += 2) {
    MlirValue applies = s_is(b, x, unit < 0 ? LT : GT, 0);
    y = s_select(b, applies, s_like(b, y, unit), y);
  }
  return y;
}

// Rounding leaves an integer as it is, as taking its real part does.
static const Pointwise *skip_integers(Builder *b, const Args *a, const Pointwise *row) {
  return dtype_in(arg_operand(b, a, "self").dtype, INTEGERS) ? find_rule("aten.real").row : row;
}

static MlirValue fraction(Builder *b, MlirValue x) { return s_sub(b, x, s_math(b, "trunc", x)); }

//===- Complex numbers ----------------------------------------------------------------------===//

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

static MlirValue angle(Builder *b, MlirValue x) {
  MlirValue real = s_real(b, x);
  MlirValue imag = s_imag(b, x);
  // Before PyTorch 2.16, the angle of a real -0 is that of 0. Adding 0 turns it into that.
  return arc(b, imag,
             is_complex(type_of(x)) || follows_pytorch(b, 2, 16) ? real : s_plus(b, real, 0));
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

// Scaled by the longer side, so that no square overflows.
static MlirValue hypotenuse(Builder *b, MlirValue x, MlirValue y) {
  MlirValue first = s_abs(b, x);
  MlirValue second = s_abs(b, y);
  MlirValue longer = s_max(b, first, second);
  MlirValue ratio = s_div(b, s_min(b, first, second), longer);
  MlirValue length = s_mul(b, longer, s_math(b, "sqrt", s_plus(b, s_mul(b, ratio, ratio), 1)));
  length = s_select(b, s_is(b, longer, EQ, 0), longer, length);
  length = s_select(b, s_is_infinite(b, first), first, length);
  return s_select(b, s_is_infinite(b, second), second, length);
}

static MlirValue log_add_exp(Builder *b, MlirValue x, MlirValue y) {
  MlirValue larger = s_max(b, x, y);
  MlirValue gap = s_sub(b, s_min(b, x, y), larger);
  MlirValue sum = s_add(b, larger, s_math(b, "log1p", s_math(b, "exp", gap)));
  return s_select(b, s_is_infinite(b, larger), larger, sum);
}

static const Pointwise rows[] = {
    {"aten.neg", PROMOTED, .takes = NUMBERS, .unary = s_neg},
    {"aten.abs", TO_REAL, .takes = NUMBERS, .unary = s_abs},
    {"aten.sign", PROMOTED, .takes = REALS, .unary = sign, .precision = ROUNDED},
    {"aten.sgn", PROMOTED, .takes = ALL_DTYPES, .unary = sign, .precision = ROUNDED},
    {"aten.copysign.Tensor aten.copysign.Scalar", INT_TO_FLOAT, .takes = FLOATS,
     .binary = copy_sign},
    {"aten.reciprocal", INT_TO_FLOAT, .takes = INEXACT, .unary = reciprocal},

    {"aten.floor", PROMOTED, .takes = FLOATS, .math = "floor", .precision = ROUNDED,
     .refine = skip_integers},
    {"aten.ceil", PROMOTED, .takes = FLOATS, .math = "ceil", .precision = ROUNDED,
     .refine = skip_integers},
    {"aten.trunc", PROMOTED, .takes = FLOATS, .math = "trunc", .precision = ROUNDED,
     .refine = skip_integers},
    {"aten.round", PROMOTED, .takes = FLOATS, .math = "roundeven", .precision = ROUNDED,
     .refine = skip_integers},
    {"aten.frac", PROMOTED, .takes = FLOATS, .unary = fraction, .precision = ROUNDED},

    {"aten.sqrt prims.sqrt", INT_TO_FLOAT, .takes = INEXACT, .math = "sqrt"},
    {"aten.rsqrt", INT_TO_FLOAT, .takes = INEXACT, .math = "rsqrt"},
    {"aten.exp", INT_TO_FLOAT, .takes = INEXACT, .math = "exp"},
    {"aten.exp2", INT_TO_FLOAT, .takes = INEXACT, .math = "exp2", .complex = complex_exp2},
    {"aten.expm1", INT_TO_FLOAT, .takes = INEXACT, .math = "expm1"},
    {"aten.log", INT_TO_FLOAT, .takes = INEXACT, .math = "log"},
    {"aten.log2", INT_TO_FLOAT, .takes = INEXACT, .math = "log2", .complex = complex_log2},
    {"aten.log10", INT_TO_FLOAT, .takes = INEXACT, .math = "log10", .complex = complex_log10},
    {"aten.log1p", INT_TO_FLOAT, .takes = INEXACT, .math = "log1p"},
    {"aten.sin", INT_TO_FLOAT, .takes = INEXACT, .math = "sin"},
    {"aten.cos", INT_TO_FLOAT, .takes = INEXACT, .math = "cos"},
    {"aten.tan", INT_TO_FLOAT, .takes = INEXACT, .math = "tan"},
    {"aten.asin", INT_TO_FLOAT, .takes = INEXACT, .math = "asin", .complex = complex_asin},
    {"aten.acos", INT_TO_FLOAT, .takes = INEXACT, .math = "acos", .complex = complex_acos},
    {"aten.atan", INT_TO_FLOAT, .takes = INEXACT, .math = "atan", .complex = complex_atan},
    {"aten.sinh", INT_TO_FLOAT, .takes = INEXACT, .math = "sinh", .complex = complex_sinh},
    {"aten.cosh", INT_TO_FLOAT, .takes = INEXACT, .math = "cosh", .complex = complex_cosh},
    {"aten.tanh", INT_TO_FLOAT, .takes = INEXACT, .math = "tanh"},
    {"aten.asinh", INT_TO_FLOAT, .takes = INEXACT, .math = "asinh", .complex = complex_asinh},
    {"aten.acosh", INT_TO_FLOAT, .takes = INEXACT, .math = "acosh", .complex = complex_acosh},
    {"aten.atanh", INT_TO_FLOAT, .takes = INEXACT, .math = "atanh", .complex = complex_atanh},
    {"aten.erf", INT_TO_FLOAT, .takes = FLOATS, .math = "erf"},
    {"aten.erfc", INT_TO_FLOAT, .takes = FLOATS, .math = "erfc"},

    {"aten.atan2 aten.atan2.out", INT_TO_FLOAT, .takes = FLOATS, .binary = arc},
    {"aten.hypot", PROMOTED, .takes = FLOATS, .binary = hypotenuse},
    {"aten.logaddexp", PROMOTED, .takes = FLOATS, .binary = log_add_exp},

    {"aten.real", TO_REAL, .takes = ALL_DTYPES, .unary = s_real, .precision = STORED},
    {"aten.imag", TO_REAL, .takes = COMPLEXES, .unary = s_imag},
    {"aten.angle", FLOAT_TO_REAL, .takes = INEXACT, .unary = angle},
    {"aten.conj aten._conj aten.conj_physical aten._conj_physical", PROMOTED, .takes = ALL_DTYPES,
     .unary = s_conj, .precision = STORED},
    {"aten.complex", TO_COMPLEX, .takes = FLOATS, .binary = s_complex, .refine = check_parts},
    {"aten.polar", TO_COMPLEX, .arity = 2, .takes = FLOATS, .body = from_polar,
     .refine = check_parts},
};

const Family elementary_family = {"elementary functions", .stages = TO_LINALG, ROWS(rows),
                                  .drive = drive_pointwise};
