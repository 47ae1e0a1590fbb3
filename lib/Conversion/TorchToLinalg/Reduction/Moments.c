// Computes means and variances that stay accurate on nearly constant data.
//
// The rounding error of a sum grows with the mean, and a norm divides it by the deviation, which
// may be far smaller. So the mean is summed as a distance from an estimate of it.
#include "Conversion/TorchToLinalg/Reduction/Moments.h"

static MlirValue squared_magnitude(Builder *b, MlirValue x) {
  return s_real(b, s_mul(b, x, s_conj(b, x)));
}

Tensor t_squared_magnitude(Builder *b, Tensor x) {
  Loops loops = begin_map(b, x.shape, real_dtype(x.dtype), TENSORS(x));
  return end_map(b, &loops, squared_magnitude(b, loops.in[0]));
}

// The mean of a 32nd of the elements is within six deviations of the whole's, whichever they are.
static Tensor sample_of(Builder *b, Tensor x, Dims dims) {
  enum { FRACTION = 32, SHORTEST_DIM = 8, RUN = 32, LONGEST_FOR_SCALARS = 128 };
  for (int d = 0; d < x.shape.rank; d++) {
    Size length = x.shape.at[d];
    if (!has_dim(dims, d) || surely(b, length, LT, fixed(SHORTEST_DIM)))
      continue;
    bool fills_vectors =
        d == x.shape.rank - 1 && !surely(b, length, LE, fixed(LONGEST_FOR_SCALARS));
    int64_t run = fills_vectors ? RUN : 1;
    Size taken = size_times(b, size_ceil_div(b, length, fixed(FRACTION * run)), run);
    return t_slice(b, x, d, fixed(0), size_min(b, taken, length));
  }
  return x;
}

// Each term is scaled first, so that the sum cannot overflow. Those that are not finite count as 0.
static Tensor estimate_mean(Builder *b, Tensor x, Dims dims) {
  MlirValue count = s_size(b, shape_count(b, shape_only(x.shape, dims)), DTYPE_F64);
  double known = 0;
  MlirValue share =
      constant_float(count, &known) ? s_like(b, count, 1 / known) : s_over(b, 1, count);
  share = s_convert(b, share, DTYPE_F64, x.dtype);
  Tensor zero = t_number(s_like(b, share, 0), x.dtype);
  Loops loops = begin_reduce(b, TENSORS(x), dims, TENSORS(zero));
  MlirValue is_finite = s_is_finite(b, loops.in[0]);
  MlirValue term = s_select(b, is_finite, s_mul(b, loops.in[0], share), zero.value);
  Tensor sum = end_map(b, &loops, s_add(b, loops.out[0], term));
  return t_reshape(b, sum, shape_with_ones(x.shape, dims));
}

// The mean of x - centre, or of its square. Subtracting in the body leaves no difference to store.
static Tensor mean_about(Builder *b, Tensor x, Tensor centre, Dims dims, bool squares) {
  Dtype dtype = squares ? real_dtype(x.dtype) : x.dtype;
  Tensor zero = t_number(s_identity(b, SUM, dtype), dtype);
  Loops loops = begin_reduce(b, TENSORS(x, centre), dims, TENSORS(zero));
  MlirValue term = s_sub(b, loops.in[0], loops.in[1]);
  term = squares ? squared_magnitude(b, term) : term;
  Tensor sum = t_reshape(b, end_map(b, &loops, s_add(b, loops.out[0], term)), centre.shape);
  return t_div(b, sum, t_int(b, shape_count(b, shape_only(x.shape, dims))));
}

Moments t_moments(Builder *b, Tensor x, Dims dims, Purpose purpose) {
  Tensor estimate = estimate_mean(b, purpose == FOR_MEAN ? x : sample_of(b, x, dims), dims);
  Tensor error = mean_about(b, x, estimate, dims, false);
  Moments m = {t_add(b, estimate, error)};
  m.variance = mean_about(b, x, m.mean, dims, true);
  if (purpose == FOR_NORM)
    return m;

  // The mean has been rounded, which adds the square of what was lost to the variance.
  Loops loops =
      begin_map(b, m.mean.shape, m.variance.dtype, TENSORS(m.variance, estimate, m.mean, error));
  MlirValue lost = s_add(b, s_sub(b, loops.in[1], loops.in[2]), loops.in[3]);
  MlirValue variance = s_sub(b, loops.in[0], squared_magnitude(b, lost));
  MlirValue is_positive = s_is(b, variance, GT, 0);
  m.variance = end_map(b, &loops, s_select(b, is_positive, variance, loops.in[0]));
  return m;
}
