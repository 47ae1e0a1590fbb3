// Sorting, and the ops that pick elements by their rank. Equal elements keep their order.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

#include <math.h>

//===- The ops ------------------------------------------------------------------------------===//

typedef struct {
  Shape shape;
  int dim;
  Tensor rows;
} Lines;

static Lines read_lines(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  int dim = arg_dim(b, a, "dim", x.shape.rank);
  return (Lines){x.shape, dim, t_to_rows(b, x, dim)};
}

static void give_lines(Builder *b, Args *a, Lines lines, Tensor indices) {
  give(b, a, t_from_rows(b, t_take_along_last(b, lines.rows, indices), lines.shape, lines.dim));
  give(b, a, t_from_rows(b, indices, lines.shape, lines.dim));
}

// For ops that pick one element of each line.
static void give_picked(Builder *b, Args *a, Lines lines, Tensor indices) {
  Dims dims = one_dim(lines.dim);
  Shape shape = (arg_flag(b, a, "keepdim") ? shape_with_ones : shape_without)(lines.shape, dims);
  give(b, a, t_reshape(b, t_take_along_last(b, lines.rows, indices), shape));
  give(b, a, t_reshape(b, indices, shape));
}

static Tensor order_as_asked(Builder *b, const Args *a, Lines lines) {
  return t_argsort(b, lines.rows, arg_flag(b, a, "descending") ? DESCENDING : ASCENDING);
}

static void sort(Builder *b, Args *a) {
  Lines lines = read_lines(b, a);
  give_lines(b, a, lines, order_as_asked(b, a, lines));
}

static Tensor argsort(Builder *b, const Args *a) {
  Lines lines = read_lines(b, a);
  return t_from_rows(b, order_as_asked(b, a, lines), lines.shape, lines.dim);
}

static Size read_k(Builder *b, const Args *a, Lines lines, int64_t least) {
  Size k = arg_size(b, a, "k");
  require(b, k, GE, fixed(least), "`k` is too small");
  require(b, k, LE, lines.rows.shape.at[1], "`k` must be at most the size of the dim");
  return k;
}

static void top_k(Builder *b, Args *a) {
  Lines lines = read_lines(b, a);
  Size k = read_k(b, a, lines, 0);
  SortOrder direction = arg_flag(b, a, "largest") ? DESCENDING : ASCENDING;
  give_lines(b, a, lines,
             t_topk_indices(b, lines.rows, lines.shape.rank ? k : fixed(1), direction));
}

static void kth_value(Builder *b, Args *a) {
  Lines lines = read_lines(b, a);
  Size k = read_k(b, a, lines, 1);
  Tensor rank = t_int(b, size_plus(b, k, -1));
  give_picked(b, a, lines, t_indices_of_ranks(b, lines.rows, rank));
}

enum { KEEPS_NAN, SKIPS_NAN };

// The lower median. The NaNs sort last, so the first of them comes straight after the numbers.
static Tensor indices_of_medians(Builder *b, Tensor rows, int variant) {
  Tensor is_number = t_apply(b, "aten.eq.Tensor", TENSORS(rows, rows));
  Tensor numbers = t_sum(b, t_cast(b, is_number, DTYPE_I64), one_dim(1), KEEPDIM);
  Tensor length = t_int(b, rows.shape.at[1]);
  Loops loops = begin_map(b, numbers.shape, DTYPE_I64, TENSORS(numbers));
  MlirValue count = loops.in[0];
  MlirValue last = s_plus(b, count, -1);
  MlirValue rank = s_div(b, last, s_like(b, last, 2));
  if (variant == KEEPS_NAN)
    rank = s_select(b, s_compare(b, LT, count, length.value), count, rank);
  Tensor ranks = end_map(b, &loops, rank);
  return t_indices_of_ranks(b, rows, ranks);
}

static void median_along(Builder *b, Args *a) {
  Lines lines = read_lines(b, a);
  require(b, lines.rows.shape.at[1], GT, fixed(0), "the dim must not be empty");
  give_picked(b, a, lines, indices_of_medians(b, lines.rows, a->variant));
}

static Tensor median(Builder *b, const Args *a) {
  Tensor x = t_ravel(b, arg_tensor(b, a, "self"));
  // The median of nothing is NaN.
  Size missing = size_max(b, size_sub(b, fixed(1), x.shape.at[0]), fixed(0));
  MlirValue nan = t_item(b, t_float(b, NAN), x.dtype);
  Tensor row = t_unsqueeze(b, t_pad(b, x, SHAPE(fixed(0)), SHAPE(missing), nan), 0);
  return t_reshape(b, t_take_along_last(b, row, indices_of_medians(b, row, a->variant)),
                   (Shape){0});
}

// The last index of the smallest of the most frequent values.
static void mode(Builder *b, Args *a) {
  Lines lines = read_lines(b, a);
  Shape shape = lines.rows.shape;
  require(b, shape.at[1], GT, fixed(0), "the dim must not be empty");
  Tensor order = t_argsort(b, lines.rows, ASCENDING);
  Tensor sorted =
      t_cast(b, t_take_along_last(b, lines.rows, order), compute_dtype(lines.rows.dtype));
  MlirValue zero = size_value(b, fixed(0));
  MlirValue one = size_value(b, fixed(1));

  Loops loops = begin_map(b, SHAPE(shape.at[0], fixed(1)), DTYPE_I64, (Tensors){0});
  MlirValue row = loop_index(b, 0);
  enum { RUN, LONGEST_RUN, LONGEST_END };
  Control scan = begin_for(b, one, size_value(b, shape.at[1]), one, VALUES(one, one, zero));
  const MlirValue *so_far = scan.carried.at;
  MlirValue previous = t_extract(b, sorted, VALUES(row, s_sub(b, scan.counter, one)));
  MlirValue repeats = s_equal(b, previous, t_extract(b, sorted, VALUES(row, scan.counter)));
  MlirValue run = s_select(b, repeats, s_add(b, so_far[RUN], one), one);
  MlirValue is_record = s_compare(b, GT, run, so_far[LONGEST_RUN]);
  MlirValue end = s_select(b, is_record, scan.counter, so_far[LONGEST_END]);
  MlirValue longest = s_max(b, run, so_far[LONGEST_RUN]);
  end = end_control(b, &scan, VALUES(run, longest, end)).at[LONGEST_END];
  give_picked(b, a, lines, end_map(b, &loops, t_extract(b, order, VALUES(row, end))));
}

static const Lowering rows[] = {
    {"aten.sort aten.sort.stable", .general = sort},
    {"aten.argsort aten.argsort.stable", .lower = argsort},
    {"aten.topk", .general = top_k},
    {"aten.kthvalue", .general = kth_value},
    {"aten.median", .lower = median, .variant = KEEPS_NAN},
    {"aten.nanmedian", .lower = median, .variant = SKIPS_NAN},
    {"aten.median.dim", .general = median_along, .variant = KEEPS_NAN},
    {"aten.nanmedian.dim", .general = median_along, .variant = SKIPS_NAN},
    {"aten.mode", .general = mode},
};

const Family sort_family = {"sorting", .stages = TO_LINALG, ROWS(rows)};
