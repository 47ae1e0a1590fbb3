// Softmax and the norms. Each is reductions and elementwise steps on the input as it stands, which
// the back end fuses into one pass over each row.
#include "Conversion/TorchToLinalg/Reduction/Moments.h"
#include "Dialect/Tallow/Attributes.h"

#include <float.h>
#include <math.h>

//===- Softmax ------------------------------------------------------------------------------===//

static Tensor replace_value(Builder *b, Tensor x, double from, double to) {
  Loops loops = begin_map(b, x.shape, x.dtype, TENSORS(x));
  return end_map(b, &loops, s_unless(b, s_is(b, loops.in[0], EQ, from), to, loops.in[0]));
}

Softmax t_softmax(Builder *b, Tensor x, Dims dims, MaskedRows masked) {
  Tensor max = t_amax(b, x, dims, KEEPDIM);
  if (masked == MASKED_ROWS_GIVE_ZERO)
    max = replace_value(b, max, -INFINITY, 0);
  Tensor shifted = t_sub(b, x, max);
  Loops loops = begin_map(b, shifted.shape, shifted.dtype, TENSORS(shifted));
  MlirValue weight = s_unary(b, "math.exp", loops.in[0]);
  set_attr(definer(weight), ATTR_NONPOSITIVE, unit_attr(b));
  Tensor weights = end_map(b, &loops, weight);
  Tensor sum = t_sum(b, weights, dims, KEEPDIM);
  if (masked == MASKED_ROWS_GIVE_ZERO)
    sum = replace_value(b, sum, 0, 1);
  Tensor share = t_apply(b, "aten.reciprocal", TENSORS(sum));
  Tensor probabilities = t_mul(b, weights, share);
  if (x.shape.rank && dims == one_dim(x.shape.rank - 1))
    set_attr(definer(probabilities.value), ATTR_SOFTMAX,
             int_attr(b, 64, masked == MASKED_ROWS_GIVE_ZERO));
  return (Softmax){probabilities, max, sum};
}

enum { PLAIN, SAFE, LOGARITHM };

static Tensor softmax(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Dtype dtype = arg_dtype(b, a, "dtype", arg_flag(b, a, "half_to_float") ? DTYPE_F32 : self.dtype);
  require_dtype(b, dtype, FLOATS);
  Tensor x = t_widen(b, t_cast(b, self, dtype));
  Softmax s = t_softmax(b, x, arg_dims(b, a, "dim", x.shape.rank),
                        a->variant == SAFE ? MASKED_ROWS_GIVE_ZERO : MASKED_ROWS_GIVE_NAN);
  if (a->variant != LOGARITHM)
    return t_narrow(b, s.probabilities, dtype);
  Tensor shifted = t_sub(b, x, s.max);
  return t_narrow(b, t_sub(b, shifted, t_apply(b, "aten.log", TENSORS(s.sum))), dtype);
}

//===- What the norms share -----------------------------------------------------------------===//

// The statistics keep the reduced dims.
typedef struct {
  Tensor output, mean, variance, inverse_deviation;
} Normalized;

static Tensor read_input(Builder *b, const Args *a, int least_rank) {
  Tensor input = arg_tensor(b, a, "input");
  require_dtype(b, input.dtype, FLOATS);
  require_rank(b, input, "the input", least_rank, MAX_RANK);
  return input;
}

// A parameter may be float32 when the input is a 16-bit float.
static Tensor read_parameter(Builder *b, const Args *a, const char *name, Tensor input) {
  Tensor parameter = arg_optional(b, a, name);
  if (is_given(parameter) && parameter.dtype != compute_dtype(input.dtype))
    require_same_dtype(b, input, parameter);
  return t_widen(b, parameter);
}

static Tensor inverse_root(Builder *b, Tensor variance, Tensor epsilon) {
  Tensor padded = t_add(b, variance, epsilon);
  return t_apply(b, "aten.rsqrt", TENSORS(padded));
}

