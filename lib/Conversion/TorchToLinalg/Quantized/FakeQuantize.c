// ATen's `fake_quantize` ops. Each makes real codes and decodes them, so that a weight stays small.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

enum { GIVES_MASK = 1, IS_LEARNABLE = 2 };

// The least and the greatest code, which may be known only at run time.
typedef struct {
  Size min, max;
} CodeRange;

static MlirValue s_code(Builder *b, Size code, Dtype real) {
  return s_convert(b, s_size(b, code, DTYPE_I64), DTYPE_I64, real);
}

static Tensor cast_parameter(Builder *b, Tensor x, Dtype dtype) {
  return x.is_number ? t_number(t_item(b, x, dtype), dtype) : t_cast(b, x, dtype);
}

// A zero point that is being learnt is a float, which stands for the nearest code.
static Tensor nearest_code(Builder *b, Quantization q, CodeRange range) {
  Loops loops = begin_map(b, q.zero_point.shape, DTYPE_I32, TENSORS(q.zero_point));
  MlirValue x = s_math(b, "roundeven", s_convert(b, loops.in[0], q.zero_point.dtype, DTYPE_F32));
  x = s_max(b, x, s_code(b, range.min, DTYPE_F32));
  x = s_min(b, x, s_code(b, range.max, DTYPE_F32));
  return end_map(b, &loops, s_convert(b, x, DTYPE_F32, DTYPE_I32));
}

// Eager mode checks a number, and the integers of channels.
static void require_zero_point_in_range(Builder *b, Quantization q, CodeRange range) {
  static const char message[] = "`zero_point` must lie between `quant_min` and `quant_max`";
  if (q.zero_point.is_number) {
    Size zero_point = size_of(b, q.zero_point.value);
    require(b, zero_point, GE, range.min, message);
    require(b, zero_point, LE, range.max, message);
  } else if (q.block.rank && dtype_in(q.zero_point.dtype, INTEGERS)) {
    Tensor zero_points = t_cast(b, q.zero_point, DTYPE_I64);
    require_all(b, t_sub(b, zero_points, t_int(b, range.min)), GE, 0, message);
    require_all(b, t_sub(b, zero_points, t_int(b, range.max)), LE, 0, message);
  }
}

static Quantization arg_parameters(Builder *b, const Args *a, Shape shape, CodeRange range) {
  require(b, range.min, LE, range.max, "`quant_min` must not exceed `quant_max`");
  Quantization q = {.min = is_fixed(range.min) ? range.min.constant : INT64_MIN,
                    .max = is_fixed(range.max) ? range.max.constant : INT64_MAX};
  q.scale = cast_parameter(b, arg_operand(b, a, "scale"), DTYPE_F32);
  q.zero_point = arg_operand(b, a, "zero_point");
  if (has_arg(b, a, "axis")) {
    require_rank(b, q.scale, "`scale`", 1, 1);
    q.block = channel_block(shape, arg_dim(b, a, "axis", shape.rank));
  }
  if (a->variant & IS_LEARNABLE)
    q.zero_point = nearest_code(b, q, range);
  else if (!q.block.rank)
    q.zero_point = cast_parameter(b, q.zero_point, DTYPE_I32);
  if (!(a->variant & IS_LEARNABLE))
    require_zero_point_in_range(b, q, range);
  return q;
}

static Dtype code_dtype(Quantization q) {
  if (q.min >= INT8_MIN && q.max <= INT8_MAX)
    return DTYPE_I8;
  return q.min >= 0 && q.max <= UINT8_MAX ? DTYPE_U8 : DTYPE_I64;
}

// The codes, and where they needed no clamping. A NaN gets the least code.
static Tensors codes_and_mask(Builder *b, Tensor x, Quantization q, CodeRange range) {
  Blocked blocked = split_blocks(b, x, q.block);
  Tensor scale = per_block(b, blocked, q.scale);
  Tensor zero_point = per_block(b, blocked, q.zero_point);
  Dtype real = compute_dtype(x.dtype);
  Loops loops = begin_maps(b, x.shape, INTS(code_dtype(q), DTYPE_BOOL),
                           TENSORS(blocked.tensor, scale, zero_point));
  MlirValue inverse = s_convert(b, s_over(b, 1, loops.in[1]), DTYPE_F32, real);
  MlirValue y = s_mul(b, s_convert(b, loops.in[0], x.dtype, real), inverse);
  MlirValue shift = s_convert(b, loops.in[2], zero_point.dtype, real);
  y = dtype_in(zero_point.dtype, FLOATS) ? s_math(b, "roundeven", s_add(b, y, shift))
                                         : s_add(b, s_math(b, "roundeven", y), shift);
  MlirValue least = s_code(b, range.min, real);
  MlirValue greatest = s_code(b, range.max, real);
  MlirValue is_above = s_compare(b, GE, y, least);
  if (q.block.rank) // These ops go through int64, whose overflow gives the lowest on x86.
    is_above = s_and(b, is_above, s_is(b, y, LT, 0x1p63));
  MlirValue is_below = s_compare(b, LE, y, greatest);
  y = s_select(b, is_below, y, greatest);
  y = s_select(b, is_above, y, least);
  MlirValue code = s_convert(b, y, real, code_dtype(q));
  return end_loops(b, &loops, VALUES(code, s_and(b, is_above, is_below)));
}

static void fake_quantize(Builder *b, Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  require_dtype(b, x.dtype, FLOATS);
  CodeRange range = {arg_size(b, a, "quant_min"), arg_size(b, a, "quant_max")};
  Quantization q = arg_parameters(b, a, x.shape, range);
  Tensors made = codes_and_mask(b, x, q, range);
  Tensor y = t_dequantize(b, made.at[0], q, x.dtype);
  Tensor mask = made.at[1];
  if (has_arg(b, a, "fake_quant_enabled")) {
    Tensor enabled = t_reshape(b, arg_tensor(b, a, "fake_quant_enabled"), (Shape){0});
    enabled = t_cast(b, enabled, DTYPE_BOOL);
    y = t_where(b, enabled, y, x);
    mask = t_where(b, enabled, mask, t_full(b, (Shape){0}, DTYPE_BOOL, 1));
  }
  give(b, a, y);
  if (a->variant & GIVES_MASK)
    give(b, a, mask);
}

static Tensor masked_gradient(Builder *b, const Args *a) {
  Tensor gradient = arg_tensor(b, a, "grad");
  return t_mul(b, gradient, arg_tensor(b, a, "mask"));
}

static const Lowering rows[] = {
    {"aten.fake_quantize_per_tensor_affine aten.fake_quantize_per_tensor_affine.tensor_qparams "
     "aten.fake_quantize_per_channel_affine",
     .general = fake_quantize},
    {"aten.fake_quantize_per_tensor_affine_cachemask "
     "aten.fake_quantize_per_channel_affine_cachemask "
     "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
     .general = fake_quantize, .variant = GIVES_MASK},
    {"aten._fake_quantize_learnable_per_tensor_affine "
     "aten._fake_quantize_learnable_per_channel_affine",
     .general = fake_quantize, .variant = IS_LEARNABLE},
    {"aten.fake_quantize_per_tensor_affine_cachemask_backward "
     "aten.fake_quantize_per_channel_affine_cachemask_backward",
     .lower = masked_gradient},
};

const Family fake_quantize_family = {"fake quantisation", .stages = TO_LINALG, ROWS(rows)};
