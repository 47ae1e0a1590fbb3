// Reductions that are written from the plain ones: means, variances, norms and logsumexp.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Conversion/TorchToLinalg/Reduction/Moments.h"

#include <math.h>

typedef struct {
  Tensor x; // widened
  Dtype dtype;
  Dims dims;
  KeepDim keep;
} Sample;

static Sample read_sample(Builder *b, const Args *a, Tensor self) {
  Dtype dtype = arg_dtype(b, a, "dtype", self.dtype);
  require_dtype(b, dtype, INEXACT);
  return (Sample){t_widen(b, t_cast(b, self, dtype)), dtype, arg_dims(b, a, "dim", self.shape.rank),
                  arg_flag(b, a, "keepdim") ? KEEPDIM : DROPDIM};
}

static Tensor mean(Builder *b, const Args *a) {
  Sample s = read_sample(b, a, arg_tensor(b, a, "self"));
  return t_narrow(b, t_mean(b, s.x, s.dims, s.keep), s.dtype);
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

static void variance(Builder *b, Args *a) {
  Sample s = read_sample(b, a, arg_tensor(b, a, "self"));
  Moments m = t_moments(b, s.x, s.dims, a->variant & GIVES_MEAN ? FOR_MEAN : FOR_VARIANCE);
  MlirValue count = s_size(b, shape_count(b, shape_only(s.x.shape, s.dims)), DTYPE_F64);
  Tensor correction = arg_number_or(b, a, "correction|unbiased", 1);
  MlirValue freedom = s_sub(b, count, t_item(b, correction, DTYPE_F64));
  freedom = s_max(b, freedom, s_like(b, freedom, 0));
  Tensor spread = t_mul(b, m.variance, t_number(s_div(b, count, freedom), DTYPE_F64));
  if (s.keep == DROPDIM)
    spread = t_reshape(b, spread, shape_without(spread.shape, s.dims));
  if (a->variant & TAKES_ROOT)
    spread = t_apply(b, "aten.sqrt", TENSORS(spread));
  give(b, a, t_narrow(b, spread, real_dtype(s.dtype)));
  if (a->variant & GIVES_MEAN)
    give(b, a, t_narrow(b, t_reshape(b, m.mean, spread.shape), s.dtype));
}

static Tensor power(Builder *b, Tensor x, double exponent) {
  Tensor number = t_float(b, exponent);
  return t_apply(b, "aten.pow.Tensor_Scalar", TENSORS(x, number));
}

static Tensor norm_of(Builder *b, Sample s, double order) {
  if (order == 2)
    return power(b, t_sum(b, t_squared_magnitude(b, s.x), s.dims, s.keep), 0.5);
  Tensor size = t_apply(b, "aten.abs", TENSORS(s.x));
  if (order == 0)
    return t_sum(b, t_cast(b, t_cast(b, size, DTYPE_BOOL), size.dtype), s.dims, s.keep);
  if (order < 0 || isinf(order))
    require_elements(b, s.x, s.dims);
  if (isinf(order))
    return (order > 0 ? t_amax : t_amin)(b, size, s.dims, s.keep);
  return power(b, t_sum(b, power(b, size, order), s.dims, s.keep), 1 / order);
}

// It finds the norm of each kind, and then picks one.
static Tensor norm_at_run_time(Builder *b, Sample s, MlirValue order) {
  MlirValue is_summed = s_is(b, order, GE, 0);
  is_summed = s_and(b, is_summed, s_is(b, order, LT, INFINITY));
  Size count = shape_count(b, shape_only(s.x.shape, s.dims));
  require_true(b, s_or(b, is_summed, size_compare(b, count, GT, fixed(0))),
               "a norm of this order needs an element");
  Tensor size = t_apply(b, "aten.abs", TENSORS(s.x));
  Tensor powers = t_apply(b, "aten.pow.Tensor_Scalar", TENSORS(size, t_number(order, DTYPE_F64)));
  Tensor root = t_number(s_over(b, 1, order), DTYPE_F64);
  Tensor norm =
      t_apply(b, "aten.pow.Tensor_Scalar", TENSORS(t_sum(b, powers, s.dims, s.keep), root));
  static const double special[] = {0, INFINITY, -INFINITY};
  for (int i = 0; i < COUNT(special); i++) {
    Tensor other = i == 0 ? norm_of(b, s, 0) : (i == 1 ? t_amax : t_amin)(b, size, s.dims, s.keep);
    norm = t_where(b, t_number(s_is(b, order, EQ, special[i]), DTYPE_BOOL), other, norm);
  }
  return norm;
}

static Tensor norm_by_order(Builder *b, Sample s, Tensor order) {
  double known = 0;
  return constant_float(order.value, &known) ? norm_of(b, s, known)
                                             : norm_at_run_time(b, s, t_item(b, order, DTYPE_F64));
}

static Tensor vector_norm(Builder *b, const Args *a) {
  Sample s = read_sample(b, a, arg_tensor(b, a, "self"));
  Tensor norm = norm_by_order(b, s, arg_number_or(b, a, "ord|p", 2));
  return t_narrow(b, norm, real_dtype(s.dtype));
}

// Shrinks the rows that are both looked up and too long.
static Tensor embedding_renorm(Builder *b, const Args *a) {
  Tensor weight = arg_ranked(b, a, "self", 2, 2);
  require_dtype(b, weight.dtype, FLOATS);
  Size count = weight.shape.at[0];
  Tensor rows = checked_indices(b, t_ravel(b, arg_tensor(b, a, "indices")), count, WRAP_NEGATIVES);
  Tensor yes = t_number(s_bool(b, true), DTYPE_BOOL);
  Tensor shrinks =
      t_scatter_along(b, t_full(b, SHAPE(count), DTYPE_BOOL, 0), 0, rows, yes, REPLACE);
  Sample s = {t_widen(b, weight), weight.dtype, one_dim(1), KEEPDIM};
  Tensor norm = norm_by_order(b, s, arg_operand(b, a, "norm_type"));
  Tensor limit = arg_operand(b, a, "max_norm");
  Tensor is_long = t_apply(b, "aten.gt.Tensor", TENSORS(norm, limit));
  shrinks = t_mul(b, t_unsqueeze(b, shrinks, 1), is_long);
  Tensor scale = t_div(b, limit, t_add(b, norm, t_float(b, 1e-7)));
  return t_where(b, shrinks, t_narrow(b, t_mul(b, s.x, scale), weight.dtype), weight);
}

// Between each row of `x` and each row of `y`.
static Tensor distances(Builder *b, const Args *a, Tensor x, Tensor y) {
  static const char negative[] = "`p` must not be negative";
  Tensor order = arg_operand(b, a, "p");
  double known = 0;
  if (!constant_float(order.value, &known))
    require_true(b, s_is(b, t_item(b, order, DTYPE_F64), GE, 0), negative);
  else if (!(known >= 0))
    fail(b, negative);
  require_dtype(b, x.dtype, FLOATS);
  require_same_dtype(b, x, y);
  require(b, x.shape.at[x.shape.rank - 1], EQ, y.shape.at[y.shape.rank - 1],
          "the rows must have one length");
  Tensor rows = t_unsqueeze(b, t_widen(b, x), x.shape.rank - 1);
  Tensor gaps = t_sub(b, rows, t_unsqueeze(b, t_widen(b, y), y.shape.rank - 2));
  Dims last = one_dim(gaps.shape.rank - 1);
  if (size_is(gaps.shape.at[gaps.shape.rank - 1], 0))
    return t_full(b, shape_without(gaps.shape, last), x.dtype, 0);
  return t_narrow(b, norm_by_order(b, (Sample){gaps, x.dtype, last, DROPDIM}, order), x.dtype);
}

static Tensor cross_distances(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "x1", 2, MAX_RANK);
  Tensor y = arg_ranked(b, a, "x2", 2, MAX_RANK);
  return distances(b, a, x, y);
}