static Normalized standardize(Builder *b, const Args *a, Tensor x, Dims dims) {
  Moments m = t_moments(b, x, dims, FOR_NORM);
  Tensor scale = inverse_root(b, m.variance, arg_operand(b, a, "eps"));
  return (Normalized){t_mul(b, t_sub(b, x, m.mean), scale), m.mean, m.variance, scale};
}

static Tensor scale_and_shift(Builder *b, Tensor x, Tensor weight, Tensor bias) {
  if (!is_given(weight))
    return is_given(bias) ? t_add(b, x, bias) : x;
  if (!is_given(bias))
    return t_mul(b, x, weight);
  Loops loops = begin_map(b, x.shape, x.dtype, TENSORS(x, weight, bias));
  return end_map(b, &loops, s_fma(b, loops.in[0], loops.in[1], loops.in[2]));
}

// The type that is declared for the mean. It differs by device, of which only it tells.
static TensorInfo declared_statistic(const Args *a) {
  bool has_one = a->schema->results.count > 1 && result_count(a->op) > 1;
  return has_one ? tensor_info(type_of(result(a->op, 1))) : (TensorInfo){0};
}

// Only the native ops give their statistics. CUDA's kernels leave them in the compute dtype.
static void give_statistics(Builder *b, Args *a, Normalized n, Shape shape, Dtype dtype) {
  if (a->schema->results.count == 1)
    return;
  if (declared_statistic(a).dtype == compute_dtype(dtype))
    dtype = compute_dtype(dtype);
  give(b, a, t_narrow(b, t_reshape(b, n.mean, shape), dtype));
  give(b, a, t_narrow(b, t_reshape(b, n.inverse_deviation, shape), dtype));
}

//===- Over the trailing dims ---------------------------------------------------------------===//

static Dims trailing_dims(Builder *b, const Args *a, Tensor input) {
  Shape trailing = arg_shape(b, a, "normalized_shape");
  if (trailing.rank == 0)
    fail(b, "`normalized_shape` must not be empty");
  require_rank(b, input, "the input", trailing.rank, MAX_RANK);
  Dims dims = dims_from(input.shape.rank - trailing.rank, input.shape.rank);
  require_same_shape(b, shape_only(input.shape, dims), trailing,
                     "the input must end in `normalized_shape`");
  return dims;
}

static Tensor trailing_parameter(Builder *b, Tensor parameter, Tensor input, Dims dims) {
  if (is_given(parameter))
    require_same_shape(b, parameter.shape, shape_only(input.shape, dims),
                       "the parameters must have `normalized_shape`");
  return parameter;
}

static void layer_norm(Builder *b, Args *a) {
  Tensor input = read_input(b, a, 1);
  Dims dims = trailing_dims(b, a, input);
  Tensor weight = trailing_parameter(b, read_parameter(b, a, "weight", input), input, dims);
  Tensor bias = trailing_parameter(b, read_parameter(b, a, "bias", input), input, dims);
  Normalized n = standardize(b, a, t_widen(b, input), dims);
  give(b, a, t_narrow(b, scale_and_shift(b, n.output, weight, bias), input.dtype));
  give_statistics(b, a, n, n.mean.shape, input.dtype);
}

static Tensor rms_norm(Builder *b, const Args *a) {
  Tensor input = read_input(b, a, 1);
  Dims dims = trailing_dims(b, a, input);
  Tensor weight = trailing_parameter(b, t_widen(b, arg_optional(b, a, "weight")), input, dims);
  Tensor x = t_widen(b, input);
  Tensor epsilon = has_arg(b, a, "eps")
                       ? arg_operand(b, a, "eps")
                       : t_float(b, x.dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON);
  Tensor scale = inverse_root(b, t_mean(b, t_mul(b, x, x), dims, KEEPDIM), epsilon);
  return t_narrow(b, scale_and_shift(b, t_mul(b, x, scale), weight, (Tensor){0}), input.dtype);
}

//===- Over channels ------------------------------------------------------------------------===//

static Tensor channel_parameter(Builder *b, const Args *a, const char *name, Tensor input) {
  Tensor parameter = read_parameter(b, a, name, input);
  return is_given(parameter) ? t_per_channel(b, parameter, input.shape) : parameter;
}

