// tallow-spirv-emulate-f64: does a device function's f64 arithmetic with integers, since many GPUs
// have none. The results are IEEE 754's to the bit, subnormal numbers included.
//
// Here a float is its bits in an i64, and an exponent is an i32.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"
#include "Target/SPIRV/Ops.h"
#include "Target/SPIRV/Rounding.h"

typedef struct {
  int bits, digits, bias; // the digits are those of the fraction
} Format;

static const Format F32 = {32, 23, 127}, F64 = {64, 52, 1023};

static int64_t infinity_of(Format f) { return (int64_t)(2 * f.bias + 1) << f.digits; }
static int64_t nan_of(Format f) { return infinity_of(f) | INT64_C(1) << (f.digits - 1); }

static MlirValue word(Builder *b, int64_t value) { return s_int(b, int_type(b, 64), value); }

static MlirValue widened(Builder *b, MlirValue x) {
  return bit_width(type_of(x)) == 64 ? x : s_cast(b, "arith.extui", x, int_type(b, 64));
}

static MlirValue narrowed(Builder *b, MlirValue x, int bits) {
  return bits == 64 ? x : s_cast(b, "arith.trunci", x, int_type(b, bits));
}

static MlirValue offset_by(Builder *b, MlirValue x, int64_t y) {
  return s_with_int(b, "arith.addi", x, y);
}

static MlirValue negated_if(Builder *b, MlirValue condition, MlirValue x) {
  return s_select(b, condition, s_sub(b, s_int(b, type_of(x), 0), x), x);
}

static MlirValue shift_count(Builder *b, MlirValue count) {
  return widened(b, s_with_int(b, "arith.minsi", s_with_int(b, "arith.maxsi", count, 0), 63));
}

// Sets the last bit unless `lost` is 0. That is all that rounding needs to know of lost digits.
static MlirValue sticky(Builder *b, MlirValue digits, MlirValue lost) {
  return s_or(b, digits, widened(b, compared(b, lost, NE, 0)));
}

//===- Taking numbers apart -------------------------------------------------------------------===//

typedef struct {
  MlirValue digits, power; // digits * 2^power, where the digits are unsigned
} Scaled;

typedef struct {
  MlirValue is_negative, magnitude;
  MlirValue is_zero, is_infinite, is_nan;
} Parts;

static Parts take_apart(Builder *b, MlirValue x, Format f) {
  Parts p = {compared(b, shifted_right(b, x, f.bits - 1), NE, 0)};
  p.magnitude = masked(b, x, INT64_MAX >> (64 - f.bits));
  p.is_zero = compared(b, p.magnitude, EQ, 0);
  p.is_infinite = compared(b, p.magnitude, EQ, infinity_of(f));
  p.is_nan = compared(b, p.magnitude, GT, infinity_of(f));
  return p;
}

static Scaled unpack(Builder *b, MlirValue magnitude, Format f) {
  MlirValue exponent = narrowed(b, shifted_right(b, magnitude, f.digits), 32);
  MlirValue steps = offset_by(b, s_with_int(b, "arith.maxsi", exponent, 1), -1);
  MlirValue digits = s_sub(b, magnitude, shifted_left(b, widened(b, steps), f.digits));
  return (Scaled){digits, offset_by(b, steps, 1 - f.bias - f.digits)};
}

// Moves the leading digit up to bit `top`.
static Scaled normalize(Builder *b, Scaled x, int top) {
  MlirValue zeros = leading_zeros(b, s_with_int(b, "arith.ori", x.digits, 1));
  MlirValue shift = offset_by(b, narrowed(b, zeros, 32), top - 63);
  MlirValue digits = s_binary(b, "arith.shli", x.digits, widened(b, shift));
  return (Scaled){digits, s_sub(b, x.power, shift)};
}

