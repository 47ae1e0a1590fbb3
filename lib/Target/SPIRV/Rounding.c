// Corrects the device's estimates of quotients and roots by their remainders. Vulkan's fma need not
// be fused, so those are found with integers: the products wrap, but their small differences fit.
#include "Target/SPIRV/Rounding.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"

#include <math.h>

static int64_t bias_of(MlirValue x) { return bit_width(type_of(x)) == 32 ? 127 : 1023; }

static MlirValue biased_exponent(Builder *b, MlirValue x) {
  return masked(b, shifted_right(b, bits_of(b, x), fraction_bits(x)), 2 * bias_of(x) + 1);
}

static MlirValue significand_of(Builder *b, MlirValue x) {
  int64_t one = INT64_C(1) << fraction_bits(x);
  return s_with_int(b, "arith.ori", masked(b, bits_of(b, x), one - 1), one);
}

// A significand that was rounded up to 2 carries into the exponent.
static MlirValue assemble(Builder *b, MlirValue exponent, MlirValue significand, int digits) {
  MlirValue high = shifted_left(b, s_with_int(b, "arith.subi", exponent, 1), digits);
  return from_bits(b, s_add(b, high, significand));
}

static MlirValue is_normal_exponent(Builder *b, MlirValue exponent, int64_t bias) {
  MlirValue is_positive = compared(b, exponent, GT, 0);
  return s_and(b, is_positive, compared(b, exponent, LT, 2 * bias + 1));
}

static MlirValue as_count(Builder *b, MlirValue condition, MlirType type) {
  return s_cast(b, "arith.extui", condition, type);
}

// A digit is so short that an estimate in f32 is within 1 of it, and the next digit, which may be
// negative, makes up for that.
Quotient long_division(Builder *b, MlirValue rest, MlirValue divisor) {
  MlirType word = type_of(rest);
  int steps = bit_width(word) / 16;
  int step_bits = bit_width(word) == 64 ? 14 : 13;
  MlirValue rough = s_cast(b, "arith.sitofp", divisor, f32_type(b));
  MlirValue scale = s_div(b, like(b, rough, ldexp(1, step_bits)), rough);
  MlirValue quotient = s_int(b, word, 0);
  for (int i = 0; i < steps; i++) {
    MlirValue estimate = s_mul(b, s_cast(b, "arith.sitofp", rest, f32_type(b)), scale);
    MlirValue digit = s_cast(b, "arith.fptosi", s_unary(b, "math.roundeven", estimate), word);
    MlirValue taken = s_mul(b, digit, divisor);
    rest = s_sub(b, shifted_left(b, rest, step_bits), taken);
    quotient = s_add(b, shifted_left(b, quotient, step_bits), digit);
  }
  quotient = s_sub(b, quotient, as_count(b, compared(b, rest, LT, 0), word));
  return (Quotient){quotient, steps * step_bits, rest};
}

MlirValue rounded_quotient(Builder *b, MlirValue x, MlirValue y) {
  int digits = fraction_bits(x);
  MlirValue dividend = significand_of(b, x);
  MlirValue divisor = significand_of(b, y);
  MlirValue shift = as_count(b, s_compare(b, LT, dividend, divisor), type_of(divisor));
  Quotient q = long_division(b, s_binary(b, "arith.shli", dividend, shift), divisor);
  int extra_bits = q.fraction_bits - digits;
  // No quotient lies halfway between two normal numbers, so there are no ties to break.
  MlirValue quotient =
      shifted_right(b, s_with_int(b, "arith.addi", q.floor, 1 << (extra_bits - 1)), extra_bits);

  MlirValue above = biased_exponent(b, x);
  MlirValue below = biased_exponent(b, y);
  MlirValue exponent = s_sub(b, s_sub(b, above, below), shift);
  exponent = s_with_int(b, "arith.addi", exponent, bias_of(x));
  MlirValue applies = is_normal_exponent(b, exponent, bias_of(x));
  applies = s_and(b, applies, is_normal_exponent(b, above, bias_of(x)));
  applies = s_and(b, applies, is_normal_exponent(b, below, bias_of(x)));
  MlirValue sign = bits_of(b, x);
  sign = from_bits(b, s_xor(b, sign, bits_of(b, y)));
  MlirValue rounded = expand_copysign(b, assemble(b, exponent, quotient, digits), sign);
  return s_select(b, applies, rounded, s_div(b, x, y));
}

MlirValue step_to_root(Builder *b, MlirValue root, MlirValue square) {
  MlirValue rest = s_sub(b, square, s_mul(b, root, root));
  MlirValue up = as_count(b, s_compare(b, GT, rest, root), type_of(root));
  MlirValue down = as_count(b, compared(b, s_add(b, rest, root), LT, 1), type_of(root));
  return s_sub(b, s_add(b, root, up), down);
}

MlirValue rounded_root(Builder *b, MlirValue x) {
  int digits = fraction_bits(x);
  MlirValue exponent = biased_exponent(b, x);
  MlirValue twice = s_with_int(b, "arith.addi", exponent, bias_of(x));
  MlirValue is_odd = masked(b, twice, 1);
  MlirValue significand = significand_of(b, x);
  MlirValue reduced =
      assemble(b, s_with_int(b, "arith.addi", is_odd, bias_of(x)), significand, digits);
  // Vulkan promises f64 no more digits than f32. Newton's steps leave less than 2 ulps.
  MlirValue estimate = s_unary(b, "math.sqrt", reduced);
  MlirValue slope = s_div(b, like(b, x, 0.5), estimate);
  for (int i = 0; i < bit_width(type_of(x)) / 32; i++) {
    MlirValue error = s_sub(b, reduced, s_mul(b, estimate, estimate));
    estimate = s_add(b, estimate, s_mul(b, error, slope));
  }
  MlirValue root =
      s_cast(b, "arith.fptosi", times(b, estimate, ldexp(1, digits)), type_of(exponent));
  MlirValue square = shifted_left(b, s_binary(b, "arith.shli", significand, is_odd), digits);
  root = step_to_root(b, step_to_root(b, root, square), square);

  MlirValue applies = holds(b, x, GT, 0);
  applies = s_and(b, applies, is_normal_exponent(b, exponent, bias_of(x)));
  MlirValue rounded = assemble(b, shifted_right(b, twice, 1), root, digits);
  return s_select(b, applies, rounded, s_unary(b, "math.sqrt", x));
}
