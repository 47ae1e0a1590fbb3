// Sorting, and the ops that pick elements by their rank. Equal elements keep their order.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

// Up to here, inserting into a sorted list of the best so far beats sorting the whole row.
enum { MAX_INSERTION_LENGTH = 128 };

// Signed integers in the order that is wanted, so that one algorithm serves every dtype.
static Tensor sort_keys(Builder *b, Tensor x, SortOrder direction) {
  require_dtype(b, x.dtype, REALS);
  Dtype dtype = dtype_info(x.dtype)->bits == 64 ? DTYPE_I64 : DTYPE_I32;
  Loops loops = begin_map(b, x.shape, dtype, TENSORS(x));
  MlirValue key;
  if (dtype_in(x.dtype, FLOATS)) {
    MlirValue number = s_convert(b, loops.in[0], x.dtype, compute_dtype(x.dtype));
    MlirValue size = s_bits(b, s_abs(b, number));
    MlirValue is_negative = s_is(b, number, LT, 0);
    key = s_select(b, is_negative, s_neg(b, size), size);
    MlirValue is_nan = s_is_nan(b, number);
    key = s_select(b, is_nan, s_highest(b, dtype), key);
  } else {
    key = s_convert(b, loops.in[0], x.dtype, dtype);
    if (x.dtype == DTYPE_U32 || x.dtype == DTYPE_U64)
      key = s_xor(b, key, s_lowest(b, dtype));
  }
  return end_map(b, &loops, direction == DESCENDING ? s_not(b, key) : key);
}

// Keys, with the position in its row that each came from.
typedef struct {
  Tensor keys, indices;
} SortEntries;

typedef struct {
  MlirValue key, index;
} SortEntry;

static SortEntries empty_entries(Builder *b, Shape shape, Dtype key_dtype) {
  Tensor keys = t_empty(b, shape, key_dtype);
  return (SortEntries){keys, t_empty(b, shape, DTYPE_I64)};
}

// The entries are the first two values that a loop carries.
static SortEntries carried_entries(SortEntries entries, Values carried) {
  return (SortEntries){t_carried(entries.keys, carried.at[0]),
                       t_carried(entries.indices, carried.at[1])};
}

static SortEntry read_entry(Builder *b, SortEntries entries, MlirValue row, MlirValue column) {
  MlirValue key = t_extract(b, entries.keys, VALUES(row, column));
  return (SortEntry){key, t_extract(b, entries.indices, VALUES(row, column))};
}

// Gives the two values to carry on.
static Values write_entry(Builder *b, SortEntries entries, MlirValue row, MlirValue column,
                          SortEntry entry) {
  MlirValue keys = t_insert(b, entries.keys, VALUES(row, column), entry.key).value;
  MlirValue indices = t_insert(b, entries.indices, VALUES(row, column), entry.index).value;
  return COPY(b, VALUES(keys, indices));
}

//===- Merge sort ---------------------------------------------------------------------------===//

static MlirValue is_in_order(Builder *b, SortEntries entries, MlirValue row, MlirValue left,
                             MlirValue right) {
  MlirValue key = t_extract(b, entries.keys, VALUES(row, left));
  return s_compare(b, LE, key, t_extract(b, entries.keys, VALUES(row, right)));
}

// Unlike a choice between two sums, this does not become a branch, which no CPU could predict.
static MlirValue one_if(Builder *b, MlirValue condition) {
  return s_to_index(b, s_convert(b, condition, DTYPE_BOOL, DTYPE_I64));
}

// Merges each pair of sorted runs of length `width`.
static Values merge_runs(Builder *b, SortEntries from, MlirValue width) {
  Shape shape = from.keys.shape;
  SortEntries to = empty_entries(b, shape, from.keys.dtype);
  MlirValue length = size_value(b, shape.at[1]);
  MlirValue zero = size_value(b, fixed(0));
  MlirValue one = size_value(b, fixed(1));
  Nest pairs = begin_nest(b, SHAPE(shape.at[0]), VALUES(to.keys.value, to.indices.value));
  nest_loop(b, &pairs, zero, length, s_add(b, width, width));
  MlirValue row = pairs.at.at[0];
  MlirValue start = pairs.at.at[1];
  MlirValue middle = s_min(b, s_add(b, start, width), length);
  MlirValue end = s_min(b, s_add(b, middle, width), length);
  MlirValue last = s_sub(b, end, one);

  // Each step has to wait for the one before, so the two ends are merged side by side.
  MlirValue steps = s_div(b, s_add(b, s_sub(b, end, start), one), s_like(b, one, 2));
  enum { KEYS, PLACES, LEFT, RIGHT, LAST_LEFT, LAST_RIGHT };
  Control merge = begin_for(b, zero, steps, one,
                            VALUES(pairs.carried.at[KEYS], pairs.carried.at[PLACES], start, middle,
                                   s_sub(b, middle, one), last));
  const MlirValue *at = merge.carried.at;
  MlirValue leads = is_in_order(b, from, row, at[LEFT], s_min(b, at[RIGHT], last));
  leads = s_or(b, leads, s_compare(b, EQ, at[RIGHT], end));
  leads = s_and(b, leads, s_compare(b, LT, at[LEFT], middle));
  MlirValue trails = is_in_order(b, from, row, s_max(b, at[LAST_LEFT], start), at[LAST_RIGHT]);
  trails = s_or(b, trails, s_compare(b, LT, at[LAST_LEFT], start));
  trails = s_and(b, trails, s_compare(b, GE, at[LAST_RIGHT], middle));

  SortEntry least = read_entry(b, from, row, s_select(b, leads, at[LEFT], at[RIGHT]));
  SortEntry most = read_entry(b, from, row, s_select(b, trails, at[LAST_RIGHT], at[LAST_LEFT]));
  Values next = write_entry(b, carried_entries(to, merge.carried), row,
                            s_add(b, start, merge.counter), least);
  next = write_entry(b, carried_entries(to, next), row, s_sub(b, last, merge.counter), most);
  PUSH(b, next, s_add(b, at[LEFT], one_if(b, leads)));
  PUSH(b, next, s_add(b, at[RIGHT], one_if(b, s_not(b, leads))));
  PUSH(b, next, s_sub(b, at[LAST_LEFT], one_if(b, s_not(b, trails))));
  PUSH(b, next, s_sub(b, at[LAST_RIGHT], one_if(b, trails)));
  return end_nest(b, &pairs, position_part(b, end_control(b, &merge, next), 0, 2));
}