// The nearest magnitude, with ties to even.
static MlirValue pack(Builder *b, Scaled x, Format f) {
  enum { TOP = 61 }; // which leaves room to add half of a unit that is larger than the number
  Scaled full = normalize(b, x, 63);
  MlirValue digits = shifted_right(b, full.digits, 63 - TOP);
  digits = sticky(b, digits, shifted_left(b, full.digits, TOP + 1));
  MlirValue steps = offset_by(b, full.power, 63 + f.bias - 1); // above the least exponent
  MlirValue below = s_with_int(b, "arith.minsi", steps, 0);
  MlirValue dropped = shift_count(b, s_sub(b, s_int(b, type_of(steps), TOP - f.digits), below));
  MlirValue is_odd = masked(b, s_binary(b, "arith.shrui", digits, dropped), 1);
  MlirValue half = shifted_right(b, s_binary(b, "arith.shli", word(b, 1), dropped), 1);
  digits = s_add(b, digits, s_add(b, offset_by(b, half, -1), is_odd));
  digits = s_binary(b, "arith.shrui", digits, dropped);
  // The leading digit adds 1 to the exponent, and so does a carry.
  steps = s_with_int(b, "arith.minsi", s_sub(b, steps, below), INT64_C(2) * f.bias);
  MlirValue magnitude = s_add(b, digits, shifted_left(b, widened(b, steps), f.digits));
  magnitude = s_with_int(b, "arith.minui", magnitude, infinity_of(f));
  MlirValue is_zero = compared(b, x.digits, EQ, 0);
  return s_select(b, is_zero, x.digits, magnitude);
}

// Of `p`, only the sign and the flags for infinity and NaN count. The flags may be null.
static MlirValue assemble(Builder *b, Parts p, MlirValue magnitude, Format f) {
  if (p.is_infinite.ptr)
    magnitude = s_select(b, p.is_infinite, word(b, infinity_of(f)), magnitude);
  if (p.is_nan.ptr)
    magnitude = s_select(b, p.is_nan, word(b, nan_of(f)), magnitude);
  return s_or(b, magnitude, shifted_left(b, widened(b, p.is_negative), f.bits - 1));
}

//===- Arithmetic -----------------------------------------------------------------------------===//

static MlirValue negation(Builder *b, MlirValue x) {
  return s_with_int(b, "arith.xori", x, INT64_MIN);
}

static MlirValue magnitude(Builder *b, MlirValue x) { return masked(b, x, INT64_MAX); }

static MlirValue sum(Builder *b, MlirValue x, MlirValue y) {
  enum { GUARD_BITS = 9 };
  MlirValue size = magnitude(b, x);
  MlirValue swaps = s_compare(b, LT, size, magnitude(b, y));
  Parts large = take_apart(b, s_select(b, swaps, y, x), F64);
  Parts small = take_apart(b, s_select(b, swaps, x, y), F64);
  Scaled total = unpack(b, large.magnitude, F64);
  Scaled term = unpack(b, small.magnitude, F64);
  MlirValue shift = shift_count(b, s_sub(b, total.power, term.power));
  MlirValue whole = shifted_left(b, term.digits, GUARD_BITS);
  MlirValue kept = s_binary(b, "arith.shrui", whole, shift);
  kept = sticky(b, kept, s_xor(b, whole, s_binary(b, "arith.shli", kept, shift)));
  MlirValue subtracts = s_xor(b, large.is_negative, small.is_negative);
  kept = negated_if(b, subtracts, kept);
  total.digits = s_add(b, shifted_left(b, total.digits, GUARD_BITS), kept);
  total.power = offset_by(b, total.power, -GUARD_BITS);

  MlirValue cancels = s_and(b, subtracts, s_compare(b, EQ, large.magnitude, small.magnitude));
  large.is_negative = s_and(b, large.is_negative, s_not(b, cancels));
  large.is_nan = s_or(b, large.is_nan, s_and(b, large.is_infinite, cancels));
  return assemble(b, large, pack(b, total, F64), F64);
}

