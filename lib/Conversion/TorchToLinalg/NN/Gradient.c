// The backward ops of the norms and of embedding.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

// The statistics and the weight broadcast to the input. Each pass over it normalises it anew, which
// costs less than storing that.
typedef struct {
  Tensor gradient, x, mean, scale, weight;
} Norm;

static Tensor read_as(Builder *b, const Args *a, const char *name, Shape shape) {
  Tensor x = arg_tensor(b, a, name);
  require_dtype(b, x.dtype, FLOATS);
  return t_reshape(b, t_widen(b, x), shape);
}

// Leaves the statistics to the caller. The weight repeats over `shared`.
static Norm read_norm(Builder *b, const Args *a, Shape shape, Dims shared) {
  Norm n = {.gradient = read_as(b, a, "grad_out", shape)};
  n.x = read_as(b, a, "input", shape);
  Shape parameters = shape_with_ones(shape, shared);
  n.weight = has_arg(b, a, "weight") ? read_as(b, a, "weight", parameters)
                                     : t_full(b, parameters, n.x.dtype, 1);
  require_same_dtype(b, n.x, n.gradient);
  require_same_dtype(b, n.x, n.weight);
  return n;
}

enum { GRADIENT, X, MEAN_OF_X, SCALE, WEIGHT, OFFSET, ALONG }; // the inputs of a pass

static Loops begin_pass(Builder *b, const Norm *n, Tensors more) {
  require_same_dtype(b, n->x, n->mean);
  require_same_dtype(b, n->x, n->scale);
  Tensors inputs = COPY(b, TENSORS(n->gradient, n->x, n->mean, n->scale));
  APPEND(b, inputs, more);
  return begin_map(b, n->x.shape, n->x.dtype, inputs);
}

static MlirValue normal(Builder *b, const Loops *pass) {
  return s_mul(b, s_sub(b, pass->in[X], pass->in[MEAN_OF_X]), pass->in[SCALE]);
}

static Tensor gradient_times_normal(Builder *b, const Norm *n, bool is_weighted) {
  Loops pass = begin_pass(b, n, is_weighted ? TENSORS(n->weight) : (Tensors){0});
  MlirValue gradient = pass.in[GRADIENT];
  gradient = is_weighted ? s_mul(b, gradient, pass.in[WEIGHT]) : gradient;
  return end_map(b, &pass, s_mul(b, gradient, normal(b, &pass)));
}

// `offset` is the mean of the weighted gradient, and `along` that of its product with the normal.
static Tensor input_gradient(Builder *b, const Norm *n, Tensor offset, Tensor along) {
  Loops pass = begin_pass(b, n, TENSORS(n->weight, offset, along));
  MlirValue centred = s_sub(b, s_mul(b, pass.in[GRADIENT], pass.in[WEIGHT]), pass.in[OFFSET]);
  MlirValue across = s_sub(b, centred, s_mul(b, normal(b, &pass), pass.in[ALONG]));
  return end_map(b, &pass, s_mul(b, across, pass.in[SCALE]));
}

static void give_norm_gradients(Builder *b, Args *a, Tensors gradients, Shape parameters) {
  Tensor input = arg_tensor(b, a, "input");
  Dtype dtype = has_arg(b, a, "weight") ? arg_tensor(b, a, "weight").dtype : input.dtype;
  for (int i = 0; i < gradients.count; i++)
    gradients.at[i] = t_narrow(b, t_reshape(b, gradients.at[i], i ? parameters : input.shape),
                               i ? dtype : input.dtype);
  give_gradients(b, a, gradients);
}

static void layer_norm_backward(Builder *b, Args *a) {
  Shape shape = arg_tensor(b, a, "input").shape;
  Shape parameters = arg_shape(b, a, "normalized_shape");
  require_rank(b, arg_tensor(b, a, "input"), "the input", parameters.rank, MAX_RANK);
  Dims leading = all_dims(shape.rank - parameters.rank);
  require_same_shape(b, shape_without(shape, leading), parameters,
                     "the input must end in `normalized_shape`");
  Dims trailing = all_dims(shape.rank) & ~leading;
  Norm n = read_norm(b, a, shape, leading);
  n.mean = read_as(b, a, "mean", shape_with_ones(shape, trailing));
  n.scale = read_as(b, a, "rstd", n.mean.shape);

  Tensor of_weight = t_sum(b, gradient_times_normal(b, &n, false), leading, DROPDIM);
  Tensor of_bias = t_sum(b, n.gradient, leading, DROPDIM);
  Tensor offset = t_mean(b, t_mul(b, n.gradient, n.weight), trailing, KEEPDIM);
  Tensor along = t_mean(b, gradient_times_normal(b, &n, true), trailing, KEEPDIM);
  Tensor of_input = input_gradient(b, &n, offset, along);
  give_norm_gradients(b, a, TENSORS(of_input, of_weight, of_bias), parameters);
}

// From sums over some `pixels` of each channel, the means of the weighted terms.
static Tensor weighted_means(Builder *b, const Norm *n, Tensor sums, Dims pixels) {
  Tensor count = t_int(b, shape_count(b, shape_only(n->x.shape, pixels)));
  return t_div(b, t_mul(b, sums, n->weight), count);
}

