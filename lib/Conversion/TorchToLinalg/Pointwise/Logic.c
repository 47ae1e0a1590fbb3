// Pointwise comparisons, bitwise and logical ops, and the ops that pick one of their operands.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <math.h>

//===- Comparisons --------------------------------------------------------------------------===//

static MlirValue eq(Builder *b, const MlirValue *x) { return s_equal(b, x[0], x[1]); }
static MlirValue lt(Builder *b, const MlirValue *x) { return s_compare(b, LT, x[0], x[1]); }
static MlirValue le(Builder *b, const MlirValue *x) { return s_compare(b, LE, x[0], x[1]); }
static MlirValue gt(Builder *b, const MlirValue *x) { return s_compare(b, GT, x[0], x[1]); }
static MlirValue ge(Builder *b, const MlirValue *x) { return s_compare(b, GE, x[0], x[1]); }

static MlirValue ne(Builder *b, const MlirValue *x) {
  return is_complex(type_of(x[0])) ? s_not(b, eq(b, x)) : s_compare(b, NE, x[0], x[1]);
}

// False for an integer. For a complex number, whether the test holds for either part.
static MlirValue any_part(Builder *b, MlirValue x, MlirValue (*test)(Builder *, MlirValue)) {
  if (!is_complex(type_of(x)))
    return is_float(type_of(x)) ? test(b, x) : s_bool(b, false);
  MlirValue real = test(b, s_real(b, x));
  return s_or(b, real, test(b, s_imag(b, x)));
}

static MlirValue infinite(Builder *b, MlirValue x) { return s_is(b, s_abs(b, x), EQ, INFINITY); }
static MlirValue is_nan(Builder *b, const MlirValue *x) { return any_part(b, x[0], s_is_nan); }
static MlirValue is_inf(Builder *b, const MlirValue *x) { return any_part(b, x[0], infinite); }

static MlirValue is_finite(Builder *b, const MlirValue *x) {
  MlirValue nan = is_nan(b, x);
  return s_not(b, s_or(b, nan, is_inf(b, x)));
}

static MlirValue sign_bit(Builder *b, const MlirValue *x) {
  MlirType type = type_of(x[0]);
  return s_is(
      b, is_float(type) ? s_cast(b, "arith.bitcast", x[0], int_type(b, bit_width(type))) : x[0], LT,
      0);
}

//===- Bits ---------------------------------------------------------------------------------===//

static MlirValue bit_and(Builder *b, const MlirValue *x) { return s_and(b, x[0], x[1]); }
static MlirValue bit_or(Builder *b, const MlirValue *x) { return s_or(b, x[0], x[1]); }
static MlirValue bit_xor(Builder *b, const MlirValue *x) { return s_xor(b, x[0], x[1]); }
static MlirValue bit_not(Builder *b, const MlirValue *x) { return s_not(b, x[0]); }

// A negative or too large amount shifts every bit out.
static MlirValue shift_left(Builder *b, const MlirValue *x) {
  MlirValue in_range = s_is(b, x[1], ULT, bit_width(type_of(x[0])));
  MlirValue shifted = s_binary(b, "arith.shli", x[0], x[1]);
  return s_select(b, in_range, shifted, s_like(b, shifted, 0));
}

static MlirValue shift_right(Builder *b, const MlirValue *x) {
  MlirValue most = s_like(b, x[1], bit_width(type_of(x[0])) - 1);
  return s_binary(b, "arith.shrsi", x[0], s_binary(b, "arith.minui", x[1], most));
}

//===- Picking ------------------------------------------------------------------------------===//

static MlirValue where(Builder *b, const MlirValue *x) { return s_select(b, x[0], x[1], x[2]); }
static MlirValue masked(Builder *b, const MlirValue *x) { return s_select(b, x[1], x[2], x[0]); }
static MlirValue maximum(Builder *b, const MlirValue *x) { return s_max(b, x[0], x[1]); }
static MlirValue minimum(Builder *b, const MlirValue *x) { return s_min(b, x[0], x[1]); }

static MlirValue max_number(Builder *b, const MlirValue *x) {
  return is_float(type_of(x[0])) ? s_binary(b, "arith.maxnumf", x[0], x[1]) : maximum(b, x);
}

