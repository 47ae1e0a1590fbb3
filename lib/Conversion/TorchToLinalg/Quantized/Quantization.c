// Builds the linalg.generic ops that quantise and dequantise.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"
#include "Dialect/Tallow/Attributes.h"

#include <inttypes.h>
#include <math.h>

//===- Blocks -------------------------------------------------------------------------------===//

Shape channel_block(Shape shape, int dim) {
  Shape block = {shape.rank};
  block.at[dim] = fixed(1);
  return block;
}

Shape group_block(Shape shape, Size group) {
  Shape block = shape_of_ones(shape);
  block.at[block.rank - 1] = group;
  return block;
}

// The size of a block along a dim, or 0 if one block spans it.
static int64_t block_size(Builder *b, Shape shape, Shape block, int dim) {
  if (!block.rank)
    return 0;
  if (block.rank != shape.rank)
    fail(b, "a block must have the tensor's %d dims, not %d", shape.rank, block.rank);
  Size size = block.at[dim];
  if (is_fixed(size))
    return size.constant > 1 && same_size(size, shape.at[dim]) ? 0 : size.constant;
  require(b, size, EQ, shape.at[dim], "a block of dynamic size must span its dim");
  return 0;
}

Shape block_counts(Builder *b, Shape shape, Shape block) {
  Shape counts = shape;
  for (int d = 0; d < shape.rank; d++) {
    int64_t size = block_size(b, shape, block, d);
    counts.at[d] = size ? size_ceil_div(b, shape.at[d], fixed(size)) : fixed(1);
  }
  return counts;
}

Blocked split_blocks(Builder *b, Tensor x, Shape block) {
  Shape shape = {0};
  Dims within = 0;
  for (int d = 0; d < x.shape.rank; d++) {
    int64_t size = block_size(b, x.shape, block, d);
    if (size > 1) {
      require(b, size_mod(b, x.shape.at[d], fixed(size)), EQ, fixed(0),
              format(b, "dim %d must be a multiple of the block size %" PRId64, d, size));
      shape_push(b, &shape, size_div(b, x.shape.at[d], fixed(size)));
    }
    if (size != 1)
      within |= one_dim(shape.rank);
    shape_push(b, &shape, size > 1 ? fixed(size) : x.shape.at[d]);
  }
  return (Blocked){t_reshape(b, x, shape), within};
}

static Tensor reshape_parameter(Builder *b, Tensor parameter, Shape counts) {
  require_dtype(b, parameter.dtype, REALS);
  if (parameter.is_number)
    return parameter;
  require(b, shape_count(b, parameter.shape), EQ, shape_count(b, counts),
          "a scale or a zero point must have an element for each block");
  return t_reshape(b, parameter, counts);
}

Tensor per_block(Builder *b, Blocked x, Tensor parameter) {
  return reshape_parameter(b, parameter, shape_with_ones(x.tensor.shape, x.within));
}

// The map drops each dim that has one block.
static Access block_access(Builder *b, Tensor parameter, Shape shape, Shape block) {
  Shape counts = block_counts(b, shape, block);
  Access access = {0};
  Shape kept = {0};
  for (int d = 0; d < shape.rank; d++) {
    if (size_is(counts.at[d], 1))
      continue;
    access.at[kept.rank] =
        mlirAffineFloorDivExprGet(mlirAffineDimExprGet(b->context, d),
                                  mlirAffineConstantExprGet(b->context, block.at[d].constant));
    shape_push(b, &kept, counts.at[d]);
  }
  access.tensor = reshape_parameter(b, parameter, kept);
  return access;
}

// A symmetric mapping fills its zero points with one number. This gives that number.
static Tensor uniform_as_number(Tensor x) {
  MlirOperation source = is_given(x) ? definer(x.value) : (MlirOperation){0};
  while (op_is(source, "tensor.expand_shape") || op_is(source, "tensor.collapse_shape"))
    source = definer(operand(source, 0));
  return op_is(source, "linalg.fill") ? t_number(operand(source, 0), x.dtype) : x;
}

bool has_zero_point(Quantization q) {
  return is_given(q.zero_point) && !number_is(uniform_as_number(q.zero_point), 0);
}

static void require_range(Builder *b, Quantization q, Dtype dtype) {
  if (q.min > q.max)
    fail(b, "`quant_min` must not exceed `quant_max`");
  const DtypeInfo *info = dtype_info(dtype);
  if (info->category != CATEGORY_INT || info->bits == 64)
    return;
  int64_t end = INT64_C(1) << (info->bits - !info->is_unsigned);
  if (q.min < (info->is_unsigned ? 0 : -end) || q.max >= end)
    fail(b, "%s cannot hold codes from %" PRId64 " to %" PRId64, info->name, q.min, q.max);
}