static MlirValue difference(Builder *b, MlirValue x, MlirValue y) {
  return sum(b, x, negation(b, y));
}

// The sign and the flags of a product.
static Parts combine(Builder *b, Parts x, Parts y) {
  Parts p = {s_xor(b, x.is_negative, y.is_negative)};
  p.is_zero = s_or(b, x.is_zero, y.is_zero);
  p.is_infinite = s_or(b, x.is_infinite, y.is_infinite);
  p.is_nan = s_or(b, x.is_nan, y.is_nan);
  p.is_nan = s_or(b, p.is_nan, s_and(b, p.is_zero, p.is_infinite));
  return p;
}

static MlirValue product(Builder *b, MlirValue x, MlirValue y) {
  Parts lhs = take_apart(b, x, F64);
  Parts rhs = take_apart(b, y, F64);
  Scaled u = normalize(b, unpack(b, lhs.magnitude, F64), 63);
  Scaled v = normalize(b, unpack(b, rhs.magnitude, F64), 63);
  MlirValue high = high_product(b, u.digits, v.digits);
  Scaled whole = {sticky(b, high, s_mul(b, u.digits, v.digits))};
  whole.power = offset_by(b, s_add(b, u.power, v.power), 64);
  MlirValue nearest = pack(b, whole, F64);
  return assemble(b, combine(b, lhs, rhs), nearest, F64);
}

static MlirValue quotient(Builder *b, MlirValue x, MlirValue y) {
  Parts lhs = take_apart(b, x, F64);
  Parts rhs = take_apart(b, y, F64);
  Scaled u = normalize(b, unpack(b, lhs.magnitude, F64), F64.digits);
  Scaled v = normalize(b, unpack(b, rhs.magnitude, F64), F64.digits);
  Quotient q = long_division(b, u.digits, s_with_int(b, "arith.ori", v.digits, INT64_C(1) << 52));
  Scaled whole = {sticky(b, q.floor, q.rest)};
  whole.power = offset_by(b, s_sub(b, u.power, v.power), -q.fraction_bits);
  Parts reciprocal = {rhs.is_negative, .is_zero = rhs.is_infinite, .is_infinite = rhs.is_zero,
                      .is_nan = rhs.is_nan};
  Parts p = combine(b, lhs, reciprocal);
  MlirValue nearest = pack(b, whole, F64);
  return assemble(b, p, s_select(b, p.is_zero, word(b, 0), nearest), F64);
}

static MlirValue rough(Builder *b, MlirValue x) {
  return s_cast(b, "arith.sitofp", x, f32_type(b));
}

static MlirValue nearest_integer(Builder *b, MlirValue x) {
  return s_cast(b, "arith.fptosi", s_unary(b, "math.roundeven", x), int_type(b, 64));
}

// Newton's method adds a few digits at a time, so that f32 is enough to estimate them.
static MlirValue square_root(Builder *b, MlirValue x) {
  enum { STEP_BITS = 13 };
  Parts p = take_apart(b, x, F64);
  Scaled u = normalize(b, unpack(b, p.magnitude, F64), F64.digits);
  MlirValue square = s_binary(b, "arith.shli", u.digits, widened(b, masked(b, u.power, 1)));
  MlirValue root = nearest_integer(b, s_unary(b, "math.sqrt", rough(b, square)));
  for (int bits = 0; bits < F64.digits; bits += 2 * STEP_BITS) {
    MlirValue rest = rough(b, s_sub(b, square, s_mul(b, root, root)));
    MlirValue step = s_div(b, rest, rough(b, root));
    step = nearest_integer(b, times(b, step, 1 << (STEP_BITS - 1)));
    root = s_add(b, shifted_left(b, root, STEP_BITS), step);
    square = shifted_left(b, square, 2 * STEP_BITS);
  }
  Scaled whole = {step_to_root(b, root, square)};
  whole.power = offset_by(b, s_with_int(b, "arith.shrsi", u.power, 1), -F64.digits / 2);
  p.is_nan = s_or(b, p.is_nan, p.is_negative);
  return s_select(b, p.is_zero, x, assemble(b, p, pack(b, whole, F64), F64));
}

