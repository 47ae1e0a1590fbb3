// Determinants, inverses and the solution of linear systems, for real matrices.
//
// Elimination amplifies rounding errors, so it is always done in float64.
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Elimination.h"
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

static Tensor diagonals(Builder *b, Tensor x) {
  Shape shape = SHAPE(x.shape.at[0], size_min(b, rows_of(x), columns_of(x)));
  Loops map = begin_map(b, shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  return end_map(b, &map, t_extract(b, x, VALUES(at.at[0], at.at[1], at.at[1])));
}

//===- Failures -----------------------------------------------------------------------------===//

// LAPACK's `info`: for each row of `failed`, the position of its first true, from 1; or else 0.
static Tensor first_failures(Builder *b, Tensor failed) {
  Tensor none = t_int(b, size_plus(b, failed.shape.at[1], 1));
  Tensor indices = t_iota(b, failed.shape.at[1]);
  indices = t_add(b, indices, t_int(b, fixed(1)));
  Tensor first = t_amin(b, t_where(b, failed, indices, none), one_dim(1), DROPDIM);
  Tensor has_failed = t_apply(b, "aten.lt.Tensor", TENSORS(first, none));
  return t_cast(b, t_mul(b, first, has_failed), DTYPE_I32);
}

static Tensor singularities(Builder *b, const Args *a, Tensor lu) {
  Tensor info = first_failures(b, t_apply(b, "aten.logical_not", TENSORS(diagonals(b, lu))));
  if (arg_flag(b, a, "check_errors"))
    require_all(b, info, LE, 0, "the matrix is singular");
  return info;
}

//===- LU -----------------------------------------------------------------------------------===//

static LuFactors factor(Builder *b, const Args *a, Tensor x) {
  if (has_arg(b, a, "pivot") && !arg_flag(b, a, "pivot"))
    fail(b, "LU without pivoting is not supported");
  return t_factor_lu(b, batched_f64(b, x, batch_of(x)));
}

static void give_factors(Builder *b, Args *a, LuFactors factors, Tensor x) {
  give(b, a, unbatch(b, factors.lu, batch_of(x), x.dtype));
  give(b, a, unbatch(b, factors.pivots, batch_of(x), DTYPE_I32));
}

static void give_info(Builder *b, Args *a, LuFactors factors, Tensor x) {
  give(b, a, unbatch(b, singularities(b, a, factors.lu), batch_of(x), DTYPE_I32));
}

static void lu_factor(Builder *b, Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "A|self"));
  LuFactors factors = factor(b, a, x);
  give_factors(b, a, factors, x);
  give_info(b, a, factors, x);
}

// Gives P, L and U. The parts that are not wanted are empty.
static void give_unpacked(Builder *b, Args *a, LuFactors factors, Tensor x, bool data,
                          bool pivots) {
  Size rows = rows_of(x), columns = columns_of(x), steps = size_min(b, rows, columns);
  Tensor identity = identities(b, factors.lu.shape.at[0], rows);
  Tensor unwanted = t_empty(b, SHAPE(fixed(0)), x.dtype);
  if (pivots) {
    Tensor permutation = t_exchange_rows(b, identity, factors.pivots, BACKWARDS);
    give(b, a, unbatch(b, permutation, batch_of(x), x.dtype));
  } else {
    give(b, a, unwanted);
  }

  Tensor left = t_slice(b, factors.lu, 2, fixed(0), steps);
  Tensor ones = t_slice(b, identity, 2, fixed(0), steps);
  Tensor lower = t_where(b, t_band(b, rows, steps, LT, fixed(0)), left, ones);
  give(b, a, data ? unbatch(b, lower, batch_of(x), x.dtype) : unwanted);

  Tensor top = t_slice(b, factors.lu, 1, fixed(0), steps);
  Tensor zero = t_float(b, 0);
  Tensor upper = t_where(b, t_band(b, steps, columns, GE, fixed(0)), top, zero);
  give(b, a, data ? unbatch(b, upper, batch_of(x), x.dtype) : unwanted);
}

static void lu(Builder *b, Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "A"));
  give_unpacked(b, a, factor(b, a, x), x, true, true);
}

static LuFactors batched_factors(Builder *b, Tensor lu, Tensor pivots, Shape batch) {
  require_dtype(b, pivots.dtype, INTEGERS);
  require_rank(b, pivots, "`pivots`", lu.shape.rank - 1, lu.shape.rank - 1);
  Tensor batched = batched_f64(b, lu, batch);
  return (LuFactors){batched, flatten_batch(b, pivots, batch, 1)};
}

