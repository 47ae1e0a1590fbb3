// The QR factorisation of real matrices, by reflections with the signs that LAPACK gives them.
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Panels.h"

// Reflection `j` is `I - tau[j] * v * v'`, where `v` is 0 above row `j`, 1 in it, and column `j` of
// `packed` below it.
typedef struct {
  Tensor packed, tau;
} Reflections;

// The reflection of this step, whose `v` is row `place` of `vectors`.
typedef struct {
  Tensor vectors, tau;
  MlirValue place, step;
  Size length;
} Reflection;

static MlirValue read_vector(Builder *b, const Reflection *h, Column column, MlirValue row) {
  return t_extract(b, h->vectors, VALUES(column.batch, h->place, row));
}

// How many times `v` the column loses.
static MlirValue reflected_amount(Builder *b, const Reflection *h, Column column) {
  MlirValue head = read_row(b, column, h->step);
  MlirValue below = s_plus(b, h->step, 1);
  MlirValue end = size_value(b, h->length);
  Control rows = begin_for(b, below, end, size_value(b, fixed(1)), VALUES(head));
  MlirValue element = read_row(b, column, rows.counter);
  MlirValue term = s_mul(b, read_vector(b, h, column, rows.counter), element);
  MlirValue sum = end_control(b, &rows, VALUES(s_add(b, rows.carried.at[0], term))).at[0];
  return s_mul(b, sum, t_extract(b, h->tau, VALUES(column.batch, h->step)));
}

static void subtract_vector(Builder *b, const Reflection *h, Column column, MlirValue amount) {
  write_row(b, column, h->step, s_sub(b, read_row(b, column, h->step), amount));
  MlirValue negated = s_neg(b, amount);
  MlirValue below = s_plus(b, h->step, 1);
  Range rows;
  MlirValue row = begin_range(b, &rows, below, size_value(b, h->length), UPDATED(column.x));
  MlirValue element = read_row(b, column, row);
  write_row(b, column, row, s_fma(b, read_vector(b, h, column, row), negated, element));
  end_range(b, &rows);
}

static MlirValue vector_entry(Builder *b, const Reflection *h, Column column, MlirValue row) {
  MlirValue entry = s_unless(b, s_compare(b, EQ, row, h->step), 1, read_vector(b, h, column, row));
  return s_unless(b, s_compare(b, LT, row, h->step), 0, entry);
}

// Two in turn, in as many passes over the column as one takes. If they are the same, it is just
// one.
static void reflect_twice(Builder *b, const Reflection h[2], Column column) {
  MlirValue top = s_min(b, h[0].step, h[1].step);
  MlirValue end = size_value(b, h->length);
  MlirValue zero = s_float(b, f64_type(b), 0);
  Control dots = begin_for(b, top, end, size_value(b, fixed(1)), VALUES(zero, zero, zero));
  MlirValue element = read_row(b, column, dots.counter);
  MlirValue u = vector_entry(b, &h[0], column, dots.counter);
  MlirValue v = vector_entry(b, &h[1], column, dots.counter);
  Values sums = COPY(b, dots.carried);
  sums.at[0] = s_fma(b, u, element, sums.at[0]);
  sums.at[1] = s_fma(b, v, element, sums.at[1]);
  sums.at[2] = s_fma(b, u, v, sums.at[2]);
  sums = end_control(b, &dots, sums);
  MlirValue gains[2]; // how many times each vector is added
  for (int i = 0; i < 2; i++) {
    MlirValue dot = i ? s_fma(b, sums.at[2], gains[0], sums.at[1]) : sums.at[0];
    gains[i] = s_neg(b, s_mul(b, dot, t_extract(b, h->tau, VALUES(column.batch, h[i].step))));
  }
  gains[1] = s_unless(b, s_compare(b, EQ, h[0].step, h[1].step), 0, gains[1]);

  Range rows;
  MlirValue row = begin_range(b, &rows, top, end, UPDATED(column.x));
  element = read_row(b, column, row);
  for (int i = 0; i < 2; i++)
    element = s_fma(b, vector_entry(b, &h[i], column, row), gains[i], element);
  write_row(b, column, row, element);
  end_range(b, &rows);
}

