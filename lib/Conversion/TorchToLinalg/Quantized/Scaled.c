// 8-bit floats with scales: ATen's matmuls of them, and torchao's casts.
#include "Conversion/Builders/Float8.h"
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

static Tensor arg_float8(Builder *b, const Args *a, const char *name, int least_rank,
                         int most_rank) {
  Tensor x = arg_ranked(b, a, name, least_rank, most_rank);
  if (!is_float8(x.dtype))
    fail(b, "`%s` must be an 8-bit float tensor, not %s", name, dtype_name(x.dtype));
  return x;
}

static bool has_one_element(Builder *b, Tensor x) { return size_is(shape_count(b, x.shape), 1); }

//===- Matmuls ------------------------------------------------------------------------------===//

enum { ONE_SCALE, LISTS_OF_SCALES };
enum { TENSOR_WISE, ROW_WISE }; // the first two of PyTorch's ScalingType

// `side` is 'a' or 'b'. The scale is one for all, or has the shape `lines`.
static Tensor arg_scale(Builder *b, const Args *a, char side, Shape lines) {
  const char *name = format(b, "scale_%c", side);
  Tensor scale;
  if (a->variant == LISTS_OF_SCALES) {
    Tensors scales = arg_tensors(b, a, name);
    Ints recipes = arg_ints(b, a, format(b, "recipe_%c", side));
    if (scales.count != 1 || recipes.count != 1 ||
        (recipes.at[0] != TENSOR_WISE && recipes.at[0] != ROW_WISE))
      fail(b, "only TensorWise and RowWise scaling are supported");
    scale = scales.at[0];
  } else {
    scale = arg_tensor(b, a, name);
  }
  if (scale.dtype != DTYPE_F32)
    fail(b, "`%s` must be float32, not %s", name, dtype_name(scale.dtype));
  if (has_one_element(b, scale))
    return t_reshape(b, scale, (Shape){0});
  require_same_shape(b, scale.shape, lines,
                     format(b, "`%s` must have one element, or one for each %s", name,
                            side == 'a' ? "row" : "column"));
  return scale;
}

// The scales apply to the sums, so the inner loop only decodes. A CPU ignores `scale_result`.
static Tensor scaled_mm(Builder *b, const Args *a) {
  Tensor lhs = arg_float8(b, a, "self", 2, 2);
  Tensor rhs = arg_float8(b, a, "mat2", 2, 2);
  Ints summed = arg_ints(b, a, "contraction_dim");
  if (summed.count &&
      (summed.count != 2 || wrap_dim(b, summed.at[0], 2) != 1 || wrap_dim(b, summed.at[1], 2) != 0))
    fail(b, "`contraction_dim` must be that of a plain matmul");
  Tensor wide = t_widen(b, lhs);
  Tensor y = t_matmul(b, wide, t_widen(b, rhs));
  y = t_mul(b, y, arg_scale(b, a, 'a', SHAPE(y.shape.at[0], fixed(1))));
  y = t_mul(b, y, arg_scale(b, a, 'b', SHAPE(fixed(1), y.shape.at[1])));
  Tensor bias = arg_optional(b, a, "bias");
  if (is_given(bias))
    y = t_add(b, y, t_reshape(b, t_cast(b, bias, DTYPE_F32), SHAPE(y.shape.at[1])));
  Dtype dtype = arg_dtype(b, a, "out_dtype", lhs.dtype);
  require_dtype(b, dtype, FLOATS);
  return t_narrow(b, y, dtype);
}

//===- torchao ------------------------------------------------------------------------------===//

// The blocks are as large as leaves one for each scale.
static Shape block_of_scale(Builder *b, Tensor x, Tensor scale) {
  if (has_one_element(b, scale))
    return (Shape){0};
  require_rank(b, scale, "`scale`", 1, x.shape.rank);
  Shape block = {x.shape.rank};
  for (int d = 0, skipped = x.shape.rank - scale.shape.rank; d < scale.shape.rank; d++) {
    Size size = x.shape.at[skipped + d];
    Size count = scale.shape.at[d];
    if (size_is(count, 1))
      continue;
    bool has_blocks = is_fixed(size) && is_fixed(count) && count.constant > 0;
    block.at[skipped + d] = has_blocks ? size_div(b, size, count) : fixed(1);
    require(b, size_mul(b, count, block.at[skipped + d]), EQ, size,
            "the sizes of `scale` must divide those of the tensor");
  }
  return block;
}

static Tensor quantize(Builder *b, const Args *a) {
  Tensor x = t_cast(b, arg_tensor(b, a, "tensor"), DTYPE_F32);
  Tensor scale = arg_tensor(b, a, "scale");
  Dtype dtype = arg_dtype(b, a, "float8_dtype", DTYPE_F8E4M3FN);
  if (!is_float8(dtype))
    fail(b, "`float8_dtype` must be an 8-bit float, not %s", dtype_name(dtype));
  Blocked blocked = split_blocks(b, x, block_of_scale(b, x, scale));
  scale = t_cast(b, scale, result_dtype(b, TENSORS(x, scale)));
  Tensor y = t_div(b, blocked.tensor, per_block(b, blocked, scale));
  Tensor least = t_float(b, -float8_max(dtype));
  y = t_apply(b, "aten.clamp", TENSORS(y, least, t_float(b, float8_max(dtype))));
  return t_reshape(b, t_cast(b, y, dtype), x.shape);
}

static Tensor dequantize(Builder *b, const Args *a) {
  Tensor codes = arg_float8(b, a, "tensor", 0, MAX_RANK);
  Quantization q = {arg_tensor(b, a, "scale")};
  q.block = block_of_scale(b, codes, q.scale);
  Dtype dtype = arg_dtype(b, a, "output_dtype", DTYPE_F32);
  return t_cast(b, t_dequantize(b, codes, q, dtype == DTYPE_F64 ? DTYPE_F32 : dtype), dtype);
}

static const Lowering rows[] = {
    {"aten._scaled_mm", .lower = scaled_mm, .variant = ONE_SCALE},
    {"aten._scaled_mm_v2", .lower = scaled_mm, .variant = LISTS_OF_SCALES},
    {"torchao.quantize_affine_float8_non_decomposed", .lower = quantize},
    {"torchao.dequantize_affine_float8_non_decomposed", .lower = dequantize},
};

const Family scaled_family = {"scaled 8-bit floats", .stages = TO_LINALG, ROWS(rows),
                              .takes_limited_dtypes = true};
