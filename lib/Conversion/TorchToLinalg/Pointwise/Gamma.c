// The gamma function's family, and the inverses of the error function. Most work in float64.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"
#include "Support/Control.h"

#include <float.h>
#include <math.h>

// B(2), B(4)... The asymptotic series below reach full precision with these from `LARGE` on.
static const double bernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                   5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
enum { TERMS = COUNT(bernoulli), LARGE = 10 };

static MlirValue is_whole(Builder *b, MlirValue x) {
  return s_compare(b, EQ, x, s_math(b, "floor", x));
}

// pi * x, less whole turns of pi, so that it is exactly 0 at the poles.
static MlirValue reduced_angle(Builder *b, MlirValue x) {
  return s_times(b, s_sub(b, x, s_math(b, "roundeven", x)), M_PI);
}

// The argument to use on the positive side of a reflection formula.
static MlirValue mirrored(Builder *b, MlirValue x, MlirValue reflects) {
  return s_select(b, reflects, s_from(b, 1, x), x);
}

//===- Gamma and digamma ---------------------------------------------------------------------===//

// Stirling's series, after shifting a small argument up.
static MlirValue log_gamma_of_positive(Builder *b, MlirValue x) {
  MlirValue is_small = s_is(b, x, LT, LARGE);
  MlirValue skipped = x;
  for (int i = 1; i < LARGE; i++)
    skipped = s_mul(b, skipped, s_plus(b, x, i));
  skipped = s_unless(b, s_not(b, is_small), 1, skipped);
  MlirValue z = s_select(b, is_small, s_plus(b, x, LARGE), x);
  double coefficients[TERMS];
  for (int k = 1; k <= TERMS; k++)
    coefficients[k - 1] = bernoulli[k - 1] / (2 * k * (2 * k - 1));
  MlirValue tail = s_polynomial(b, s_over(b, 1, s_mul(b, z, z)), coefficients, TERMS);
  MlirValue y = s_plus(b, s_math(b, "log", z), -1);
  y = s_plus(b, s_mul(b, y, s_plus(b, z, -0.5)), (log(2 * M_PI) - 1) / 2);
  y = s_add(b, y, s_div(b, tail, z));
  y = s_sub(b, y, s_math(b, "log", skipped));
  y = s_unless(b, s_is(b, x, EQ, 1), 0, y);
  return s_unless(b, s_is(b, x, EQ, 2), 0, y);
}

static MlirValue log_gamma(Builder *b, MlirValue x) {
  MlirValue reflects = s_is(b, x, LT, 0);
  MlirValue y = log_gamma_of_positive(b, s_abs(b, mirrored(b, x, reflects)));
  Control branch = begin_if(b, reflects, TYPES(type_of(x)));
  MlirValue sine = s_abs(b, s_math(b, "sin", reduced_angle(b, x)));
  begin_else(b, &branch, VALUES(s_sub(b, s_from(b, log(M_PI), s_math(b, "log", sine)), y)));
  y = end_control(b, &branch, VALUES(y)).at[0];
  return s_unless(b, s_is(b, x, EQ, -INFINITY), INFINITY, y);
}

static MlirValue digamma(Builder *b, MlirValue x) {
  MlirValue reflects = s_is(b, x, LT, 0);
  MlirValue z = mirrored(b, x, reflects);
  MlirValue skipped = s_over(b, 1, z);
  for (int i = 1; i < LARGE; i++)
    skipped = s_add(b, skipped, s_over(b, 1, s_plus(b, z, i)));
  z = s_plus(b, z, LARGE);
  double coefficients[TERMS + 1] = {0};
  for (int k = 1; k <= TERMS; k++)
    coefficients[k] = bernoulli[k - 1] / (2 * k);
  MlirValue tail = s_polynomial(b, s_over(b, 1, s_mul(b, z, z)), coefficients, TERMS + 1);
  tail = s_add(b, tail, s_over(b, 0.5, z));
  MlirValue y = s_sub(b, s_sub(b, s_math(b, "log", z), tail), skipped);
  Control branch = begin_if(b, reflects, TYPES(type_of(x)));
  MlirValue mirror = s_sub(b, y, s_over(b, M_PI, s_math(b, "tan", reduced_angle(b, x))));
  begin_else(b, &branch, VALUES(s_unless(b, is_whole(b, x), NAN, mirror)));
  return end_control(b, &branch, VALUES(y)).at[0];
}

