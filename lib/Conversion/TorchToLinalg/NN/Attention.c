// Scaled dot-product attention, with masks, causality and grouped query heads, and its gradients.
#include "Conversion/Lowering.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

// Joins the rows of the neighbouring heads of `x` that one head of `y` serves.
static Tensor join_heads(Builder *b, Tensor x, Tensor y) {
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

static Tensor matmul_by_heads(Builder *b, Tensor x, Tensor y, bool shares_heads) {
  if (!shares_heads)
    return t_matmul(b, x, y);
  Tensor output = t_matmul(b, join_heads(b, x, y), y);
  Shape shape = output.shape;
  shape.at[shape.rank - 3] = x.shape.at[x.shape.rank - 3];
  shape.at[shape.rank - 2] = x.shape.at[x.shape.rank - 2];
  return t_reshape(b, output, shape);
}

static Tensor read_scale(Builder *b, const Args *a, Size width) {
  if (has_arg(b, a, "scale"))
    return arg_operand(b, a, "scale");
  width = size_max(b, width, fixed(1));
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

static Tensor apply_masks(Builder *b, const Args *a, Tensor scores, Tensor query) {
  Tensor mask = arg_optional(b, a, "attn_mask");
  if (is_given(mask) && mask.dtype == DTYPE_BOOL) {
    scores = add_boolean_mask(b, scores, mask);
  } else if (is_given(mask)) {
    if (mask.dtype != DTYPE_F32)
      require_same_dtype(b, mask, query);
    scores = t_add(b, scores, access_broadcast(b, t_widen(b, mask), scores.shape).tensor);
  }
  if (!arg_flag(b, a, "is_causal"))
    return scores;
  const Size *matrix = &scores.shape.at[scores.shape.rank - 2];
  Tensor is_shown = t_band(b, matrix[0], matrix[1], LE, fixed(0));
  return t_where(b, is_shown, scores, t_float(b, -INFINITY));
}

static Tensor masked_scores(Builder *b, const Args *a, Tensor query, Tensor key,
                            bool shares_heads) {
  Tensor scale = read_scale(b, a, query.shape.at[query.shape.rank - 1]);
  Tensor scores = matmul_by_heads(b, query, t_transpose_matrices(b, key), shares_heads);
  return apply_masks(b, a, t_mul(b, scores, scale), query);
}

enum { FLASH = 1 };

static void attention(Builder *b, Args *a) {
  Tensor query = arg_ranked(b, a, "query", 2, MAX_RANK);
  Tensor key = arg_ranked(b, a, "key", 2, MAX_RANK);
  Tensor value = arg_ranked(b, a, "value", 2, MAX_RANK);
  require_dtype(b, query.dtype, FLOATS);
  require_same_dtype(b, query, value);

  bool shares_heads = a->variant == FLASH || arg_flag(b, a, "enable_gqa");

  Tensor scores = masked_scores(b, a, query, key, shares_heads);
  Dims keys = one_dim(scores.shape.rank - 1);
  Softmax s = t_softmax(b, scores, keys, MASKED_ROWS_GIVE_ZERO);
  if (arg_flag(b, a, "is_causal") && !is_given(arg_optional(b, a, "attn_mask")))
    set_attr(definer(s.probabilities.value), ATTR_CAUSAL, unit_attr(b));
  Tensor weights = t_dropout(b, a, s.probabilities, arg_float(b, a, "dropout_p")).output;
  Tensor output = matmul_by_heads(b, weights, t_widen(b, value), shares_heads);
  give(b, a, t_narrow(b, output, query.dtype));
  if (a->variant == FLASH) {
    Tensor logsumexp = t_add(b, s.max, t_apply(b, "aten.log", TENSORS(s.sum)));
    give(b, a, t_reshape(b, logsumexp, shape_without(scores.shape, keys)));
  }
}

// The gradient of a key or a value, `like`, sums over the rows of all the heads that it serves.
static Tensor sum_over_rows(Builder *b, Tensor weights, Tensor rows, Tensor like) {
  weights = t_transpose_matrices(b, join_heads(b, weights, like));
  Tensor sum = t_matmul(b, weights, join_heads(b, t_widen(b, rows), like));
  return t_narrow(b, t_reshape(b, sum, like.shape), like.dtype);
}

static void attention_backward(Builder *b, Args *a) {
  Tensor query = arg_ranked(b, a, "query", 4, 4);
  Tensor key = arg_ranked(b, a, "key", 4, 4);
  Tensor value = arg_ranked(b, a, "value", 4, 4);
  Tensor gradient = arg_tensor(b, a, "grad_out");
  require_dtype(b, query.dtype, FLOATS);
  if (arg_float(b, a, "dropout_p") != 0)
    fail(b, "`dropout_p` must be 0");

  Tensor scores = masked_scores(b, a, query, key, true);
  Dims last = one_dim(3);
  Tensor logsumexp =
      t_reshape(b, arg_tensor(b, a, "logsumexp"), shape_with_ones(scores.shape, last));
  Tensor weights = t_apply(b, "aten.exp", TENSORS(t_sub(b, scores, logsumexp)));

  Tensor output = t_widen(b, arg_tensor(b, a, "out"));
  Tensor mean = t_sum(b, t_mul(b, t_widen(b, gradient), output), last, KEEPDIM);
  Tensor of_weights = matmul_by_heads(b, gradient, t_transpose_matrices(b, value), true);
  Tensor of_scores = t_mul(b, weights, t_sub(b, of_weights, mean));
  Tensor of_unscaled = t_mul(b, of_scores, read_scale(b, a, query.shape.at[3]));
  give(b, a, t_narrow(b, matmul_by_heads(b, of_unscaled, t_widen(b, key), true), query.dtype));
  give(b, a, sum_over_rows(b, of_unscaled, query, key));
  give(b, a, sum_over_rows(b, weights, gradient, value));
}

static const Lowering rows[] = {
    {"aten.scaled_dot_product_attention", .general = attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu", .general = attention, .variant = FLASH},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward", .general = attention_backward},
};

const Family attention_family = {"attention", .stages = TO_LINALG, ROWS(rows)};
