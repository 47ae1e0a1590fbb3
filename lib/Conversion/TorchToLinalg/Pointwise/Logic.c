// Pointwise comparisons, bitwise and logical ops, and the ops that pick one of their operands.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <math.h>

//===- Comparisons --------------------------------------------------------------------------===//

static MlirValue lt(Builder *b, MlirValue x, MlirValue y) { return s_compare(b, LT, x, y); }
static MlirValue le(Builder *b, MlirValue x, MlirValue y) { return s_compare(b, LE, x, y); }
static MlirValue gt(Builder *b, MlirValue x, MlirValue y) { return s_compare(b, GT, x, y); }
static MlirValue ge(Builder *b, MlirValue x, MlirValue y) { return s_compare(b, GE, x, y); }

static MlirValue ne(Builder *b, MlirValue x, MlirValue y) {
  return is_complex(type_of(x)) ? s_not(b, s_equal(b, x, y)) : s_compare(b, NE, x, y);
}

// False for an integer. For a complex number, whether the test holds for either part.
static MlirValue any_part(Builder *b, MlirValue x, MlirValue (*test)(Builder *, MlirValue)) {
  if (!is_complex(type_of(x)))
    return is_float(type_of(x)) ? test(b, x) : s_bool(b, false);
  MlirValue real = test(b, s_real(b, x));
  return s_or(b, real, test(b, s_imag(b, x)));
}

static MlirValue is_nan(Builder *b, MlirValue x) { return any_part(b, x, s_is_nan); }
static MlirValue is_inf(Builder *b, MlirValue x) { return any_part(b, x, s_is_infinite); }

static MlirValue is_finite(Builder *b, MlirValue x) {
  MlirValue nan = is_nan(b, x);
  return s_not(b, s_or(b, nan, is_inf(b, x)));
}

static MlirValue sign_bit(Builder *b, MlirValue x) {
  return s_is(b, is_float(type_of(x)) ? s_bits(b, x) : x, LT, 0);
}

static MlirValue never(Builder *b, MlirValue x) {
  (void)x;
  return s_bool(b, false);
}

// No signed dtype holds a uint64, so the formula would take its top bit for a sign.
static const Pointwise *skip_unsigned(Builder *b, const Args *a, const Pointwise *row) {
  static const Pointwise no_sign = {.promotion = TO_BOOL, .takes = REALS, .unary = never};
  return arg_operand(b, a, "self").dtype == DTYPE_U64 ? &no_sign : row;
}

//===- Bits ---------------------------------------------------------------------------------===//

// A negative or too large amount shifts every bit out.
static MlirValue shift_left(Builder *b, MlirValue x, MlirValue y) {
  MlirValue in_range = s_is(b, y, ULT, bit_width(type_of(x)));
  MlirValue shifted = s_binary(b, "arith.shli", x, y);
  return s_select(b, in_range, shifted, s_like(b, shifted, 0));
}

static MlirValue shift_right(Builder *b, MlirValue x, MlirValue y) {
  MlirValue most = s_like(b, y, bit_width(type_of(x)) - 1);
  return s_binary(b, "arith.shrsi", x, s_binary(b, "arith.minui", y, most));
}

//===- Picking ------------------------------------------------------------------------------===//

static MlirValue where(Builder *b, const MlirValue *x) { return s_select(b, x[0], x[1], x[2]); }
static MlirValue masked(Builder *b, const MlirValue *x) { return s_select(b, x[1], x[2], x[0]); }

static MlirValue max_number(Builder *b, MlirValue x, MlirValue y) {
  return is_float(type_of(x)) ? s_binary(b, "arith.maxnumf", x, y) : s_max(b, x, y);
}

static MlirValue min_number(Builder *b, MlirValue x, MlirValue y) {
  return is_float(type_of(x)) ? s_binary(b, "arith.minnumf", x, y) : s_min(b, x, y);
}

static MlirValue limit(Builder *b, MlirValue x, Relation beyond, MlirValue bound) {
  double known = 0;
  MlirValue replace = s_compare(b, beyond, x, bound);
  if (is_float(type_of(x)) && !(constant_float(bound, &known) && !isnan(known)))
    replace = s_or(b, replace, s_is_nan(b, bound));
  return s_select(b, replace, bound, x);
}

MlirValue s_at_least(Builder *b, MlirValue x, MlirValue bound) { return limit(b, x, LT, bound); }
MlirValue s_at_most(Builder *b, MlirValue x, MlirValue bound) { return limit(b, x, GT, bound); }

static MlirValue clamp(Builder *b, const MlirValue *x) {
  if (!x[1].ptr && !x[2].ptr)
    fail(b, "`min` and `max` must not both be None");
  MlirValue raised = x[1].ptr ? s_at_least(b, x[0], x[1]) : x[0];
  return x[2].ptr ? s_at_most(b, raised, x[2]) : raised;
}

static const Pointwise *check_fill(Builder *b, const Args *a, const Pointwise *row) {
  Tensor value = arg_operand(b, a, "value");
  require_rank(b, value, "`value`", 0, 0);
  Dtype dtype = arg_operand(b, a, "self").dtype;
  if (dtype_in(value.dtype, COMPLEXES) && !dtype_in(dtype, COMPLEXES))
    fail(b, "a complex value cannot fill a %s tensor", dtype_name(dtype));
  require_fits(b, value, dtype);
  return row;
}