//===- Zeta and polygamma --------------------------------------------------------------------===//

// The Euler-Maclaurin sum of the terms from `q` on, as a multiple of the first of them.
static MlirValue zeta_tail(Builder *b, MlirValue s, MlirValue q) {
  MlirValue total = s_plus(b, s_div(b, q, s_plus(b, s, -1)), 0.5);
  MlirValue factor = s_div(b, s, q);
  double factorial = 1;
  for (int k = 1; k <= TERMS; k++) {
    factorial *= 2 * k * (2 * k - 1);
    total = s_add(b, total, s_times(b, factor, bernoulli[k - 1] / factorial));
    for (int i = 2 * k - 1; i <= 2 * k; i++)
      factor = s_mul(b, factor, s_div(b, s_plus(b, s, i), q));
  }
  return total;
}

// Hurwitz's: the sum of (q + k) ** -s over k.
static MlirValue zeta(Builder *b, const MlirValue *x) {
  MlirValue s = x[0];
  MlirValue power = s_neg(b, s);
  MlirValue is_negative = s_is(b, x[1], LE, 0);
  MlirValue is_pole = s_and(b, is_negative, is_whole(b, x[1]));
  MlirValue q = s_unless(b, is_pole, 1, x[1]);
  require_true(b, s_not(b, s_is(b, q, LT, -0x1p24)), "the argument is too far below zero");
  MlirValue end = s_plus(b, q, LARGE);
  end = s_max(b, end, s_like(b, q, LARGE));
  end = s_min(b, end, s_like(b, q, 0x1p32)); // adding 1 must make progress

  Control sum = begin_while(b, VALUES(q, s_like(b, q, 0)));
  begin_do(b, &sum, s_compare(b, LT, sum.carried.at[0], end));
  MlirValue total = s_add(b, sum.carried.at[1], s_binary(b, "math.powf", sum.carried.at[0], power));
  Values reached = end_control(b, &sum, VALUES(s_plus(b, sum.carried.at[0], 1), total));
  MlirValue term = s_binary(b, "math.powf", reached.at[0], power);
  MlirValue tail = s_mul(b, term, zeta_tail(b, s, reached.at[0]));
  total = s_add(b, reached.at[1], s_unless(b, s_is(b, term, EQ, 0), 0, tail));
  total = s_unless(b, is_pole, INFINITY, total);
  total = s_unless(b, s_is(b, s, LT, 1), NAN, total);
  return s_unless(b, s_is(b, s, EQ, 1), INFINITY, total);
}

// As in PyTorch, the angle is not reduced, so a negative pole gives a large finite number.
static MlirValue trigamma(Builder *b, MlirValue x) {
  MlirValue reflects = s_is(b, x, LT, 0.5);
  MlirValue two = s_like(b, x, 2);
  MlirValue y = zeta(b, (MlirValue[]){two, mirrored(b, x, reflects)});
  MlirValue sine = s_math(b, "sin", s_times(b, x, M_PI));
  return s_select(b, reflects, s_sub(b, s_over(b, M_PI * M_PI, s_mul(b, sine, sine)), y), y);
}

// (-1) ** (n + 1) * n!
static Tensor signed_factorial(Builder *b, Size n) {
  enum { FIRST_INFINITE = 171 };
  if (is_fixed(n))
    return t_float(b, (n.constant % 2 ? 1 : -1) * tgamma((double)n.constant + 1));
  MlirValue sign =
      s_size(b, size_plus(b, size_times(b, size_mod(b, n, fixed(2)), 2), -1), DTYPE_F64);
  Control loop = begin_count(b, size_value(b, size_min(b, n, fixed(FIRST_INFINITE))), VALUES(sign));
  MlirValue factor = s_plus(b, s_from_index(b, loop.counter, DTYPE_F64), 1);
  return t_number(end_control(b, &loop, VALUES(s_mul(b, loop.carried.at[0], factor))).at[0],
                  DTYPE_F64);
}

