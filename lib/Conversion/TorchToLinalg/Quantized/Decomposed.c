// The `quantized_decomposed` ops, which PT2E quantisation leaves in a program.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

#include <float.h>
#include <math.h>

typedef enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP } Granularity;

// Eager mode takes the `item()` of a tensor here, so it promotes as a scalar does.
static Tensor arg_scalar(Builder *b, const Args *a, const char *name) {
  Tensor x = arg_operand(b, a, name);
  if (x.is_number)
    return x;
  require(b, shape_count(b, x.shape), EQ, fixed(1), format(b, "`%s` must have one element", name));
  return t_reshape(b, x, (Shape){0});
}

static Shape arg_group_block(Builder *b, const Args *a, Shape shape) {
  int64_t group = arg_int(b, a, "group_size");
  if (shape.rank != 2 || group < 2)
    fail(b, "it takes a matrix, and groups of at least 2");
  bool spans_row = surely(b, shape.at[1], LT, fixed(group));
  return group_block(shape, fixed(spans_row ? 0 : group));
}

static Quantization arg_parameters(Builder *b, const Args *a, Shape shape) {
  Quantization q = {0};
  if (a->variant == PER_TENSOR) {
    q.scale = arg_scalar(b, a, "scale");
    q.zero_point = arg_scalar(b, a, "zero_point");
    return q;
  }
  if (!shape.rank)
    fail(b, "`input` must have a dim");
  q.block = a->variant == PER_CHANNEL ? channel_block(shape, arg_dim(b, a, "axis", shape.rank))
            : a->variant == PER_TOKEN ? group_block(shape, fixed(0))
                                      : arg_group_block(b, a, shape);
  q.scale = arg_tensor(b, a, "scales");
  q.zero_point = arg_optional(b, a, "zero_points");
  if (a->variant == PER_TOKEN) { // These broadcast, where the others are reshaped.
    Shape counts = block_counts(b, shape, q.block);
    q.scale = t_expand(b, q.scale, counts);
    q.zero_point = t_expand(b, arg_tensor(b, a, "zero_points"), counts);
  }
  return q;
}

static bool is_fixed_int(Item x) { return x.kind == ITEM_INT && is_fixed(x.size); }

static bool has_fixed_bounds(Builder *b, const Args *a) {
  return is_fixed_int(arg_item(b, a, "quant_min")) && is_fixed_int(arg_item(b, a, "quant_max"));
}

static Tensor quantize(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "input");
  Dtype dtype = arg_dtype(b, a, "dtype", DTYPE_UNKNOWN);
  Quantization q = arg_parameters(b, a, x.shape);
  bool widens = a->variant == PER_TENSOR || a->variant == PER_CHANNEL;
  RoundingOrder order = widens ? ROUND_THEN_SHIFT : SHIFT_THEN_ROUND;
  Tensor input = t_at_least_1d(b, widens ? t_cast(b, x, compute_dtype(x.dtype)) : x);
  if (a->variant == PER_TENSOR && !q.scale.is_number)
    q.scale = t_cast(b, q.scale, compute_dtype(q.scale.dtype));
  if (has_fixed_bounds(b, a)) {
    q.min = arg_int(b, a, "quant_min");
    q.max = arg_int(b, a, "quant_max");
    return t_reshape(b, t_quantize(b, input, q, order, dtype), x.shape);
  }
  q.min = INT32_MIN;
  q.max = INT32_MAX;
  Tensor codes = t_quantize(b, input, q, order, input.dtype);
  codes = t_apply(b, "aten.maximum", TENSORS(codes, arg_scalar(b, a, "quant_min")));
  codes = t_apply(b, "aten.minimum", TENSORS(codes, arg_scalar(b, a, "quant_max")));
  return t_reshape(b, t_cast(b, codes, dtype), x.shape);
}

// Eager mode subtracts a tensor of zero points from the codes before it widens either.
static bool difference_may_wrap(Tensor codes, Quantization q) {
  bool is_byte = codes.dtype == DTYPE_I8 || codes.dtype == DTYPE_U8;
  bool has_headroom = codes.dtype == DTYPE_I8 && q.min >= INT8_MIN / 2 && q.max <= INT8_MAX / 2;
  return is_byte && !has_headroom && has_zero_point(q) && q.zero_point.dtype == codes.dtype;
}