static void lu_unpack(Builder *b, Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "LU_data"));
  bool pivots = arg_flag(b, a, "unpack_pivots");
  LuFactors factors = pivots ? batched_factors(b, x, arg_tensor(b, a, "LU_pivots"), batch_of(x))
                             : (LuFactors){batched_f64(b, x, batch_of(x))};
  give_unpacked(b, a, factors, x, arg_flag(b, a, "unpack_data"), pivots);
}

//===- Determinants -------------------------------------------------------------------------===//

enum { PLAIN, LOGARITHM };

static void determinant(Builder *b, Args *a) {
  Tensor x = arg_square(b, a, "A");
  LuFactors factors = factor(b, a, x);
  Tensor diagonal = diagonals(b, factors.lu);

  Tensor one = t_float(b, 1);
  Loops loops = begin_reduce(b, TENSORS(diagonal, factors.pivots), one_dim(1), TENSORS(one));
  MlirValue term = a->variant == PLAIN ? loops.in[0] : s_apply(b, "aten.sign", VALUES(loops.in[0]));
  MlirValue row = s_plus(b, s_from_index(b, loop_index(b, 1), DTYPE_I32), 1);
  MlirValue was_exchanged = s_compare(b, NE, loops.in[1], row);
  term = s_select(b, was_exchanged, s_neg(b, term), term);
  Tensor product = end_loops(b, &loops, VALUES(s_mul(b, loops.out[0], term))).at[0];
  give(b, a, unbatch(b, product, batch_of(x), x.dtype));

  if (a->variant == LOGARITHM) {
    Tensor logarithms = t_apply(b, "aten.log", TENSORS(t_apply(b, "aten.abs", TENSORS(diagonal))));
    give(b, a, unbatch(b, t_sum(b, logarithms, one_dim(1), DROPDIM), batch_of(x), x.dtype));
  }
  give_factors(b, a, factors, x);
}

//===- Systems ------------------------------------------------------------------------------===//

// The right-hand sides of `matrix @ result == x`, or of `result @ matrix == x`, as columns.
typedef struct {
  Tensor columns;
  Shape batch;
  Dtype dtype;
  bool from_right; // then the transposed matrix is the one to solve with
} System;

static System system_of(Builder *b, const Args *a, Tensor matrix, Tensor x) {
  require_same_dtype(b, matrix, require_matrices(b, x));
  bool from_right = has_arg(b, a, "left") && !arg_flag(b, a, "left");
  x = transposed_if(b, x, from_right);
  require(b, rows_of(x), EQ, rows_of(matrix), "the right-hand side must fit the matrix");
  Shape batch = broadcast_shapes(b, batch_of(matrix), batch_of(x));
  return (System){batched_f64(b, x, batch), batch, x.dtype, from_right};
}

static Tensor solution(Builder *b, const System *system, Tensor columns) {
  return transposed_if(b, unbatch(b, columns, system->batch, system->dtype), system->from_right);
}

static Tensor solve_factored(Builder *b, LuFactors factors, bool transposed, Tensor x) {
  Tensor lu = transposed_if(b, factors.lu, transposed);
  if (!transposed)
    x = t_exchange_rows(b, x, factors.pivots, FORWARDS);
  x = t_substitute(b, lu, LOWER, transposed ? STORED_DIAGONAL : UNIT_DIAGONAL, x);
  x = t_substitute(b, lu, UPPER, transposed ? UNIT_DIAGONAL : STORED_DIAGONAL, x);
  return transposed ? t_exchange_rows(b, x, factors.pivots, BACKWARDS) : x;
}

static Tensor lu_solve(Builder *b, const Args *a) {
  Tensor lu = arg_square(b, a, "LU|LU_data");
  System system = system_of(b, a, lu, arg_tensor(b, a, "B|self"));
  LuFactors factors = batched_factors(b, lu, arg_tensor(b, a, "pivots|LU_pivots"), system.batch);
  bool transposed = system.from_right != arg_flag(b, a, "adjoint");
  return solution(b, &system, solve_factored(b, factors, transposed, system.columns));
}

static void solve(Builder *b, Args *a) {
  Tensor matrix = arg_square(b, a, "A"), x = arg_tensor(b, a, "B");
  int last = x.shape.rank;
  bool is_vector = last == 1 || (last == matrix.shape.rank - 1 &&
                                 same_shape(x.shape, shape_head(matrix.shape, last)));
  System system = system_of(b, a, matrix, is_vector ? t_unsqueeze(b, x, last) : x);
  LuFactors own = factor(b, a, matrix);
  Tensor lu = unbatch(b, own.lu, batch_of(matrix), DTYPE_F64);
  Tensor pivots = unbatch(b, own.pivots, batch_of(matrix), DTYPE_I32);
  LuFactors factors = batched_factors(b, lu, pivots, system.batch);
  x = solution(b, &system, solve_factored(b, factors, system.from_right, system.columns));
  give(b, a, is_vector ? t_select(b, x, x.shape.rank - 1, fixed(0)) : x);
  give_factors(b, a, own, matrix);
  give_info(b, a, own, matrix);
}

