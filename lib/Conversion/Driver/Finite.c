// For targets that have no infinities: puts the greatest finite value in place of each constant
// one.
#include "Conversion/Driver/Driver.h"

#include <float.h>
#include <math.h>

static double greatest_finite(Dtype dtype) {
  static const double limits[] = {
      [DTYPE_F16] = 65504, [DTYPE_BF16] = 0x1.FEp127, [DTYPE_F32] = FLT_MAX, [DTYPE_F64] = DBL_MAX};
  return limits[dtype];
}

// A comparison keeps its infinity, as that of `isinf` must.
void avoid_infinities(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    for (int n = 0; n < operand_count(ops.at[i]) && !op_is(ops.at[i], "arith.cmpf"); n++) {
      MlirValue value = operand(ops.at[i], n);
      double number = 0;
      if (is_tensor(value) || !is_float(type_of(value)) || !constant_float(value, &number) ||
          !isinf(number))
        continue;
      move_before(b, definer(value));
      double limit = greatest_finite(dtype_of_element(type_of(value)));
      mlirOperationSetOperand(ops.at[i], n, s_float(b, type_of(value), copysign(limit, number)));
    }
  Ops constants = only_listed(b, ops, "arith.constant");
  for (int i = 0; i < constants.count; i++)
    if (!is_used(result(constants.at[i], 0)))
      mlirOperationDestroy(constants.at[i]);
}
