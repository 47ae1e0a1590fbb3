// No GPU divides 64-bit integers, and drivers unroll a long division of hundreds of instructions.
// A kernel mostly divides by sizes, whose reciprocals its divisions can share.
#include "Target/SPIRV/Division.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"

// Less than 2 below 2^64 / y. The estimate is low by more than the device's errors, and each of
// Newton's steps keeps it low and doubles its digits.
static MlirValue reciprocal_of(Builder *b, MlirValue y) {
  MlirValue rough = s_cast(b, "arith.uitofp", s_with_int(b, "arith.maxui", y, 1), f32_type(b));
  rough = s_div(b, like(b, rough, 0x1p64 - 0x1p44), rough);
  MlirValue z = s_cast(b, "arith.fptoui", rough, type_of(y));
  MlirValue minus_y = s_sub(b, s_int(b, type_of(y), 0), y);
  for (int i = 0; i < 2; i++)
    z = s_add(b, z, high_product(b, z, s_mul(b, minus_y, z)));
  return z;
}

static MlirValue unsigned_quotient(Builder *b, MlirValue x, MlirValue y) {
  MlirValue quotient = high_product(b, x, reciprocal_of(b, y));
  MlirValue rest = s_sub(b, x, s_mul(b, quotient, y));
  for (int i = 0; i < 2; i++) {
    MlirValue is_low = s_compare(b, UGE, rest, y);
    quotient = s_add(b, quotient, s_cast(b, "arith.extui", is_low, type_of(x)));
    rest = s_select(b, is_low, s_sub(b, rest, y), rest);
  }
  return quotient;
}

static MlirValue signed_quotient(Builder *b, MlirValue x, MlirValue y) {
  MlirValue sign = s_with_int(b, "arith.shrsi", s_xor(b, x, y), 63);
  x = integer_magnitude(b, x);
  MlirValue quotient = unsigned_quotient(b, x, integer_magnitude(b, y));
  return s_sub(b, s_xor(b, quotient, sign), sign);
}

bool is_slow_division(MlirOperation op) {
  return is_listed(op, "arith.divsi arith.divui arith.remsi arith.remui") &&
         bit_width(type_of(result(op, 0))) == 64 && !constant_int(operand(op, 1), &(int64_t){0});
}

MlirValue divide_by_reciprocal(Builder *b, MlirOperation op) {
  MlirValue x = operand(op, 0);
  MlirValue y = operand(op, 1);
  MlirValue quotient =
      (is_listed(op, "arith.divsi arith.remsi") ? signed_quotient : unsigned_quotient)(b, x, y);
  return is_listed(op, "arith.remsi arith.remui") ? s_sub(b, x, s_mul(b, quotient, y)) : quotient;
}