static MlirValue min_number(Builder *b, const MlirValue *x) {
  return is_float(type_of(x[0])) ? s_binary(b, "arith.minnumf", x[0], x[1]) : minimum(b, x);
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

static MlirValue clamp_min(Builder *b, const MlirValue *x) { return s_at_least(b, x[0], x[1]); }
static MlirValue clamp_max(Builder *b, const MlirValue *x) { return s_at_most(b, x[0], x[1]); }

static MlirValue clamp(Builder *b, const MlirValue *x) {
  if (!x[1].ptr && !x[2].ptr)
    fail(b, "`min` and `max` must not both be None");
  MlirValue raised = x[1].ptr ? clamp_min(b, x) : x[0];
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
    {"aten.eq.Tensor aten.eq.Scalar", 2, TO_BOOL, ALL_DTYPES, eq, .precision = ROUNDED},
    {"aten.ne.Tensor aten.ne.Scalar", 2, TO_BOOL, ALL_DTYPES, ne, .precision = ROUNDED},
    {"aten.lt.Tensor aten.lt.Scalar", 2, TO_BOOL, REALS, lt, .precision = ROUNDED},
    {"aten.le.Tensor aten.le.Scalar", 2, TO_BOOL, REALS, le, .precision = ROUNDED},
    {"aten.gt.Tensor aten.gt.Scalar", 2, TO_BOOL, REALS, gt, .precision = ROUNDED},
    {"aten.ge.Tensor aten.ge.Scalar", 2, TO_BOOL, REALS, ge, .precision = ROUNDED},
    {"aten.isnan", 1, TO_BOOL, ALL_DTYPES, is_nan, .precision = ROUNDED},
    {"aten.isinf", 1, TO_BOOL, ALL_DTYPES, is_inf, .precision = ROUNDED},
    {"aten.isfinite", 1, TO_BOOL, ALL_DTYPES, is_finite, .precision = ROUNDED},
    {"aten.signbit", 1, TO_BOOL, REALS, sign_bit, .precision = ROUNDED},

    {"aten.logical_and", 2, ALL_BOOL, BOOLS, bit_and, .precision = STORED},
    {"aten.logical_or", 2, ALL_BOOL, BOOLS, bit_or, .precision = STORED},
    {"aten.logical_xor", 2, ALL_BOOL, BOOLS, bit_xor, .precision = STORED},
    {"aten.logical_not", 1, ALL_BOOL, BOOLS, bit_not, .precision = STORED},
    {"aten.bitwise_and.Tensor aten.bitwise_and.Scalar aten.__and__.Tensor aten.__and__.Scalar", 2,
     PROMOTED, INTEGRAL, bit_and, .precision = STORED},
    {"aten.bitwise_or.Tensor aten.bitwise_or.Scalar aten.__or__.Tensor aten.__or__.Scalar", 2,
     PROMOTED, INTEGRAL, bit_or, .precision = STORED},
    {"aten.bitwise_xor.Tensor aten.bitwise_xor.Scalar aten.__xor__.Tensor aten.__xor__.Scalar", 2,
     PROMOTED, INTEGRAL, bit_xor, .precision = STORED},
    {"aten.bitwise_not", 1, PROMOTED, INTEGRAL, bit_not, .precision = STORED},
    {"aten.bitwise_left_shift.Tensor aten.bitwise_left_shift.Tensor_Scalar "
     "aten.bitwise_left_shift.Scalar_Tensor aten.__lshift__.Tensor aten.__lshift__.Scalar",
     2, PROMOTED, INTEGERS, shift_left},
    {"aten.bitwise_right_shift.Tensor aten.bitwise_right_shift.Tensor_Scalar "
     "aten.bitwise_right_shift.Scalar_Tensor aten.__rshift__.Tensor aten.__rshift__.Scalar",
     2, PROMOTED, INTEGERS, shift_right},

    {"aten.where.self aten.where.Scalar aten.where.ScalarSelf aten.where.ScalarOther", 2, PROMOTED,
     ALL_DTYPES, where, .precision = STORED, .mask = "condition"},
    {"aten.masked_fill.Scalar aten.masked_fill.Tensor", 1, PROMOTED, ALL_DTYPES, masked,
     .precision = STORED, .mask = "mask", .refine = check_fill},
    {"aten.maximum aten.max.other", 2, PROMOTED, REALS, maximum},
    {"aten.minimum aten.min.other", 2, PROMOTED, REALS, minimum},
    {"aten.fmax", 2, PROMOTED, REALS, max_number},
    {"aten.fmin", 2, PROMOTED, REALS, min_number},
    {"aten.clamp aten.clamp.Tensor", 3, PROMOTED, REALS, clamp, .refine = check_bounds},
    {"aten.clamp_min aten.clamp_min.Tensor", 2, PROMOTED, REALS, clamp_min, .refine = check_bounds},
    {"aten.clamp_max aten.clamp_max.Tensor", 2, PROMOTED, REALS, clamp_max, .refine = check_bounds},
};

const Family logic_family = {"comparisons and logic", TO_LINALG, ROWS(rows), drive_pointwise};