// Applies `count` reflections: those from `h` on, or with `is_reversed` the same from their end.
static void reflect_all(Builder *b, Reflection h, MlirValue count, bool is_reversed,
                        Column column) {
  MlirValue last = s_plus(b, count, -1);
  MlirValue pairs = s_with_int(b, "arith.divui", s_plus(b, count, 1), 2);
  Range steps;
  MlirValue pair = begin_range(b, &steps, size_value(b, fixed(0)), pairs, UPDATED(column.x));
  Reflection two[] = {h, h};
  for (int i = 0; i < 2; i++) {
    MlirValue number = s_min(b, s_plus(b, s_times(b, pair, 2), i), last);
    two[i].place = is_reversed ? s_sub(b, last, number) : number;
    two[i].step = s_add(b, h.step, two[i].place);
  }
  reflect_twice(b, two, column);
  end_range(b, &steps);
}

// Q is the product of the reflections. Those right of a column of the identity leave it alone.
typedef enum { BY_Q, BY_TRANSPOSE, IDENTITY_BY_Q } Product;

// Multiplies `x` from the left.
static Tensor apply_q(Builder *b, Reflections all, Tensor x, Product product) {
  if (size_is(all.tau.shape.at[1], 0))
    return x;
  Reflection h = {t_transpose_matrices(b, all.packed), all.tau, .length = rows_of(x)};
  MlirValue count = size_value(b, all.tau.shape.at[1]);
  Panels panels = to_panels(b, x);
  Nest nest;
  Column column = begin_columns(b, &nest, &panels);
  if (product == IDENTITY_BY_Q) {
    MlirValue width = size_value(b, panels.x.shape.at[3]);
    count = s_min(b, count, s_mul(b, s_plus(b, column.panel, 1), width));
  }
  h.step = size_value(b, fixed(0));
  reflect_all(b, h, count, product != BY_TRANSPOSE, column);
  end_columns(b, &nest, column);
  return from_panels(b, &panels);
}

static Reflection reflection_in_panel(Builder *b, const Factorization *f, MlirValue step) {
  return (Reflection){f->factors, f->marks, s_sub(b, step, f->first), step, f->matrix.rows};
}

// Makes the reflection that clears the column below the diagonal, and applies it within the panel.
static void clear_column(Builder *b, Factorization *f, Column column, MlirValue step) {
  MlirValue head = read_row(b, column, step);
  MlirValue below = s_plus(b, step, 1);
  MlirValue end = size_value(b, f->matrix.rows);
  MlirValue one = size_value(b, fixed(1));
  Control tail = begin_for(b, below, end, one, VALUES(s_like(b, head, 0)));
  MlirValue element = read_row(b, column, tail.counter);
  MlirValue mass = s_add(b, tail.carried.at[0], s_mul(b, element, element));
  mass = end_control(b, &tail, VALUES(mass)).at[0];
  MlirValue length = s_math(b, "sqrt", s_add(b, mass, s_mul(b, head, head)));
  length = s_binary(b, "math.copysign", length, head);
  MlirValue is_clear = s_is(b, mass, EQ, 0);
  MlirValue pivot = s_unless(b, is_clear, 1, s_add(b, head, length));
  MlirValue tau = s_unless(b, is_clear, 0, s_div(b, pivot, length));
  f->marks = t_insert(b, f->marks, VALUES(column.batch, step), tau);
  write_row(b, column, step, s_select(b, is_clear, head, s_neg(b, length)));

  Range range;
  MlirValue row = begin_range(b, &range, below, end, UPDATED(column.x, &f->factors));
  element = s_div(b, read_row(b, column, row), pivot);
  write_row(b, column, row, element);
  f->factors = t_insert(b, f->factors, VALUES(column.batch, column.lane, row), element);
  end_range(b, &range);

  Reflection h = reflection_in_panel(b, f, step);
  Column neighbour = begin_neighbours(b, &range, column);
  MlirValue is_done = s_compare(b, LE, neighbour.lane, column.lane);
  subtract_vector(b, &h, neighbour, s_unless(b, is_done, 0, reflected_amount(b, &h, neighbour)));
  end_range(b, &range);
}

static void reflect_column(Builder *b, Factorization *f, Column column) {
  reflect_all(b, reflection_in_panel(b, f, f->first), s_sub(b, f->end, f->first), false, column);
}

