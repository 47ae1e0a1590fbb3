// The LU and Cholesky factorisations, and the solution of triangular systems.
#include "Conversion/TorchToLinalg/LinearAlgebra/Elimination.h"
#include "Conversion/Builders/Nest.h"

// An element of the matrix that holds the position `at`.
static MlirValue entry(Builder *b, Tensor x, Values at, MlirValue row, MlirValue column) {
  return t_extract(b, x, VALUES(at.at[0], row, column));
}

// Starts a loop over `count` steps that carries `x`, and gives the step's number.
static MlirValue begin_steps(Builder *b, Control *loop, Size count, StepOrder direction,
                             Tensor *x) {
  MlirValue last = size_value(b, size_plus(b, count, -1));
  *loop = begin_count(b, size_value(b, count), VALUES(x->value));
  x->value = loop->carried.at[0];
  return direction == FORWARDS ? loop->counter : s_sub(b, last, loop->counter);
}

static Tensor end_steps(Builder *b, Control *loop, Tensor x) {
  return t_carried(x, end_control(b, loop, VALUES(x.value)).at[0]);
}

// Exchanges row `k` of each matrix with the row that `pivots[k]` names.
static Tensor exchange(Builder *b, Tensor x, Tensor pivots, MlirValue k) {
  Loops map = begin_map(b, x.shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, 3);
  MlirValue pivot = s_plus(b, t_extract(b, pivots, VALUES(at.at[0], k)), -1);
  MlirValue other = checked_index(b, pivot, x.shape.at[1], NO_NEGATIVES);
  MlirValue row = s_select(b, s_compare(b, EQ, at.at[1], other), k, at.at[1]);
  row = s_select(b, s_compare(b, EQ, at.at[1], k), other, row);
  return end_map(b, &map, entry(b, x, at, row, at.at[2]));
}

Tensor t_exchange_rows(Builder *b, Tensor x, Tensor pivots, StepOrder direction) {
  require(b, pivots.shape.at[1], LE, x.shape.at[1], "there must be at most one pivot for each row");
  Control loop;
  MlirValue k = begin_steps(b, &loop, pivots.shape.at[1], direction, &x);
  return end_steps(b, &loop, exchange(b, x, pivots, k));
}

// Sets `pivots[k]` to the first of the remaining rows with the largest element in column `k`.
static Tensor choose_pivot(Builder *b, Tensor x, Tensor pivots, MlirValue k) {
  MlirValue rows = size_value(b, x.shape.at[1]);
  Loops map = begin_map(b, pivots.shape, pivots.dtype, TENSORS(pivots));
  Values at = loop_indices(b, 2);
  MlirValue is_current = s_compare(b, EQ, at.at[1], k);
  MlirValue end = s_select(b, is_current, rows, k);
  Control search = begin_for(b, k, end, s_index(b, 1), VALUES(k));
  MlirValue candidate = s_abs(b, entry(b, x, at, search.counter, k));
  MlirValue is_larger =
      s_compare(b, GT, candidate, s_abs(b, entry(b, x, at, search.carried.at[0], k)));
  MlirValue best = s_select(b, is_larger, search.counter, search.carried.at[0]);
  best = end_control(b, &search, VALUES(best)).at[0];
  MlirValue pivot = s_plus(b, s_from_index(b, best, pivots.dtype), 1);
  return end_map(b, &map, s_select(b, is_current, pivot, map.in[0]));
}

// Clears column `k` below the diagonal, and keeps the multipliers there.
static Tensor eliminate(Builder *b, Tensor x, MlirValue k) {
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x));
  Values at = loop_indices(b, 3);
  MlirValue pivot = entry(b, x, at, k, k);
  MlirValue is_singular = s_is(b, pivot, EQ, 0);
  pivot = s_unless(b, is_singular, 1, pivot);
  MlirValue multiplier = s_div(b, entry(b, x, at, at.at[1], k), pivot);
  MlirValue reduced = s_sub(b, map.in[0], s_mul(b, multiplier, entry(b, x, at, k, at.at[2])));
  MlirValue element = s_select(b, s_compare(b, GT, at.at[2], k), reduced, map.in[0]);
  element = s_select(b, s_compare(b, EQ, at.at[2], k), multiplier, element);
  return end_map(b, &map, s_select(b, s_compare(b, GT, at.at[1], k), element, map.in[0]));
}

LuFactors t_factor_lu(Builder *b, Tensor x) {
  Size steps = size_min(b, x.shape.at[1], x.shape.at[2]);
  Tensor pivots = t_full(b, SHAPE(x.shape.at[0], steps), DTYPE_I32, 0);
  Control loop = begin_count(b, size_value(b, steps), VALUES(x.value, pivots.value));
  x.value = loop.carried.at[0];
  pivots.value = loop.carried.at[1];
  pivots = choose_pivot(b, x, pivots, loop.counter);
  x = eliminate(b, exchange(b, x, pivots, loop.counter), loop.counter);
  Values results = end_control(b, &loop, VALUES(x.value, pivots.value));
  return (LuFactors){t_carried(x, results.at[0]), t_carried(pivots, results.at[1])};
}

Tensor t_factor_cholesky(Builder *b, Tensor x) {
  Control loop;
  MlirValue k = begin_steps(b, &loop, x.shape.at[1], FORWARDS, &x);
  Loops map = begin_map(b, shape_head(x.shape, 2), x.dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  MlirValue root = s_math(b, "sqrt", entry(b, x, at, k, k));
  Tensor column = end_map(b, &map, s_div(b, entry(b, x, at, at.at[1], k), root));
  map = begin_map(b, x.shape, x.dtype, TENSORS(x));
  at = loop_indices(b, 3);
  MlirValue scaled = t_extract(b, column, VALUES(at.at[0], at.at[1]));
  MlirValue product = s_mul(b, scaled, t_extract(b, column, VALUES(at.at[0], at.at[2])));
  MlirValue reduced = s_sub(b, map.in[0], product);
  MlirValue element = s_select(b, s_compare(b, GT, at.at[2], k), reduced, map.in[0]);
  element = s_select(b, s_compare(b, EQ, at.at[2], k), scaled, element);
  element = s_unless(b, s_compare(b, GT, at.at[2], at.at[1]), 0, element);
  return end_steps(b, &loop, end_map(b, &map, element));
}

Tensor t_substitute(Builder *b, Tensor a, Triangle triangle, DiagonalKind diagonal, Tensor x) {
  Control loop;
  MlirValue k = begin_steps(b, &loop, x.shape.at[1], triangle == LOWER ? FORWARDS : BACKWARDS, &x);
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x));
  Values at = loop_indices(b, 3);
  MlirValue solved = entry(b, x, at, k, at.at[2]);
  if (diagonal == STORED_DIAGONAL)
    solved = s_div(b, solved, entry(b, a, at, k, k));
  MlirValue reduced = s_sub(b, map.in[0], s_mul(b, entry(b, a, at, at.at[1], k), solved));
  MlirValue is_unsolved = s_compare(b, triangle == LOWER ? GT : LT, at.at[1], k);
  MlirValue element = s_select(b, is_unsolved, reduced, map.in[0]);
  element = s_select(b, s_compare(b, EQ, at.at[1], k), solved, element);
  return end_steps(b, &loop, end_map(b, &map, element));
}
