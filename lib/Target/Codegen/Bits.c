// The functions whose results are exact: they take numbers apart, or work on integers.
#include "Support/Control.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>

//===- Floats ---------------------------------------------------------------------------------===//

static int exponent_bias(MlirValue x) { return bit_width(type_of(x)) == 32 ? 127 : 1023; }

MlirValue scale_by_power(Builder *b, MlirValue x, MlirValue power) {
  MlirValue halves[] = {s_with_int(b, "arith.shrsi", power, 1), power};
  halves[1] = s_sub(b, power, halves[0]);
  for (int i = 0; i < COUNT(halves); i++) {
    MlirValue exponent = s_with_int(b, "arith.addi", halves[i], exponent_bias(x));
    x = s_mul(b, x, from_bits(b, shifted_left(b, exponent, fraction_bits(x))));
  }
  return x;
}

MlirValue integer_significand(Builder *b, MlirValue x, MlirValue *power) {
  int digits = fraction_bits(x);
  MlirValue bits = bits_of(b, magnitude_of(b, x));
  MlirValue exponent = s_with_int(b, "arith.maxsi", shifted_right(b, bits, digits), 1);
  *power = s_with_int(b, "arith.subi", exponent, exponent_bias(x) + digits);
  return s_sub(b, bits, shifted_left(b, s_with_int(b, "arith.subi", exponent, 1), digits));
}

MlirValue expand_copysign(Builder *b, MlirValue x, MlirValue y) {
  int64_t rest = (int64_t)((UINT64_C(1) << (bit_width(type_of(x)) - 1)) - 1);
  MlirValue sign = masked(b, bits_of(b, y), ~rest);
  return from_bits(b, s_or(b, masked(b, bits_of(b, x), rest), sign));
}

MlirValue expand_trunc(Builder *b, MlirValue x) {
  return expand_copysign(b, s_unary(b, "math.floor", magnitude_of(b, x)), x);
}

MlirValue expand_round(Builder *b, MlirValue x) {
  MlirValue a = magnitude_of(b, x);
  MlirValue below = s_unary(b, "math.floor", a);
  MlirValue goes_up = holds(b, s_sub(b, a, below), GE, 0.5);
  return expand_copysign(b, s_select(b, goes_up, plus(b, below, 1), below), x);
}

MlirValue expand_rsqrt(Builder *b, MlirValue x) {
  MlirValue root = s_unary(b, "math.sqrt", x);
  return s_div(b, like(b, x, 1), root);
}

MlirValue is_infinite(Builder *b, MlirValue x) {
  return holds(b, magnitude_of(b, x), EQ, INFINITY);
}
MlirValue is_finite(Builder *b, MlirValue x) { return holds(b, magnitude_of(b, x), LT, INFINITY); }

MlirValue is_normal(Builder *b, MlirValue x) {
  MlirValue is_large = holds(b, magnitude_of(b, x), GE, ldexp(1, 1 - exponent_bias(x)));
  return s_and(b, is_large, is_finite(b, x));
}

// Long division of the significands, as many bits at a time as a 64-bit word has room for.
MlirValue float_remainder(Builder *b, MlirValue x, MlirValue y) {
  MlirType i64 = int_type(b, 64);
  bool is_wide = bit_width(type_of(x)) == 64;
  MlirValue x_power;
  MlirValue y_power;
  MlirValue rest = integer_significand(b, x, &x_power);
  MlirValue divisor = s_with_int(b, "arith.maxui", integer_significand(b, y, &y_power), 1);
  MlirValue steps = s_with_int(b, "arith.maxsi", s_sub(b, x_power, y_power), 0);
  MlirValue *words[] = {&rest, &divisor, &steps};
  for (int i = 0; !is_wide && i < COUNT(words); i++)
    *words[i] = s_cast(b, "arith.extui", *words[i], i64);

  Control loop = begin_while(b, VALUES(rest, steps));
  loop.carried.at[0] = s_binary(b, "arith.remui", loop.carried.at[0], divisor);
  begin_do(b, &loop, compared(b, loop.carried.at[1], GT, 0));
  MlirValue step = s_with_int(b, "arith.minsi", loop.carried.at[1], 63 - fraction_bits(x));
  rest = s_binary(b, "arith.shli", loop.carried.at[0], step);
  rest = end_control(b, &loop, VALUES(rest, s_sub(b, loop.carried.at[1], step))).at[0];

  rest = expand_copysign(b, scale_by_power(b, s_cast(b, "arith.sitofp", rest, type_of(x)), y_power),
                         x);
  MlirValue size = magnitude_of(b, y);
  rest = s_select(b, s_compare(b, LT, magnitude_of(b, x), size), x, rest);
  MlirValue is_defined = holds(b, size, GT, 0);
  is_defined = s_and(b, is_defined, is_finite(b, x));
  return s_select(b, is_defined, rest, like(b, x, NAN));
}

