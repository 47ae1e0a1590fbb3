// Trigonometric functions and their inverses.
#include "Target/Codegen/Elementary.h"

#include <math.h>

// The bits of 2 / pi, after a word of zeros.
static const uint64_t TWO_OVER_PI[] = {0,
                                       0xA2F9836E4E441529,
                                       0xFC2757D1F534DDC0,
                                       0xDB6295993C439041,
                                       0xFE5163ABDEBBC561,
                                       0xB7246E3A424DD2E0,
                                       0x06492EEA09D1921C,
                                       0xFE1DEB1CB129A73E,
                                       0xE88235F52EBB4484,
                                       0xE99C7026B45F7E41,
                                       0x3991D639835339F4,
                                       0x9C845F8BBDF9283B,
                                       0x1FF897FFDE05980F,
                                       0xEF2F118B5A0A6D1F,
                                       0x6D367ECF27CB09B7,
                                       0x4F463F669E5FEA2D,
                                       0x7527BAC7EBE5F17B,
                                       0x3D0739F78A5292EA,
                                       0x6BFB5FB11F8D5D08,
                                       0x56033046FC7B6BAB};

// The words of those bits that start at bit `first`, which is at most `most`.
static Values window(Builder *b, MlirValue first, int most, int count) {
  MlirValue word = s_with_int(b, "arith.shrui", first, 6);
  Values words = {0};
  for (int i = 0; i <= count; i++) {
    MlirValue chosen = s_int(b, type_of(first), (int64_t)TWO_OVER_PI[i]);
    for (int j = 1; j <= most / 64; j++) {
      MlirValue is_it = s_compare(b, EQ, word, s_int(b, type_of(first), j));
      chosen = s_select(b, is_it, s_int(b, type_of(first), (int64_t)TWO_OVER_PI[i + j]), chosen);
    }
    PUSH(b, words, chosen);
  }
  MlirValue shift = s_with_int(b, "arith.andi", first, 63);
  MlirValue rest = s_with_int(b, "arith.xori", shift, 63); // and one more, as 64 would be too far
  for (int i = 0; i < count; i++) {
    MlirValue low =
        s_binary(b, "arith.shrui", s_with_int(b, "arith.shrui", words.at[i + 1], 1), rest);
    words.at[i] = s_or(b, s_binary(b, "arith.shli", words.at[i], shift), low);
  }
  return words;
}

// Writes |x| as quadrant * pi / 2 + r, with |r| <= pi / 4. It multiplies by 2 / pi in fixed point,
// with only those of its bits that reach the quadrant or the fraction. That is exact at any
// magnitude, and needs no fused multiply-add, which Vulkan does not promise.
static MlirValue reduce_angle(Builder *b, MlirValue x, MlirValue *quadrant) {
  enum { POINT = 62 };
  MlirType i64 = int_type(b, 64);
  bool is_wide = bit_width(type_of(x)) == 64;
  MlirValue a = magnitude_of(b, x);
  MlirValue is_small = holds(b, a, LE, M_PI_4);
  MlirValue power;
  MlirValue digits = integer_significand(b, s_select(b, is_small, like(b, x, 1), a), &power);
  digits = is_wide ? digits : s_cast(b, "arith.extui", digits, i64);
  power = is_wide ? power : s_cast(b, "arith.extsi", power, i64);
  Values words = window(b, s_with_int(b, "arith.addi", power, POINT),
                        (is_wide ? 1024 : 128) + POINT - fraction_bits(x), 2 + is_wide);
  MlirValue high = s_mul(b, digits, words.at[0]);
  high = s_add(b, high, high_product(b, digits, words.at[1]));
  MlirValue low = s_mul(b, digits, words.at[1]);
  if (is_wide) {
    MlirValue more = high_product(b, digits, words.at[2]);
    low = s_add(b, low, more);
    high = s_add(b, high, s_cast(b, "arith.extui", s_compare(b, ULT, low, more), i64));
  }
  MlirValue nearest = s_with_int(b, "arith.addi", high, INT64_C(1) << (POINT - 1));
  nearest = s_with_int(b, "arith.shrui", nearest, POINT);
  high = s_sub(b, high, s_with_int(b, "arith.shli", nearest, POINT));
  *quadrant = s_select(b, is_small, s_int(b, i64, 0), nearest);
  // The low word is taken as signed, so that a tiny negative fraction does not cancel.
  MlirValue sign = s_with_int(b, "arith.shrsi", low, 63);
  MlirValue turn = s_cast(b, "arith.sitofp", s_sub(b, high, sign), type_of(x));
  turn = times_plus(b, s_cast(b, "arith.sitofp", low, type_of(x)), 0x1p-64, turn);
  return s_select(b, is_small, a, times(b, turn, ldexp(M_PI_2, -POINT)));
}

// The same for a moderate f64. Each part of pi / 2 but the last is so short that its product is
// exact.
static MlirValue reduce_moderate_angle(Builder *b, MlirValue x, MlirValue *quadrant) {
  static const double HALF_PI[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                   0x1.b839a252049c1p-104};
  static const double ROUNDER = 0x1.8p52; // adding it leaves an integer in the low bits
  MlirValue r = magnitude_of(b, x);
  MlirValue shifted = times_plus(b, r, M_2_PI, like(b, x, ROUNDER));
  MlirValue n = plus(b, shifted, -ROUNDER);
  for (int i = 0; i < COUNT(HALF_PI); i++)
    r = times_plus(b, n, -HALF_PI[i], r);
  *quadrant = bits_of(b, shifted);
  return r;
}

