// Reductions that are written from the plain ones: means, variances, norms and logsumexp.
#include "Conversion/Lowering.h"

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

static Tensor squared_magnitude(Builder *b, Tensor x) {
  Loops loops = begin_map(b, x.shape, real_dtype(x.dtype), TENSORS(x));
  return end_map(b, &loops, s_real(b, s_mul(b, loops.in[0], s_conj(b, loops.in[0]))));
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

static void variance(Builder *b, Args *a) {
  Sample s = read_sample(b, a, arg_tensor(b, a, "self"));
  Tensor centre = t_mean(b, s.x, s.dims, KEEPDIM);
  Tensor total = t_sum(b, squared_magnitude(b, t_sub(b, s.x, centre)), s.dims, s.keep);

  MlirValue count = t_item(b, t_int(b, shape_count(b, shape_only(s.x.shape, s.dims))), DTYPE_F64);
  MlirValue freedom = s_plus(b, count, -arg_float_or(b, a, "correction|unbiased", 1));
  freedom = s_max(b, freedom, s_like(b, freedom, 0));
  Tensor spread = t_div(b, total, t_number(freedom, DTYPE_F64));
  if (a->variant & TAKES_ROOT)
    spread = t_apply(b, "aten.sqrt", TENSORS(spread));
  give(b, a, t_narrow(b, spread, real_dtype(s.dtype)));
  if (a->variant & GIVES_MEAN)
    give(b, a, t_narrow(b, t_reshape(b, centre, spread.shape), s.dtype));
}

static Tensor power(Builder *b, Tensor x, double exponent) {
  Tensor number = t_float(b, exponent);
  return t_apply(b, "aten.pow.Tensor_Scalar", TENSORS(x, number));
}

static Tensor norm_of(Builder *b, Sample s, double order) {
  if (order == 2)
    return power(b, t_sum(b, squared_magnitude(b, s.x), s.dims, s.keep), 0.5);
  Tensor size = t_apply(b, "aten.abs", TENSORS(s.x));
  if (order == 0)
    return t_sum(b, t_cast(b, t_cast(b, size, DTYPE_BOOL), size.dtype), s.dims, s.keep);
  if (order < 0 || isinf(order))
    require_elements(b, s.x, s.dims);
  if (isinf(order))
    return (order > 0 ? t_amax : t_amin)(b, size, s.dims, s.keep);
  return power(b, t_sum(b, power(b, size, order), s.dims, s.keep), 1 / order);
}

static Tensor vector_norm(Builder *b, const Args *a) {
  Sample s = read_sample(b, a, arg_tensor(b, a, "self"));
  return t_narrow(b, norm_of(b, s, arg_float_or(b, a, "ord|p", 2)), real_dtype(s.dtype));
}

static Tensor logsumexp(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Sample s = read_sample(b, a, dtype_in(self.dtype, INTEGRAL) ? t_cast(b, self, DTYPE_F32) : self);
  Tensor peak = t_amax(b, t_apply(b, "aten.real", TENSORS(s.x)), s.dims, KEEPDIM);
  // Subtracting an infinite peak would turn it into NaN.
  Tensor zero = t_float(b, 0);
  peak = t_where(b, t_apply(b, "aten.isinf", TENSORS(peak)), zero, peak);
  Tensor shifted = t_sub(b, s.x, peak);
  Tensor total = t_sum(b, t_apply(b, "aten.exp", TENSORS(shifted)), s.dims, s.keep);
  peak = t_reshape(b, peak, total.shape);
  return t_narrow(b, t_add(b, t_apply(b, "aten.log", TENSORS(total)), peak), s.dtype);
}

static const Lowering rows[] = {
    {"aten.mean aten.mean.dim", mean},
    {"aten.var aten.var.dim aten.var.correction", .general = variance},
    {"aten.std aten.std.dim aten.std.correction", .general = variance, TAKES_ROOT},
    {"aten.var_mean aten.var_mean.dim aten.var_mean.correction", .general = variance, GIVES_MEAN},
    {"aten.std_mean aten.std_mean.dim aten.std_mean.correction", .general = variance,
     TAKES_ROOT | GIVES_MEAN},
    {"aten.linalg_vector_norm aten.norm.Scalar aten.norm.ScalarOpt_dim", vector_norm},
    {"aten.logsumexp", logsumexp},
};

const Family statistics_family = {"statistics", TO_LINALG, ROWS(rows)};