static void batch_norm_backward(Builder *b, Args *a) {
  Shape shape = arg_ranked(b, a, "input", 2, MAX_RANK).shape;
  Dims pixels = all_dims(shape.rank) & ~one_dim(1);
  Norm n = read_norm(b, a, shape, pixels);
  bool is_training = arg_flag(b, a, "train");
  const char *mean = is_training ? "save_mean" : "running_mean";
  const char *spread = is_training ? "save_invstd" : "running_var";
  if (!has_arg(b, a, mean) || !has_arg(b, a, spread))
    fail(b, "`%s` and `%s` must be given", mean, spread);
  n.mean = read_as(b, a, mean, n.weight.shape);
  n.scale = read_as(b, a, spread, n.weight.shape);
  if (!is_training)
    n.scale = t_apply(b, "aten.rsqrt", TENSORS(t_add(b, n.scale, arg_operand(b, a, "eps"))));

  Tensor of_weight = t_sum(b, gradient_times_normal(b, &n, false), pixels, KEEPDIM);
  Tensor of_bias = t_sum(b, n.gradient, pixels, KEEPDIM);
  Tensor of_input;
  if (is_training) {
    Tensor offset = weighted_means(b, &n, of_bias, pixels);
    of_input = input_gradient(b, &n, offset, weighted_means(b, &n, of_weight, pixels));
  } else {
    of_input = t_mul(b, n.gradient, t_mul(b, n.weight, n.scale));
  }
  give_norm_gradients(b, a, TENSORS(of_input, of_weight, of_bias), SHAPE(shape.at[1]));
}

// Gives each channel two values of its group. `grouped` has the groups split off the channels. As
// one op with two results they are stored, and so a pass loads them in whole vectors.
static Tensors spread_over_groups(Builder *b, Tensors pair, Shape grouped, Shape channels) {
  Loops loops = begin_maps(b, grouped, INTS(pair.at[0].dtype, pair.at[1].dtype), pair);
  Tensors spread = end_loops(b, &loops, VALUES(loops.in[0], loops.in[1]));
  for (int i = 0; i < spread.count; i++)
    spread.at[i] = t_reshape(b, spread.at[i], channels);
  return spread;
}

// The passes over the pixels know only channels, so they can run along them.
static void group_norm_backward(Builder *b, Args *a) {
  Size groups = arg_size(b, a, "group");
  require(b, groups, GT, fixed(0), "the number of groups must be positive");
  Shape shape = arg_ranked(b, a, "input", 2, MAX_RANK - 1).shape;
  Dims pixels = dims_from(2, shape.rank);
  require(b, arg_size(b, a, "N"), EQ, shape.at[0], "`N` must be the input's first size");
  require(b, arg_size(b, a, "C"), EQ, shape.at[1], "`C` must be the input's second size");
  Norm n = read_norm(b, a, shape, one_dim(0) | pixels);
  Shape channels = shape_with_ones(shape, pixels);
  Shape grouped = shape_insert(b, channels, 1, groups);
  grouped.at[2] = size_div(b, shape.at[1], groups);
  Shape statistics = shape_with_ones(grouped, one_dim(2));
  Tensor mean = read_as(b, a, "mean", statistics);
  Tensors spread =
      spread_over_groups(b, TENSORS(mean, read_as(b, a, "rstd", statistics)), grouped, channels);
  n.mean = spread.at[0];
  n.scale = spread.at[1];

  Tensor sums[2] = {t_sum(b, n.gradient, pixels, KEEPDIM)};
  sums[1] = t_sum(b, gradient_times_normal(b, &n, false), pixels, KEEPDIM);
  Tensor means[2];
  for (int i = 0; i < 2; i++) {
    Tensor own = t_reshape(b, weighted_means(b, &n, sums[i], pixels), grouped);
    means[i] = t_mean(b, own, one_dim(2), KEEPDIM);
    sums[i] = t_sum(b, sums[i], one_dim(0), DROPDIM);
  }
  spread = spread_over_groups(b, TENSORS(means[0], means[1]), grouped, channels);
  Tensor of_input = input_gradient(b, &n, spread.at[0], spread.at[1]);
  give_norm_gradients(b, a, TENSORS(of_input, sums[1], sums[0]), SHAPE(shape.at[1]));
}

static Tensor embedding_backward(Builder *b, const Args *a) {
  Tensor original = arg_tensor(b, a, "grad_output");
  Tensor index = t_ravel(b, arg_tensor(b, a, "indices"));
  require_index_dtype(b, index);
  require_rank(b, original, "`grad_output`", 1, MAX_RANK);
  Size count = arg_shape(b, a, "num_weights").at[0];
  Size width = original.shape.at[original.shape.rank - 1];
  Tensor gradient = t_reshape(b, t_widen(b, original), SHAPE(index.shape.at[0], width));
  Tensor padding = t_int(b, arg_size(b, a, "padding_idx"));
  Tensor is_padding = t_apply(b, "aten.eq.Tensor", TENSORS(t_unsqueeze(b, index, 1), padding));
  gradient = t_where(b, is_padding, t_int(b, fixed(0)), gradient);
  Indexing to = {gradient.shape, {t_unsqueeze(b, index, 1)}, {[1] = 1}};
  Tensor sum = t_scatter(b, t_full(b, SHAPE(count, width), gradient.dtype, 0), &to, gradient, SUM);
  if (arg_flag(b, a, "scale_grad_by_freq")) {
    Tensor one = t_int(b, fixed(1));
    Tensor uses = t_scatter_along(b, t_full(b, SHAPE(count), DTYPE_I64, 0), 0, index, one, SUM);
    sum = t_div(b, sum, t_unsqueeze(b, t_apply(b, "aten.maximum", TENSORS(uses, one)), 1));
  }
  return t_narrow(b, sum, original.dtype);
}

static const Lowering rows[] = {
    {"aten.native_layer_norm_backward", .general = layer_norm_backward},
    {"aten.native_batch_norm_backward", .general = batch_norm_backward},
    {"aten.native_group_norm_backward", .general = group_norm_backward},
    {"aten.embedding_dense_backward", .lower = embedding_backward},
};

const Family gradient_family = {"gradients", .stages = TO_LINALG, ROWS(rows)};
