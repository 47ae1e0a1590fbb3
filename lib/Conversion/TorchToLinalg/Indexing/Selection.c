// Ops in which the data decides how many elements are taken.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

static Size total_of(Builder *b, Tensor counts) {
  Tensor total = t_sum(b, t_cast(b, counts, DTYPE_I64), one_dim(0), DROPDIM);
  return size_max(b, size_of(b, t_item(b, total, DTYPE_I64)), fixed(0));
}

Tensor t_true_indices(Builder *b, Tensor mask) {
  Size count = total_of(b, mask);
  // The indices of false elements go to a spare slot, which saves a branch.
  Tensor positions = t_empty(b, SHAPE(size_plus(b, count, 1)), DTYPE_I64);
  MlirValue last = size_value(b, count);
  Nest nest = begin_scan(b, mask.shape.at[0], positions.value, s_int(b, int_type(b, 64), 0));
  MlirValue is_true = t_extract(b, mask, nest.at);
  MlirValue slot = s_min(b, s_to_index(b, nest.carried.at[1]), last);
  slot = s_select(b, is_true, slot, last);
  positions.value = nest.carried.at[0];
  positions = t_insert(b, positions, VALUES(slot), s_from_index(b, nest.at.at[0], DTYPE_I64));
  MlirValue next = s_add(b, nest.carried.at[1], s_convert(b, is_true, DTYPE_BOOL, DTYPE_I64));
  positions.value = end_nest(b, &nest, VALUES(positions.value, next)).at[0];
  return t_slice(b, positions, 0, fixed(0), count);
}

Tensor t_nonzero(Builder *b, Tensor x) {
  Tensor positions = t_true_indices(b, t_ravel(b, t_cast(b, x, DTYPE_BOOL)));
  Shape shape = SHAPE(positions.shape.at[0], fixed(x.shape.rank));
  if (x.shape.rank == 0)
    return t_empty(b, shape, DTYPE_I64);
  positions = t_unsqueeze(b, positions, 1);
  Loops loops = begin_map(b, shape, DTYPE_I64, TENSORS(positions));
  Values at = split_position(b, s_to_index(b, loops.in[0]), x.shape);
  MlirValue dim = loop_index(b, 1);
  MlirValue index = at.at[0];
  for (int d = 1; d < at.count; d++)
    index = s_select(b, s_is(b, dim, EQ, d), at.at[d], index);
  return end_map(b, &loops, s_from_index(b, index, DTYPE_I64));
}

static Tensor nonzero(Builder *b, const Args *a) { return t_nonzero(b, arg_tensor(b, a, "self")); }

static Tensor nonzero_static(Builder *b, const Args *a) {
  Tensor found = nonzero(b, a);
  Size size = arg_shape(b, a, "size").at[0];
  Shape missing = SHAPE(size_sub(b, size, found.shape.at[0]), fixed(0));
  return t_pad(b, found, (Shape){2}, missing, t_int(b, arg_size(b, a, "fill_value")).value);
}

//===- Masks --------------------------------------------------------------------------------===//

typedef struct {
  Shape shape;
  Tensor x, mask; // both broadcast to the shape, and flattened
} Masked;

static Masked read_masked(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor mask = arg_tensor(b, a, "mask");
  if (mask.dtype != DTYPE_BOOL)
    fail(b, "`mask` must be a bool tensor");
  Shape shape = broadcast_shapes(b, x.shape, mask.shape);
  x = t_ravel(b, t_expand(b, x, shape));
  return (Masked){shape, x, t_ravel(b, t_expand(b, mask, shape))};
}

static Tensor masked_select(Builder *b, const Args *a) {
  Masked m = read_masked(b, a);
  return t_take_along_last(b, m.x, t_true_indices(b, m.mask));
}

static Tensor masked_scatter(Builder *b, const Args *a) {
  Masked m = read_masked(b, a);
  Tensor source = t_ravel(b, arg_tensor(b, a, "source"));
  require_same_dtype(b, m.x, source);
  Tensor positions = t_true_indices(b, m.mask);
  require(b, positions.shape.at[0], LE, source.shape.at[0],
          "`source` must have an element for each true one in `mask`");
  source = t_slice(b, source, 0, fixed(0), positions.shape.at[0]);
  return t_reshape(b, t_scatter_along(b, m.x, 0, positions, source, REPLACE), m.shape);
}

//===- Repeats ------------------------------------------------------------------------------===//

static Tensor repeat_positions(Builder *b, const Args *a) {
  Tensor repeats = arg_ranked(b, a, "repeats", 1, 1);
  require_index_dtype(b, repeats);
  require_all(b, repeats, GE, 0, "`repeats` must not be negative");
  Size total = total_of(b, repeats);
  total = require_equal(b, arg_size_or(b, a, "output_size", total), total,
                        "`output_size` must be the sum of `repeats`");
  // A position is the number of runs that have ended by then.
  Tensor ends = t_cumsum(b, repeats, 0);
  Tensor endings = t_full(b, SHAPE(size_plus(b, total, 1)), DTYPE_I64, 0);
  endings = t_scatter_along(b, endings, 0, ends, t_int(b, fixed(1)), SUM);
  return t_cast(b, t_slice(b, t_cumsum(b, endings, 0), 0, fixed(0), total), repeats.dtype);
}