//===- Dequantising -------------------------------------------------------------------------===//

static bool is_small_integer(Dtype dtype) {
  return dtype_in(dtype, INTEGERS) && dtype_info(dtype)->bits <= 16;
}

static MlirValue subtract(Builder *b, MlirValue x, Dtype x_dtype, MlirValue y, Dtype y_dtype,
                          Dtype real) {
  Dtype dtype = is_small_integer(x_dtype) && dtype_in(y_dtype, INTEGERS) ? DTYPE_I32 : real;
  x = s_convert(b, x, x_dtype, dtype);
  return s_convert(b, s_sub(b, x, s_convert(b, y, y_dtype, dtype)), dtype, real);
}

// The decode runs in a kernel's inner loop, which should meet no 64-bit number.
static Tensor narrowed(Builder *b, Tensor parameter, Dtype codes, Dtype real) {
  Dtype dtype = parameter.dtype;
  if (dtype == DTYPE_F64)
    dtype = real;
  else if (dtype == DTYPE_I64 && is_small_integer(codes))
    dtype = DTYPE_I32;
  if (parameter.is_number)
    return t_number(t_item(b, parameter, dtype), dtype);
  return t_cast(b, parameter, dtype);
}

Tensor t_dequantize(Builder *b, Tensor codes, Quantization q, Dtype dtype) {
  require_dtype(b, codes.dtype, INTEGERS | FLOATS);
  require_dtype(b, dtype, FLOATS);
  require_range(b, q, codes.dtype);
  Dtype real = compute_dtype(dtype);
  bool shifts = has_zero_point(q);
  q.scale = narrowed(b, q.scale, codes.dtype, real);
  if (shifts)
    q.zero_point = narrowed(b, uniform_as_number(q.zero_point), codes.dtype, real);
  Accesses inputs = {0};
  PUSH(b, inputs, access_broadcast(b, codes, codes.shape));
  PUSH(b, inputs, block_access(b, q.scale, codes.shape, q.block));
  if (shifts)
    PUSH(b, inputs, block_access(b, q.zero_point, codes.shape, q.block));
  if (is_given(q.offset))
    PUSH(b, inputs, block_access(b, q.offset, codes.shape, q.block));
  Access output = access_broadcast(b, t_empty(b, codes.shape, dtype), codes.shape);

  Loops loops = begin_loops(b, codes.shape, inputs, ACCESSES(output));
  MlirValue y = loops.in[0];
  if (shifts)
    y = subtract(b, y, codes.dtype, loops.in[2], q.zero_point.dtype, real);
  else if (is_small_integer(codes.dtype))
    y = s_convert(b, s_convert(b, y, codes.dtype, DTYPE_I32), DTYPE_I32, real);
  else
    y = s_convert(b, y, codes.dtype, real);
  y = s_mul(b, y, s_convert(b, loops.in[1], q.scale.dtype, real));
  if (is_given(q.offset))
    y = s_add(b, y, s_convert(b, loops.in[inputs.count - 1], q.offset.dtype, real));
  if (codes.dtype == DTYPE_I8 || codes.dtype == DTYPE_U8)
    set_attr(loops.op, ATTR_RANGE, dense_i64_attr(b, INTS(q.min, q.max)));
  if (q.is_paired && codes.dtype == DTYPE_I8)
    set_attr(loops.op, ATTR_PAIRED_DIM, int_attr(b, 64, q.paired_dim));
  return end_map(b, &loops, s_narrow(b, y, dtype));
}

Tensor t_quantized_linear(Builder *b, Tensor x, Tensor codes, Quantization q) {
  require_dtype(b, x.dtype, FLOATS);
  Tensor wide = t_widen(b, x);
  return t_matmul(b, wide, t_transpose_matrices(b, t_dequantize(b, codes, q, wide.dtype)));
}

//===- Quantising ---------------------------------------------------------------------------===//

static MlirValue as_stored(Builder *b, MlirValue x, Dtype from, Dtype dtype) {
  return s_convert(b, s_convert(b, x, from, dtype), dtype, compute_dtype(dtype));
}

static Tensor reciprocal(Builder *b, Tensor scale) {
  Dtype real = compute_dtype(scale.dtype);
  double number = 0;
  if (scale.is_number && constant_float(scale.value, &number))
    return t_number(s_like(b, scale.value, 1 / number), scale.dtype);
  if (scale.is_number)
    return t_number(s_over(b, 1, scale.value), scale.dtype);
  Loops loops = begin_map(b, scale.shape, scale.dtype, TENSORS(scale));
  MlirValue inverse = s_over(b, 1, s_convert(b, loops.in[0], scale.dtype, real));
  return end_map(b, &loops, s_convert(b, inverse, real, scale.dtype));
}