// Finds the moments of each channel first, and gives each its own mean and scale. So every pass
// over the pixels can run along the channels, if those lie innermost.
static Normalized normalize_by_channel(Builder *b, const Args *a, Tensor x, Size groups,
                                       Tensor weight, Tensor bias) {
  Moments own = t_moments(b, x, dims_from(2, x.shape.rank), FOR_NORM);
  Tensor means = t_split_groups(b, own.mean, 1, groups);
  Moments m = t_moments(b, means, one_dim(2), FOR_NORM);
  Tensor within = t_mean(b, t_reshape(b, own.variance, means.shape), one_dim(2), KEEPDIM);
  Tensor variance = t_add(b, m.variance, within);
  Tensor scale = inverse_root(b, variance, arg_operand(b, a, "eps"));

  Loops loops = begin_maps(b, means.shape, INTS(x.dtype, x.dtype), TENSORS(m.mean, scale));
  Tensors spread = end_loops(b, &loops, VALUES(loops.in[0], loops.in[1]));
  Tensor centred = t_sub(b, x, t_reshape(b, spread.at[0], own.mean.shape));
  Tensor standard = t_mul(b, centred, t_reshape(b, spread.at[1], own.mean.shape));
  return (Normalized){scale_and_shift(b, standard, weight, bias), m.mean, variance, scale};
}

static void group_norm(Builder *b, Args *a) {
  enum { FEW_PIXELS = 8 };
  Tensor input = read_input(b, a, 2);
  Size groups = arg_size(b, a, "group|num_groups");
  require(b, groups, GT, fixed(0), "the number of groups must be positive");
  Tensor x = t_widen(b, input);
  Tensor weight = channel_parameter(b, a, "weight", input);
  Tensor bias = channel_parameter(b, a, "bias", input);
  Normalized n;
  if (surely(b, shape_count(b, shape_tail(x.shape, 2)), LE, fixed(FEW_PIXELS))) {
    n = standardize(b, a, t_split_groups(b, x, 1, groups), dims_from(2, x.shape.rank + 1));
    n.output = scale_and_shift(b, t_reshape(b, n.output, x.shape), weight, bias);
  } else {
    n = normalize_by_channel(b, a, x, groups, weight, bias);
  }
  give(b, a, t_narrow(b, n.output, input.dtype));
  give_statistics(b, a, n, SHAPE(input.shape.at[0], groups), input.dtype);
}

// The running statistic `name`, moved toward the batch's by `momentum`. It stays wide, as it does
// in the graphs that PyTorch exports. A batch whose `count` of values is 0 leaves it alone.
static Tensor updated(Builder *b, const Args *a, const char *name, Tensor batch, Size count) {
  Tensor old = t_widen(b, arg_tensor(b, a, name));
  Tensor momentum = arg_operand(b, a, "momentum");
  batch = t_reshape(b, batch, old.shape);
  Tensor moved = t_apply(b, "aten.lerp.Scalar", TENSORS(old, batch, momentum));
  if (is_fixed(count))
    return count.constant ? moved : old;
  Tensor is_empty = t_apply(b, "aten.eq.Tensor", TENSORS(t_int(b, count), t_int(b, fixed(0))));
  return t_where(b, is_empty, old, moved);
}

enum { RETURNS_RUNNING = 1, RETURNS_RESERVE = 2 };

static void train_batch_norm(Builder *b, Args *a, Tensor input, Tensor weight, Tensor bias) {
  Dims dims = all_dims(input.shape.rank) & ~one_dim(1);
  Normalized n = standardize(b, a, t_widen(b, input), dims);
  give(b, a, t_narrow(b, scale_and_shift(b, n.output, weight, bias), input.dtype));
  give_statistics(b, a, n, SHAPE(input.shape.at[1]), input.dtype);
  if (a->variant != RETURNS_RUNNING)
    return;
  Size count = shape_count(b, shape_only(input.shape, dims));
  Tensor squares = t_mul(b, n.variance, t_int(b, count));
  Tensor unbiased = t_div(b, squares, t_int(b, size_plus(b, count, -1)));
  give(b, a, updated(b, a, "running_mean", n.mean, count));
  give(b, a, updated(b, a, "running_var", unbiased, count));
}

