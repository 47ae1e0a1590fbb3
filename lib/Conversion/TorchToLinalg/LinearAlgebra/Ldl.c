// The LDL factorisation of symmetric matrices, with Bunch and Kaufman's pivoting, and its solver.
//
// The factors are as LAPACK stores them. D has blocks of 1 or 2 rows, and L lies below it. A
// block's last row was exchanged with row `|pivot| - 1`, but only in its own and later columns. The
// two pivots of a block of 2 are negative. Each step is a map over all the matrices.
#include "Conversion/Builders/Nest.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"

#include <math.h>

static MlirValue read_symmetric(Builder *b, Tensor x, MlirValue batch, MlirValue i, MlirValue j) {
  MlirValue row = s_max(b, i, j);
  return t_extract(b, x, VALUES(batch, row, s_min(b, i, j)));
}

// The block that starts at row `first`. The other row of a block of 2 has one that does nothing.
typedef struct {
  MlirValue first, last, partner; // `last` is exchanged with `partner`
  MlirValue is_pair;
} Block;

static Block read_block(Builder *b, Tensor pivots, MlirValue batch, MlirValue row) {
  Size size = pivots.shape.at[1];
  MlirValue pivot = t_extract(b, pivots, VALUES(batch, row));
  Block block = {row, .is_pair = s_is(b, pivot, LT, 0)};
  block.last = clamp_index(b, s_select(b, block.is_pair, s_plus(b, row, 1), row), size);
  block.partner = clamp_index(b, s_plus(b, s_to_index(b, s_abs(b, pivot)), -1), size);
  return block;
}

static MlirValue exchanged(Builder *b, Block block, MlirValue row) {
  MlirValue other = s_select(b, s_compare(b, EQ, row, block.partner), block.last, row);
  return s_select(b, s_compare(b, EQ, row, block.last), block.partner, other);
}

// Whether the row is the second of a block: an odd number of negative pivots lie ahead of it.
static MlirValue is_second(Builder *b, Tensor pivots, MlirValue batch, MlirValue row) {
  Control earlier = begin_count(b, row, VALUES(s_bool(b, false)));
  MlirValue is_negative = s_is(b, t_extract(b, pivots, VALUES(batch, earlier.counter)), LT, 0);
  return end_control(b, &earlier, VALUES(s_xor(b, earlier.carried.at[0], is_negative))).at[0];
}

// Solves [[d[0], d[1]], [d[1], d[2]]] @ y == x. The scaling keeps the determinant in range.
static Values solve_pair(Builder *b, Values d, Values x) {
  MlirValue upper = s_div(b, d.at[0], d.at[1]);
  MlirValue lower = s_div(b, d.at[2], d.at[1]);
  MlirValue divisor = s_mul(b, s_plus(b, s_mul(b, upper, lower), -1), d.at[1]);
  Values y = {0};
  PUSH(b, y, s_div(b, s_sub(b, s_mul(b, lower, x.at[0]), x.at[1]), divisor));
  PUSH(b, y, s_div(b, s_sub(b, s_mul(b, upper, x.at[1]), x.at[0]), divisor));
  return y;
}

//===- Factorising --------------------------------------------------------------------------===//

// Off the diagonal and from `first` on, the first largest magnitude in a column, and its row.
static Values find_largest(Builder *b, Tensor x, MlirValue batch, MlirValue column,
                           MlirValue first) {
  Values state = VALUES(s_float(b, f64_type(b), 0), column);
  MlirValue end = size_value(b, rows_of(x));
  Control rows = begin_for(b, first, end, size_value(b, fixed(1)), state);
  MlirValue size = s_abs(b, read_symmetric(b, x, batch, rows.counter, column));
  MlirValue wins = s_compare(b, GT, size, rows.carried.at[0]);
  wins = s_and(b, wins, s_compare(b, NE, rows.counter, column));
  state.at[0] = s_select(b, wins, size, rows.carried.at[0]);
  state.at[1] = s_select(b, wins, rows.counter, rows.carried.at[1]);
  return end_control(b, &rows, state);
}

