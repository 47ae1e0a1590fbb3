// f16 uses the target's conversions. bf16 is the upper half of an f32, so it needs only integers.
#include "Support/Half.h"
#include "Support/Inspect.h"
#include "Support/Scalar.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

MlirValue half_from_bits(Builder *b, MlirValue bits, MlirType half) {
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.extf", s_cast(b, "arith.bitcast", bits, half), f32_type(b));
  MlirValue word = s_cast(b, "arith.extui", bits, int_type(b, 32));
  return s_cast(b, "arith.bitcast", s_with_int(b, "arith.shli", word, 16), f32_type(b));
}

// Whether the value is an f16 that `half_from_bits` has widened, or a choice among a few such.
static bool is_widened_f16(MlirValue value, int choices) {
  MlirOperation op = definer(value);
  if (op_is(op, "arith.select"))
    return choices > 0 && is_widened_f16(operand(op, 1), choices - 1) &&
           is_widened_f16(operand(op, 2), choices - 1);
  return op_is(op, "arith.extf") && mlirTypeIsAF16(element_of(operand(op, 0))) &&
         op_is(definer(operand(op, 0)), "arith.bitcast");
}

static MlirValue bits_before_widening(Builder *b, MlirValue value) {
  MlirOperation op = definer(value);
  if (!op_is(op, "arith.select"))
    return operand(definer(operand(op, 0)), 0);
  MlirValue chosen = bits_before_widening(b, operand(op, 1));
  return s_select(b, operand(op, 0), chosen, bits_before_widening(b, operand(op, 2)));
}

MlirValue half_to_bits(Builder *b, MlirValue value, MlirType half) {
  enum { MAX_CHOICES = 4 };
  // A conversion there and back would change a NaN's bits.
  if (mlirTypeIsAF16(half) && is_widened_f16(value, MAX_CHOICES))
    return bits_before_widening(b, value);
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.bitcast", s_cast(b, "arith.truncf", value, half), int_type(b, 16));
  MlirValue word = s_cast(b, "arith.bitcast", value, int_type(b, 32));
  return s_cast(b, "arith.trunci", s_with_int(b, "arith.shrui", word, 16), int_type(b, 16));
}

MlirValue round_to_half(Builder *b, MlirValue value, MlirType half) {
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.extf", s_cast(b, "arith.truncf", value, half), f32_type(b));
  MlirValue word = s_cast(b, "arith.bitcast", value, int_type(b, 32));
  MlirValue is_odd = s_with_int(b, "arith.andi", s_with_int(b, "arith.shrui", word, 16), 1);
  MlirValue sum = s_add(b, s_with_int(b, "arith.addi", word, 0x7FFF), is_odd);
  MlirValue rounded = s_with_int(b, "arith.andi", sum, -0x10000);
  // The carry could turn a NaN into a number. One that is a bf16 already keeps its bits.
  MlirValue is_nan = s_is_nan(b, value);
  MlirValue is_spoiled = s_and(b, is_nan, s_compare(b, NE, rounded, word));
  MlirValue nan = s_float(b, type_of(value), NAN);
  return s_select(b, is_spoiled, nan, s_cast(b, "arith.bitcast", rounded, f32_type(b)));
}

// These two round to odd: they truncate to the digits of an f32, and set the last one if that lost
// anything. So a value that was beside a tie of the next rounding does not land on it.
static MlirValue shorten_float(Builder *b, MlirValue x) {
  MlirType i32 = int_type(b, 32);
  MlirValue nearest = s_cast(b, "arith.truncf", x, f32_type(b));
  MlirValue back = s_cast(b, "arith.extf", nearest, element_of(x));
  MlirValue magnitude = s_unary(b, "math.absf", x);
  MlirValue has_grown = s_compare(b, GT, s_unary(b, "math.absf", back), magnitude);
  MlirValue word = s_cast(b, "arith.bitcast", nearest, i32);
  word = s_sub(b, word, s_cast(b, "arith.extui", has_grown, i32));
  word = s_or(b, word, s_cast(b, "arith.extui", s_compare(b, NE, back, x), i32));
  return s_cast(b, "arith.bitcast", word, f32_type(b));
}

static MlirValue shorten_integer(Builder *b, MlirValue x, bool is_signed) {
  enum { DIGITS = 24 };
  if (bit_width(type_of(x)) <= DIGITS)
    return x;
  MlirValue magnitude = is_signed ? s_unary(b, "math.absi", x) : x;
  MlirValue zeros = s_unary(b, "math.ctlz", s_with_int(b, "arith.ori", magnitude, 1));
  MlirValue digits = s_binary(b, "arith.shrui", s_int(b, type_of(x), -1), zeros);
  MlirValue dropped = s_with_int(b, "arith.shrui", digits, DIGITS);
  MlirValue marked = s_or(b, x, s_add(b, s_and(b, x, dropped), dropped));
  return s_and(b, marked, s_not(b, dropped));
}

MlirValue cast_for_rounding(Builder *b, const char *cast, MlirValue x) {
  if (!is_float(type_of(x)))
    return s_cast(b, cast, shorten_integer(b, x, strcmp(cast, "arith.sitofp") == 0), f32_type(b));
  if (bit_width(type_of(x)) < 32)
    return s_cast(b, "arith.extf", x, f32_type(b));
  return bit_width(type_of(x)) > 32 ? shorten_float(b, x) : x;
}

Attr optional_cast_flag(Builder *b) {
  return (Attr){"fastmath", parse_attr(b, "#arith.fastmath<contract>")};
}

bool is_optional_cast(Builder *b, MlirOperation op) {
  if (!op_is(op, "arith.extf") && !op_is(op, "arith.truncf"))
    return false;
  MlirAttribute flags = get_attr(op, "fastmath");
  return flags.ptr && (mlirAttributeEqual(flags, optional_cast_flag(b).value) ||
                       mlirAttributeEqual(flags, parse_attr(b, "#arith.fastmath<fast>")));
}
