// Scaled dot-product attention, with masks, causality and grouped query heads.
#include "Conversion/Lowering.h"

#include <math.h>

// Each head of `y` serves several neighbouring heads of `x`, whose rows go through it together.
static Tensor matmul_by_heads(Builder *b, Tensor x, Tensor y, bool shares_heads) {
  if (!shares_heads)
    return t_matmul(b, x, y);
  require_rank(b, x, "with grouped heads, each operand", 3, MAX_RANK);
  require_rank(b, y, "with grouped heads, each operand", 3, MAX_RANK);
  Size query_heads = x.shape.at[x.shape.rank - 3];
  Size length = x.shape.at[x.shape.rank - 2];
  Size heads = y.shape.at[y.shape.rank - 3];
  Size group = size_div(b, query_heads, heads);
  require(b, size_mul(b, group, heads), EQ, query_heads,
          "the query's heads must be a multiple of the key's and the value's");
  Shape shape = x.shape;
  shape.at[shape.rank - 3] = heads;
  shape.at[shape.rank - 2] = size_mul(b, group, length);
  Tensor product = t_matmul(b, t_reshape(b, x, shape), y);
  shape = product.shape;
  shape.at[shape.rank - 3] = query_heads;
  shape.at[shape.rank - 2] = length;
  return t_reshape(b, product, shape);
}

static Tensor read_scale(Builder *b, const Args *a, Size width) {
  if (has_arg(b, a, "scale"))
    return arg_operand(b, a, "scale");
  width = size_max(b, width, fixed(1));
  if (is_fixed(width))
    return t_float(b, 1 / sqrt((double)width.constant));
  return t_number(s_math(b, "rsqrt", t_item(b, t_int(b, width), DTYPE_F64)), DTYPE_F64);
}

static Tensor apply_masks(Builder *b, const Args *a, Tensor scores, Tensor query) {
  Tensor excluded = t_float(b, -INFINITY);
  Tensor mask = arg_optional(b, a, "attn_mask");
  if (is_given(mask)) {
    if (mask.dtype == DTYPE_BOOL)
      mask = t_where(b, mask, t_float(b, 0), excluded);
    else if (mask.dtype != DTYPE_F32)
      require_same_dtype(b, mask, query);
    scores = t_add(b, scores, access_broadcast(b, t_widen(b, mask), scores.shape).tensor);
  }
  if (!arg_flag(b, a, "is_causal"))
    return scores;
  const Size *matrix = &scores.shape.at[scores.shape.rank - 2];
  return t_where(b, t_band(b, matrix[0], matrix[1], LE, fixed(0)), scores, excluded);
}

enum { FLASH = 1 };

static void attention(Builder *b, Args *a) {
  Tensor query = arg_tensor(b, a, "query");
  Tensor key = arg_tensor(b, a, "key");
  Tensor value = arg_tensor(b, a, "value");
  require_dtype(b, query.dtype, FLOATS);
  require_same_dtype(b, query, value);
  require_rank(b, query, "the query", 2, MAX_RANK);
  require_rank(b, key, "the key", 2, MAX_RANK);
  require_rank(b, value, "the value", 2, MAX_RANK);

  bool shares_heads = a->variant == FLASH || arg_flag(b, a, "enable_gqa");

  key = t_transpose(b, key, key.shape.rank - 2, key.shape.rank - 1);
  Tensor scale = read_scale(b, a, query.shape.at[query.shape.rank - 1]);
  Tensor scores = t_mul(b, matmul_by_heads(b, query, key, shares_heads), scale);
  scores = apply_masks(b, a, scores, query);
  Dims keys = one_dim(scores.shape.rank - 1);
  Softmax s = t_softmax(b, scores, keys, MASKED_ROWS_GIVE_ZERO);
  Tensor weights = t_dropout(b, a, s.probabilities, arg_float(b, a, "dropout_p")).output;
  Tensor output = matmul_by_heads(b, weights, t_widen(b, value), shares_heads);
  give(b, a, t_narrow(b, output, query.dtype));
  if (a->variant == FLASH) {
    Tensor logsumexp = t_add(b, s.peak, t_apply(b, "aten.log", TENSORS(s.total)));
    give(b, a, t_reshape(b, logsumexp, shape_without(scores.shape, keys)));
  }
}

static const Lowering rows[] = {
    {"aten.scaled_dot_product_attention", .general = attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu", .general = attention, FLASH},
};

const Family attention_family = {"attention", TO_LINALG, ROWS(rows)};