static MlirValue choose_pivot(Builder *b, Tensor x, MlirValue batch, MlirValue step) {
  const double threshold = (1 + sqrt(17)) / 8; // it minimises the growth of the elements
  MlirValue own = s_abs(b, read_symmetric(b, x, batch, step, step));
  Values column = find_largest(b, x, batch, step, step);
  MlirValue largest = column.at[0], partner = column.at[1];
  MlirValue rival = find_largest(b, x, batch, partner, step).at[0];
  MlirValue bound = s_times(b, largest, threshold);
  MlirValue is_small = s_compare(b, LT, own, s_mul(b, bound, s_div(b, largest, rival)));
  MlirValue other = s_abs(b, read_symmetric(b, x, batch, partner, partner));
  MlirValue needs_pair = s_and(b, is_small, s_compare(b, LT, other, s_times(b, rival, threshold)));
  MlirValue pivot = s_plus(b, s_from_index(b, s_select(b, is_small, partner, step), DTYPE_I32), 1);
  return s_select(b, needs_pair, s_neg(b, pivot), pivot);
}

static Tensor with_next_pivots(Builder *b, Tensor x, Tensor pivots, MlirValue step) {
  Loops map = begin_map(b, pivots.shape, DTYPE_I32, TENSORS(pivots));
  Values at = loop_indices(b, 2);
  Control if_next = begin_if(b, s_compare(b, EQ, at.at[1], step), TYPES(type_of(map.in[0])));
  MlirValue previous = clamp_index(b, s_plus(b, step, -1), pivots.shape.at[1]);
  previous = t_extract(b, pivots, VALUES(at.at[0], previous));
  MlirValue chosen = choose_pivot(b, x, at.at[0], step);
  begin_else(b, &if_next,
             VALUES(s_select(b, is_second(b, pivots, at.at[0], step), previous, chosen)));
  return end_map(b, &map, end_control(b, &if_next, VALUES(map.in[0])).at[0]);
}

static MlirValue read_exchanged(Builder *b, Tensor x, MlirValue batch, Block block, MlirValue i,
                                MlirValue j) {
  i = exchanged(b, block, i);
  return read_symmetric(b, x, batch, i, exchanged(b, block, j));
}

// The element at (i, j) once the block's columns are cleared, for `first <= j <= i`.
static MlirValue eliminated(Builder *b, Tensor x, MlirValue batch, Block block, MlirValue i,
                            MlirValue j) {
  MlirValue ends[] = {block.first, block.last};
  MlirValue is_factor = s_compare(b, LE, j, block.last);
  MlirValue source = s_select(b, is_factor, i, j); // the row whose factors are needed
  Values d = {0}, own = {0}, sides = {0};
  for (int n = 0; n < 3; n++)
    PUSH(b, d, read_exchanged(b, x, batch, block, ends[n > 0], ends[n > 1]));
  for (int n = 0; n < 2; n++) {
    PUSH(b, own, read_exchanged(b, x, batch, block, i, ends[n]));
    PUSH(b, sides, read_exchanged(b, x, batch, block, source, ends[n]));
  }
  Values factors = solve_pair(b, d, sides);
  MlirValue lone = s_div(b, sides.at[0], s_unless(b, s_is(b, d.at[0], EQ, 0), 1, d.at[0]));
  factors.at[0] = s_select(b, block.is_pair, factors.at[0], lone);
  MlirValue old = read_exchanged(b, x, batch, block, i, j);
  MlirValue reduced = s_sub(b, old, s_mul(b, own.at[0], factors.at[0]));
  MlirValue twice = s_sub(b, reduced, s_mul(b, own.at[1], factors.at[1]));
  reduced = s_select(b, block.is_pair, twice, reduced);
  MlirValue factor = s_select(b, s_compare(b, EQ, j, block.first), factors.at[0], factors.at[1]);
  MlirValue below = s_select(b, is_factor, factor, reduced);
  return s_select(b, s_compare(b, LE, i, block.last), old, below);
}

// For each matrix, whether `step` is the second row of a block.
static Tensor second_rows(Builder *b, Tensor pivots, MlirValue step) {
  Loops map = begin_map(b, SHAPE(pivots.shape.at[0], fixed(1), fixed(1)), DTYPE_BOOL, (Tensors){0});
  return end_map(b, &map, is_second(b, pivots, loop_index(b, 0), step));
}