//===- Unique -------------------------------------------------------------------------------===//
// These work on a matrix with a row for each slice that is compared.

static Tensor take_rows(Builder *b, Tensor x, Tensor positions) {
  Loops loops = begin_map(b, SHAPE(positions.shape.at[0], x.shape.at[1]), x.dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  at.at[0] = s_to_index(b, t_extract(b, positions, VALUES(at.at[0])));
  return end_map(b, &loops, t_extract(b, x, at));
}

// A stable sort by each column in turn, from the last.
static Tensor lexicographic_order(Builder *b, Tensor x) {
  Tensor order = t_iota(b, x.shape.at[0]);
  MlirValue last = size_value(b, size_plus(b, x.shape.at[1], -1));
  Nest columns = begin_nest(b, SHAPE(x.shape.at[1]), VALUES(order.value));
  order.value = columns.carried.at[0];
  MlirValue column = s_sub(b, last, columns.at.at[0]);
  Loops loops = begin_map(b, SHAPE(fixed(1), x.shape.at[0]), x.dtype, TENSORS(order));
  Tensor keys = end_map(b, &loops, t_extract(b, x, VALUES(s_to_index(b, loops.in[0]), column)));
  order = t_take_along_last(b, order, t_ravel(b, t_argsort(b, keys, ASCENDING)));
  return t_carried(order, end_nest(b, &columns, VALUES(order.value)).at[0]);
}

static Tensor starts_of_runs(Builder *b, Tensor x) {
  x = t_cast(b, x, compute_dtype(x.dtype));
  Loops loops = begin_map(b, SHAPE(x.shape.at[0]), DTYPE_BOOL, (Tensors){0});
  MlirValue row = loop_index(b, 0);
  MlirValue above = clamp_index(b, s_plus(b, row, -1), x.shape.at[0]);
  Nest columns = begin_nest(b, SHAPE(x.shape.at[1]), VALUES(s_is(b, row, EQ, 0)));
  MlirValue previous = t_extract(b, x, VALUES(above, columns.at.at[0]));
  MlirValue same = s_equal(b, previous, t_extract(b, x, VALUES(row, columns.at.at[0])));
  MlirValue differs = s_or(b, columns.carried.at[0], s_not(b, same));
  return end_map(b, &loops, end_nest(b, &columns, VALUES(differs)).at[0]);
}

enum { CONSECUTIVE, SORTED };

static void unique(Builder *b, Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  require_dtype(b, self.dtype, REALS);
  bool by_dim = has_arg(b, a, "dim");
  if (by_dim)
    require_rank(b, self, "the input", 1, MAX_RANK);
  Tensor x = by_dim ? self : t_ravel(b, self);
  int dim = by_dim ? arg_dim(b, a, "dim", x.shape.rank) : 0;
  Tensor slices = t_transpose(b, t_to_rows(b, x, dim), 0, 1);
  Tensor order =
      a->variant == SORTED ? lexicographic_order(b, slices) : t_iota(b, slices.shape.at[0]);
  slices = take_rows(b, slices, order);
  Tensor is_start = starts_of_runs(b, slices);
  Tensor starts = t_true_indices(b, is_start);
  give(b, a, t_from_rows(b, t_transpose(b, take_rows(b, slices, starts), 0, 1), x.shape, dim));

  // The results that were not asked for are empty, unless there is a dim.
  Tensor one = t_int(b, fixed(1));
  Tensor run = t_sub(b, t_cumsum(b, is_start, 0), one);
  Tensor nothing = t_empty(b, SHAPE(fixed(0)), DTYPE_I64);
  Tensor inverse = t_scatter_along(b, t_empty(b, order.shape, DTYPE_I64), 0, order, run, REPLACE);
  bool gives_counts = by_dim || arg_flag(b, a, "return_counts");
  if (!by_dim)
    inverse = arg_flag(b, a, "return_inverse") ? t_reshape(b, inverse, self.shape) : nothing;
  give(b, a, inverse);
  if (!has_arg(b, a, "return_counts"))
    return;
  Tensor counts = t_scatter_along(b, t_full(b, starts.shape, DTYPE_I64, 0), 0, run, one, SUM);
  give(b, a, gives_counts ? counts : nothing);
}

static const Lowering rows[] = {
    {"aten.nonzero", .lower = nonzero},
    {"aten.nonzero_static", .lower = nonzero_static},
    {"aten.masked_select", .lower = masked_select},
    {"aten.masked_scatter", .lower = masked_scatter},
    {"aten.repeat_interleave.Tensor", .lower = repeat_positions},
    {"aten._unique aten._unique2 aten.unique_dim", .general = unique, .variant = SORTED},
    {"aten.unique_consecutive aten.unique_dim_consecutive", .general = unique,
     .variant = CONSECUTIVE},
};

const Family selection_family = {"data-dependent sizes", .stages = TO_LINALG, ROWS(rows)};
