// Exponentials and logarithms on f32 and f64, and the functions that are made of them.
#include "Target/Codegen/Elementary.h"

#include <math.h>

// What the formulas need to know of a float type.
typedef struct {
  // The first part of each is so short that its product with any exponent is exact.
  double ln2[2], log10_of_2[2];
  double exp_limit, exp2_limit; // beyond which the result is 0 or infinite
  int exp_terms, log_terms;
  double least_normal;
  int64_t root_of_half; // its bits
} Precision;

static const Precision *precision_of(MlirValue x) {
  static const Precision f32 = {.ln2 = {0x1.62e4p-1, 0x1.7f7d1cp-20},
                                .log10_of_2 = {0x1.3442p-2, -0x1.95ec1p-19},
                                .exp_limit = 120,
                                .exp2_limit = 160,
                                .exp_terms = 7,
                                .log_terms = 5,
                                .least_normal = 0x1p-126,
                                .root_of_half = 0x3F3504F3};
  static const Precision f64 = {.ln2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33},
                                .log10_of_2 = {0x1.34413508p-2, 0x1.f79fef311f12bp-34},
                                .exp_limit = 800,
                                .exp2_limit = 1100,
                                .exp_terms = 14,
                                .log_terms = 11,
                                .least_normal = 0x1p-1022,
                                .root_of_half = 0x3FE6A09E667F3BCD};
  return bit_width(type_of(x)) == 32 ? &f32 : &f64;
}

static const double HUGE_ARGUMENT = 0x1p28; // beside whose square 1 vanishes

double factorial(int n) { return n > 1 ? n * factorial(n - 1) : 1; }

MlirValue power_series(Builder *b, MlirValue x, int count, double (*term)(int k)) {
  double *coefficients = NEW(b, double, count);
  for (int k = 0; k < count; k++)
    coefficients[count - 1 - k] = term(k);
  return polynomial(b, x, coefficients, count);
}

static MlirValue within(Builder *b, MlirValue x, double limit) {
  return where(b, x, LT, -limit, -limit, where(b, x, GT, limit, limit, x));
}

// The leading half of its digits, so that the product of two such numbers is exact.
static MlirValue head(Builder *b, MlirValue x) {
  int dropped = fraction_bits(x) / 2 + 1;
  return from_bits(b, s_with_int(b, "arith.andi", bits_of(b, x), -(INT64_C(1) << dropped)));
}

static MlirValue with_sign(Builder *b, MlirValue magnitude, MlirValue x) {
  return s_binary(b, "math.copysign", magnitude, x);
}

//===- Exponentials ---------------------------------------------------------------------------===//

static double exp_term(int k) { return 1 / factorial(k + 2); }

// e^x - 1 - x + addend, for |x| <= 1/2.
static MlirValue beyond_tangent(Builder *b, MlirValue x, MlirValue addend) {
  MlirValue square = s_mul(b, x, x);
  return s_fma(b, square, power_series(b, x, precision_of(x)->exp_terms, exp_term), addend);
}

static MlirValue small_expm1(Builder *b, MlirValue x) { return beyond_tangent(b, x, x); }

// e^(r + tail), with only the last sum's rounding of any weight: a power such as 3^2 is exact.
static MlirValue small_exp_of_sum(Builder *b, MlirValue r, MlirValue tail) {
  MlirValue first = plus(b, r, 1);
  MlirValue lost = s_sub(b, r, plus(b, first, -1));
  MlirValue rest = s_add(b, lost, tail);
  return s_add(b, first, beyond_tangent(b, s_add(b, r, tail), rest));
}

// x * 2^n. A NaN goes through `x`.
static MlirValue scaled(Builder *b, MlirValue x, MlirValue n) {
  MlirValue is_nan = s_is_nan(b, n);
  MlirValue power =
      s_cast(b, "arith.fptosi", s_select(b, is_nan, like(b, n, 0), n), int_type(b, 32));
  if (bit_width(type_of(x)) == 64)
    power = s_cast(b, "arith.extsi", power, int_type(b, 64));
  return scale_by_power(b, x, power);
}

