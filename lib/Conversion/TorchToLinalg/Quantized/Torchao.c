// torchao's affine quantisation in blocks. Each step is rounded as it is in eager mode.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

#include <float.h>
#include <math.h>

// The ScalarTypes of `torch.uint1` to `torch.uint7`, and of `torch.int1` to `torch.int7`.
enum { UINT1 = 30, INT1 = 37, SUB_BYTE_END = 44 };

// The dtype that holds the codes, and their block and range.
static Dtype arg_codes(Builder *b, const Args *a, const char *name, Quantization *q) {
  int64_t code = arg_int(b, a, name);
  bool is_sub_byte = code >= UINT1 && code < SUB_BYTE_END;
  Dtype dtype = code < INT1 ? DTYPE_U8 : DTYPE_I8;
  if (!is_sub_byte)
    dtype = arg_dtype(b, a, name, DTYPE_UNKNOWN);
  require_dtype(b, dtype, INTEGERS);
  int bits = is_sub_byte ? (int)(code - UINT1) % (INT1 - UINT1) + 1 : dtype_info(dtype)->bits;
  if (bits > 32)
    fail(b, "codes cannot be %s", dtype_name(dtype));
  int64_t least = dtype_info(dtype)->is_unsigned ? 0 : -(INT64_C(1) << (bits - 1));
  q->min = arg_int_or(b, a, "quant_min", least);
  q->max = arg_int_or(b, a, "quant_max", least + (INT64_C(1) << bits) - 1);
  q->block = arg_shape(b, a, "block_size");
  return dtype;
}

static Tensor arg_input(Builder *b, const Args *a, Shape block) {
  return arg_ranked(b, a, "input", block.rank, block.rank);
}

// torchao views a parameter with all the input's dims, so it never promotes as a scalar does.
static Tensor arg_parameter(Builder *b, const Args *a, const char *name, int rank) {
  Tensor x = arg_optional(b, a, name);
  return is_given(x) && rank ? t_at_least_1d(b, x) : x;
}

static Tensor quantize_affine(Builder *b, const Args *a) {
  Quantization q = {0};
  Dtype dtype = arg_codes(b, a, "output_dtype", &q);
  Tensor x = arg_input(b, a, q.block);
  q.scale = arg_parameter(b, a, "scale", x.shape.rank);
  q.zero_point = arg_parameter(b, a, "zero_point", x.shape.rank);
  return t_quantize(b, x, q, ROUND_THEN_SHIFT, dtype);
}

static Tensor dequantize_affine(Builder *b, const Args *a) {
  Quantization q = {0};
  arg_codes(b, a, "input_dtype", &q);
  q.scale = arg_tensor(b, a, "scale");
  q.zero_point = arg_optional(b, a, "zero_point");
  Dtype dtype = arg_dtype(b, a, "output_dtype", DTYPE_F32);
  return t_dequantize(b, arg_input(b, a, q.block), q, dtype);
}

//===- Choosing parameters ------------------------------------------------------------------===//

typedef enum { SYMMETRIC, SYMMETRIC_NO_CLIPPING, ASYMMETRIC } Mapping;

typedef struct {
  Mapping mapping;
  double min, max; // of the codes
  double least_scale;
  Dtype dtype; // of the input, to which each step is rounded
} Choice;

static MlirValue at_least(Builder *b, MlirValue scale, Choice c) {
  return s_rounded(b, s_clamp(b, scale, c.least_scale, INFINITY), c.dtype);
}

static Tensor symmetric_scale(Builder *b, Blocked x, Choice c, Dtype dtype) {
  Tensor magnitude = t_block_magnitude(b, x);
  Loops loops = begin_map(b, magnitude.shape, dtype, TENSORS(magnitude));
  MlirValue scale = at_least(b, s_step(b, loops.in[0], (c.max - c.min) / 2, c.dtype), c);
  return end_map(b, &loops, s_convert(b, scale, magnitude.dtype, dtype));
}

// The scale and the zero point that cover both 0 and the extremes of a block.
static Tensors covering(Builder *b, Blocked x, Choice c, Dtype scale_dtype, Dtype zero_dtype) {
  Extremes e = t_block_extremes(b, x);
  Loops loops =
      begin_maps(b, e.least.shape, INTS(scale_dtype, zero_dtype), TENSORS(e.least, e.greatest));
  MlirValue zero = s_like(b, loops.in[0], 0);
  MlirValue low = s_min(b, loops.in[0], zero);
  MlirValue high = s_max(b, loops.in[1], zero);
  MlirValue scale = {0};
  if (c.mapping == ASYMMETRIC) {
    scale = s_step(b, s_rounded(b, s_sub(b, high, low), c.dtype), c.max - c.min, c.dtype);
  } else {
    MlirValue below = s_step(b, low, c.min, c.dtype);
    MlirValue above = s_step(b, high, c.max, c.dtype);
    scale = s_select(b, s_compare(b, GT, below, above), below, above);
  }
  scale = at_least(b, scale, c);
  MlirValue steps = s_math(b, "roundeven", s_rounded(b, s_div(b, low, scale), c.dtype));
  zero = s_rounded(b, s_from(b, c.min, steps), c.dtype);
  zero = s_rounded(b, s_clamp(b, zero, c.min, c.max), c.dtype);
  zero = s_convert(b, zero, e.least.dtype, zero_dtype);
  return end_loops(b, &loops, VALUES(s_convert(b, scale, e.least.dtype, scale_dtype), zero));
}

static double smallest_normal(Dtype dtype) {
  return dtype == DTYPE_F16 ? 0x1p-14 : dtype == DTYPE_F64 ? DBL_MIN : FLT_MIN;
}

static void choose_qparams_affine(Builder *b, Args *a) {
  Quantization q = {0};
  arg_codes(b, a, "target_dtype", &q);
  Tensor x = arg_input(b, a, q.block);
  Choice c = {arg_choice(b, a, "mapping_type", "SYMMETRIC|SYMMETRIC_NO_CLIPPING_ERR|ASYMMETRIC"),
              (double)q.min, (double)q.max, arg_float_or(b, a, "eps", smallest_normal(x.dtype)),
              x.dtype};
  Dtype scale_dtype = arg_dtype(b, a, "scale_dtype", x.dtype);
  Dtype zero_dtype =
      arg_dtype(b, a, "zero_point_dtype", c.mapping == ASYMMETRIC ? DTYPE_I32 : x.dtype);
  Blocked blocked = split_blocks(b, x, q.block);
  if (!blocked.within) // To `amax`, no dims mean all.
    blocked.within = all_dims(x.shape.rank);

  Tensors chosen = c.mapping == SYMMETRIC ? TENSORS(symmetric_scale(b, blocked, c, scale_dtype))
                                          : covering(b, blocked, c, scale_dtype, zero_dtype);
  Shape shape = arg_flag(b, a, "keepdim") ? block_counts(b, x.shape, q.block) : chosen.at[0].shape;
  give(b, a, t_reshape(b, chosen.at[0], shape));
  give(b, a,
       c.mapping == ASYMMETRIC ? t_reshape(b, chosen.at[1], shape)
                               : t_full(b, shape, zero_dtype, trunc((c.max + c.min + 1) / 2)));
}

static const Lowering rows[] = {
    {"torchao.choose_qparams_affine", .general = choose_qparams_affine},
    {"torchao.quantize_affine", .lower = quantize_affine},
    {"torchao.dequantize_affine", .lower = dequantize_affine},
};

const Family torchao_family = {"torchao", .stages = TO_LINALG, ROWS(rows),
                               .takes_limited_dtypes = true};
