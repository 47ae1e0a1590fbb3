// Scaled dot-product attention, with masks, causality and grouped query heads.
#include "Conversion/TorchToLinalg/NN/Attention.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

Tensor join_heads(Builder *b, Tensor x, Tensor y) {
  require_rank(b, x, "with grouped heads, each operand", 3, MAX_RANK);
  require_rank(b, y, "with grouped heads, each operand", 3, MAX_RANK);
  Size query_heads = x.shape.at[x.shape.rank - 3];
  Size heads = y.shape.at[y.shape.rank - 3];
  Size group = size_div(b, query_heads, heads);
  require(b, size_mul(b, group, heads), EQ, query_heads,
          "the query's heads must be a multiple of the key's and the value's");
  Shape shape = x.shape;
  shape.at[shape.rank - 3] = heads;
  shape.at[shape.rank - 2] = size_mul(b, group, shape.at[shape.rank - 2]);
  return t_reshape(b, x, shape);
}

Tensor matmul_by_heads(Builder *b, Tensor x, Tensor y, bool shares_heads) {
  if (!shares_heads)
    return t_matmul(b, x, y);
  Tensor output = t_matmul(b, join_heads(b, x, y), y);
  Shape shape = output.shape;
  shape.at[shape.rank - 3] = x.shape.at[x.shape.rank - 3];
  shape.at[shape.rank - 2] = x.shape.at[x.shape.rank - 2];
  return t_reshape(b, output, shape);
}

Tensor attention_scale(Builder *b, const Args *a, const Attention *p) {
  if (has_arg(b, a, "scale"))
    return arg_operand(b, a, "scale");
  Size width = size_max(b, p->query.shape.at[p->query.shape.rank - 1], fixed(1));
  if (is_fixed(width))
    return t_float(b, 1 / sqrt((double)width.constant));
  return t_number(s_math(b, "rsqrt", s_size(b, width, DTYPE_F64)), DTYPE_F64);
}

// As in PyTorch it is added, so a hidden NaN stays one. In one op, the mask is stored as bytes.
static Tensor add_boolean_mask(Builder *b, Tensor scores, Tensor mask) {
  mask = access_broadcast(b, mask, scores.shape).tensor;
  Loops loops = begin_map(b, scores.shape, scores.dtype, TENSORS(scores, mask));
  MlirValue shown = s_number(b, type_of(loops.in[0]), 0);
  MlirValue hidden = s_number(b, type_of(loops.in[0]), -INFINITY);
  return end_map(b, &loops, s_add(b, loops.in[0], s_select(b, loops.in[1], shown, hidden)));
}

static Tensor apply_masks(Builder *b, const Args *a, Tensor scores, const Attention *p) {
  Tensor mask = p->mask;
  if (is_given(mask) && mask.dtype == DTYPE_BOOL) {
    scores = add_boolean_mask(b, scores, mask);
  } else if (is_given(mask)) {
    if (mask.dtype != DTYPE_F32)
      require_same_dtype(b, mask, p->query);
    scores = t_add(b, scores, access_broadcast(b, t_widen(b, mask), scores.shape).tensor);
  }
  if (!arg_flag(b, a, "is_causal"))
    return scores;
  const Size *matrix = &scores.shape.at[scores.shape.rank - 2];
  Tensor is_shown = t_band(b, matrix[0], matrix[1], LE, p->diagonal);
  return t_where(b, is_shown, scores, t_float(b, -INFINITY));
}

Tensor masked_scores(Builder *b, const Args *a, const Attention *p) {
  Tensor scale = attention_scale(b, a, p);
  Tensor scores = matmul_by_heads(b, p->query, t_transpose_matrices(b, p->key), p->shares_heads);
  return apply_masks(b, a, t_mul(b, scores, scale), p);
}

Attention read_attention(Builder *b, const Args *a, bool shares_heads) {
  Attention p = {arg_ranked(b, a, "query", 2, MAX_RANK), .shares_heads = shares_heads};
  p.key = arg_ranked(b, a, "key", 2, MAX_RANK);
  p.value = arg_ranked(b, a, "value", 2, MAX_RANK);
  p.mask = arg_optional(b, a, "attn_mask");
  require_dtype(b, p.query.dtype, FLOATS);
  require_same_dtype(b, p.query, p.value);
  return p;
}

Tensor attend(Builder *b, const Args *a, const Attention *p, Softmax *softmax) {
  Tensor scores = masked_scores(b, a, p);
  *softmax = t_softmax(b, scores, one_dim(scores.shape.rank - 1), MASKED_ROWS_GIVE_ZERO);
  Tensor weights = softmax->probabilities;
  if (arg_flag(b, a, "is_causal") && !is_given(p->mask) && size_is(p->diagonal, 0))
    set_attr(definer(weights.value), ATTR_CAUSAL, unit_attr(b));
  weights = t_dropout(b, a, weights, arg_operand(b, a, "dropout_p")).output;
  Tensor output = matmul_by_heads(b, weights, t_widen(b, p->value), p->shares_heads);
  return t_narrow(b, output, p->query.dtype);
}

static Tensor attention(Builder *b, const Args *a) {
  Attention p = read_attention(b, a, arg_flag(b, a, "enable_gqa"));
  return attend(b, a, &p, &(Softmax){0});
}

static const Lowering rows[] = {
    {"aten.scaled_dot_product_attention", .lower = attention},
};

const Family attention_family = {"attention", .stages = TO_LINALG, ROWS(rows)};