// e^(x + tail), where the tail is small unless the result is 0 or infinite anyway.
static MlirValue exp_of_sum(Builder *b, MlirValue x, MlirValue tail) {
  const Precision *p = precision_of(x);
  tail = where(b, magnitude_of(b, x), GT, p->exp_limit, 0, tail);
  x = within(b, x, p->exp_limit);
  MlirValue n = s_unary(b, "math.roundeven", times(b, x, M_LOG2E));
  MlirValue r = times_plus(b, n, -p->ln2[0], x);
  tail = times_plus(b, n, -p->ln2[1], tail);
  if (bit_width(type_of(x)) == 32)
    return scaled(b, small_exp_of_sum(b, r, tail), n);
  return scaled(b, plus(b, small_expm1(b, s_add(b, r, tail)), 1), n);
}

MlirValue any_exp(Builder *b, MlirValue x) { return exp_of_sum(b, x, like(b, x, 0)); }

MlirValue any_exp2(Builder *b, MlirValue x) {
  x = within(b, x, precision_of(x)->exp2_limit);
  MlirValue n = s_unary(b, "math.roundeven", x);
  return scaled(b, plus(b, small_expm1(b, times(b, s_sub(b, x, n), M_LN2)), 1), n);
}

MlirValue any_expm1(Builder *b, MlirValue x) {
  MlirValue near = small_expm1(b, x);
  MlirValue far = plus(b, any_exp(b, x), -1);
  return with_sign(b, s_select(b, holds(b, magnitude_of(b, x), LT, 0.5), near, far), x);
}

//===- Logarithms -----------------------------------------------------------------------------===//

// x = 2^n * (1 + f), and log(1 + f) = 2 * s + s * rest.
typedef struct {
  MlirValue n, f, s, rest;
} Logarithm;

static double log_term(int k) { return 2.0 / (2 * k + 3); }

static Logarithm split_log(Builder *b, MlirValue x) {
  const Precision *p = precision_of(x);
  int digits = fraction_bits(x);
  MlirValue is_subnormal = holds(b, x, LT, p->least_normal);
  MlirValue bits = bits_of(b, s_select(b, is_subnormal, times(b, x, ldexp(1, digits)), x));
  MlirValue power =
      s_with_int(b, "arith.shrsi", s_with_int(b, "arith.subi", bits, p->root_of_half), digits);
  MlirValue exponent =
      bit_width(type_of(x)) == 32 ? power : s_cast(b, "arith.trunci", power, int_type(b, 32));
  Logarithm l = {s_cast(b, "arith.sitofp", exponent, element_of(x))};
  l.n = s_select(b, is_subnormal, plus(b, l.n, -digits), l.n);
  l.f = plus(b, from_bits(b, s_sub(b, bits, s_with_int(b, "arith.shli", power, digits))), -1);
  l.s = s_div(b, l.f, plus(b, l.f, 2));
  MlirValue square = s_mul(b, l.s, l.s);
  l.rest = s_mul(b, square, power_series(b, square, p->log_terms, log_term));
  return l;
}

// n * (log_of_two[0] + log_of_two[1]) + log(1 + f) * factor
static MlirValue log_to_base(Builder *b, MlirValue x, const double *log_of_two, double factor) {
  Logarithm l = split_log(b, x);
  MlirValue near = s_sub(b, l.f, s_mul(b, l.s, s_sub(b, l.f, l.rest)));
  MlirValue sum =
      times_plus(b, l.n, log_of_two[0], times_plus(b, l.n, log_of_two[1], times(b, near, factor)));
  sum = s_select(b, holds(b, x, LT, INFINITY), sum, x);
  return where(b, x, LT, 0, NAN, where(b, x, EQ, 0, -INFINITY, sum));
}

MlirValue any_log(Builder *b, MlirValue x) { return log_to_base(b, x, precision_of(x)->ln2, 1); }
MlirValue any_log2(Builder *b, MlirValue x) { return log_to_base(b, x, (double[]){1, 0}, M_LOG2E); }

MlirValue any_log10(Builder *b, MlirValue x) {
  return log_to_base(b, x, precision_of(x)->log10_of_2, M_LOG10E);
}

