// The LU and Cholesky factorisations, and the solution of triangular systems.
#include "Conversion/TorchToLinalg/LinearAlgebra/Elimination.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Panels.h"

static void exchange_elements(Builder *b, Tensor *x, Values at, int dim, MlirValue other) {
  Values there = position_with(b, at, dim, other);
  MlirValue first = t_extract(b, *x, at);
  *x = t_insert(b, *x, at, t_extract(b, *x, there));
  *x = t_insert(b, *x, there, first);
}

static void exchange_rows(Builder *b, Column column, MlirValue row, MlirValue other) {
  exchange_elements(b, column.x, VALUES(column.batch, column.panel, row, column.lane), 2, other);
}

// The exchanges are made among the rows' numbers, and the rows then move once.
Tensor t_exchange_rows(Builder *b, Tensor x, Tensor pivots, StepOrder direction) {
  require(b, pivots.shape.at[1], LE, x.shape.at[1], "there must be at most one pivot for each row");
  Tensor sources = t_expand(b, t_iota(b, x.shape.at[1]), shape_head(x.shape, 2));
  MlirValue last = size_value(b, size_plus(b, pivots.shape.at[1], -1));
  Nest nest = begin_nest(b, pivots.shape, VALUES(sources.value));
  sources.value = nest.carried.at[0];
  Values at = nest.at;
  if (direction == BACKWARDS)
    at = position_with(b, at, 1, s_sub(b, last, at.at[1]));
  MlirValue pivot = s_plus(b, t_extract(b, pivots, at), -1);
  exchange_elements(b, &sources, at, 1, checked_index(b, pivot, x.shape.at[1], NO_NEGATIVES));
  sources.value = end_nest(b, &nest, VALUES(sources.value)).at[0];

  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(t_unsqueeze(b, sources, 2)));
  at = loop_indices(b, 3);
  return end_map(b, &map, t_extract(b, x, position_with(b, at, 1, s_to_index(b, map.in[0]))));
}

//===- Forward substitution -----------------------------------------------------------------===//

// Takes from each row of a column its multiples of the `count` rows from `first` on, as far as
// those lie above it. The multiples are a lower triangle or trapezoid of `matrix`.
typedef struct {
  Tensor matrix; // batched
  MlirValue batch, first, count;
  DiagonalKind diagonal;
  bool is_reversed, is_transposed; // how the triangle lies in `matrix`
} Substitution;

static MlirValue last_along(Builder *b, const Substitution *s, int dim) {
  return size_value(b, size_plus(b, s->matrix.shape.at[s->is_transposed ? 3 - dim : dim], -1));
}

// A padding row repeats the last. The transposed factors of a panel have such rows of their own.
static MlirValue read_multiple(Builder *b, const Substitution *s, MlirValue row, MlirValue term) {
  if (s->is_transposed)
    return t_extract(b, s->matrix, VALUES(s->batch, term, row));
  MlirValue last = last_along(b, s, 1);
  Values at = VALUES(s->batch, s_min(b, row, last), term);
  for (int i = 1; s->is_reversed && i < at.count; i++)
    at.at[i] = s_sub(b, last, at.at[i]);
  return t_extract(b, s->matrix, at);
}

// Among the rows of one block, from `top` on.
static Values solve_triangle(Builder *b, const Substitution *s, MlirValue top, Values rows) {
  MlirValue last = last_along(b, s, 2);
  rows = COPY(b, rows);
  for (int j = 0; j < rows.count; j++) {
    MlirValue row = s_plus(b, top, j);
    MlirValue term = s_min(b, s_sub(b, row, s->first), last);
    if (s->diagonal == STORED_DIAGONAL)
      rows.at[j] = s_div(b, rows.at[j], read_multiple(b, s, row, term));
    MlirValue negated = s_neg(b, rows.at[j]);
    for (int i = j + 1; i < rows.count; i++)
      rows.at[i] = s_fma(b, read_multiple(b, s, s_plus(b, top, i), term), negated, rows.at[i]);
  }
  return rows;
}