// The upper triangle of the distances between the rows.
static Tensor pair_distances(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 2, 2);
  Size count = x.shape.at[0];
  Tensor column = t_iota(b, count);
  Tensor is_above = t_apply(b, "aten.lt.Tensor", TENSORS(t_unsqueeze(b, column, 1), column));
  Size pairs = size_div(b, size_mul(b, count, size_plus(b, count, -1)), fixed(2));
  Tensor indices = t_with_shape(b, t_true_indices(b, t_ravel(b, is_above)), SHAPE(pairs));
  return t_take_along_last(b, t_ravel(b, distances(b, a, x, x)), indices);
}

static Tensor logsumexp(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Sample s = read_sample(b, a, dtype_in(self.dtype, INTEGRAL) ? t_cast(b, self, DTYPE_F32) : self);
  Tensor max = t_amax(b, t_apply(b, "aten.real", TENSORS(s.x)), s.dims, KEEPDIM);
  // Subtracting an infinite peak would turn it into NaN.
  Tensor zero = t_float(b, 0);
  max = t_where(b, t_apply(b, "aten.isinf", TENSORS(max)), zero, max);
  Tensor shifted = t_sub(b, s.x, max);
  Tensor sum = t_sum(b, t_apply(b, "aten.exp", TENSORS(shifted)), s.dims, s.keep);
  max = t_reshape(b, max, sum.shape);
  return t_narrow(b, t_add(b, t_apply(b, "aten.log", TENSORS(sum)), max), s.dtype);
}

static const Lowering rows[] = {
    {"aten.mean aten.mean.dim", .lower = mean},
    {"aten.var aten.var.dim aten.var.correction", .general = variance},
    {"aten.std aten.std.dim aten.std.correction", .general = variance, .variant = TAKES_ROOT},
    {"aten.var_mean aten.var_mean.dim aten.var_mean.correction", .general = variance,
     .variant = GIVES_MEAN},
    {"aten.std_mean aten.std_mean.dim aten.std_mean.correction", .general = variance,
     .variant = TAKES_ROOT | GIVES_MEAN},
    {"aten.linalg_vector_norm aten.norm.Scalar aten.norm.ScalarOpt_dim", .lower = vector_norm},
    {"aten.embedding_renorm", .lower = embedding_renorm},
    {"aten._cdist_forward", .lower = cross_distances},
    {"aten._pdist_forward", .lower = pair_distances},
    {"aten.logsumexp", .lower = logsumexp},
};

const Family statistics_family = {"statistics", .stages = TO_LINALG, ROWS(rows)};
