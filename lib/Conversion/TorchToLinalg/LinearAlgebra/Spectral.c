// Singular values, symmetric eigenvalues, the pseudoinverse and the exponential of real matrices.
//
// Singular vectors and eigenvectors are refused: their signs would not be the ones that LAPACK
// picks.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"

#include <float.h>
#include <math.h>

static const Dims matrix_dims = 1U << 1 | 1U << 2; // of batched matrices

static Tensor sum_of_squares(Builder *b, Tensor x, Dims dims) {
  return t_sum(b, t_mul(b, x, x), dims, KEEPDIM);
}

static Tensor magnitudes(Builder *b, Tensor x) { return t_apply(b, "aten.abs", TENSORS(x)); }

//===- One-sided Jacobi rotations -----------------------------------------------------------===//

// A sweep has as many rounds as there are rows. In each, the rows whose numbers add up to the
// round's are turned against each other, all pairs at once.
typedef struct {
  MlirValue number, rows;
} Round;

static MlirValue partner_of(Builder *b, Round round, MlirValue row) {
  MlirValue partner = s_sub(b, round.number, row);
  MlirValue wraps = s_is(b, partner, LT, 0);
  return s_select(b, wraps, s_add(b, partner, round.rows), partner);
}

static Tensor partners_rows(Builder *b, Tensor x, Round round) {
  Loops loops = begin_map(b, x.shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, 3);
  at.at[1] = partner_of(b, round, at.at[1]);
  return end_map(b, &loops, t_extract(b, x, at));
}

// Of the angle that makes two rows orthogonal, from their dot products. 0 if they are.
static MlirValue rotation_tangent(Builder *b, MlirValue upper, MlirValue lower, MlirValue mixed) {
  MlirValue noise = s_math(b, "sqrt", s_mul(b, upper, lower));
  noise = s_plus(b, s_times(b, noise, 4 * DBL_EPSILON), pow(DBL_EPSILON, 4));
  MlirValue is_oblique = s_compare(b, GT, s_abs(b, mixed), noise);
  MlirValue cotangent = s_times(b, s_div(b, s_sub(b, lower, upper), mixed), 0.5);
  MlirValue root = s_math(b, "sqrt", s_plus(b, s_mul(b, cotangent, cotangent), 1));
  root = s_binary(b, "math.copysign", root, cotangent);
  MlirValue tangent = s_over(b, 1, s_add(b, cotangent, root));
  return s_select(b, is_oblique, tangent, s_like(b, tangent, 0));
}

// How much of its partner each row takes. Both read the very same sums, so they agree on the angle.
static Tensor rotation_tangents(Builder *b, Tensor x, Round round) {
  Tensor squares = sum_of_squares(b, x, one_dim(2));
  Tensor products = t_sum(b, t_mul(b, x, partners_rows(b, x, round)), one_dim(2), KEEPDIM);
  Loops loops = begin_map(b, squares.shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, 3);
  MlirValue row = at.at[1];
  MlirValue partner = partner_of(b, round, row);
  Values first = position_with(b, at, 1, s_min(b, row, partner));
  MlirValue upper = t_extract(b, squares, first);
  MlirValue lower = t_extract(b, squares, position_with(b, at, 1, s_max(b, row, partner)));
  MlirValue tangent = rotation_tangent(b, upper, lower, t_extract(b, products, first));
  MlirValue is_upper = s_compare(b, LT, row, partner);
  tangent = s_select(b, is_upper, s_neg(b, tangent), tangent);
  MlirValue is_idle = s_compare(b, EQ, row, partner);
  return end_map(b, &loops, s_unless(b, is_idle, 0, tangent));
}

static Tensor rotate_rows(Builder *b, Tensor x, Round round, Tensor tangents) {
  Tensor secants = t_mul(b, tangents, tangents);
  secants = t_add(b, secants, t_float(b, 1));
  Tensor cosines = t_apply(b, "aten.rsqrt", TENSORS(secants));
  return t_mul(b, cosines, t_add(b, x, t_mul(b, tangents, partners_rows(b, x, round))));
}

// Rotates whole rows until their first `length` columns are orthogonal. No element may be above 1.
static Tensor orthogonalise_rows(Builder *b, Tensor x, Size length) {
  enum { MAX_SWEEPS = 40 }; // it converges quadratically, in about 10
  MlirValue one = size_value(b, fixed(1));
  Control sweeps = begin_while(b, VALUES(x.value, s_bool(b, true), one));
  begin_do(b, &sweeps,
           s_and(b, sweeps.carried.at[1], s_is(b, sweeps.carried.at[2], LE, MAX_SWEEPS)));
  Tensor turned = t_full(b, shape_with_ones(x.shape, one_dim(2)), x.dtype, 0);
  Nest rounds = begin_nest(b, SHAPE(rows_of(x)), VALUES(sweeps.carried.at[0], turned.value));
  Round round = {rounds.at.at[0], size_value(b, rows_of(x))};
  x.value = rounds.carried.at[0];
  Tensor tangents = rotation_tangents(b, t_slice(b, x, 2, fixed(0), length), round);
  turned = t_add(b, t_carried(turned, rounds.carried.at[1]), magnitudes(b, tangents));
  Values next =
      end_nest(b, &rounds, VALUES(rotate_rows(b, x, round, tangents).value, turned.value));
  Tensor total = t_sum(b, t_carried(turned, next.at[1]), all_dims(3), DROPDIM);
  next.at[1] = s_is(b, t_item(b, total, DTYPE_F64), NE, 0);
  PUSH(b, next, s_add(b, sweeps.carried.at[2], one));
  return t_carried(x, end_control(b, &sweeps, next).at[0]);
}

