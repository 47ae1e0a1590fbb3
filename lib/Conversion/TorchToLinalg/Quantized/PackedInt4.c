// ATen's matmuls of weights that have two codes in each byte. Each unpacks its weight with ordinary
// ops, which the back end hoists before it packs the codes in its own way.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>

enum { MIDDLE_CODE = 8, GREATEST_CODE = 15 };

// Gives the low and the high half of each byte an index along a new dim.
static Tensor split_bytes(Builder *b, Tensor bytes, int dim) {
  Shape shape = shape_insert(b, bytes.shape, dim, fixed(2));
  Loops loops = begin_map(b, shape, DTYPE_U8, TENSORS(t_unsqueeze(b, bytes, dim)));
  MlirValue shift = s_times(b, s_from_index(b, loop_index(b, dim), DTYPE_I32), 4);
  MlirValue byte = s_convert(b, loops.in[0], DTYPE_U8, DTYPE_I32);
  MlirValue code = build_value(b, "arith.shrui", type_of(byte), VALUES(byte, shift));
  code = s_and(b, code, s_like(b, code, GREATEST_CODE));
  return end_map(b, &loops, s_convert(b, code, DTYPE_I32, DTYPE_U8));
}

static Tensor join_bytes(Builder *b, Tensor codes, int dim) {
  Tensor low = t_select(b, codes, dim, fixed(0));
  Tensor high = t_mul(b, t_select(b, codes, dim, fixed(1)), t_int(b, fixed(16)));
  return t_cast(b, t_apply(b, "aten.bitwise_or.Tensor", TENSORS(low, high)), DTYPE_U8);
}

//===- The layout for CPUs ------------------------------------------------------------------===//

// The rows of a weight lie in panels, which are stored column by column. A byte has the codes of
// two rows that are `distance` apart: 1, or half a panel. A last, shorter panel pairs neighbours.
typedef struct {
  int64_t panel, distance;
} Layout;

// PyTorch chooses by the CPU that it runs on. The importer asks it, and other IR may leave it out.
static Layout layout_of(Builder *b, const Args *a) {
  MlirAttribute given = get_attr(a->op, "int4_layout");
  if (mlirAttributeIsNull(given)) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bw") ? (Layout){64, 32}
           : __builtin_cpu_supports("avx2")   ? (Layout){32, 16}
                                              : (Layout){32, 1};
#endif
  }
  Layout layout = {0};
  if (!mlirAttributeIsNull(given) && mlirAttributeIsADenseI64Array(given) &&
      mlirDenseArrayGetNumElements(given) == 2)
    layout = (Layout){mlirDenseI64ArrayGetElement(given, 0), mlirDenseI64ArrayGetElement(given, 1)};
  if (layout.panel < 2 || layout.panel % 2 ||
      (layout.distance != 1 && layout.distance != layout.panel / 2))
    fail(b, "`int4_layout` must be array<i64: an even number of rows, 1 or half of them>");
  return layout;
}

// Takes `rows`, which are whole panels, to or from the layout.
typedef Tensor Rearrangement(Builder *b, Tensor rows, Layout layout);

static Tensor unpack_panels(Builder *b, Tensor rows, Layout layout) {
  Size panels = size_div(b, rows.shape.at[0], fixed(layout.panel));
  Size k = size_times(b, rows.shape.at[1], 2);
  Tensor bytes = t_reshape(b, rows, SHAPE(panels, k, fixed(layout.panel / 2)));
  Tensor codes = split_bytes(b, t_transpose_matrices(b, bytes), layout.distance == 1 ? 2 : 1);
  return t_reshape(b, codes, SHAPE(rows.shape.at[0], k));
}

static Tensor pack_panels(Builder *b, Tensor rows, Layout layout) {
  int dim = layout.distance == 1 ? 2 : 1;
  Size panels = size_div(b, rows.shape.at[0], fixed(layout.panel));
  Shape shape = SHAPE(panels, fixed(layout.panel / 2), rows.shape.at[1]);
  Tensor bytes = join_bytes(b, t_reshape(b, rows, shape_insert(b, shape, dim, fixed(2))), dim);
  Shape packed = SHAPE(rows.shape.at[0], size_div(b, rows.shape.at[1], fixed(2)));
  return t_reshape(b, t_transpose_matrices(b, bytes), packed);
}

