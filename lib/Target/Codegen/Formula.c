// Builds arith ops with constants of the operand's type.
#include "Target/Codegen/Formula.h"

MlirValue like(Builder *b, MlirValue x, double value) { return s_float(b, type_of(x), value); }

MlirValue plus(Builder *b, MlirValue x, double y) { return s_add(b, x, like(b, x, y)); }

MlirValue times_plus(Builder *b, MlirValue x, double factor, MlirValue addend) {
  return s_fma(b, x, like(b, x, factor), addend);
}

MlirValue holds(Builder *b, MlirValue x, Relation relation, double y) {
  return s_compare(b, relation, x, like(b, x, y));
}

MlirValue where(Builder *b, MlirValue x, Relation relation, double y, double value,
                MlirValue otherwise) {
  MlirValue condition = holds(b, x, relation, y);
  return s_select(b, condition, like(b, x, value), otherwise);
}

MlirValue bits_of(Builder *b, MlirValue x) {
  return s_cast(b, "arith.bitcast", x, int_type(b, bit_width(type_of(x))));
}

MlirValue from_bits(Builder *b, MlirValue bits) {
  return s_cast(b, "arith.bitcast", bits,
                bit_width(type_of(bits)) == 32 ? f32_type(b) : f64_type(b));
}

MlirValue polynomial(Builder *b, MlirValue x, const double *coefficients, int count) {
  MlirValue sum = like(b, x, coefficients[0]);
  for (int i = 1; i < count; i++)
    sum = s_fma(b, sum, x, like(b, x, coefficients[i]));
  return sum;
}