// Each matrix's largest magnitude, by which it is divided so that no square overflows.
static Tensor scales_of(Builder *b, Tensor x) {
  Tensor scale = t_amax(b, magnitudes(b, x), matrix_dims, KEEPDIM);
  require_all(b, scale, LT, INFINITY, "the matrix must be finite");
  return t_apply(b, "aten.maximum", TENSORS(scale, t_float(b, DBL_MIN)));
}

// The work grows with the square of the number of rows, and rows beyond the rank end up as zeros.
static bool is_tall(Builder *b, Tensor x) { return surely(b, rows_of(x), GT, columns_of(x)); }

// A row of them for each matrix.
static Tensor singular_values_of(Builder *b, Tensor x, SortOrder direction) {
  x = transposed_if(b, x, is_tall(b, x));
  Tensor scale = scales_of(b, x);
  x = orthogonalise_rows(b, t_div(b, x, scale), columns_of(x));
  Tensor lengths = t_apply(b, "aten.sqrt", TENSORS(sum_of_squares(b, x, one_dim(2))));
  lengths = t_flatten(b, t_mul(b, lengths, scale), 1, 3);
  return t_take_along_last(b, lengths, t_argsort(b, lengths, direction));
}

//===- The ops ------------------------------------------------------------------------------===//

// A traced `svdvals` asks for the vectors too, but does not read them.
static void give_vectors(Builder *b, Args *a, Dtype dtype) {
  bool is_asked = arg_flag(b, a, "compute_uv|compute_v");
  if (is_asked && is_used(result(a->op, a->results.count)))
    fail(b, "only the values are supported, not the vectors");
  give(b, a, is_asked ? (Tensor){0} : t_empty(b, SHAPE(fixed(0)), dtype));
}

static void singular_values(Builder *b, Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "A"));
  Tensor values = singular_values_of(b, batched_f64(b, x, batch_of(x)), DESCENDING);
  values = t_slice(b, values, 1, fixed(0), size_min(b, rows_of(x), columns_of(x)));
  give_vectors(b, a, x.dtype);
  give(b, a, unbatch(b, values, batch_of(x), x.dtype));
  give_vectors(b, a, x.dtype);
}

// The symmetric matrices that one triangle stands for.
static Tensor from_triangle(Builder *b, Tensor x, bool is_upper) {
  Tensor is_read = t_band(b, rows_of(x), rows_of(x), is_upper ? GE : LE, fixed(0));
  return t_where(b, is_read, x, t_transpose_matrices(b, x));
}

// Once a shift has made the eigenvalues positive, they are the singular values.
static void eigenvalues(Builder *b, Args *a) {
  Tensor self = arg_square(b, a, "A");
  bool is_upper = arg_choice(b, a, "UPLO", "L|U|l|u") % 2;
  Tensor x = from_triangle(b, batched_f64(b, self, batch_of(self)), is_upper);
  Tensor shift = t_amax(b, t_sum(b, magnitudes(b, x), one_dim(2), KEEPDIM), matrix_dims, KEEPDIM);
  x = t_add(b, x, t_mul(b, shift, identities(b, x.shape.at[0], rows_of(x))));
  Tensor values = singular_values_of(b, x, ASCENDING);
  values = t_sub(b, values, t_flatten(b, shift, 1, 3));
  give(b, a, unbatch(b, values, batch_of(self), self.dtype));
  give_vectors(b, a, self.dtype);
}

static Tensor read_tolerance(Builder *b, const Args *a, const char *name, Shape batch) {
  Tensor given = has_arg(b, a, name) ? arg_tensor(b, a, name) : t_float(b, 0);
  Tensor each = flatten_batch(b, t_cast(b, given, DTYPE_F64), batch, 0);
  return t_reshape(b, each, SHAPE(each.shape.at[0], fixed(1), fixed(1)));
}

