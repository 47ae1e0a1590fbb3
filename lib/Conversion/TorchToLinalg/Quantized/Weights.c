// Tallow's own dequantising op, and ATen's matmuls of integer weights.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

static Tensor arg_parameter(Builder *b, const Args *a, const char *name, Shape counts) {
  Tensor x = arg_optional(b, a, name);
  if (is_given(x))
    require_same_shape(b, x.shape, counts,
                       format(b, "`%s` must have an element for each block", name));
  return x;
}

static Tensor dequantize_with(Builder *b, const Args *a, Quantization q) {
  Tensor codes = arg_tensor(b, a, "codes");
  if (codes.dtype != DTYPE_I8 && codes.dtype != DTYPE_U8)
    fail(b, "the codes must be int8 or uint8, not %s", dtype_name(codes.dtype));
  q.block = arg_shape(b, a, "block_size");
  Shape counts = block_counts(b, codes.shape, q.block);
  q.scale = arg_parameter(b, a, "scale", counts);
  q.zero_point = arg_parameter(b, a, "zero_point", counts);
  q.offset = arg_parameter(b, a, "offset", counts);
  q.min = arg_int(b, a, "quant_min");
  q.max = arg_int(b, a, "quant_max");
  Dtype dtype = arg_dtype(b, a, "dtype", DTYPE_F32);
  return t_cast(b, t_dequantize(b, codes, q, dtype == DTYPE_F64 ? DTYPE_F32 : dtype), dtype);
}

static Tensor dequantize(Builder *b, const Args *a) {
  return dequantize_with(b, a, (Quantization){0});
}

static Tensor dequantize_paired(Builder *b, const Args *a) {
  int dim = arg_dim(b, a, "dim", arg_tensor(b, a, "codes").shape.rank);
  return dequantize_with(b, a, (Quantization){.is_paired = true, .paired_dim = dim});
}

static Tensor signed_matmul(Builder *b, Tensor lhs, Tensor rhs) {
  Tensor zeros = t_full(b, SHAPE(lhs.shape.at[0], rhs.shape.at[1]), DTYPE_I32, 0);
  return build_named(b, "linalg.matmul", VALUES(lhs.value, rhs.value), zeros, (Attrs){0});
}

static Tensor int_mm(Builder *b, const Args *a) {
  Tensor lhs = arg_ranked(b, a, "self", 2, 2);
  Tensor rhs = arg_ranked(b, a, "mat2", 2, 2);
  if ((lhs.dtype != DTYPE_I8 && lhs.dtype != DTYPE_U8) || rhs.dtype != DTYPE_I8)
    fail(b, "it multiplies int8 or uint8 by int8, not %s by %s", dtype_name(lhs.dtype),
         dtype_name(rhs.dtype));
  Size k = require_equal(b, lhs.shape.at[1], rhs.shape.at[0],
                         "the inner sizes of the product must match");
  lhs = t_with_shape(b, lhs, SHAPE(lhs.shape.at[0], k));
  rhs = t_with_shape(b, rhs, SHAPE(k, rhs.shape.at[1]));
  if (lhs.dtype == DTYPE_I8)
    return signed_matmul(b, lhs, rhs);
  // linalg.matmul extends both operands in the same way, so this is `(lhs - 128) rhs + 128 rhs`.
  Loops loops = begin_map(b, lhs.shape, DTYPE_I8, TENSORS(lhs));
  Tensor centered = end_map(b, &loops, s_xor(b, loops.in[0], s_like(b, loops.in[0], INT8_MIN)));
  Tensor sums = t_sum(b, t_cast(b, rhs, DTYPE_I32), one_dim(0), DROPDIM);
  Tensor correction = t_mul(b, sums, t_int(b, fixed(-INT8_MIN)));
  return t_add(b, signed_matmul(b, centered, rhs), correction);
}

static Tensor int8_weight_mm(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 2, 2);
  Tensor codes = arg_ranked(b, a, "mat2", 2, 2);
  if (codes.dtype != DTYPE_I8)
    fail(b, "`mat2` must be int8, not %s", dtype_name(codes.dtype));
  Quantization q = {arg_ranked(b, a, "scales", 1, 1), .block = channel_block(codes.shape, 0),
                    .min = INT8_MIN, .max = INT8_MAX};
  return t_narrow(b, t_quantized_linear(b, x, codes, q), x.dtype);
}

static const Lowering rows[] = {
    {"tallow.dequantize_paired", .lower = dequantize_paired},
    {"tallow.dequantize", .lower = dequantize},
    {"aten._int_mm", .lower = int_mm},
    {"aten._weight_int8pack_mm", .lower = int8_weight_mm},
};

const Family quantized_weight_family = {"quantised weights", .stages = TO_LINALG, ROWS(rows)};