static Tensor eliminate(Builder *b, Tensor x, Tensor pivots, MlirValue step) {
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x, second_rows(b, pivots, step)));
  Values at = loop_indices(b, 3);
  MlirValue stays = s_or(b, map.in[1], s_compare(b, LT, at.at[2], step));
  stays = s_or(b, stays, s_compare(b, LT, at.at[1], at.at[2]));
  Block block = read_block(b, pivots, at.at[0], step);
  MlirValue changed = eliminated(b, x, at.at[0], block, at.at[1], at.at[2]);
  return end_map(b, &map, s_select(b, stays, map.in[0], changed));
}

// LAPACK's `info`: the first block of 1 that is 0 or NaN, from 1; or else 0.
static Tensor first_singularities(Builder *b, Tensor x, Tensor pivots) {
  Loops map = begin_map(b, shape_head(x.shape, 1), DTYPE_I32, (Tensors){0});
  MlirValue batch = loop_index(b, 0);
  MlirValue none = s_int(b, int_type(b, 32), 0);
  Control rows = begin_count(b, size_value(b, rows_of(x)), VALUES(none));
  MlirValue size = s_abs(b, t_extract(b, x, VALUES(batch, rows.counter, rows.counter)));
  MlirValue is_fine = s_is(b, size, GT, 0);
  is_fine = s_or(b, is_fine, read_block(b, pivots, batch, rows.counter).is_pair);
  is_fine = s_or(b, is_fine, s_is(b, rows.carried.at[0], NE, 0));
  MlirValue number = s_plus(b, s_from_index(b, rows.counter, DTYPE_I32), 1);
  Values info = end_control(b, &rows, VALUES(s_select(b, is_fine, rows.carried.at[0], number)));
  return end_map(b, &map, info.at[0]);
}

static void factor(Builder *b, Args *a) {
  Tensor self = arg_square(b, a, "self");
  Tensor x = batched_f64(b, self, batch_of(self));
  Tensor is_lower = t_band(b, rows_of(x), rows_of(x), LE, fixed(0));
  x = t_where(b, is_lower, x, t_float(b, 0));
  Tensor pivots = t_full(b, shape_head(x.shape, 2), DTYPE_I32, 0);
  Control steps = begin_count(b, size_value(b, rows_of(x)), VALUES(x.value, pivots.value));
  x.value = steps.carried.at[0];
  pivots = with_next_pivots(b, x, t_carried(pivots, steps.carried.at[1]), steps.counter);
  x = eliminate(b, x, pivots, steps.counter);
  Values done = end_control(b, &steps, VALUES(x.value, pivots.value));
  x.value = done.at[0];
  pivots.value = done.at[1];
  Tensor info = first_singularities(b, x, pivots);
  if (arg_flag(b, a, "check_errors"))
    require_all(b, info, LE, 0, "the matrix is singular");
  give(b, a, unbatch(b, x, batch_of(self), self.dtype));
  give(b, a, unbatch(b, pivots, batch_of(self), DTYPE_I32));
  give(b, a, unbatch(b, info, batch_of(self), DTYPE_I32));
}

//===- Solving ------------------------------------------------------------------------------===//

typedef struct {
  Tensor ld, pivots;
} LdlFactors;

// Inside a map over the right-hand sides, whose second input is `second_rows`.
static Block read_step(Builder *b, LdlFactors f, const Loops *map, MlirValue step) {
  Block block = read_block(b, f.pivots, loop_index(b, 0), step);
  block.last = s_select(b, map->in[1], step, block.last);
  block.partner = s_select(b, map->in[1], step, block.partner);
  return block;
}

static MlirValue read_side(Builder *b, Tensor x, Values at, MlirValue row) {
  return t_extract(b, x, position_with(b, at, 1, row));
}

static Tensor step_forward(Builder *b, LdlFactors f, Tensor x, MlirValue step) {
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x, second_rows(b, f.pivots, step)));
  Values at = loop_indices(b, 3);
  Block block = read_step(b, f, &map, step);
  MlirValue own = read_side(b, x, at, exchanged(b, block, at.at[1]));
  MlirValue known = read_side(b, x, at, exchanged(b, block, step));
  MlirValue share = s_mul(b, t_extract(b, f.ld, position_with(b, at, 2, step)), known);
  MlirValue is_below = s_compare(b, GT, at.at[1], block.last);
  return end_map(b, &map, s_select(b, is_below, s_sub(b, own, share), own));
}