//===- Whole numbers --------------------------------------------------------------------------===//

typedef enum { DOWNWARD, UPWARD, TO_EVEN } Direction;

static MlirValue to_whole(Builder *b, MlirValue x, Direction direction) {
  int64_t one = (int64_t)F64.bias << F64.digits;
  Parts p = take_apart(b, x, F64);
  Scaled u = unpack(b, p.magnitude, F64);
  MlirValue places = shift_count(b, s_sub(b, s_int(b, type_of(u.power), 0), u.power));
  MlirValue unit = s_binary(b, "arith.shli", word(b, 1), places);
  MlirValue fraction = offset_by(b, unit, -1);
  MlirValue push;
  MlirValue reaches_one;
  if (direction == TO_EVEN) {
    push = s_add(b, fraction, widened(b, compared(b, s_and(b, u.digits, unit), NE, 0)));
    push = shifted_right(b, push, 1);
    reaches_one = compared(b, p.magnitude, GT, one - (INT64_C(1) << F64.digits));
  } else {
    MlirValue grows = direction == DOWNWARD ? p.is_negative : s_not(b, p.is_negative);
    push = s_select(b, grows, fraction, word(b, 0));
    reaches_one = s_and(b, grows, s_not(b, p.is_zero));
  }
  MlirValue whole = s_add(b, p.magnitude, push);
  whole = s_and(b, whole, s_not(b, fraction));
  MlirValue small = s_with_int(b, "arith.muli", widened(b, reaches_one), one);
  whole = s_select(b, compared(b, p.magnitude, LT, one), small, whole);
  return assemble(b, (Parts){p.is_negative}, whole, F64);
}

static MlirValue floor_of(Builder *b, MlirValue x) { return to_whole(b, x, DOWNWARD); }
static MlirValue ceiling_of(Builder *b, MlirValue x) { return to_whole(b, x, UPWARD); }
static MlirValue rounded_to_even(Builder *b, MlirValue x) { return to_whole(b, x, TO_EVEN); }

static MlirValue to_integer(Builder *b, MlirValue x) {
  Parts p = take_apart(b, x, F64);
  Scaled u = unpack(b, p.magnitude, F64);
  MlirValue places = s_sub(b, s_int(b, type_of(u.power), 0), u.power);
  MlirValue whole = s_binary(b, "arith.shrui", u.digits, shift_count(b, places));
  return negated_if(b, p.is_negative, s_binary(b, "arith.shli", whole, shift_count(b, u.power)));
}

//===- Conversions and comparisons ------------------------------------------------------------===//

static MlirValue from_integer(Builder *b, MlirValue x, MlirValue is_negative) {
  Scaled whole = {widened(b, negated_if(b, is_negative, x))};
  whole.power = s_int(b, int_type(b, 32), 0);
  return assemble(b, (Parts){is_negative}, pack(b, whole, F64), F64);
}

static MlirValue from_signed(Builder *b, MlirValue x) {
  return from_integer(b, x, compared(b, x, LT, 0));
}

static MlirValue from_unsigned(Builder *b, MlirValue x) {
  return from_integer(b, x, s_bool(b, false));
}

static MlirValue reformat(Builder *b, MlirValue x, Format from, Format to) {
  Parts p = take_apart(b, widened(b, x), from);
  return assemble(b, p, pack(b, unpack(b, p.magnitude, from), to), to);
}

static MlirValue from_f32(Builder *b, MlirValue x) { return reformat(b, x, F32, F64); }
static MlirValue to_f32(Builder *b, MlirValue x) { return reformat(b, x, F64, F32); }

