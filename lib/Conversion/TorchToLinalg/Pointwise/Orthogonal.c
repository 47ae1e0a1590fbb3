// The orthogonal polynomials, each given by its three-term recurrence.
#include "Conversion/Lowering.h"
#include "Support/Control.h"

#include <float.h>
#include <math.h>

typedef struct {
  double constant, slope;
} Affine;

// P(k + 1) = ((x_factor * x + offset) * P(k) - back_factor * P(k - 1)) / divisor, where each of
// the four is affine in k.
typedef struct {
  Affine x_factor, offset, back_factor, divisor;
  bool gives_up; // PyTorch gives NaN for a degree whose values would overflow
} Recurrence;

static const Recurrence chebyshev = {.x_factor = {2}, .back_factor = {1}, .divisor = {1}};
static const Recurrence hermite = {
    .x_factor = {2}, .back_factor = {0, 2}, .divisor = {1}, .gives_up = true};
static const Recurrence probabilists_hermite = {
    .x_factor = {1}, .back_factor = {0, 1}, .divisor = {1}, .gives_up = true};
static const Recurrence laguerre = {
    .x_factor = {-1}, .offset = {1, 2}, .back_factor = {0, 1}, .divisor = {1, 1}};
static const Recurrence legendre = {.x_factor = {1, 2}, .back_factor = {0, 1}, .divisor = {1, 1}};

typedef struct {
  const char *ops;
  const Recurrence *recurrence;
  Affine first;    // P(1), which is affine in x. P(0) is 1.
  bool is_shifted; // from [-1, 1] to [0, 1]
} Orthogonal;

static MlirValue affine_at(Builder *b, Affine affine, MlirValue x) {
  if (affine.slope == 0)
    return s_like(b, x, affine.constant);
  return s_plus(b, s_times(b, x, affine.slope), affine.constant);
}

// It works in float64, but overflows where `dtype` would.
static MlirValue evaluate(Builder *b, const Orthogonal *row, MlirValue x, MlirValue n,
                          Dtype dtype) {
  const Recurrence *r = row->recurrence;
  if (row->is_shifted)
    x = affine_at(b, (Affine){-1, 2}, x);
  MlirValue one = s_like(b, x, 1);
  enum { DEGREE, PREVIOUS, CURRENT };
  Control loop = begin_while(b, VALUES(one, one, affine_at(b, row->first, x)));
  MlirValue is_number = s_not(b, s_is_nan(b, loop.carried.at[CURRENT]));
  begin_do(b, &loop, s_and(b, is_number, s_compare(b, LT, loop.carried.at[DEGREE], n)));
  const MlirValue *p = loop.carried.at;
  require_true(b, s_is(b, p[DEGREE], LT, 0x1p24), "the degree is too large");
  MlirValue next = s_mul(b, affine_at(b, r->x_factor, p[DEGREE]), x);
  next = s_mul(b, s_add(b, next, affine_at(b, r->offset, p[DEGREE])), p[CURRENT]);
  next = s_sub(b, next, s_mul(b, affine_at(b, r->back_factor, p[DEGREE]), p[PREVIOUS]));
  MlirValue overflows = s_is(b, s_abs(b, next), GT, dtype == DTYPE_F64 ? DBL_MAX : FLT_MAX);
  next = s_select(b, overflows, s_times(b, next, INFINITY), next);
  next = s_div(b, next, affine_at(b, r->divisor, p[DEGREE]));
  MlirValue y =
      end_control(b, &loop, VALUES(s_plus(b, p[DEGREE], 1), p[CURRENT], next)).at[CURRENT];
  if (r->gives_up)
    y = s_unless(b, s_is(b, n, GT, dtype == DTYPE_F64 ? 512 : 128), NAN, y);
  y = s_unless(b, s_is(b, n, EQ, 0), 1, y);
  return s_unless(b, s_is(b, n, LT, 0), 0, y);
}

static void drive_orthogonal(Builder *b, Args *a, const void *row) {
  Tensor x = arg_tensor(b, a, "x");
  Tensor n = arg_tensor(b, a, "n");
  Dtype dtype = result_dtype(b, TENSORS(x, n));
  require_dtype(b, dtype, REALS);
  dtype = dtype_in(dtype, FLOATS) ? dtype : DTYPE_F32;
  x = t_cast(b, t_cast(b, x, dtype), DTYPE_F64);
  n = t_cast(b, t_cast(b, t_cast(b, n, dtype), DTYPE_I64), DTYPE_F64);
  Loops loops = begin_map(b, broadcast_shapes(b, x.shape, n.shape), DTYPE_F64, TENSORS(x, n));
  Tensor y = end_map(b, &loops, evaluate(b, row, loops.in[0], loops.in[1], dtype));
  give(b, a, t_narrow(b, y, dtype));
}

static const Orthogonal rows[] = {
    {"aten.special_chebyshev_polynomial_t", .recurrence = &chebyshev, .first = {0, 1}},
    {"aten.special_chebyshev_polynomial_u", .recurrence = &chebyshev, .first = {0, 2}},
    {"aten.special_chebyshev_polynomial_v", .recurrence = &chebyshev, .first = {-1, 2}},
    {"aten.special_chebyshev_polynomial_w", .recurrence = &chebyshev, .first = {1, 2}},
    {"aten.special_shifted_chebyshev_polynomial_t", .recurrence = &chebyshev, .first = {0, 1},
     .is_shifted = true},
    {"aten.special_shifted_chebyshev_polynomial_u", .recurrence = &chebyshev, .first = {0, 2},
     .is_shifted = true},
    {"aten.special_shifted_chebyshev_polynomial_v", .recurrence = &chebyshev, .first = {-1, 2},
     .is_shifted = true},
    {"aten.special_shifted_chebyshev_polynomial_w", .recurrence = &chebyshev, .first = {1, 2},
     .is_shifted = true},
    {"aten.special_hermite_polynomial_h", .recurrence = &hermite, .first = {0, 2}},
    {"aten.special_hermite_polynomial_he", .recurrence = &probabilists_hermite, .first = {0, 1}},
    {"aten.special_laguerre_polynomial_l", .recurrence = &laguerre, .first = {1, -1}},
    {"aten.special_legendre_polynomial_p", .recurrence = &legendre, .first = {0, 1}},
};

const Family orthogonal_family = {"orthogonal polynomials", .stages = TO_LINALG, ROWS(rows),
                                  .takes_limited_dtypes = true, .drive = drive_orthogonal};