typedef MlirValue AngleReducer(Builder *b, MlirValue x, MlirValue *quadrant);

static double sine_term(int k) { return (k % 2 ? 1 : -1) / factorial(2 * k + 3); }
static double cosine_term(int k) { return (k % 2 ? -1 : 1) / factorial(2 * k); }

static MlirValue has_bit(Builder *b, MlirValue word, int bit) {
  return s_cast(b, "arith.trunci", s_with_int(b, "arith.shrui", word, bit), int_type(b, 1));
}

static MlirValue negated_if(Builder *b, MlirValue condition, MlirValue x) {
  return s_select(b, condition, s_unary(b, "arith.negf", x), x);
}

static MlirValue has_sign(Builder *b, MlirValue x) {
  return has_bit(b, bits_of(b, x), bit_width(type_of(x)) - 1);
}

// sin(|x| + quarters * pi / 2)
static MlirValue shifted_sine(Builder *b, MlirValue x, int quarters, AngleReducer *reduce) {
  int terms = bit_width(type_of(x)) == 64 ? 8 : 4;
  MlirValue quadrant;
  MlirValue r = reduce(b, x, &quadrant);
  quadrant = s_with_int(b, "arith.addi", quadrant, quarters);
  MlirValue square = s_mul(b, r, r);
  MlirValue sine = s_fma(b, s_mul(b, square, power_series(b, square, terms, sine_term)), r, r);
  MlirValue cosine = power_series(b, square, terms + 2, cosine_term);
  MlirValue value = s_select(b, has_bit(b, quadrant, 0), cosine, sine);
  value = negated_if(b, has_bit(b, quadrant, 1), value);
  MlirValue nan = like(b, x, NAN);
  return s_select(b, is_finite(b, x), value, nan);
}

static MlirValue sine_by(Builder *b, MlirValue x, AngleReducer *reduce) {
  MlirValue is_negative = has_sign(b, x);
  return negated_if(b, is_negative, shifted_sine(b, x, 0, reduce));
}

MlirValue any_sin(Builder *b, MlirValue x) { return sine_by(b, x, reduce_angle); }
MlirValue any_cos(Builder *b, MlirValue x) { return shifted_sine(b, x, 1, reduce_angle); }
MlirValue moderate_sin(Builder *b, MlirValue x) { return sine_by(b, x, reduce_moderate_angle); }

MlirValue moderate_cos(Builder *b, MlirValue x) {
  return shifted_sine(b, x, 1, reduce_moderate_angle);
}

MlirValue moderate_tan(Builder *b, MlirValue x) {
  MlirValue sine = moderate_sin(b, x);
  return s_div(b, sine, moderate_cos(b, x));
}

MlirValue any_tan(Builder *b, MlirValue x) {
  MlirValue sine = any_sin(b, x);
  return s_div(b, sine, any_cos(b, x));
}

//===- Inverses -------------------------------------------------------------------------------===//

static double arctangent_term(int k) { return (k % 2 ? 1.0 : -1.0) / (2 * k + 3); }

static MlirValue taken_from(Builder *b, MlirValue condition, double whole, MlirValue angle) {
  return s_select(b, condition, s_sub(b, like(b, angle, whole), angle), angle);
}

MlirValue any_atan2(Builder *b, MlirValue y, MlirValue x) {
  MlirValue rise = magnitude_of(b, y);
  MlirValue run = magnitude_of(b, x);
  MlirValue is_steep = s_compare(b, GT, rise, run);
  MlirValue shorter = s_select(b, is_steep, run, rise);
  MlirValue t = s_div(b, shorter, s_select(b, is_steep, rise, run));
  // Two zeros, and two infinities, have no quotient.
  MlirValue diagonal = where(b, rise, EQ, 0, 0, like(b, x, 1));
  t = s_select(b, s_compare(b, EQ, rise, run), diagonal, t);
  MlirValue is_past_eighth = holds(b, t, GT, M_SQRT2 - 1);
  MlirValue divisor = plus(b, t, 1);
  t = s_select(b, is_past_eighth, s_div(b, s_sub(b, like(b, x, 1), t), divisor), t);
  MlirValue square = s_mul(b, t, t);
  int terms = bit_width(type_of(x)) == 64 ? 19 : 8;
  MlirValue angle =
      s_fma(b, s_mul(b, square, power_series(b, square, terms, arctangent_term)), t, t);
  angle = taken_from(b, is_steep, M_PI_2, taken_from(b, is_past_eighth, M_PI_4, angle));
  return s_binary(b, "math.copysign", taken_from(b, has_sign(b, x), M_PI, angle), y);
}

MlirValue any_atan(Builder *b, MlirValue x) { return any_atan2(b, x, like(b, x, 1)); }

static MlirValue other_leg(Builder *b, MlirValue x) {
  MlirValue below = s_sub(b, like(b, x, 1), x);
  MlirValue square = s_mul(b, below, plus(b, x, 1));
  return where(b, square, LT, 0, NAN, s_unary(b, "math.sqrt", square));
}

MlirValue any_asin(Builder *b, MlirValue x) { return any_atan2(b, x, other_leg(b, x)); }
MlirValue any_acos(Builder *b, MlirValue x) { return any_atan2(b, other_leg(b, x), x); }