static Tensor divide_by_blocks(Builder *b, LdlFactors f, Tensor x) {
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x));
  Values at = loop_indices(b, 3);
  MlirValue is_last = is_second(b, f.pivots, at.at[0], at.at[1]);
  MlirValue first = s_select(b, is_last, s_plus(b, at.at[1], -1), at.at[1]);
  Block block = read_block(b, f.pivots, at.at[0], first);
  MlirValue ends[] = {block.first, block.last};
  Values d = {0}, sides = {0};
  for (int n = 0; n < 3; n++)
    PUSH(b, d, read_symmetric(b, f.ld, at.at[0], ends[n > 0], ends[n > 1]));
  for (int n = 0; n < 2; n++)
    PUSH(b, sides, read_side(b, x, at, ends[n]));
  Values pair = solve_pair(b, d, sides);
  MlirValue of_pair = s_select(b, is_last, pair.at[1], pair.at[0]);
  return end_map(b, &map, s_select(b, block.is_pair, of_pair, s_div(b, map.in[0], d.at[0])));
}

static Tensor step_back(Builder *b, LdlFactors f, Tensor x, MlirValue step) {
  Loops map = begin_map(b, x.shape, x.dtype, TENSORS(x, second_rows(b, f.pivots, step)));
  Values at = loop_indices(b, 3);
  Block block = read_step(b, f, &map, step);
  MlirValue row = exchanged(b, block, at.at[1]);
  MlirValue end = size_value(b, rows_of(x));
  MlirValue is_solved = s_compare(b, EQ, row, step);
  MlirValue begin = s_select(b, is_solved, s_plus(b, block.last, 1), end);
  MlirValue one = size_value(b, fixed(1));
  Control terms = begin_for(b, begin, end, one, VALUES(read_side(b, x, at, row)));
  MlirValue share = t_extract(b, f.ld, VALUES(at.at[0], terms.counter, step));
  share = s_mul(b, share, read_side(b, x, at, terms.counter));
  return end_map(b, &map,
                 end_control(b, &terms, VALUES(s_sub(b, terms.carried.at[0], share))).at[0]);
}

static Tensor solve(Builder *b, const Args *a) {
  Tensor ld = arg_square(b, a, "LD");
  Tensor sides = require_matrices(b, arg_tensor(b, a, "B"));
  Tensor pivots = arg_tensor(b, a, "pivots");
  require_same_dtype(b, ld, sides);
  require_dtype(b, pivots.dtype, INTEGERS);
  require(b, rows_of(sides), EQ, rows_of(ld), "the right-hand side must fit the matrix");
  Shape rows = shape_head(ld.shape, ld.shape.rank - 1);
  require_same_shape(b, pivots.shape, rows, "each row must have a pivot");
  pivots = t_cast(b, t_with_shape(b, pivots, rows), DTYPE_I64);
  Tensor partners = t_apply(b, "aten.abs", TENSORS(pivots));
  require_all(b, partners, GT, 0, "a pivot is out of range");
  require_all(b, t_sub(b, partners, t_int(b, rows_of(ld))), LE, 0, "a pivot is out of range");

  Shape batch = broadcast_shapes(b, batch_of(ld), batch_of(sides));
  LdlFactors f = {batched_f64(b, ld, batch)};
  f.pivots = flatten_batch(b, pivots, batch, 1);
  Tensor x = batched_f64(b, sides, batch);
  Control down = begin_count(b, size_value(b, rows_of(x)), VALUES(x.value));
  x = step_forward(b, f, t_carried(x, down.carried.at[0]), down.counter);
  x = divide_by_blocks(b, f, t_carried(x, end_control(b, &down, VALUES(x.value)).at[0]));
  Control up = begin_count(b, size_value(b, rows_of(x)), VALUES(x.value));
  MlirValue step = s_sub(b, size_value(b, size_plus(b, rows_of(x), -1)), up.counter);
  x = step_back(b, f, t_carried(x, up.carried.at[0]), step);
  x.value = end_control(b, &up, VALUES(x.value)).at[0];
  return unbatch(b, x, batch, sides.dtype);
}

static const Lowering rows[] = {
    {"aten.linalg_ldl_factor_ex", .general = factor},
    {"aten.linalg_ldl_solve", .lower = solve},
};

const Family ldl_family = {"linear algebra", .stages = TO_LINALG, ROWS(rows)};