// Selects, which are one instruction each where a maximum that keeps NaNs is three.
static MlirValue clamp_to_code(Builder *b, MlirValue x, Dtype from, Quantization q, Dtype dtype) {
  Dtype real = compute_dtype(from);
  MlirValue min = as_stored(b, s_like(b, x, (double)q.min), real, from);
  MlirValue max = as_stored(b, s_like(b, x, (double)q.max), real, from);
  x = s_select(b, s_compare(b, LT, x, min), min, x);
  x = s_select(b, s_compare(b, GT, x, max), max, x);
  if (!is_small_integer(dtype))
    return s_convert(b, x, real, dtype);
  MlirValue code = s_cast(b, "arith.fptosi", s_unless(b, s_is_nan(b, x), 0, x), int_type(b, 32));
  return s_convert(b, code, DTYPE_I32, dtype);
}

Tensor t_quantize(Builder *b, Tensor x, Quantization q, RoundingOrder order, Dtype dtype) {
  require_dtype(b, x.dtype, FLOATS);
  require_dtype(b, q.scale.dtype, FLOATS);
  require_dtype(b, dtype, INTEGERS | FLOATS);
  require_range(b, q, dtype);
  Blocked blocked = split_blocks(b, x, q.block);
  Tensors inputs = {0};
  PUSH(b, inputs, blocked.tensor);
  PUSH(b, inputs, per_block(b, blocked, reciprocal(b, q.scale)));
  if (has_zero_point(q))
    PUSH(b, inputs, per_block(b, blocked, q.zero_point));
  Dtype scaled = result_dtype(b, TENSORS(x, q.scale));
  Dtype shifted = result_dtype(b, TENSORS(x, q.scale, q.zero_point));

  Loops loops = begin_map(b, blocked.tensor.shape, dtype, inputs);
  Dtype real = compute_dtype(scaled);
  MlirValue y = s_convert(b, loops.in[0], x.dtype, real);
  y = as_stored(b, s_mul(b, y, s_convert(b, loops.in[1], q.scale.dtype, real)), real, scaled);
  if (order == ROUND_THEN_SHIFT)
    y = s_math(b, "roundeven", y);
  y = s_convert(b, y, real, compute_dtype(shifted));
  if (has_zero_point(q)) {
    y = s_add(b, y, as_stored(b, loops.in[2], q.zero_point.dtype, shifted));
    y = as_stored(b, y, compute_dtype(shifted), shifted);
  }
  if (order == SHIFT_THEN_ROUND)
    y = s_math(b, "roundeven", y);
  return t_reshape(b, end_map(b, &loops, clamp_to_code(b, y, shifted, q, dtype)), x.shape);
}

//===- Choosing parameters ------------------------------------------------------------------===//

// No fusion skips this cast, so the statistics are those of the rounded values.
static Tensor widened(Builder *b, Blocked x) {
  require_dtype(b, x.tensor.dtype, FLOATS);
  require_elements(b, x.tensor, x.within);
  return t_cast(b, x.tensor, compute_dtype(x.tensor.dtype));
}

Extremes t_block_extremes(Builder *b, Blocked x) {
  Tensor wide = widened(b, x);
  Tensor least = t_amin(b, wide, x.within, DROPDIM);
  return (Extremes){least, t_amax(b, wide, x.within, DROPDIM)};
}

Tensor t_block_magnitude(Builder *b, Blocked x) {
  return t_amax(b, t_apply(b, "aten.abs", TENSORS(widened(b, x))), x.within, DROPDIM);
}

MlirValue s_rounded(Builder *b, MlirValue x, Dtype dtype) {
  return as_stored(b, x, compute_dtype(dtype), dtype);
}

MlirValue s_step(Builder *b, MlirValue span, double steps, Dtype dtype) {
  return s_rounded(b, s_div(b, span, s_like(b, span, steps)), dtype);
}

MlirValue s_clamp(Builder *b, MlirValue x, double least, double greatest) {
  x = s_max(b, x, s_like(b, x, least));
  return isinf(greatest) ? x : s_min(b, x, s_like(b, x, greatest));
}

MlirValue s_int8_zero_point(Builder *b, MlirValue low, MlirValue high, Dtype dtype) {
  MlirValue below = s_rounded(b, s_plus(b, low, INT8_MIN), dtype);
  MlirValue above = s_rounded(b, s_plus(b, high, INT8_MAX), dtype);
  MlirValue starts_low = s_is(b, s_add(b, below, above), GT, 0);
  MlirValue from_low = s_from(b, INT8_MIN, low);
  MlirValue zero = s_select(b, starts_low, from_low, s_from(b, INT8_MAX, high));
  return s_math(b, "roundeven", s_clamp(b, s_rounded(b, zero, dtype), INT8_MIN, INT8_MAX));
}