static Tensor by_panels(Builder *b, Tensor x, Layout layout, Rearrangement *rearrange) {
  if (!is_fixed(x.shape.at[0]) || !is_fixed(x.shape.at[1]) || x.shape.at[0].constant % 16)
    fail(b, "the weight must have a static shape, and a multiple of 16 rows");
  int64_t rest = x.shape.at[0].constant % layout.panel;
  Size whole = size_plus(b, x.shape.at[0], -rest);
  Tensors parts = {0};
  if (!size_is(whole, 0) || !rest)
    PUSH(b, parts, rearrange(b, t_slice(b, x, 0, fixed(0), whole), layout));
  if (rest)
    PUSH(b, parts, rearrange(b, t_slice(b, x, 0, whole, fixed(rest)), (Layout){rest, 1}));
  return t_cat(b, parts, 0);
}

static Tensor arg_of_dtype(Builder *b, const Args *a, const char *name, Dtype dtype) {
  Tensor x = arg_tensor(b, a, name);
  if (x.dtype != dtype)
    fail(b, "`%s` must be %s, not %s", name, dtype_name(dtype), dtype_name(x.dtype));
  return x;
}

static Tensor convert_for_cpu(Builder *b, const Args *a) {
  Tensor codes = arg_of_dtype(b, a, "self", DTYPE_I32);
  require_rank(b, codes, "`self`", 2, 2);
  require(b, size_mod(b, codes.shape.at[1], fixed(2)), EQ, fixed(0), "K must be even");
  return by_panels(b, codes, layout_of(b, a), pack_panels);
}

static Tensor matmul_for_cpu(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 2, 2);
  Tensor bytes = arg_of_dtype(b, a, "mat2", DTYPE_U8);
  require_rank(b, bytes, "`mat2`", 2, 2);
  Tensor codes = by_panels(b, bytes, layout_of(b, a), unpack_panels);
  int64_t group = arg_int(b, a, "qGroupSize");
  if (group < 1 || codes.shape.at[1].constant % group)
    fail(b, "`qGroupSize` must divide K");
  Quantization q = {.zero_point = t_int(b, fixed(MIDDLE_CODE)),
                    .block = group_block(codes.shape, fixed(group)),
                    .max = GREATEST_CODE};
  Tensor pairs = arg_of_dtype(b, a, "qScaleAndZeros", x.dtype);
  Shape counts = block_counts(b, codes.shape, q.block);
  require_same_shape(b, pairs.shape, SHAPE(counts.at[1], counts.at[0], fixed(2)),
                     "`qScaleAndZeros` must be [groups, N, 2]");
  q.scale = t_transpose_matrices(b, t_select(b, pairs, 2, fixed(0)));
  q.offset = t_transpose_matrices(b, t_select(b, pairs, 2, fixed(1)));
  return t_narrow(b, t_quantized_linear(b, x, codes, q), x.dtype);
}

//===- Dynamic quantisation -----------------------------------------------------------------===//
// Without KleidiAI, a packed weight is a float for each byte, then the scales, and then any bias.

static Tensor dynamic_pack(Builder *b, const Args *a) {
  Tensors parts = {0};
  PUSH(b, parts, arg_of_dtype(b, a, "weights", DTYPE_U8));
  PUSH(b, parts, arg_tensor(b, a, "scales_zeros"));
  if (has_arg(b, a, "bias"))
    PUSH(b, parts, arg_tensor(b, a, "bias"));
  for (int i = 0; i < parts.count; i++)
    parts.at[i] = t_cast(b, t_ravel(b, parts.at[i]), DTYPE_F32);
  return t_cat(b, parts, 0);
}