static Tensor polygamma(Builder *b, const Args *a) {
  static const Pointwise first = {
      .promotion = INT_TO_FLOAT, .takes = FLOATS, .unary = trigamma, .precision = DOUBLE};
  Tensor x = arg_tensor(b, a, "self");
  Size n = arg_size(b, a, "n");
  require(b, n, GE, fixed(0), "`n` must not be negative");
  if (size_is(n, 0))
    return t_apply(b, "aten.digamma", TENSORS(x));
  if (size_is(n, 1))
    return t_apply_row(b, &first, TENSORS(x));
  Tensor order = t_number(s_size(b, size_plus(b, n, 1), DTYPE_F64), DTYPE_F64);
  Tensor sum = t_apply(b, "aten.special_zeta", TENSORS(order, t_cast(b, x, DTYPE_F64)));
  sum = t_mul(b, sum, signed_factorial(b, n));
  Tensor y = t_narrow(b, sum, dtype_in(x.dtype, FLOATS) ? x.dtype : DTYPE_F32);
  for (int low = 0; low < 2 && !is_fixed(n); low++) {
    Tensor other =
        low ? t_apply_row(b, &first, TENSORS(x)) : t_apply(b, "aten.digamma", TENSORS(x));
    y = t_where(b, t_number(size_compare(b, n, EQ, fixed(low)), DTYPE_BOOL), other, y);
  }
  return y;
}

//===- The incomplete gamma functions -------------------------------------------------------===//
// Each of the two sums is a multiple of x ** a * exp(-x) / gamma(a).

static MlirValue lower_series(Builder *b, MlirValue a, MlirValue x) {
  MlirValue first = s_over(b, 1, a);
  Control sum = begin_while(b, VALUES(first, first, a));
  MlirValue negligible = s_times(b, sum.carried.at[0], DBL_EPSILON);
  begin_do(b, &sum, s_compare(b, GT, sum.carried.at[1], negligible));
  MlirValue divisor = s_plus(b, sum.carried.at[2], 1);
  MlirValue term = s_mul(b, sum.carried.at[1], s_div(b, x, divisor));
  return end_control(b, &sum, VALUES(s_add(b, sum.carried.at[0], term), term, divisor)).at[0];
}

// Legendre's continued fraction, from a depth at which it has converged for every x above a + 1.
static MlirValue upper_fraction(Builder *b, MlirValue a, MlirValue x) {
  MlirValue depth = s_math(b, "ceil", s_plus(b, s_times(b, s_math(b, "sqrt", a), 4), 100));
  MlirValue gap = s_sub(b, x, a);
  Control loop = begin_while(b, VALUES(depth, s_like(b, a, INFINITY)));
  begin_do(b, &loop, s_is(b, loop.carried.at[0], GT, 0));
  MlirValue n = loop.carried.at[0];
  MlirValue rest = s_div(b, s_mul(b, n, s_sub(b, a, n)), loop.carried.at[1]);
  rest = s_add(b, rest, s_add(b, gap, s_plus(b, s_times(b, n, 2), -1)));
  return s_over(b, 1, end_control(b, &loop, VALUES(s_plus(b, n, -1), rest)).at[1]);
}

// Wilson and Hilferty: for a large `a`, the cube root of x / a is nearly normal.
static MlirValue nearly_normal(Builder *b, MlirValue a, MlirValue x, bool upper) {
  MlirValue variance = s_over(b, 1. / 9, a);
  MlirValue root = s_math(b, "expm1", s_times(b, s_math(b, "log", s_div(b, x, a)), 1. / 3));
  MlirValue z = s_add(b, root, variance);
  z = s_div(b, z, s_math(b, "sqrt", s_times(b, variance, 2)));
  return s_times(b, s_math(b, "erfc", upper ? z : s_neg(b, z)), 0.5);
}

