// Each function reduces its argument to a short interval, where an index expression takes over. The
// coefficients are minimax fits for the least relative error, and are listed highest power first.
#include "Target/Codegen/Math.h"
#include "Target/Codegen/Elementary.h"

#include <math.h>

// Adding this rounds a small f32 to an integer, which is then in the sum's low bits.
static const double ROUNDER = 0x1.8p23;
// Each is split so that the parts together hold more digits than one f32 can.
static const double LN2[] = {0x1.62e4p-1,
                             0x1.7f7d1cp-20}; // the first so short that no FMA is needed
static const double HALF_PI[] = {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50};

// scale * e^r for |r| <= ln(2) / 2, where `scale` is a power of two.
static MlirValue small_exp(Builder *b, MlirValue r, double scale) {
  double fit[] = {0.00138152647, 0.00836872775, 0.0416683815, 0.166665211, 0.49999994, 1, 1};
  for (int i = 0; i < COUNT(fit); i++)
    fit[i] *= scale;
  return polynomial(b, r, fit, COUNT(fit));
}

// Writes e^x as fraction * 2^(power - bias), with the power shifted to where an f32 has its
// exponent. The fraction comes multiplied by `scale`.
static MlirValue split_exp(Builder *b, MlirValue x, int bias, double scale, MlirValue *power) {
  MlirValue shifted = times_plus(b, x, M_LOG2E, like(b, x, ROUNDER + bias));
  MlirValue n = plus(b, shifted, -(ROUNDER + bias));
  MlirValue r = times_plus(b, n, -LN2[1], times_plus(b, n, -LN2[0], x));
  *power = s_with_int(b, "arith.shli", bits_of(b, shifted), 23);
  return small_exp(b, r, scale);
}

// For arguments whose result is a normal number.
static MlirValue moderate_exp(Builder *b, MlirValue x) {
  MlirValue power;
  MlirValue fraction = split_exp(b, x, 0, 1, &power);
  return from_bits(b, s_add(b, bits_of(b, fraction), power));
}

MlirValue expand_exp(Builder *b, MlirValue x) {
  // Some CPUs are slow to underflow, and a masked softmax would do so all the time.
  MlirValue vanishes = holds(b, x, LT, VANISHING_EXPONENT);
  MlirValue zero = like(b, x, 0);
  x = s_select(b, vanishes, zero, where(b, x, GT, 89, 89, x));
  MlirValue power;
  MlirValue fraction = split_exp(b, x, 0, 1, &power);
  // The power alone may overflow or be subnormal, so a factor of 2^64 is applied separately.
  MlirValue sign = s_with_int(b, "arith.shrsi", bits_of(b, x), 31);
  MlirValue outer =
      s_with_int(b, "arith.xori", s_with_int(b, "arith.andi", sign, 0x7F800000), (127 + 64) << 23);
  MlirValue inner = s_with_int(b, "arith.addi", s_sub(b, power, outer), 254 << 23);
  MlirValue scaled = s_mul(b, fraction, from_bits(b, inner));
  return s_select(b, vanishes, zero, s_mul(b, scaled, from_bits(b, outer)));
}

MlirValue expand_nonpositive_exp(Builder *b, MlirValue x) {
  MlirValue vanishes = holds(b, x, LT, VANISHING_EXPONENT);
  MlirValue zero = like(b, x, 0);
  MlirValue power;
  MlirValue fraction = split_exp(b, s_select(b, vanishes, zero, x), 127 + 32, 0x1p-32, &power);
  return s_select(b, vanishes, zero, s_mul(b, fraction, from_bits(b, power)));
}

MlirValue expand_exp2(Builder *b, MlirValue x) {
  x = where(b, x, LT, -160, -160, where(b, x, GT, 160, 160, x));
  MlirValue shifted = plus(b, x, ROUNDER);
  MlirValue fraction = small_exp(b, times(b, s_sub(b, x, plus(b, shifted, -ROUNDER)), M_LN2), 1);
  MlirValue power = bits_of(b, shifted);
  return scale_by_power(b, fraction, s_sub(b, power, bits_of(b, like(b, x, ROUNDER))));
}

// These three need no care for cancellation or overflow, since they work in f64.

