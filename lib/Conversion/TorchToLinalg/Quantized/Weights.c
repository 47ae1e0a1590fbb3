// Tallow's own dequantising op, and ATen's matmuls of integer weights.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

static Tensor arg_parameter(Builder *b, const Args *a, const char *name, Shape counts) {
  Tensor x = arg_optional(b, a, name);
  if (is_given(x))
    require_same_shape(b, x.shape, counts,
                       format(b, "`%s` must have an element for each block", name));
  return x;
}

static Tensor dequantize(Builder *b, const Args *a) {
  Tensor codes = arg_tensor(b, a, "codes");
  if (codes.dtype != DTYPE_I8 && codes.dtype != DTYPE_U8)
    fail(b, "the codes must be int8 or uint8, not %s", dtype_name(codes.dtype));
  Quantization q = {.block = arg_shape(b, a, "block_size")};
  Shape counts = block_counts(b, codes.shape, q.block);
  q.scale = arg_parameter(b, a, "scale", counts);
  q.zero_point = arg_parameter(b, a, "zero_point", counts);
  q.offset = arg_parameter(b, a, "offset", counts);
  q.min = arg_int(b, a, "quant_min");
  q.max = arg_int(b, a, "quant_max");
  Dtype dtype = arg_dtype(b, a, "dtype", DTYPE_F32);
  return t_cast(b, t_dequantize(b, codes, q, dtype == DTYPE_F64 ? DTYPE_F32 : dtype), dtype);
}

static Tensor int_mm(Builder *b, const Args *a) {
  Tensor lhs = arg_ranked(b, a, "self", 2, 2);
  Tensor rhs = arg_ranked(b, a, "mat2", 2, 2);
  if ((lhs.dtype != DTYPE_I8 && lhs.dtype != DTYPE_U8) || rhs.dtype != DTYPE_I8)
    fail(b, "it multiplies int8 or uint8 by int8, not %s by %s", dtype_name(lhs.dtype),
         dtype_name(rhs.dtype));
  Size k = require_equal(b, lhs.shape.at[1], rhs.shape.at[0],
                         "the inner sizes of the product must match");
  Shape shape = SHAPE(lhs.shape.at[0], rhs.shape.at[1]);
  lhs = t_with_shape(b, lhs, SHAPE(shape.at[0], k));
  rhs = t_with_shape(b, rhs, SHAPE(k, shape.at[1]));
  if (lhs.dtype == DTYPE_U8) // linalg.matmul extends both operands in the same way
    lhs = t_cast(b, lhs, DTYPE_I32);
  return build_named(b, "linalg.matmul", VALUES(lhs.value, rhs.value),
                     t_full(b, shape, DTYPE_I32, 0), (Attrs){0});
}

static const Lowering rows[] = {
    {"tallow.dequantize", .lower = dequantize},
    {"aten._int_mm", .lower = int_mm},
};

const Family quantized_weight_family = {"quantised weights", .stages = TO_LINALG, ROWS(rows)};