// Gives each row int8 codes of its own, and decodes them. Ties round away from zero.
static Tensor with_rounded_rows(Builder *b, Tensor x) {
  Blocked rows = {x, one_dim(1)};
  Extremes e = t_block_extremes(b, rows);
  Loops loops = begin_maps(b, e.least.shape, INTS(DTYPE_F32, DTYPE_F32, DTYPE_I32),
                           TENSORS(e.least, e.greatest));
  MlirValue low = s_min(b, loops.in[0], s_like(b, loops.in[0], 0));
  MlirValue high = s_clamp(b, loops.in[1], 0, INFINITY);
  MlirValue factor = s_over(b, UINT8_MAX, s_sub(b, high, low));
  factor = s_unless(b, s_compare(b, EQ, low, high), 1, factor);
  low = s_mul(b, low, factor);
  MlirValue zero = s_int8_zero_point(b, low, s_mul(b, high, factor), DTYPE_F32);
  zero = s_convert(b, zero, DTYPE_F32, DTYPE_I32);
  Tensors chosen = end_loops(b, &loops, VALUES(factor, s_over(b, 1, factor), zero));

  Tensor factors = per_block(b, rows, chosen.at[0]);
  loops = begin_map(b, x.shape, DTYPE_I8, TENSORS(x, factors, per_block(b, rows, chosen.at[2])));
  MlirValue y = s_math(b, "round", s_mul(b, loops.in[0], loops.in[1]));
  y = s_clamp(b, s_add(b, y, s_convert(b, loops.in[2], DTYPE_I32, DTYPE_F32)), INT8_MIN, INT8_MAX);
  Tensor codes = end_map(b, &loops, s_convert(b, y, DTYPE_F32, DTYPE_I8));
  Quantization q = {chosen.at[1], chosen.at[2], .block = channel_block(x.shape, 0), .min = INT8_MIN,
                    .max = INT8_MAX};
  return t_dequantize(b, codes, q, DTYPE_F32);
}

static Tensor dynamic_matmul(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "inp", 2, 2);
  Tensor packed = arg_of_dtype(b, a, "packed_weights", DTYPE_F32);
  require_rank(b, packed, "`packed_weights`", 1, 1);
  int64_t k = arg_int(b, a, "in_features");
  int64_t group = arg_int(b, a, "block_size");
  if (k < 2 || k % 2 || group < 1 || k % group)
    fail(b, "`in_features` must be even, and a multiple of `block_size`");
  Size n = fixed(arg_int(b, a, "out_features"));
  require(b, n, GT, fixed(0), "`out_features` must be positive");
  Size byte_count = size_times(b, n, k / 2);
  Size scale_count = size_times(b, n, k / group);
  Size end = size_add(b, byte_count, scale_count);
  bool has_bias = same_size(packed.shape.at[0], size_add(b, end, n));
  if (!has_bias)
    require(b, packed.shape.at[0], EQ, end, "`packed_weights` must fit the other arguments");

  Tensor bytes = t_cast(b, t_slice(b, packed, 0, fixed(0), byte_count), DTYPE_U8);
  Tensor codes = t_reshape(b, split_bytes(b, bytes, 1), SHAPE(n, fixed(k)));
  Quantization q = {t_slice(b, packed, 0, byte_count, scale_count),
                    .block = group_block(codes.shape, fixed(group)), .max = GREATEST_CODE};
  q.zero_point = t_int(b, fixed(MIDDLE_CODE));
  Tensor y = t_quantized_linear(b, with_rounded_rows(b, t_cast(b, x, DTYPE_F32)), codes, q);
  return t_narrow(b, has_bias ? t_add(b, y, t_slice(b, packed, 0, end, n)) : y, x.dtype);
}

static const Lowering rows[] = {
    {"aten._convert_weight_to_int4pack_for_cpu", .lower = convert_for_cpu},
    {"aten._weight_int4pack_mm_for_cpu", .lower = matmul_for_cpu},
    {"aten._dyn_quant_pack_4bit_weight", .lower = dynamic_pack},
    {"aten._dyn_quant_matmul_4bit", .lower = dynamic_matmul},
};

const Family packed_int4_family = {"packed int4 weights", .stages = TO_LINALG, ROWS(rows)};