static MlirValue incomplete_gamma(Builder *b, MlirValue a, MlirValue x, bool upper) {
  MlirValue is_huge = s_is(b, a, GT, 1e7);
  MlirValue modest = s_unless(b, is_huge, 1, a);
  MlirValue exponent = s_sub(b, s_mul(b, a, s_math(b, "log", x)), x);
  MlirValue scale = s_math(b, "exp", s_sub(b, exponent, log_gamma(b, a)));
  MlirValue is_near = s_compare(b, LT, x, s_plus(b, modest, 1));
  Control branch = begin_if(b, is_near, TYPES(type_of(x)));
  MlirValue part = s_mul(b, scale, lower_series(b, s_abs(b, modest), x));
  begin_else(b, &branch, VALUES(upper ? s_from(b, 1, part) : part));
  part = s_mul(b, scale, upper_fraction(b, modest, x));
  MlirValue y = end_control(b, &branch, VALUES(upper ? part : s_from(b, 1, part))).at[0];

  MlirValue is_all = s_is(b, a, EQ, 0);
  is_all = s_or(b, is_all, s_is(b, x, EQ, INFINITY));
  y = s_unless(b, is_all, !upper, y);
  y = s_select(b, is_huge, nearly_normal(b, a, x, upper), y);
  MlirValue is_endless = s_is(b, a, EQ, INFINITY);
  y = s_unless(b, s_and(b, is_endless, s_compare(b, LT, x, a)), upper, y);
  MlirValue is_defined = s_is(b, s_min(b, a, x), GE, 0);
  is_defined = s_and(b, is_defined, s_is(b, s_max(b, a, x), GT, 0));
  return s_unless(b, s_not(b, is_defined), NAN, y);
}

static MlirValue lower_gamma(Builder *b, MlirValue x, MlirValue y) {
  return incomplete_gamma(b, x, y, false);
}

static MlirValue upper_gamma(Builder *b, MlirValue x, MlirValue y) {
  return incomplete_gamma(b, x, y, true);
}

//===- The error function --------------------------------------------------------------------===//

// In float32, two fits in w = -log(1 - y * y) are enough.
static MlirValue fit_inverse_erf(Builder *b, MlirValue y, MlirValue rest) {
  // Of the inverse over y in w - 2, up to w = 4, and then of the inverse times u in u - 0.3, where
  // u = 1 / sqrt(w).
  static const double central[] = {1.37721527,      0.249768153,    -0.00196819124,
                                   -0.00169245724,  0.000215989596, 7.86828878e-06,
                                   -4.88942214e-06, 2.16152273e-07, 6.8996961e-08};
  static const double tail[] = {0.950300574,  -0.186435118, 0.151030183, 0.391548812, -0.806375682,
                                -0.151551679, -1.75145733,  7.2049427,   4.11465836};
  MlirValue w = s_neg(b, s_math(b, "log", s_mul(b, rest, s_plus(b, y, 1))));
  MlirValue near = s_mul(b, y, s_polynomial(b, s_plus(b, w, -2), central, COUNT(central)));
  MlirValue root = s_math(b, "sqrt", w);
  MlirValue far = s_polynomial(b, s_plus(b, s_over(b, 1, root), -0.3), tail, COUNT(tail));
  far = s_mul(b, far, root);
  return s_select(b, s_is(b, w, LT, 4), near, far);
}