static Reflections factor(Builder *b, Tensor x) {
  Factorization f = factor_by_panels(b, x, (FactorMethod){clear_column, reflect_column, x.dtype});
  return (Reflections){from_panels(b, &f.matrix), f.marks};
}

static Tensor columns_of_q(Builder *b, Reflections h, Size count) {
  Tensor identity = identities(b, h.packed.shape.at[0], rows_of(h.packed));
  return apply_q(b, h, t_slice(b, identity, 2, fixed(0), count), IDENTITY_BY_Q);
}

//===- The ops ------------------------------------------------------------------------------===//

static void packed_qr(Builder *b, Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "self"));
  Reflections h = factor(b, batched_f64(b, x, batch_of(x)));
  give(b, a, unbatch(b, h.packed, batch_of(x), x.dtype));
  give(b, a, unbatch(b, h.tau, batch_of(x), x.dtype));
}

static void qr(Builder *b, Args *a) {
  enum { REDUCED, COMPLETE, ONLY_R };
  int mode = arg_choice(b, a, "mode", "reduced|complete|r");
  Tensor x = require_matrices(b, arg_tensor(b, a, "A"));
  Reflections h = factor(b, batched_f64(b, x, batch_of(x)));
  Size inner = mode == COMPLETE ? rows_of(x) : h.tau.shape.at[1];
  give(b, a,
       mode == ONLY_R ? t_empty(b, SHAPE(fixed(0)), x.dtype)
                      : unbatch(b, columns_of_q(b, h, inner), batch_of(x), x.dtype));
  Tensor r = t_slice(b, h.packed, 1, fixed(0), inner);
  Tensor is_upper = t_band(b, inner, columns_of(x), GE, fixed(0));
  give(b, a, unbatch(b, t_where(b, is_upper, r, t_float(b, 0)), batch_of(x), x.dtype));
}

static Reflections read_reflections(Builder *b, const Args *a, Tensor packed) {
  Tensor tau = arg_tensor(b, a, "tau|input2");
  require_same_dtype(b, packed, tau);
  int rank = packed.shape.rank - 1;
  require_rank(b, tau, "`tau`", rank, rank);
  require_same_shape(b, batch_of(packed), shape_head(tau.shape, rank - 1),
                     "the batches must match");
  require(b, tau.shape.at[rank - 1], LE, size_min(b, rows_of(packed), columns_of(packed)),
          "each reflection needs a row and a column");
  Reflections h = {batched_f64(b, packed, batch_of(packed))};
  h.tau = flatten_batch(b, t_cast(b, tau, DTYPE_F64), batch_of(packed), 1);
  return h;
}

static Tensor householder_product(Builder *b, const Args *a) {
  Tensor x = require_matrices(b, arg_tensor(b, a, "input"));
  require(b, columns_of(x), LE, rows_of(x), "the matrix must not be wider than it is tall");
  return unbatch(b, columns_of_q(b, read_reflections(b, a, x), columns_of(x)), batch_of(x),
                 x.dtype);
}

static Tensor multiply_by_q(Builder *b, const Args *a) {
  Tensor packed = require_matrices(b, arg_tensor(b, a, "self"));
  Tensor other = require_matrices(b, arg_tensor(b, a, "input3"));
  require_same_dtype(b, packed, other);
  Shape batch = require_same_shape(b, batch_of(packed), batch_of(other), "the batches must match");
  bool from_right = !arg_flag(b, a, "left");
  Reflections h = read_reflections(b, a, packed);
  Tensor x = transposed_if(b, batched_f64(b, other, batch), from_right);
  require(b, rows_of(x), EQ, rows_of(packed), "the inner sizes of the product must match");
  x = t_with_shape(b, x, SHAPE(h.packed.shape.at[0], rows_of(packed), columns_of(x)));
  x = apply_q(b, h, x, arg_flag(b, a, "transpose") != from_right ? BY_TRANSPOSE : BY_Q);
  return unbatch(b, transposed_if(b, x, from_right), batch, other.dtype);
}

static const Lowering rows[] = {
    {"aten.geqrf", .general = packed_qr},
    {"aten.linalg_qr", .general = qr},
    {"aten.linalg_householder_product", .lower = householder_product},
    {"aten.ormqr", .lower = multiply_by_q},
};

const Family qr_family = {"QR factorisation", .stages = TO_LINALG, ROWS(rows)};