// For a finite, positive x. The logarithm is kept in two parts, since y magnifies its error.
static MlirValue positive_pow(Builder *b, MlirValue x, MlirValue y) {
  const double *ln2 = precision_of(x)->ln2;
  Logarithm l = split_log(b, x);
  MlirValue divisor = plus(b, l.f, 2);
  MlirValue s = head(b, l.s);
  MlirValue divisor_head = head(b, divisor);
  MlirValue divisor_tail = s_sub(b, l.f, plus(b, divisor_head, -2));
  MlirValue residue = s_sub(b, l.f, s_mul(b, s, divisor_head));
  residue = s_div(b, s_sub(b, residue, s_mul(b, s, divisor_tail)), divisor);
  MlirValue small = times_plus(b, l.n, ln2[1], times_plus(b, residue, 2, s_mul(b, l.s, l.rest)));
  MlirValue whole = times(b, l.n, ln2[0]);
  MlirValue log_head = head(b, s_add(b, times_plus(b, s, 2, whole), small));
  MlirValue log_tail = s_add(b, times_plus(b, s, 2, s_sub(b, whole, log_head)), small);

  y = within(b, y, 0x1p70);
  MlirValue y_head = head(b, y);
  MlirValue tail = s_mul(b, s_sub(b, y, y_head), log_head);
  tail = s_fma(b, y, log_tail, tail);
  MlirValue general = exp_of_sum(b, s_mul(b, y_head, log_head), tail);
  MlirValue of_two = any_exp2(b, s_mul(b, y, l.n)); // which can be exact
  return s_select(b, holds(b, l.f, EQ, 0), of_two, general);
}

// The same for f32, which needs no more digits than those of an f64.
static MlirValue widened_pow(Builder *b, MlirValue x, MlirValue y) {
  MlirValue logarithm = any_log2(b, s_cast(b, "arith.extf", x, f64_type(b)));
  y = s_cast(b, "arith.extf", within(b, y, 0x1p70), f64_type(b));
  return s_cast(b, "arith.truncf", any_exp2(b, s_mul(b, y, logarithm)), f32_type(b));
}

static MlirValue is_whole(Builder *b, MlirValue x) {
  return s_compare(b, EQ, s_unary(b, "math.floor", x), x);
}

static MlirValue pow_by(Builder *b, MlirValue x, MlirValue y, Binary *of_positive) {
  MlirValue base = magnitude_of(b, x);
  MlirValue power = of_positive(b, base, y);
  MlirValue is_zero = holds(b, base, EQ, 0);
  MlirValue is_extreme = s_or(b, is_zero, holds(b, base, EQ, INFINITY));
  MlirValue vanishes = s_xor(b, is_zero, holds(b, y, LT, 0));
  MlirValue infinity = like(b, x, INFINITY);
  power = s_select(b, is_extreme, s_select(b, vanishes, like(b, x, 0), infinity), power);

  MlirValue is_integer = is_whole(b, y);
  MlirValue is_odd = s_and(b, is_integer, s_not(b, is_whole(b, times(b, y, 0.5))));
  // Lavapipe 22 on AVX-512 miscompiles a choice between `power` and a copy of it with x's sign.
  power = with_sign(b, power, s_select(b, is_odd, x, like(b, x, 1)));
  MlirValue is_defined = s_or(b, is_integer, is_extreme);
  is_defined = s_or(b, is_defined, holds(b, x, GT, 0));
  is_defined = s_and(b, is_defined, s_compare(b, EQ, x, x));
  is_defined = s_and(b, is_defined, s_compare(b, EQ, y, y));
  power = s_select(b, is_defined, power, like(b, x, NAN));
  return where(b, x, EQ, 1, 1, where(b, y, EQ, 0, 1, power));
}

MlirValue any_pow(Builder *b, MlirValue x, MlirValue y) { return pow_by(b, x, y, positive_pow); }

MlirValue pow_through_f64(Builder *b, MlirValue x, MlirValue y) {
  return pow_by(b, x, y, bit_width(type_of(x)) == 32 ? widened_pow : positive_pow);
}

MlirValue any_cbrt(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue root = any_exp(b, times(b, any_log(b, a), 1.0 / 3));
  MlirValue error = s_sub(b, s_div(b, a, s_mul(b, root, root)), root);
  MlirValue better = times_plus(b, error, 1.0 / 3, root);
  return with_sign(b, s_select(b, s_is_nan(b, error), a, better), x);
}

//===- Hyperbolic functions -------------------------------------------------------------------===//

// `moderate`, or e^a / 2 where that is all there is to it. That may be finite although e^a is not.
static MlirValue unless_large(Builder *b, MlirValue a, MlirValue moderate) {
  const double *ln2 = precision_of(a)->ln2;
  MlirValue large = exp_of_sum(b, plus(b, a, -0.6875), like(b, a, 0.6875 - ln2[0] - ln2[1]));
  return s_select(b, holds(b, a, GT, 20), large, moderate);
}