// The predicate is arith.cmpf's, in which adding 7 lets a NaN make it true.
static MlirValue comparison(Builder *b, int64_t predicate, MlirValue x, MlirValue y) {
  enum { NEVER = 0, ORDERED = 7, UNORDERED = 14, ALWAYS = 15 };
  static const Relation relations[] = {EQ, GT, GE, LT, LE, NE};
  if (predicate == NEVER || predicate == ALWAYS)
    return s_bool(b, predicate == ALWAYS);
  Parts lhs = take_apart(b, x, F64);
  Parts rhs = take_apart(b, y, F64);
  MlirValue has_nan = s_or(b, lhs.is_nan, rhs.is_nan);
  if (predicate == ORDERED || predicate == UNORDERED)
    return predicate == ORDERED ? s_not(b, has_nan) : has_nan;
  MlirValue key = negated_if(b, lhs.is_negative, lhs.magnitude);
  MlirValue holds = s_compare(b, relations[predicate % ORDERED - 1], key,
                              negated_if(b, rhs.is_negative, rhs.magnitude));
  return predicate < ORDERED ? s_and(b, holds, s_not(b, has_nan)) : s_or(b, holds, has_nan);
}

//===- The pass -------------------------------------------------------------------------------===//

static const struct {
  const char *ops;
  Unary *unary;
  Binary *binary;
} emulations[] = {
    {"arith.addf", .binary = sum},          {"arith.divf", .binary = quotient},
    {"arith.extf", .unary = from_f32},      {"arith.fptosi arith.fptoui", .unary = to_integer},
    {"arith.mulf", .binary = product},      {"arith.negf", .unary = negation},
    {"arith.sitofp", .unary = from_signed}, {"arith.subf", .binary = difference},
    {"arith.truncf", .unary = to_f32},      {"arith.uitofp", .unary = from_unsigned},
    {"math.absf", .unary = magnitude},      {"math.ceil", .unary = ceiling_of},
    {"math.floor", .unary = floor_of},      {"math.roundeven", .unary = rounded_to_even},
    {"math.sqrt", .unary = square_root},
};

static MlirValue emulate(Builder *b, MlirOperation op, const MlirValue *x) {
  if (op_is(op, "arith.cmpf"))
    return comparison(b, attr_int(get_attr(op, "predicate")), x[0], x[1]);
  if (op_is(op, "math.fma")) // which Vulkan need not fuse
    return sum(b, product(b, x[0], x[1]), x[2]);
  for (int i = 0; i < COUNT(emulations); i++)
    if (is_listed(op, emulations[i].ops))
      return emulations[i].unary ? emulations[i].unary(b, x[0])
                                 : emulations[i].binary(b, x[0], x[1]);
  fail(b, "cannot emulate '%s' on f64, which tallow-spirv-expand-math and arith-expand remove",
       op_name(op));
}

static void emulate_function(Builder *b, MlirOperation function) {
  Ops ops = get_attr(function, ATTR_SOFT_F64).ptr ? ops_under(b, function) : (Ops){0};
  for (int i = 0; i < ops.count; i++) {
    if (!computes_in_f64(ops.at[i]))
      continue;
    move_before(b, ops.at[i]);
    Values x = operands_of(b, ops.at[i]);
    for (int j = 0; j < x.count; j++)
      x.at[j] = is_float(type_of(x.at[j])) ? bits_of(b, x.at[j]) : x.at[j];
    MlirType type = type_of(result(ops.at[i], 0));
    MlirValue bits = emulate(b, ops.at[i], x.at);
    bits = op_is(ops.at[i], "arith.cmpf") ? bits : narrowed(b, bits, bit_width(type));
    replace_op(ops.at[i], VALUES(is_float(type) ? from_bits(b, bits) : bits));
  }
}

const PassInfo spirv_emulate_f64_pass = {
    "tallow-spirv-emulate-f64",
    .summary = "Do f64 arithmetic with integers, so that the device needs no shaderFloat64",
    .for_each = device_functions, .apply = emulate_function, .needs_module = true};