// The singular values up to this count as zero.
static Tensor cutoff(Builder *b, const Args *a, Tensor self, Tensor largest) {
  Tensor absolute = read_tolerance(b, a, "atol", batch_of(self));
  Tensor relative = read_tolerance(b, a, "rtol", batch_of(self));
  if (!has_arg(b, a, "rtol")) {
    Tensor size = t_cast(b, t_int(b, size_max(b, rows_of(self), columns_of(self))), DTYPE_F64);
    Tensor usual = t_mul(b, size, t_float(b, self.dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON));
    Tensor is_replaced = t_apply(b, "aten.gt.Tensor", TENSORS(absolute, relative));
    relative = t_where(b, is_replaced, relative, usual);
  }
  return t_apply(b, "aten.maximum", TENSORS(absolute, t_mul(b, relative, largest)));
}

// The rotations R give W = R A, whose rows are orthogonal, so A's inverse is W' (W W') ** -1 R.
static Tensor pseudoinverse(Builder *b, const Args *a) {
  bool is_symmetric = arg_flag(b, a, "hermitian");
  Tensor self =
      is_symmetric ? arg_square(b, a, "self") : require_matrices(b, arg_tensor(b, a, "self"));
  Tensor x = transposed_if(b, batched_f64(b, self, batch_of(self)), is_tall(b, self));
  if (is_symmetric)
    x = from_triangle(b, x, false);
  Size length = columns_of(x);
  Tensor scale = scales_of(b, x);
  Tensor identity = identities(b, x.shape.at[0], rows_of(x));
  x = orthogonalise_rows(b, t_cat(b, TENSORS(t_div(b, x, scale), identity), 2), length);
  Tensor w = t_slice(b, x, 2, fixed(0), length);
  Tensor squares = sum_of_squares(b, w, one_dim(2));
  Tensor values = t_mul(b, t_apply(b, "aten.sqrt", TENSORS(squares)), scale);
  Tensor least = cutoff(b, a, self, t_amax(b, values, one_dim(1), KEEPDIM));
  Tensor counts = t_apply(b, "aten.gt.Tensor", TENSORS(values, least));
  w = t_div(b, w, t_mul(b, squares, scale));
  w = t_transpose_matrices(b, t_where(b, counts, w, t_float(b, 0)));
  Tensor inverse = t_matmul(b, w, t_slice(b, x, 2, length, rows_of(x)));
  return unbatch(b, transposed_if(b, inverse, is_tall(b, self)), batch_of(self), self.dtype);
}

// Halves each matrix until its norm is at most 1, sums Taylor's series, and squares the sum back.
static Tensor exponential(Builder *b, const Args *a) {
  enum { TERMS = 18 };
  Tensor self = arg_square(b, a, "self");
  Tensor x = batched_f64(b, self, batch_of(self));
  Tensor norm = t_amax(b, t_sum(b, magnitudes(b, x), one_dim(1), KEEPDIM), matrix_dims, KEEPDIM);
  Loops loops = begin_map(b, norm.shape, DTYPE_I64, TENSORS(norm));
  MlirValue bits =
      s_convert(b, s_math(b, "ceil", s_math(b, "log2", loops.in[0])), DTYPE_F64, DTYPE_I64);
  Tensor halvings = end_map(b, &loops, s_max(b, bits, s_like(b, bits, 0)));
  x = t_div(b, x, t_apply(b, "aten.exp2", TENSORS(t_cast(b, halvings, DTYPE_F64))));

  Tensor identity = identities(b, x.shape.at[0], rows_of(x));
  Nest terms = begin_nest(b, SHAPE(fixed(TERMS)), VALUES(identity.value));
  Tensor k = t_int(b, size_sub(b, fixed(TERMS), size_of(b, terms.at.at[0])));
  Tensor y = t_matmul(b, x, t_carried(identity, terms.carried.at[0]));
  y = t_with_shape(b, t_add(b, identity, t_div(b, y, k)), identity.shape);
  y.value = end_nest(b, &terms, VALUES(y.value)).at[0];

  Size most = size_of(b, t_item(b, t_amax(b, halvings, all_dims(3), DROPDIM), DTYPE_I64));
  Nest squarings = begin_nest(b, SHAPE(size_max(b, most, fixed(0))), VALUES(y.value));
  y.value = squarings.carried.at[0];
  Tensor done = t_int(b, size_of(b, squarings.at.at[0]));
  Tensor goes_on = t_apply(b, "aten.gt.Scalar", TENSORS(halvings, done));
  y = t_where(b, goes_on, t_matmul(b, y, y), y);
  y.value = end_nest(b, &squarings, VALUES(y.value)).at[0];
  return unbatch(b, y, batch_of(self), self.dtype);
}

static const Lowering rows[] = {
    {"aten._linalg_svd", .general = singular_values},
    {"aten._linalg_eigh", .general = eigenvalues},
    {"aten.linalg_pinv.atol_rtol_tensor aten.linalg_pinv.atol_rtol_float", .lower = pseudoinverse},
    {"aten.linalg_matrix_exp", .lower = exponential},
};

const Family spectral_family = {"matrix spectra", .stages = TO_LINALG, ROWS(rows)};