MlirValue any_sinh(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue e = any_expm1(b, a);
  return with_sign(b, unless_large(b, a, times(b, s_add(b, e, s_div(b, e, plus(b, e, 1))), 0.5)),
                   x);
}

MlirValue any_cosh(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue e = any_exp(b, a);
  return unless_large(b, a, times_plus(b, e, 0.5, s_div(b, like(b, x, 0.5), e)));
}

MlirValue any_tanh(Builder *b, MlirValue x) {
  MlirValue e = any_expm1(b, times(b, within(b, magnitude_of(b, x), 20), 2));
  return with_sign(b, s_div(b, e, plus(b, e, 2)), x);
}

// log(1 + excess), or log(2 * a) where `a` is so large that the excess may have overflowed.
static MlirValue area(Builder *b, MlirValue a, MlirValue excess) {
  MlirValue is_huge = holds(b, a, GT, HUGE_ARGUMENT);
  MlirValue logarithm = s_unary(b, "math.log1p", s_select(b, is_huge, plus(b, a, -1), excess));
  return s_select(b, is_huge, plus(b, logarithm, M_LN2), logarithm);
}

MlirValue any_asinh(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue square = s_mul(b, a, a);
  MlirValue divisor = plus(b, s_unary(b, "math.sqrt", plus(b, square, 1)), 1);
  return with_sign(b, area(b, a, s_add(b, a, s_div(b, square, divisor))), x);
}

MlirValue any_acosh(Builder *b, MlirValue x) {
  MlirValue t = plus(b, x, -1);
  MlirValue root = s_unary(b, "math.sqrt", s_mul(b, t, plus(b, x, 1)));
  return where(b, x, LT, 1, NAN, area(b, x, s_add(b, t, root)));
}

MlirValue any_atanh(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue ratio = times(b, s_div(b, a, s_sub(b, like(b, x, 1), a)), 2);
  MlirValue result = with_sign(b, times(b, s_unary(b, "math.log1p", ratio), 0.5), x);
  return where(b, a, GT, 1, NAN, result);
}

//===- The error function ---------------------------------------------------------------------===//

static double erf_term(int k) {
  return (k % 2 ? -M_2_SQRTPI : M_2_SQRTPI) / factorial(k) / (2 * k + 1);
}

// For |x| <= 1/2.
static MlirValue small_erf(Builder *b, MlirValue x) {
  return s_mul(b, x, power_series(b, s_mul(b, x, x), 13, erf_term));
}

// For a >= 1/2.
static MlirValue large_erfc(Builder *b, MlirValue a) {
  // A Chebyshev fit of erfc(a) * e^(a^2) / t in 2 * t - 1, where t = 4 / (4 + a).
  static const double fit[] = {
      6.885572374716982e-11,  -2.945946416036499e-09, -5.66856658431499e-10,
      2.9614746755620555e-08, 1.9371894544108917e-08, -2.1033511067810153e-07,
      -3.564210172148279e-07, 1.1729705123113407e-06, 4.715392454489777e-06,
      -9.085828180149219e-07, -4.420325354715442e-05, -0.00011376321565439311,
      7.023972511567438e-05,  0.0015280139198680957,  0.00659251333414435,
      0.019095378726862323,   0.043502734310038746,   0.08271289696952178,
      0.1352134578283073,     0.19330217556630896,    0.24413718227022052,
      0.27399891525012277};
  a = within(b, a, 28);
  MlirValue divisor = plus(b, a, 4);
  MlirValue u = s_div(b, s_sub(b, like(b, a, 4), a), divisor);
  MlirValue factor = s_div(b, times(b, polynomial(b, u, fit, COUNT(fit)), 4), divisor);
  MlirValue first = head(b, a);
  MlirValue tail = s_sub(b, first, a);
  tail = s_mul(b, tail, s_add(b, first, a));
  return s_mul(b, factor, exp_of_sum(b, times(b, s_mul(b, first, first), -1), tail));
}

MlirValue any_erf(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue near = small_erf(b, x);
  MlirValue far = with_sign(b, plus(b, large_erfc(b, a), -1), x);
  return s_select(b, holds(b, a, LT, 0.5), near, far);
}

MlirValue any_erfc(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue near = plus(b, times(b, small_erf(b, x), -1), 1);
  MlirValue far = large_erfc(b, a);
  MlirValue reflected = s_sub(b, like(b, x, 2), far);
  far = s_select(b, holds(b, x, LT, 0), reflected, far);
  return s_select(b, holds(b, a, LT, 0.5), near, far);
}
