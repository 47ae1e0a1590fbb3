// Ops on the representation of floating-point numbers.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <float.h>
#include <math.h>

// Away from zero, neighbouring numbers have neighbouring bit patterns.
static MlirValue step_toward(Builder *b, const MlirValue *x) {
  Dtype dtype = dtype_of_element(type_of(x[0]));
  MlirValue from = s_convert(b, x[0], dtype, compute_dtype(dtype));
  MlirValue to = s_convert(b, x[1], dtype, compute_dtype(dtype));
  MlirValue bits = s_bits(b, x[0]);
  MlirValue rises = s_compare(b, LT, from, to);
  MlirValue shrinks = s_xor(b, rises, s_is(b, from, GT, 0));
  MlirValue inward = s_plus(b, bits, -1);
  bits = s_select(b, shrinks, inward, s_plus(b, bits, 1));
  MlirValue sign = s_int(b, type_of(bits), (int64_t)(UINT64_C(1) << (dtype_info(dtype)->bits - 1)));
  MlirValue smallest = s_plus(b, s_and(b, s_bits(b, x[1]), sign), 1);
  bits = s_select(b, s_is(b, from, EQ, 0), smallest, bits);
  MlirValue y = s_cast(b, "arith.bitcast", bits, type_of(x[0]));
  y = s_select(b, s_compare(b, EQ, from, to), x[1], y);
  return s_unless(b, s_is_nan(b, s_max(b, from, to)), NAN, y);
}

static Tensor next_after(Builder *b, const Args *a) {
  static const Pointwise row = {
      .promotion = PROMOTED, .arity = 2, .takes = FLOATS, .body = step_toward, .precision = STORED};
  Tensor x = arg_tensor(b, a, "self");
  return t_apply_row(b, &row, TENSORS(x, arg_tensor(b, a, "other")));
}

static void split_exponent(Builder *b, Args *a) {
  enum { FRACTION_BITS = DBL_MANT_DIG - 1, BIAS = DBL_MAX_EXP - 2, BOOST = 64 };
  Tensor self = arg_tensor(b, a, "self");
  require_dtype(b, self.dtype, FLOATS);
  Tensor wide = t_cast(b, self, DTYPE_F64);
  Loops loops = begin_maps(b, self.shape, INTS(DTYPE_F64, DTYPE_I64), TENSORS(wide));
  MlirValue x = loops.in[0];
  MlirValue is_subnormal = s_is(b, s_abs(b, x), LT, DBL_MIN);
  MlirValue normal = s_select(b, is_subnormal, s_times(b, x, ldexp(1, BOOST)), x);
  MlirValue bits = s_bits(b, s_abs(b, normal));
  MlirValue width = s_like(b, bits, FRACTION_BITS);
  MlirValue exponent = s_plus(b, s_binary(b, "arith.shrui", bits, width), -BIAS);
  MlirValue excess = s_binary(b, "arith.shli", exponent, width);
  MlirValue fraction = s_cast(b, "arith.bitcast", s_sub(b, s_bits(b, normal), excess), type_of(x));
  exponent = s_select(b, is_subnormal, s_plus(b, exponent, -BOOST), exponent);

  // Zeros, infinities and NaNs stay as they are.
  MlirValue stays = s_is_nan(b, s_div(b, x, x));
  fraction = s_select(b, stays, x, fraction);
  Tensors parts = end_loops(b, &loops, VALUES(fraction, s_unless(b, stays, 0, exponent)));
  give(b, a, t_cast(b, parts.at[0], self.dtype));
  give(b, a, t_cast(b, parts.at[1], DTYPE_I32));
}

static const Lowering rows[] = {
    {"aten.nextafter", .lower = next_after},
    {"aten.frexp.Tensor", .general = split_exponent},
};

const Family float_bits_family = {"floating-point representation", .stages = TO_LINALG, ROWS(rows)};