static void span_dtype(Quantization *q, Dtype dtype) {
  q->min = dtype == DTYPE_I8 ? INT8_MIN : 0;
  q->max = dtype == DTYPE_I8 ? INT8_MAX : UINT8_MAX;
}

static Tensor dequantize(Builder *b, const Args *a) {
  Tensor codes = arg_tensor(b, a, "input");
  Quantization q = arg_parameters(b, a, codes.shape);
  span_dtype(&q, codes.dtype);
  if (has_fixed_bounds(b, a)) {
    q.min = arg_int(b, a, "quant_min");
    q.max = arg_int(b, a, "quant_max");
  }
  if (a->variant != PER_TENSOR && difference_may_wrap(codes, q)) {
    Blocked blocked = split_blocks(b, codes, q.block);
    codes =
        t_reshape(b, t_sub(b, blocked.tensor, per_block(b, blocked, q.zero_point)), codes.shape);
    q.zero_point = (Tensor){0};
    span_dtype(&q, codes.dtype);
  }
  bool omits_dtype = all_operands(b, a).count < a->schema->arguments.count;
  Dtype dtype = omits_dtype ? DTYPE_F32 : arg_dtype(b, a, "out_dtype|output_dtype", DTYPE_F32);
  return t_dequantize(b, codes, q, dtype);
}

static Tensor fake_quant_per_channel(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "input");
  Quantization q = arg_parameters(b, a, x.shape);
  q.scale = t_cast(b, q.scale, DTYPE_F32);
  q.zero_point = t_cast(b, q.zero_point, DTYPE_I32);
  q.min = arg_int(b, a, "quant_min");
  q.max = arg_int(b, a, "quant_max");
  return t_dequantize(b, t_quantize(b, x, q, ROUND_THEN_SHIFT, x.dtype), q, x.dtype);
}

static Tensor convert(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "input");
  return t_cast(b, x, arg_dtype(b, a, "dtype", x.dtype));
}

//===- Choosing parameters ------------------------------------------------------------------===//

enum { ASYMMETRIC, SYMMETRIC };

static void give_parameters(Builder *b, Args *a, Tensor scale, Tensor zero_point, Shape shape) {
  give(b, a, t_cast(b, t_reshape(b, scale, shape), DTYPE_F64));
  give(b, a, t_cast(b, t_reshape(b, zero_point, shape), DTYPE_I64));
}

static void choose_for_tensor(Builder *b, Args *a) {
  Tensor x = arg_tensor(b, a, "input");
  double min = (double)arg_int(b, a, "quant_min");
  double max = (double)arg_int(b, a, "quant_max");
  Extremes e = t_block_extremes(b, split_blocks(b, x, (Shape){0}));
  Dtype real = e.least.dtype;
  Loops loops = begin_maps(b, e.least.shape, INTS(real, real), TENSORS(e.least, e.greatest));
  MlirValue low = s_min(b, loops.in[0], s_like(b, loops.in[0], 0));
  MlirValue high = s_clamp(b, loops.in[1], 0, INFINITY);
  MlirValue scale = a->variant == SYMMETRIC
                        ? s_step(b, s_max(b, s_neg(b, low), high), (max - min) / 2, x.dtype)
                        : s_step(b, s_rounded(b, s_sub(b, high, low), x.dtype), max - min, x.dtype);
  scale = s_clamp(b, scale, arg_float(b, a, "eps"), INFINITY);
  MlirValue zero =
      a->variant == SYMMETRIC
          ? s_like(b, scale, arg_dtype(b, a, "dtype", DTYPE_I8) == DTYPE_U8 ? 128 : 0)
          : s_clamp(b, s_from(b, min, s_math(b, "roundeven", s_div(b, low, scale))), min, max);
  Tensors chosen = end_loops(b, &loops, VALUES(scale, zero));
  give_parameters(b, a, chosen.at[0], chosen.at[1], SHAPE(fixed(1)));
}

static Blocked arg_tokens(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "input", 1, MAX_RANK);
  return (Blocked){x, one_dim(x.shape.rank - 1)};
}