static void inverse(Builder *b, Args *a) {
  Tensor x = arg_square(b, a, "A");
  LuFactors factors = factor(b, a, x);
  Tensor identity = identities(b, factors.lu.shape.at[0], rows_of(x));
  give(b, a, unbatch(b, solve_factored(b, factors, false, identity), batch_of(x), x.dtype));
  give_info(b, a, factors, x);
}

enum { MATRIX_FIRST, MATRIX_SECOND }; // the older op also gives its matrix back

static void solve_triangular(Builder *b, Args *a) {
  Tensor matrix = arg_square(b, a, a->variant == MATRIX_FIRST ? "self" : "A");
  Tensor x = arg_tensor(b, a, a->variant == MATRIX_FIRST ? "B" : "self");
  System system = system_of(b, a, matrix, x);
  bool transposed = system.from_right || arg_flag(b, a, "transpose");
  Triangle triangle = arg_flag(b, a, "upper") != transposed ? UPPER : LOWER;
  DiagonalKind diagonal = arg_flag(b, a, "unitriangular") ? UNIT_DIAGONAL : STORED_DIAGONAL;
  matrix = batched_f64(b, matrix, system.batch);
  x = t_substitute(b, transposed_if(b, matrix, transposed), triangle, diagonal, system.columns);
  give(b, a, solution(b, &system, x));
  if (a->variant == MATRIX_SECOND)
    give(b, a, unbatch(b, matrix, system.batch, system.dtype));
}

//===- Cholesky -----------------------------------------------------------------------------===//

static void cholesky(Builder *b, Args *a) {
  Tensor x = arg_square(b, a, "self");
  bool upper = arg_flag(b, a, "upper");
  Tensor lower = t_factor_cholesky(b, batched_f64(b, transposed_if(b, x, upper), batch_of(x)));
  Tensor zero = t_float(b, 0);
  Tensor is_positive = t_apply(b, "aten.gt.Tensor", TENSORS(diagonals(b, lower), zero));
  Tensor info = first_failures(b, t_apply(b, "aten.logical_not", TENSORS(is_positive)));
  bool gives_info = a->schema->results.count > 1;
  if (!gives_info || arg_flag(b, a, "check_errors"))
    require_all(b, info, LE, 0, "the matrix is not positive definite");
  give(b, a, unbatch(b, transposed_if(b, lower, upper), batch_of(x), x.dtype));
  if (gives_info)
    give(b, a, unbatch(b, info, batch_of(x), DTYPE_I32));
}

// Without a right-hand side it gives the inverse.
static Tensor cholesky_solve(Builder *b, const Args *a) {
  bool has_sides = has_arg(b, a, "input2");
  Tensor root = arg_square(b, a, has_sides ? "input2" : "self");
  Tensor x =
      has_sides ? arg_tensor(b, a, "self") : t_eye(b, rows_of(root), rows_of(root), root.dtype);
  System system = system_of(b, a, root, x);
  Tensor lower = batched_f64(b, transposed_if(b, root, arg_flag(b, a, "upper")), system.batch);
  x = t_substitute(b, lower, LOWER, STORED_DIAGONAL, system.columns);
  x = t_substitute(b, t_transpose_matrices(b, lower), UPPER, STORED_DIAGONAL, x);
  return solution(b, &system, x);
}

static const Lowering rows[] = {
    {"aten.linalg_lu_factor_ex aten._lu_with_info", .general = lu_factor},
    {"aten.linalg_lu", .general = lu},
    {"aten.lu_unpack", .general = lu_unpack},
    {"aten._linalg_det", .general = determinant, .variant = PLAIN},
    {"aten._linalg_slogdet", .general = determinant, .variant = LOGARITHM},
    {"aten.linalg_lu_solve aten.lu_solve", .lower = lu_solve},
    {"aten._linalg_solve_ex", .general = solve},
    {"aten.linalg_inv_ex", .general = inverse},
    {"aten.linalg_solve_triangular", .general = solve_triangular, .variant = MATRIX_FIRST},
    {"aten.triangular_solve", .general = solve_triangular, .variant = MATRIX_SECOND},
    {"aten.linalg_cholesky aten.cholesky aten.linalg_cholesky_ex", .general = cholesky},
    {"aten.cholesky_solve aten.cholesky_inverse", .lower = cholesky_solve},
};

const Family solve_family = {"linear algebra", .stages = TO_LINALG, ROWS(rows)};
