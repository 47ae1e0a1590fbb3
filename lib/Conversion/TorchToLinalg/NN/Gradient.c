// The backward ops of the norms and of embedding.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

// A norm, seen in a shape in which its statistics and its parameters just broadcast.
typedef struct {
  Shape shape;
  Dims normalised; // over which the statistics were taken
  Dims shared;     // over which the weight and the bias repeat
  Shape parameters;
} Norm;

static Tensor read_as(Builder *b, const Args *a, const char *name, Shape shape) {
  Tensor x = arg_tensor(b, a, name);
  require_dtype(b, x.dtype, FLOATS);
  return t_reshape(b, t_widen(b, x), shape);
}

static void give_norm_gradients(Builder *b, Args *a, const Norm *norm) {
  Tensor input = arg_tensor(b, a, "input");
  Shape statistics = shape_with_ones(norm->shape, norm->normalised);
  Tensor gradient = read_as(b, a, "grad_out", norm->shape);
  Tensor x = read_as(b, a, "input", norm->shape);
  Tensor scale = read_as(b, a, "rstd", statistics);
  Tensor normal = t_mul(b, t_sub(b, x, read_as(b, a, "mean", statistics)), scale);

  Dtype dtype = has_arg(b, a, "weight") ? arg_tensor(b, a, "weight").dtype : input.dtype;
  Tensor of_weight = t_sum(b, t_mul(b, gradient, normal), norm->shared, DROPDIM);
  of_weight = t_narrow(b, t_reshape(b, of_weight, norm->parameters), dtype);
  Tensor of_bias = t_sum(b, gradient, norm->shared, DROPDIM);
  of_bias = t_narrow(b, t_reshape(b, of_bias, norm->parameters), dtype);

  if (has_arg(b, a, "weight"))
    gradient =
        t_mul(b, gradient, read_as(b, a, "weight", shape_with_ones(norm->shape, norm->shared)));
  Tensor along = t_mean(b, t_mul(b, gradient, normal), norm->normalised, KEEPDIM);
  gradient = t_sub(b, gradient, t_mean(b, gradient, norm->normalised, KEEPDIM));
  gradient = t_mul(b, t_sub(b, gradient, t_mul(b, normal, along)), scale);
  Tensor of_input = t_narrow(b, t_reshape(b, gradient, input.shape), input.dtype);
  give_gradients(b, a, TENSORS(of_input, of_weight, of_bias));
}

static void layer_norm_backward(Builder *b, Args *a) {
  Tensor input = arg_tensor(b, a, "input");
  Shape parameters = arg_shape(b, a, "normalized_shape");
  require_rank(b, input, "the input", parameters.rank, MAX_RANK);
  Dims leading = all_dims(input.shape.rank - parameters.rank);
  require_same_shape(b, shape_without(input.shape, leading), parameters,
                     "the input must end in `normalized_shape`");
  Dims trailing = all_dims(input.shape.rank) & ~leading;
  give_norm_gradients(b, a, &(Norm){input.shape, trailing, leading, parameters});
}

static void group_norm_backward(Builder *b, Args *a) {
  enum { BATCH, GROUP, MEMBER, POSITION };
  Size groups = arg_size(b, a, "group");
  require(b, groups, GT, fixed(0), "the number of groups must be positive");
  Size channels = arg_size(b, a, "C");
  Size batch = arg_size(b, a, "N");
  Sizes sizes =
      LITERAL(Sizes, Size, batch, groups, size_div(b, channels, groups), arg_size(b, a, "HxW"));
  give_norm_gradients(b, a,
                      &(Norm){shape_from(b, sizes), one_dim(MEMBER) | one_dim(POSITION),
                              one_dim(BATCH) | one_dim(POSITION), SHAPE(channels)});
}

static Tensor embedding_backward(Builder *b, const Args *a) {
  Tensor original = arg_tensor(b, a, "grad_output");
  Tensor index = t_ravel(b, arg_tensor(b, a, "indices"));
  require_index_dtype(b, index);
  require_rank(b, original, "`grad_output`", 1, MAX_RANK);
  Size count = arg_shape(b, a, "num_weights").at[0];
  Size width = original.shape.at[original.shape.rank - 1];
  Tensor gradient = t_reshape(b, t_widen(b, original), SHAPE(index.shape.at[0], width));
  Indexing to = {gradient.shape, {t_unsqueeze(b, index, 1)}, {[1] = 1}};
  Tensor sum = t_scatter(b, t_full(b, SHAPE(count, width), gradient.dtype, 0), &to, gradient, SUM);
  if (arg_flag(b, a, "scale_grad_by_freq")) {
    Tensor one = t_int(b, fixed(1));
    Tensor uses = t_scatter_along(b, t_full(b, SHAPE(count), DTYPE_I64, 0), 0, index, one, SUM);
    sum = t_div(b, sum, t_unsqueeze(b, t_apply(b, "aten.maximum", TENSORS(uses, one)), 1));
  }
  Tensor padding = t_int(b, arg_size(b, a, "padding_idx"));
  Tensor row = t_unsqueeze(b, t_iota(b, count), 1);
  Tensor is_padding = t_apply(b, "aten.eq.Tensor", TENSORS(row, padding));
  return t_narrow(b, t_where(b, is_padding, t_int(b, fixed(0)), sum), original.dtype);
}

static const Lowering rows[] = {
    {"aten.native_layer_norm_backward", .general = layer_norm_backward},
    {"aten.native_group_norm_backward", .general = group_norm_backward},
    {"aten.embedding_dense_backward", .lower = embedding_backward},
};

const Family gradient_family = {"gradients", .stages = TO_LINALG, ROWS(rows)};