static void choose_for_tokens(Builder *b, Args *a) {
  Blocked x = arg_tokens(b, a);
  if (arg_dtype(b, a, "dtype", DTYPE_I8) != DTYPE_I8)
    fail(b, "the codes must be int8");
  Dtype dtype = x.tensor.dtype == DTYPE_F16 ? DTYPE_F32 : x.tensor.dtype;
  Tensor magnitude = t_block_magnitude(b, x);
  Loops loops = begin_map(b, magnitude.shape, dtype, TENSORS(magnitude));
  MlirValue span = s_rounded(b, s_clamp(b, loops.in[0], 1e-5, INFINITY), dtype);
  MlirValue scale = s_convert(b, s_step(b, span, INT8_MAX, dtype), magnitude.dtype, dtype);
  Shape shape = shape_with_ones(x.tensor.shape, x.within);
  give(b, a, t_reshape(b, end_map(b, &loops, scale), shape));
  give(b, a, t_full(b, shape, dtype, 0));
}

static void choose_shifted_for_tokens(Builder *b, Args *a) {
  Blocked x = arg_tokens(b, a);
  Dtype dtype = x.tensor.dtype;
  Extremes e = t_block_extremes(b, x);
  Dtype real = e.least.dtype;
  Loops loops = begin_maps(b, e.least.shape, INTS(real, real), TENSORS(e.least, e.greatest));
  MlirValue low = s_min(b, loops.in[0], s_like(b, loops.in[0], 0));
  MlirValue high = s_clamp(b, loops.in[1], 0, INFINITY);
  MlirValue scale = s_step(b, s_rounded(b, s_sub(b, high, low), dtype), UINT8_MAX, dtype);
  scale = s_rounded(b, s_clamp(b, scale, FLT_EPSILON, INFINITY), dtype);
  low = s_rounded(b, s_div(b, low, scale), dtype);
  high = s_rounded(b, s_div(b, high, scale), dtype);
  Tensors chosen = end_loops(b, &loops, VALUES(scale, s_int8_zero_point(b, low, high, dtype)));
  give_parameters(b, a, chosen.at[0], chosen.at[1], shape_with_ones(x.tensor.shape, x.within));
}

static const Lowering rows[] = {
    {"quantized_decomposed.quantize_per_tensor "
     "quantized_decomposed.quantize_per_tensor.tensor "
     "quantized_decomposed.quantize_per_tensor.tensor2",
     .lower = quantize, .variant = PER_TENSOR},
    {"quantized_decomposed.quantize_per_channel", .lower = quantize, .variant = PER_CHANNEL},
    {"quantized_decomposed.quantize_per_token", .lower = quantize, .variant = PER_TOKEN},
    {"quantized_decomposed.quantize_per_channel_group", .lower = quantize, .variant = PER_GROUP},
    {"quantized_decomposed.dequantize_per_tensor "
     "quantized_decomposed.dequantize_per_tensor.tensor "
     "quantized_decomposed.dequantize_per_tensor.tensor2",
     .lower = dequantize, .variant = PER_TENSOR},
    {"quantized_decomposed.dequantize_per_channel", .lower = dequantize, .variant = PER_CHANNEL},
    {"quantized_decomposed.dequantize_per_token", .lower = dequantize, .variant = PER_TOKEN},
    {"quantized_decomposed.dequantize_per_channel_group", .lower = dequantize,
     .variant = PER_GROUP},
    {"quantized_decomposed.fake_quant_per_channel", .lower = fake_quant_per_channel,
     .variant = PER_CHANNEL},
    {"quantized_decomposed.convert_element_type.no_fuse", .lower = convert},
    {"quantized_decomposed.choose_qparams.tensor", .general = choose_for_tensor,
     .variant = ASYMMETRIC},
    {"quantized_decomposed.choose_qparams_symmetric.tensor", .general = choose_for_tensor,
     .variant = SYMMETRIC},
    {"quantized_decomposed.choose_qparams_per_token", .general = choose_for_tokens},
    {"quantized_decomposed.choose_qparams_per_token_asymmetric "
     "quantized_decomposed._choose_qparams_per_token_asymmetric_impl",
     .general = choose_shifted_for_tokens},
};

const Family quantized_decomposed_family = {"PT2E quantisation", .stages = TO_LINALG, ROWS(rows),
                                            .takes_limited_dtypes = true};