// Where erf is `y` and erfc is `rest`. Both are given, since each is exact at one end. It refines
// Winitzki's approximation by Halley's method.
static MlirValue invert_erf(Builder *b, MlirValue y, MlirValue rest) {
  enum { STEPS = 4 };
  if (bit_width(type_of(y)) == 32)
    return fit_inverse_erf(b, y, rest);
  const double a = 0.147;
  MlirValue logarithm = s_math(b, "log", s_mul(b, rest, s_plus(b, y, 1)));
  MlirValue t = s_plus(b, s_times(b, logarithm, 0.5), 2 / (M_PI * a));
  MlirValue x = s_mul(b, t, t);
  x = s_math(b, "sqrt", s_sub(b, x, s_times(b, logarithm, 1 / a)));
  x = s_math(b, "sqrt", s_abs(b, s_sub(b, x, t)));
  MlirValue is_central = s_is(b, y, LT, 0.5);
  for (int step = 0; step < STEPS; step++) {
    MlirValue error = s_sub(b, s_math(b, "erf", x), y);
    error = s_select(b, is_central, error, s_sub(b, rest, s_math(b, "erfc", x)));
    MlirValue slope = s_times(b, s_math(b, "exp", s_neg(b, s_mul(b, x, x))), M_2_SQRTPI);
    x = s_sub(b, x, s_div(b, error, s_add(b, slope, s_mul(b, x, error))));
  }
  x = s_unless(b, s_is(b, y, EQ, 0), 0, x);
  return s_unless(b, s_is(b, rest, EQ, 0), INFINITY, x);
}

static MlirValue inverse_erf(Builder *b, MlirValue x) {
  MlirValue y = s_abs(b, x);
  return s_binary(b, "math.copysign", invert_erf(b, y, s_from(b, 1, y)), x);
}

static MlirValue normal_quantile(Builder *b, MlirValue x) {
  MlirValue centred = s_plus(b, s_times(b, x, 2), -1);
  MlirValue rest = s_times(b, s_min(b, x, s_from(b, 1, x)), 2);
  MlirValue size = s_times(b, invert_erf(b, s_abs(b, centred), rest), M_SQRT2);
  return s_binary(b, "math.copysign", size, centred);
}

// exp(x * x) * erfc(x), whose factors leave the range of a double at about 26.
static MlirValue scaled_erfc(Builder *b, MlirValue x) {
  static const double series[] = {1, -1, 3, -15, 105, -945, 10395};
  MlirValue square = s_mul(b, x, x);
  MlirValue near = s_math(b, "exp", square);
  near = s_mul(b, near, s_math(b, "erfc", x));
  MlirValue far = s_polynomial(b, s_over(b, 0.5, square), series, COUNT(series));
  far = s_div(b, s_times(b, far, M_2_SQRTPI / 2), x);
  return s_select(b, s_is(b, x, GT, 25), far, near);
}

static const Pointwise rows[] = {
    {"aten.lgamma", INT_TO_FLOAT, .takes = FLOATS, .unary = log_gamma, .precision = DOUBLE},
    {"aten.digamma", INT_TO_FLOAT, .takes = FLOATS, .unary = digamma, .precision = DOUBLE},
    {"aten.special_zeta aten.special_zeta.self_scalar aten.special_zeta.other_scalar", INT_TO_FLOAT,
     .arity = 2, .takes = FLOATS, .body = zeta, .precision = DOUBLE},
    {"aten.igamma", PROMOTED, .takes = FLOATS, .binary = lower_gamma, .precision = DOUBLE},
    {"aten.igammac", PROMOTED, .takes = FLOATS, .binary = upper_gamma, .precision = DOUBLE},
    {"aten.erfinv", INT_TO_FLOAT, .takes = FLOATS, .unary = inverse_erf},
    {"aten.special_ndtri", INT_TO_FLOAT, .takes = FLOATS, .unary = normal_quantile},
    {"aten.special_erfcx", INT_TO_FLOAT, .takes = FLOATS, .unary = scaled_erfc,
     .precision = DOUBLE},
};

const Family gamma_family = {"gamma and error functions", .stages = TO_LINALG, ROWS(rows),
                             .drive = drive_pointwise};

static const Lowering derivatives[] = {{"aten.polygamma", .lower = polygamma}};

const Family polygamma_family = {"polygamma", .stages = TO_LINALG, ROWS(derivatives)};