static MlirValue widened(Builder *b, MlirValue x) {
  return s_cast(b, "arith.extf", x, f64_type(b));
}

// For an odd function whose slope at 0 is 1.
static MlirValue unless_tiny(Builder *b, MlirValue x, MlirValue wide) {
  MlirValue is_tiny = holds(b, magnitude_of(b, x), LT, 0x1p-13);
  return s_select(b, is_tiny, x, s_cast(b, "arith.truncf", wide, f32_type(b)));
}

static MlirValue half_sum_of_exps(Builder *b, MlirValue x, double sign) {
  MlirValue e = any_exp(b, widened(b, x));
  return times_plus(b, e, 0.5, s_div(b, like(b, e, sign / 2), e));
}

MlirValue expand_cosh(Builder *b, MlirValue x) {
  return s_cast(b, "arith.truncf", half_sum_of_exps(b, x, 1), f32_type(b));
}

MlirValue expand_sinh(Builder *b, MlirValue x) {
  return unless_tiny(b, x, half_sum_of_exps(b, x, -1));
}

MlirValue expand_atanh(Builder *b, MlirValue x) {
  MlirValue wide = widened(b, x);
  MlirValue below = s_sub(b, like(b, wide, 1), wide);
  return unless_tiny(b, x, times(b, any_log(b, s_div(b, plus(b, wide, 1), below)), 0.5));
}

MlirValue expand_expm1(Builder *b, MlirValue x) {
  // (e^x - 1 - x) / x^2 for |x| <= 1/2
  static const double fit[] = {0.000198506488, 0.00139962067, 0.00833357684,
                               0.0416653566,   0.166666642,   0.50000006};
  MlirValue square = s_mul(b, x, x);
  MlirValue near = s_fma(b, square, polynomial(b, x, fit, COUNT(fit)), x);
  MlirValue far = plus(b, expand_exp(b, x), -1);
  return s_binary(b, "math.copysign", s_select(b, holds(b, square, LT, 0.25), near, far), x);
}

MlirValue expand_log(Builder *b, MlirValue x) {
  // (log(1 + f) - f + f^2 / 2) / f^3 for 1 + f between the roots of 1/2 and of 2
  static const double fit[] = {-0.0763449296, 0.12761575,  -0.131601825, 0.142017588,
                               -0.166233569,  0.200012267, -0.250008196, 0.333333313};
  enum { ROOT_OF_HALF = 0x3F3504F3 };
  MlirValue is_subnormal = holds(b, x, LT, 0x1p-126);
  MlirValue bits = bits_of(b, s_select(b, is_subnormal, s_mul(b, x, like(b, x, 0x1p23)), x));
  MlirValue power =
      s_with_int(b, "arith.shrsi", s_with_int(b, "arith.subi", bits, ROOT_OF_HALF), 23);
  MlirValue f = plus(b, from_bits(b, s_sub(b, bits, s_with_int(b, "arith.shli", power, 23))), -1);
  MlirValue n = s_cast(b, "arith.sitofp", power, f32_type(b));
  n = s_select(b, is_subnormal, plus(b, n, -23), n);

  MlirValue tail = polynomial(b, f, fit, COUNT(fit));
  tail = s_fma(b, tail, f, like(b, x, -0.5));
  tail = s_mul(b, tail, s_mul(b, f, f));
  MlirValue logarithm = times_plus(b, n, LN2[0], s_add(b, f, times_plus(b, n, LN2[1], tail)));
  logarithm = s_select(b, holds(b, x, LT, INFINITY), logarithm, x);
  return where(b, x, LT, 0, NAN, where(b, x, EQ, 0, -INFINITY, logarithm));
}

MlirValue expand_log1p(Builder *b, MlirValue x) {
  MlirValue sum = plus(b, x, 1);
  MlirValue logarithm =
      bit_width(type_of(x)) == 32 ? expand_log(b, sum) : s_unary(b, "math.log", sum);
  MlirValue lost = s_div(b, s_sub(b, x, plus(b, sum, -1)), sum); // what rounding the sum left out
  MlirValue is_finite = holds(b, s_unary(b, "math.absf", logarithm), LT, INFINITY);
  logarithm = s_select(b, is_finite, s_add(b, logarithm, lost), logarithm);
  return s_select(b, holds(b, x, EQ, 0), x, logarithm);
}