Tensor t_argsort(Builder *b, Tensor rows, SortOrder direction) {
  SortEntries entries = {sort_keys(b, rows, direction)};
  entries.indices = t_expand(b, t_iota(b, rows.shape.at[1]), rows.shape);
  MlirValue length = size_value(b, rows.shape.at[1]);
  MlirValue one = size_value(b, fixed(1));
  Control passes = begin_while(b, VALUES(entries.keys.value, entries.indices.value, one));
  set_attr(passes.op, ATTR_SORT, unit_attr(b));
  begin_do(b, &passes, s_compare(b, LT, passes.carried.at[2], length));
  MlirValue width = passes.carried.at[2];
  Values next = merge_runs(b, carried_entries(entries, passes.carried), width);
  PUSH(b, next, s_add(b, width, width));
  return carried_entries(entries, end_control(b, &passes, next)).indices;
}

//===- The first few in order ---------------------------------------------------------------===//

// Moves the entries that `entry` precedes one slot on, starting with the free slot `hole`.
static Values insert_entry(Builder *b, SortEntries best, MlirValue row, MlirValue hole,
                           SortEntry entry) {
  Control shift = begin_while(b, VALUES(best.keys.value, best.indices.value, hole));
  hole = shift.carried.at[2];
  MlirValue before = clamp_index(b, s_plus(b, hole, -1), best.keys.shape.at[1]);
  MlirValue key = t_extract(b, carried_entries(best, shift.carried).keys, VALUES(row, before));
  MlirValue precedes = s_compare(b, LT, entry.key, key);
  begin_do(b, &shift, s_and(b, precedes, s_is(b, hole, GT, 0)));
  best = carried_entries(best, shift.carried);
  before = s_plus(b, shift.carried.at[2], -1);
  Values next = write_entry(b, best, row, shift.carried.at[2], read_entry(b, best, row, before));
  PUSH(b, next, before);
  Values done = end_control(b, &shift, next);
  return write_entry(b, carried_entries(best, done), row, done.at[2], entry);
}

Tensor t_topk_indices(Builder *b, Tensor rows, Size count, SortOrder direction) {
  if (!surely(b, count, LE, fixed(MAX_INSERTION_LENGTH)))
    return t_slice(b, t_argsort(b, rows, direction), 1, fixed(0), count);
  Tensor keys = sort_keys(b, rows, direction);
  // An entry that does not make the list lands in the spare slot at its end.
  Shape shape = SHAPE(rows.shape.at[0], size_plus(b, count, 1));
  SortEntries best = {t_full(b, shape, keys.dtype, 0)};
  best.indices = t_empty(b, shape, DTYPE_I64);
  Nest nest = begin_nest(b, rows.shape, VALUES(best.keys.value, best.indices.value));
  set_attr(nest.loops.at[0].op, ATTR_SORT, unit_attr(b));
  SortEntry entry = {t_extract(b, keys, nest.at)};
  entry.index = s_from_index(b, nest.at.at[1], DTYPE_I64);
  MlirValue hole = s_min(b, nest.at.at[1], size_value(b, count));
  Values next = insert_entry(b, carried_entries(best, nest.carried), nest.at.at[0], hole, entry);
  best = carried_entries(best, end_nest(b, &nest, next));
  return t_slice(b, best.indices, 1, fixed(0), count);
}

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
  Tensor indices = t_topk_indices(b, lines.rows, k, ASCENDING);
  give_picked(b, a, lines, t_slice(b, indices, 1, size_plus(b, k, -1), fixed(1)));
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
  return t_take_along_last(b, t_argsort(b, rows, ASCENDING), ranks);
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