// The scale depends only on weights, so the back end computes it once. A large mean would cancel if
// it were folded into the bias.
static void infer_batch_norm(Builder *b, Args *a, Tensor input, Tensor weight, Tensor bias) {
  Tensor mean = channel_parameter(b, a, "running_mean", input);
  Tensor variance = channel_parameter(b, a, "running_var", input);
  if (!is_given(mean) || !is_given(variance))
    fail(b, "inference needs the running statistics");
  Normalized n = {.mean = mean};
  n.inverse_deviation = inverse_root(b, variance, arg_operand(b, a, "eps"));
  Tensor scale = scale_and_shift(b, n.inverse_deviation, weight, (Tensor){0});
  Tensor centred = t_sub(b, t_widen(b, input), mean);
  give(b, a, t_narrow(b, scale_and_shift(b, centred, scale, bias), input.dtype));

  // The CPU's kernel gives empty statistics, and CUDA's gives those that it used.
  Ints declared = declared_statistic(a).sizes;
  bool is_empty = declared.count != 1 || declared.at[0] <= 0;
  if (is_empty)
    n.mean = n.inverse_deviation = t_empty(b, SHAPE(fixed(0)), mean.dtype);
  give_statistics(b, a, n, SHAPE(is_empty ? fixed(0) : input.shape.at[1]), input.dtype);
  if (a->variant == RETURNS_RUNNING) {
    give(b, a, t_ravel(b, mean));
    give(b, a, t_ravel(b, variance));
  }
}

// Values cannot change, so only the functional overload has new running statistics to give.
static void batch_norm(Builder *b, Args *a) {
  Tensor input = read_input(b, a, 2);
  Tensor weight = channel_parameter(b, a, "weight", input);
  Tensor bias = channel_parameter(b, a, "bias", input);
  (arg_flag(b, a, "training") ? train_batch_norm : infer_batch_norm)(b, a, input, weight, bias);
  if (a->variant == RETURNS_RESERVE)
    give(b, a, t_empty(b, SHAPE(fixed(0)), DTYPE_U8));
}

static void instance_norm(Builder *b, Args *a) {
  Tensor input = read_input(b, a, 3);
  Tensor weight = channel_parameter(b, a, "weight", input);
  Tensor bias = channel_parameter(b, a, "bias", input);
  if (!arg_flag(b, a, "use_input_stats")) {
    infer_batch_norm(b, a, input, weight, bias);
    return;
  }
  Normalized n = standardize(b, a, t_widen(b, input), dims_from(2, input.shape.rank));
  give(b, a, t_narrow(b, scale_and_shift(b, n.output, weight, bias), input.dtype));
}

static const Lowering rows[] = {
    {"aten._softmax aten.softmax.int", .lower = softmax, .variant = PLAIN},
    {"aten._safe_softmax", .lower = softmax, .variant = SAFE},
    {"aten._log_softmax aten.log_softmax.int", .lower = softmax, .variant = LOGARITHM},
    {"aten.layer_norm aten.native_layer_norm", .general = layer_norm},
    {"aten.rms_norm", .lower = rms_norm},
    {"aten.group_norm aten.native_group_norm", .general = group_norm},
    {"aten.instance_norm", .general = instance_norm},
    {"aten.batch_norm aten.native_batch_norm aten._native_batch_norm_legit "
     "aten._native_batch_norm_legit.no_stats aten._native_batch_norm_legit_no_training",
     .general = batch_norm},
    {"aten._native_batch_norm_legit_functional", .general = batch_norm, .variant = RETURNS_RUNNING},
    {"aten._batch_norm_no_update", .general = batch_norm, .variant = RETURNS_RESERVE},
};

const Family normalization_family = {"softmax and norms", .stages = TO_LINALG, ROWS(rows)};