// An odd function that is `near` below `limit`, and `far` from there on.
static MlirValue join_odd(Builder *b, MlirValue x, MlirValue magnitude, double limit,
                          MlirValue near, MlirValue far) {
  MlirValue joined = s_select(b, holds(b, magnitude, GE, limit), far, near);
  return s_binary(b, "math.copysign", joined, x);
}

MlirValue expand_tanh(Builder *b, MlirValue x) {
  // (tanh(x) - x) / x^3 in x^2, for |x| < 0.625
  static const double fit[] = {-0.00570498733, 0.020639088, -0.0537397154, 0.133314416,
                               -0.333332807};
  MlirValue magnitude = s_unary(b, "math.absf", x);
  MlirValue square = s_mul(b, x, x);
  MlirValue tail = s_mul(b, polynomial(b, square, fit, COUNT(fit)), square);
  MlirValue near = s_fma(b, tail, magnitude, magnitude);
  MlirValue bounded = where(b, magnitude, GT, 10, 10, magnitude);
  MlirValue divisor = plus(b, moderate_exp(b, s_add(b, bounded, bounded)), 1);
  return join_odd(b, x, magnitude, 0.625, near, plus(b, s_div(b, like(b, x, -2), divisor), 1));
}

MlirValue expand_erf(Builder *b, MlirValue x) {
  // erf(x) / x - 1 in x^2, for |x| < 0.92
  static const double near_fit[] = {-0.000599943742, 0.00499483757, -0.026767727,
                                    0.112818465,     -0.376124978,  0.128379151};
  // log(1 - erf(x)) from there up to 4, where erf rounds to 1
  static const double far_fit[] = {0.000194945824, -0.00303368387, 0.0221897438,   -0.10385631,
                                   -0.637265801,   -1.12762737,    -0.000207017074};
  MlirValue magnitude = s_unary(b, "math.absf", x);
  MlirValue tail = polynomial(b, s_mul(b, x, x), near_fit, COUNT(near_fit));
  MlirValue near = s_fma(b, tail, magnitude, magnitude);
  MlirValue bounded = where(b, magnitude, GT, 4, 4, magnitude);
  MlirValue rest = moderate_exp(b, polynomial(b, bounded, far_fit, COUNT(far_fit)));
  return join_odd(b, x, magnitude, 0.92, near, s_sub(b, like(b, x, 1), rest));
}

// sin(x + quarters * pi / 2)
static MlirValue shifted_sine(Builder *b, MlirValue x, int quarters) {
  // (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4
  static const double sine_fit[] = {-0.000195030691, 0.00833207089, -0.166666538};
  static const double cosine_fit[] = {2.44191961e-05, -0.00138871942, 0.0416666418, -0.5, 1};
  MlirValue shifted = times_plus(b, x, M_2_PI, like(b, x, ROUNDER));
  MlirValue n = plus(b, shifted, -ROUNDER);
  MlirValue r = x;
  for (int i = 0; i < COUNT(HALF_PI); i++)
    r = times_plus(b, n, -HALF_PI[i], r);
  MlirValue square = s_mul(b, r, r);
  MlirValue tail = s_mul(b, polynomial(b, square, sine_fit, COUNT(sine_fit)), square);
  MlirValue sine = s_fma(b, tail, r, r);
  MlirValue cosine = polynomial(b, square, cosine_fit, COUNT(cosine_fit));

  MlirValue quadrant = s_with_int(b, "arith.addi", bits_of(b, shifted), quarters);
  MlirValue is_odd = s_cast(b, "arith.trunci", quadrant, int_type(b, 1));
  MlirValue sign = s_with_int(b, "arith.shli", s_with_int(b, "arith.andi", quadrant, 2), 30);
  return from_bits(b, s_xor(b, bits_of(b, s_select(b, is_odd, cosine, sine)), sign));
}

MlirValue expand_sin(Builder *b, MlirValue x) {
  MlirValue sine = shifted_sine(b, x, 0);
  return s_select(b, holds(b, x, EQ, 0), x, sine);
}

MlirValue expand_cos(Builder *b, MlirValue x) { return shifted_sine(b, x, 1); }
