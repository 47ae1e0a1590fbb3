// Python's `round(x, digits)` on a float, which PyTorch has no op for.
#include "Conversion/Lowering.h"

#include <stdlib.h>

enum { MAX_DIGITS = 22 }; // the last power of ten that an f64 holds exactly

// Python rounds the exact value, so 2.675 goes down although 2.675 * 100 gives 267.5. Where scaling
// has made such a tie, the sign of its rounding error breaks it.
static Tensor round_to_digits(Builder *b, const Args *a) {
  Item digits = operand_item(b, a, 1);
  if (digits.kind != ITEM_INT || !is_fixed(digits.size) || digits.size.constant < -MAX_DIGITS ||
      digits.size.constant > MAX_DIGITS)
    fail(b, "the number of digits must be a constant from -%d to %d", MAX_DIGITS, MAX_DIGITS);
  Item number = operand_item(b, a, 0);
  if (number.kind != ITEM_NUMBER || number.tensor.dtype != DTYPE_F64)
    fail(b, "it rounds a float");
  double power = 1;
  for (int64_t i = 0; i < llabs(digits.size.constant); i++)
    power *= 10;
  bool grows = digits.size.constant >= 0;
  MlirValue x = number.tensor.value;
  MlirValue scale = s_like(b, x, power);
  MlirValue scaled = (grows ? s_mul : s_div)(b, x, scale);
  MlirValue negated = s_neg(b, scaled);
  MlirValue error = grows ? s_fma(b, x, scale, negated) : s_fma(b, negated, scale, x);
  MlirValue whole = s_math(b, "roundeven", scaled);
  MlirValue is_tie = s_is(b, s_abs(b, s_sub(b, scaled, whole)), EQ, 0.5);
  MlirValue is_false_tie = s_and(b, is_tie, s_is(b, error, NE, 0));
  MlirValue nearer = s_add(b, scaled, s_binary(b, "math.copysign", s_like(b, x, 0.5), error));
  whole = s_binary(b, "math.copysign", s_select(b, is_false_tie, nearer, whole), x);
  MlirValue rounded = (grows ? s_div : s_mul)(b, whole, scale);
  MlirValue has_those_digits = s_is(b, s_abs(b, scaled), LT, 0x1p53);
  return t_number(s_select(b, has_those_digits, rounded, x), DTYPE_F64);
}

static const Lowering rows[] = {{"prim.round.digits", .lower = round_to_digits}};

const Family decimal_family = {"rounding to digits", .stages = TO_ARITH, ROWS(rows)};