// Ties go to even, which Vulkan's own conversion does not promise.
MlirValue f16_from_f32(Builder *b, MlirValue x) {
  enum { DROPPED = 13, REBIAS = (127 - 15) << 23, INFINITE = 0x7C00, QUIET_NAN = 0x7E00 };
  MlirValue a = magnitude_of(b, x);
  MlirValue bits = bits_of(b, a);
  MlirValue is_odd = masked(b, shifted_right(b, bits, DROPPED), 1);
  MlirValue half =
      s_add(b, s_with_int(b, "arith.addi", bits, (1 << (DROPPED - 1)) - 1 - REBIAS), is_odd);
  half = s_with_int(b, "arith.minui", shifted_right(b, half, DROPPED), INFINITE);
  // An f32 between 1/2 and 1 has the spacing of the subnormal halves.
  MlirValue subnormal = masked(b, bits_of(b, plus(b, a, 0.5)), 0xFFFF);
  half = s_select(b, holds(b, a, LT, 0x1p-14), subnormal, half);
  MlirValue payload = masked(b, shifted_right(b, bits_of(b, x), DROPPED), 0x1FF);
  MlirValue nan = s_with_int(b, "arith.ori", payload, QUIET_NAN);
  half = s_select(b, s_is_nan(b, x), nan, half);
  half = s_or(b, half, masked(b, shifted_right(b, bits_of(b, x), 16), 0x8000));
  half = s_cast(b, "arith.trunci", half, int_type(b, 16));
  return s_cast(b, "arith.bitcast", half, mlirF16TypeGet(b->context));
}

//===- Integers -------------------------------------------------------------------------------===//

MlirValue integer_magnitude(Builder *b, MlirValue x) {
  return s_max(b, x, s_sub(b, s_int(b, type_of(x), 0), x));
}

// Adds neighbouring fields of 1, 2, 4 ... bits.
MlirValue count_ones(Builder *b, MlirValue x) {
  for (int field = 1; field < bit_width(type_of(x)); field *= 2) {
    int64_t mask = (int64_t)(UINT64_MAX / ((UINT64_C(1) << field) + 1));
    MlirValue even = masked(b, x, mask);
    x = s_add(b, even, masked(b, shifted_right(b, x, field), mask));
  }
  return x;
}

MlirValue count_leading_zeros(Builder *b, MlirValue x) {
  for (int shift = 1; shift < bit_width(type_of(x)); shift *= 2)
    x = s_or(b, x, shifted_right(b, x, shift));
  return count_ones(b, s_not(b, x));
}

MlirValue count_trailing_zeros(Builder *b, MlirValue x) {
  MlirValue below = s_with_int(b, "arith.subi", x, 1);
  return count_ones(b, s_and(b, below, s_not(b, x)));
}

MlirValue high_product(Builder *b, MlirValue x, MlirValue y) {
  int half = bit_width(type_of(x)) / 2;
  int64_t mask = (INT64_C(1) << half) - 1;
  MlirValue x_low = masked(b, x, mask);
  MlirValue x_high = shifted_right(b, x, half);
  MlirValue y_low = masked(b, y, mask);
  MlirValue y_high = shifted_right(b, y, half);
  MlirValue first = shifted_right(b, s_mul(b, x_low, y_low), half);
  first = s_add(b, first, s_mul(b, x_high, y_low));
  MlirValue second = masked(b, first, mask);
  second = s_add(b, second, s_mul(b, x_low, y_high));
  MlirValue sum = s_mul(b, x_high, y_high);
  sum = s_add(b, sum, shifted_right(b, first, half));
  return s_add(b, sum, shifted_right(b, second, half));
}

MlirValue integer_power(Builder *b, MlirValue x, MlirValue y) {
  enum { PRODUCT, SQUARE, BITS };
  MlirValue one = s_int(b, type_of(x), 1);
  Control loop = begin_while(b, VALUES(one, x, y));
  begin_do(b, &loop, compared(b, loop.carried.at[BITS], NE, 0));
  const MlirValue *now = loop.carried.at;
  MlirValue factor = s_select(b, compared(b, masked(b, now[BITS], 1), NE, 0), now[SQUARE], one);
  MlirValue product = s_mul(b, now[PRODUCT], factor);
  MlirValue square = s_mul(b, now[SQUARE], now[SQUARE]);
  product = end_control(b, &loop, VALUES(product, square, shifted_right(b, now[BITS], 1))).at[0];
  // A negative power is 0, unless the base is 1 or -1.
  MlirValue vanishes = compared(b, y, LT, 0);
  vanishes = s_and(b, vanishes, s_compare(b, NE, integer_magnitude(b, x), one));
  return s_select(b, vanishes, s_int(b, type_of(x), 0), product);
}