static const Pointwise *check_bounds(Builder *b, const Args *a, const Pointwise *row) {
  Tensor self = arg_operand(b, a, "self");
  Tensor least = item_operand(b, arg_item(b, a, "min"));
  Tensor most = item_operand(b, arg_item(b, a, "max"));
  Dtype dtype = result_dtype(b, TENSORS(self, least, most));
  require_fits(b, least, dtype);
  require_fits(b, most, dtype);
  return row;
}

static const Pointwise rows[] = {
    {"aten.eq.Tensor aten.eq.Scalar", TO_BOOL, .takes = ALL_DTYPES, .binary = s_equal,
     .precision = ROUNDED},
    {"aten.ne.Tensor aten.ne.Scalar", TO_BOOL, .takes = ALL_DTYPES, .binary = ne,
     .precision = ROUNDED},
    {"aten.lt.Tensor aten.lt.Scalar", TO_BOOL, .takes = REALS, .binary = lt, .precision = ROUNDED},
    {"aten.le.Tensor aten.le.Scalar", TO_BOOL, .takes = REALS, .binary = le, .precision = ROUNDED},
    {"aten.gt.Tensor aten.gt.Scalar", TO_BOOL, .takes = REALS, .binary = gt, .precision = ROUNDED},
    {"aten.ge.Tensor aten.ge.Scalar", TO_BOOL, .takes = REALS, .binary = ge, .precision = ROUNDED},
    {"aten.isnan", TO_BOOL, .takes = ALL_DTYPES, .unary = is_nan, .precision = ROUNDED},
    {"aten.isinf", TO_BOOL, .takes = ALL_DTYPES, .unary = is_inf, .precision = ROUNDED},
    {"aten.isfinite", TO_BOOL, .takes = ALL_DTYPES, .unary = is_finite, .precision = ROUNDED},
    {"aten.signbit", TO_BOOL, .takes = REALS, .unary = sign_bit, .precision = ROUNDED,
     .refine = skip_unsigned},

    {"aten.logical_and", ALL_BOOL, .takes = BOOLS, .binary = s_and, .precision = STORED},
    {"aten.logical_or", ALL_BOOL, .takes = BOOLS, .binary = s_or, .precision = STORED},
    {"aten.logical_xor", ALL_BOOL, .takes = BOOLS, .binary = s_xor, .precision = STORED},
    {"aten.logical_not", ALL_BOOL, .takes = BOOLS, .unary = s_not, .precision = STORED},
    {"aten.bitwise_and.Tensor aten.bitwise_and.Scalar aten.__and__.Tensor aten.__and__.Scalar",
     PROMOTED, .takes = INTEGRAL, .binary = s_and, .precision = STORED},
    {"aten.bitwise_or.Tensor aten.bitwise_or.Scalar aten.__or__.Tensor aten.__or__.Scalar",
     PROMOTED, .takes = INTEGRAL, .binary = s_or, .precision = STORED},
    {"aten.bitwise_xor.Tensor aten.bitwise_xor.Scalar aten.__xor__.Tensor aten.__xor__.Scalar",
     PROMOTED, .takes = INTEGRAL, .binary = s_xor, .precision = STORED},
    {"aten.bitwise_not", PROMOTED, .takes = INTEGRAL, .unary = s_not, .precision = STORED},
    {"aten.bitwise_left_shift.Tensor aten.bitwise_left_shift.Tensor_Scalar "
     "aten.bitwise_left_shift.Scalar_Tensor aten.__lshift__.Tensor aten.__lshift__.Scalar",
     PROMOTED, .takes = INTEGERS, .binary = shift_left},
    {"aten.bitwise_right_shift.Tensor aten.bitwise_right_shift.Tensor_Scalar "
     "aten.bitwise_right_shift.Scalar_Tensor aten.__rshift__.Tensor aten.__rshift__.Scalar",
     PROMOTED, .takes = INTEGERS, .binary = shift_right},

    {"aten.where.self aten.where.Scalar aten.where.ScalarSelf aten.where.ScalarOther", PROMOTED,
     .arity = 2, .takes = ALL_DTYPES, .body = where, .precision = STORED, .mask = "condition"},
    {"aten.masked_fill.Scalar aten.masked_fill.Tensor", PROMOTED, .takes = ALL_DTYPES,
     .body = masked, .precision = STORED, .mask = "mask", .refine = check_fill},
    {"aten.maximum aten.max.other", PROMOTED, .takes = REALS, .binary = s_max},
    {"aten.minimum aten.min.other", PROMOTED, .takes = REALS, .binary = s_min},
    {"aten.fmax", PROMOTED, .takes = REALS, .binary = max_number},
    {"aten.fmin", PROMOTED, .takes = REALS, .binary = min_number},
    {"aten.clamp aten.clamp.Tensor", PROMOTED, .arity = 3, .takes = REALS, .body = clamp,
     .refine = check_bounds},
    {"aten.clamp_min aten.clamp_min.Tensor", PROMOTED, .takes = REALS, .binary = s_at_least,
     .refine = check_bounds},
    {"aten.clamp_max aten.clamp_max.Tensor", PROMOTED, .takes = REALS, .binary = s_at_most,
     .refine = check_bounds},
};

const Family logic_family = {"comparisons and logic", .stages = TO_LINALG, ROWS(rows),
                             .drive = drive_pointwise};
