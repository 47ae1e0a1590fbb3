// The QR factorisation of real matrices, by reflections with the signs that LAPACK gives them.
#include "Conversion/Builders/Nest.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"

// Reflection `j` is `I - tau[j] * v * v'`, where `v` is 0 above row `j`, 1 in it, and column `j` of
// `packed` below it.
typedef struct {
  Tensor packed, tau;
} Reflections;

// Compares each row's number with `j`.
static Tensor rows_where(Builder *b, Tensor x, const char *comparison, Size j) {
  Tensor row = t_unsqueeze(b, t_iota(b, rows_of(x)), 1);
  return t_apply(b, comparison, TENSORS(row, t_int(b, j)));
}

// Column `j` of `x`, with `diagonal` in row `j` and zeros above it.
static Tensor lower_column(Builder *b, Tensor x, Size j, double diagonal) {
  Tensor top = t_cast(b, rows_where(b, x, "aten.eq.Scalar", j), DTYPE_F64);
  top = t_mul(b, top, t_float(b, diagonal));
  Tensor is_below = rows_where(b, x, "aten.gt.Scalar", j);
  return t_where(b, is_below, t_slice(b, x, 2, j, fixed(1)), top);
}

static Tensor reflect(Builder *b, Reflections h, Size j, Tensor x) {
  Tensor v = lower_column(b, h.packed, j, 1);
  Tensor amounts = t_sum(b, t_mul(b, v, x), one_dim(1), KEEPDIM);
  amounts = t_mul(b, amounts, t_unsqueeze(b, t_slice(b, h.tau, 1, j, fixed(1)), 2));
  return t_sub(b, x, t_mul(b, v, amounts));
}

// Multiplies `x` from the left by Q, the product of the reflections, or by its transpose.
static Tensor apply_q(Builder *b, Reflections h, Tensor x, bool transposes) {
  Size count = h.tau.shape.at[1];
  if (size_is(count, 0))
    return x;
  Nest steps = begin_nest(b, SHAPE(count), VALUES(x.value));
  Size step = size_of(b, steps.at.at[0]);
  Size j = transposes ? step : size_sub(b, size_plus(b, count, -1), step);
  x = reflect(b, h, j, t_carried(x, steps.carried.at[0]));
  return t_carried(x, end_nest(b, &steps, VALUES(x.value)).at[0]);
}

// Makes reflection `j`, which clears column `j` below the diagonal, and applies it.
static Reflections clear_column(Builder *b, Reflections h, Size j) {
  Tensor column = t_slice(b, h.packed, 2, j, fixed(1));
  Tensor head = t_slice(b, column, 1, j, fixed(1));
  Tensor tail = lower_column(b, h.packed, j, 0);
  Tensor mass = t_sum(b, t_mul(b, tail, tail), one_dim(1), KEEPDIM);
  Tensor length = t_apply(b, "aten.sqrt", TENSORS(t_add(b, mass, t_mul(b, head, head))));
  length = t_apply(b, "aten.copysign.Tensor", TENSORS(length, head));
  Tensor pivot = t_add(b, head, length);
  Tensor zero = t_float(b, 0);
  Tensor is_clear = t_apply(b, "aten.eq.Scalar", TENSORS(mass, zero));
  Tensor tau = t_where(b, is_clear, zero, t_div(b, pivot, length));
  Tensor v = t_where(b, is_clear, zero, t_div(b, tail, pivot));

  Tensor index = t_iota(b, columns_of(h.packed));
  Tensor number = t_int(b, j);
  Tensor is_current = t_apply(b, "aten.eq.Scalar", TENSORS(index, number));
  Tensor marks = t_slice(b, is_current, 0, fixed(0), h.tau.shape.at[1]);
  Reflections next = {t_expand(b, v, h.packed.shape)};
  next.tau = t_where(b, marks, t_flatten(b, tau, 1, 3), h.tau);
  Tensor is_done = t_apply(b, "aten.lt.Scalar", TENSORS(index, number));
  Tensor x = t_where(b, is_done, h.packed, reflect(b, next, j, h.packed));
  Tensor is_stored = t_mul(b, is_current, rows_where(b, x, "aten.gt.Scalar", j));
  next.packed = t_where(b, is_stored, v, x);
  return next;
}

static Reflections factor(Builder *b, Tensor x) {
  Size count = size_min(b, rows_of(x), columns_of(x));
  Reflections h = {x, t_full(b, SHAPE(x.shape.at[0], count), DTYPE_F64, 0)};
  if (size_is(count, 0))
    return h;
  Nest steps = begin_nest(b, SHAPE(count), VALUES(h.packed.value, h.tau.value));
  h.packed.value = steps.carried.at[0];
  h.tau.value = steps.carried.at[1];
  Reflections next = clear_column(b, h, size_of(b, steps.at.at[0]));
  Values done = end_nest(b, &steps, VALUES(next.packed.value, next.tau.value));
  return (Reflections){t_carried(h.packed, done.at[0]), t_carried(h.tau, done.at[1])};
}

static Tensor columns_of_q(Builder *b, Reflections h, Size count) {
  Tensor identity = identities(b, h.packed.shape.at[0], rows_of(h.packed));
  return apply_q(b, h, t_slice(b, identity, 2, fixed(0), count), false);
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
  x = apply_q(b, h, x, arg_flag(b, a, "transpose") != from_right);
  return unbatch(b, transposed_if(b, x, from_right), batch, other.dtype);
}

static const Lowering rows[] = {
    {"aten.geqrf", .general = packed_qr},
    {"aten.linalg_qr", .general = qr},
    {"aten.linalg_householder_product", .lower = householder_product},
    {"aten.ormqr", .lower = multiply_by_q},
};

const Family qr_family = {"QR factorisation", .stages = TO_LINALG, ROWS(rows)};