// A block of rows stays in registers while it passes the terms, as in a matmul's microkernel.
static void substitute_rows(Builder *b, const Substitution *s, Column column, int block_rows,
                            MlirValue begin) {
  Range blocks;
  MlirValue height = size_value(b, fixed(block_rows));
  MlirValue count = s_div(b, s_sub(b, size_value(b, column.x->shape.at[2]), begin), height);
  MlirValue block = begin_range(b, &blocks, s_like(b, count, 0), count, UPDATED(column.x));
  MlirValue top = s_add(b, begin, s_mul(b, block, height));
  Values rows = {0};
  for (int i = 0; i < block_rows; i++)
    PUSH(b, rows, read_row(b, column, s_plus(b, top, i)));
  MlirValue above = s_sub(b, top, s->first);
  Control terms = begin_count(b, s_min(b, above, s->count), rows);
  MlirValue negated = s_neg(b, read_row(b, column, s_add(b, s->first, terms.counter)));
  for (int i = 0; i < block_rows; i++) {
    MlirValue multiple = read_multiple(b, s, s_plus(b, top, i), terms.counter);
    rows.at[i] = s_fma(b, multiple, negated, terms.carried.at[i]);
  }
  rows = end_control(b, &terms, rows);

  Control on_diagonal = begin_if(b, s_compare(b, LT, above, s->count), types_of(b, rows));
  begin_else(b, &on_diagonal, solve_triangle(b, s, top, rows));
  rows = end_control(b, &on_diagonal, rows);
  for (int i = 0; i < block_rows; i++)
    write_row(b, column, s_plus(b, top, i), rows.at[i]);
  end_range(b, &blocks);
}

// An upper triangle is a lower one, if it is read backwards.
Tensor t_substitute(Builder *b, Tensor a, Triangle triangle, DiagonalKind diagonal, Tensor x) {
  Dims reversed = triangle == UPPER ? one_dim(1) : 0;
  Panels panels = to_panels(b, t_flip(b, x, reversed));
  MlirValue zero = size_value(b, fixed(0));
  MlirValue height = size_value(b, panels.x.shape.at[2]);
  Nest nest;
  Column column = begin_columns(b, &nest, &panels);
  Substitution s = {a, column.batch, zero, height, diagonal, triangle == UPPER};
  substitute_rows(b, &s, column, panels.block_rows, zero);
  end_columns(b, &nest, column);
  return t_flip(b, from_panels(b, &panels), reversed);
}

//===- What LU and Cholesky share -----------------------------------------------------------===//

static MlirValue padded_height(Builder *b, const Factorization *f) {
  return size_value(b, f->matrix.x.shape.at[2]);
}

static MlirValue read_factor(Builder *b, const Factorization *f, Column column, MlirValue row) {
  return t_extract(b, f->factors, VALUES(column.batch, column.lane, row));
}

static void divide_into_factors(Builder *b, Factorization *f, Column column, MlirValue begin,
                                MlirValue divisor) {
  Range rows;
  MlirValue row = begin_range(b, &rows, begin, padded_height(b, f), UPDATED(&f->factors));
  MlirValue factor = s_div(b, read_row(b, column, row), divisor);
  f->factors = t_insert(b, f->factors, VALUES(column.batch, column.lane, row), factor);
  end_range(b, &rows);
}

// From row `begin` on, the cleared column becomes its factors, and a neighbour to its right loses
// `amount` times those. The product is rounded, so that a singular matrix of small integers more
// often gives a pivot of exactly 0.
static void eliminate(Builder *b, Factorization *f, Column cleared, Column neighbour,
                      MlirValue begin, MlirValue amount) {
  MlirValue is_right = s_compare(b, GT, neighbour.lane, cleared.lane);
  MlirValue is_cleared = s_compare(b, EQ, neighbour.lane, cleared.lane);
  Range rows;
  MlirValue row = begin_range(b, &rows, begin, padded_height(b, f), UPDATED(neighbour.x));
  MlirValue factor = read_factor(b, f, cleared, row);
  MlirValue old = read_row(b, neighbour, row);
  MlirValue reduced = s_sub(b, old, s_mul(b, factor, amount));
  write_row(b, neighbour, row,
            s_select(b, is_right, reduced, s_select(b, is_cleared, factor, old)));
  end_range(b, &rows);
}

static void subtract_panel(Builder *b, Factorization *f, Column column, MlirValue begin) {
  Substitution s = {f->factors, column.batch, f->first, .diagonal = UNIT_DIAGONAL,
                    .is_transposed = true};
  s.count = size_value(b, column.x->shape.at[3]);
  substitute_rows(b, &s, column, f->matrix.block_rows, begin);
}

//===- LU -----------------------------------------------------------------------------------===//

// The first of the rows from `step` on that has the largest element.
static MlirValue choose_pivot(Builder *b, const Factorization *f, Column column, MlirValue step) {
  Values state = VALUES(step, s_abs(b, read_row(b, column, step)));
  MlirValue end = size_value(b, f->matrix.rows);
  Control rows = begin_for(b, step, end, size_value(b, fixed(1)), state);
  MlirValue size = s_abs(b, read_row(b, column, rows.counter));
  MlirValue is_larger = s_compare(b, GT, size, rows.carried.at[1]);
  state.at[0] = s_select(b, is_larger, rows.counter, rows.carried.at[0]);
  state.at[1] = s_select(b, is_larger, size, rows.carried.at[1]);
  return end_control(b, &rows, state).at[0];
}

static void clear_with_pivot(Builder *b, Factorization *f, Column column, MlirValue step) {
  MlirValue chosen = choose_pivot(b, f, column, step);
  MlirValue mark = s_plus(b, s_from_index(b, chosen, f->marks.dtype), 1);
  f->marks = t_insert(b, f->marks, VALUES(column.batch, step), mark);
  Range lanes;
  exchange_rows(b, begin_neighbours(b, &lanes, column), step, chosen);
  end_range(b, &lanes);
  Range earlier;
  MlirValue lane = begin_range(b, &earlier, s_like(b, step, 0), column.lane, UPDATED(&f->factors));
  exchange_elements(b, &f->factors, VALUES(column.batch, lane, step), 2, chosen);
  end_range(b, &earlier);

  MlirValue pivot = read_row(b, column, step);
  MlirValue below = s_plus(b, step, 1);
  divide_into_factors(b, f, column, below, s_unless(b, s_is(b, pivot, EQ, 0), 1, pivot));
  Column neighbour = begin_neighbours(b, &lanes, column);
  eliminate(b, f, column, neighbour, below, read_row(b, neighbour, step));
  end_range(b, &lanes);
}

static void follow_pivots(Builder *b, Tensor pivots, Column column, MlirValue first,
                          MlirValue end) {
  Range steps;
  MlirValue step = begin_range(b, &steps, first, end, UPDATED(column.x));
  MlirValue pivot = t_extract(b, pivots, VALUES(column.batch, step));
  exchange_rows(b, column, step, s_to_index(b, s_plus(b, pivot, -1)));
  end_range(b, &steps);
}

static void update_with_pivots(Builder *b, Factorization *f, Column column) {
  follow_pivots(b, f->marks, column, f->first, f->end);
  subtract_panel(b, f, column, f->first);
}

// A panel makes the exchanges of later ones at the end.
LuFactors t_factor_lu(Builder *b, Tensor x) {
  Factorization f =
      factor_by_panels(b, x, (FactorMethod){clear_with_pivot, update_with_pivots, DTYPE_I32});
  Shape shape = f.matrix.x.shape;
  if (!surely(b, f.marks.shape.at[1], LE, shape.at[3])) {
    Nest nest;
    Column column = begin_columns(b, &nest, &f.matrix);
    MlirValue next = s_plus(b, column.panel, 1);
    MlirValue first = s_mul(b, next, size_value(b, shape.at[3]));
    follow_pivots(b, f.marks, column, first, size_value(b, f.marks.shape.at[1]));
    end_columns(b, &nest, column);
  }
  return (LuFactors){from_panels(b, &f.matrix), f.marks};
}

//===- Cholesky -----------------------------------------------------------------------------===//
// What lies above the diagonal is scratch.

static void clear_with_root(Builder *b, Factorization *f, Column column, MlirValue step) {
  divide_into_factors(b, f, column, step, s_math(b, "sqrt", read_row(b, column, step)));
  Range lanes;
  Column neighbour = begin_neighbours(b, &lanes, column);
  MlirValue amount = read_factor(b, f, column, s_add(b, f->first, neighbour.lane));
  eliminate(b, f, column, neighbour, step, amount);
  end_range(b, &lanes);
}

// The panel's rows get its transpose, and the rows between those and the diagonal are skipped.
static void update_by_symmetry(Builder *b, Factorization *f, Column column) {
  MlirValue corner = s_mul(b, column.panel, size_value(b, column.x->shape.at[3]));
  Range steps;
  MlirValue step = begin_range(b, &steps, f->first, f->end, UPDATED(column.x));
  Column cleared = {.batch = column.batch, .lane = s_sub(b, step, f->first)};
  write_row(b, column, step, read_factor(b, f, cleared, s_add(b, corner, column.lane)));
  end_range(b, &steps);
  subtract_panel(b, f, column, corner);
}

Tensor t_factor_cholesky(Builder *b, Tensor x) {
  Factorization f =
      factor_by_panels(b, x, (FactorMethod){clear_with_root, update_by_symmetry, x.dtype});
  Tensor is_lower = t_band(b, x.shape.at[1], x.shape.at[2], LE, fixed(0));
  Tensor zero = t_float(b, 0);
  return t_where(b, is_lower, from_panels(b, &f.matrix), zero);
}
