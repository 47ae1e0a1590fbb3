// Ops that find the bin of each element, or count the elements in each bin.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

#include <math.h>

Tensor t_searchsorted(Builder *b, Tensor sorted, Tensor x, SearchSide side) {
  int last = sorted.shape.rank - 1;
  Dtype wide = compute_dtype(x.dtype);
  MlirValue zero = size_value(b, fixed(0));
  MlirValue length = size_value(b, sorted.shape.at[last]);
  Loops loops = begin_map(b, x.shape, DTYPE_I64, TENSORS(x));
  Values at = loop_indices(b, last);
  MlirValue wanted = s_convert(b, loops.in[0], x.dtype, wide);

  Control search = begin_while(b, VALUES(zero, length));
  begin_do(b, &search, s_compare(b, LT, search.carried.at[0], search.carried.at[1]));
  MlirValue low = search.carried.at[0];
  MlirValue high = search.carried.at[1];
  MlirValue sum = s_add(b, low, high);
  MlirValue middle = s_div(b, sum, size_value(b, fixed(2)));
  PUSH(b, at, middle);
  MlirValue bound = s_convert(b, t_extract(b, sorted, at), x.dtype, wide);
  MlirValue is_beyond = s_compare(b, side == LEFT_SIDE ? GE : GT, bound, wanted);
  low = s_select(b, is_beyond, low, s_plus(b, middle, 1));
  high = s_select(b, is_beyond, middle, high);
  MlirValue index = end_control(b, &search, VALUES(low, high)).at[0];
  return end_map(b, &loops, s_from_index(b, index, DTYPE_I64));
}

static Tensor apply_sorter(Builder *b, Tensor x, Tensor sorter) {
  require_same_shape(b, x.shape, sorter.shape, "`sorter` must have the sequence's shape");
  if (sorter.dtype != DTYPE_I64)
    fail(b, "`sorter` must be an int64 tensor");
  Loops loops = begin_map(b, x.shape, DTYPE_I64, TENSORS(sorter));
  MlirValue index = checked_index(b, loops.in[0], x.shape.at[x.shape.rank - 1], NO_NEGATIVES);
  return t_take_along_last(b, x, end_map(b, &loops, s_from_index(b, index, DTYPE_I64)));
}

static SearchSide read_side(Builder *b, const Args *a) {
  enum { UNSAID, LEFT, RIGHT };
  int side = arg_choice(b, a, "side", "|left|right");
  bool is_right = arg_flag(b, a, "right");
  if (side == LEFT && is_right)
    fail(b, "`side` and `right` contradict each other");
  return side == RIGHT || is_right ? RIGHT_SIDE : LEFT_SIDE;
}

static Tensor search_sorted(Builder *b, const Args *a) {
  Tensor sorted = arg_tensor(b, a, "sorted_sequence|boundaries");
  Tensor x = arg_operand(b, a, "self");
  require_rank(b, sorted, "the sequence", 1, has_arg(b, a, "boundaries") ? 1 : MAX_RANK);
  int rank = sorted.shape.rank;
  if (rank > 1) {
    require_rank(b, x, "`self`", rank, rank);
    require_same_shape(b, shape_head(sorted.shape, rank - 1), shape_head(x.shape, rank - 1),
                       "the leading sizes must match");
  }
  if (has_arg(b, a, "sorter"))
    sorted = apply_sorter(b, sorted, arg_tensor(b, a, "sorter"));
  Dtype dtype = result_dtype(b, TENSORS(sorted, x));
  require_dtype(b, dtype, REALS);
  sorted = t_cast(b, sorted, dtype);
  Tensor indices = t_searchsorted(b, sorted, t_cast(b, x, dtype), read_side(b, a));
  return t_cast(b, indices, arg_flag(b, a, "out_int32") ? DTYPE_I32 : DTYPE_I64);
}

static Tensor count_bins(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 1, 1);
  require_dtype(b, x.dtype, INTEGERS);
  x = t_cast(b, x, DTYPE_I64);
  Size least = arg_size(b, a, "minlength");
  require(b, least, GE, fixed(0), "`minlength` must not be negative");
  Size largest = size_of(b, t_item(b, t_amax(b, x, one_dim(0), DROPDIM), DTYPE_I64));
  require(b, largest, LT, fixed(INT64_MAX), "the largest element is too large");
  Shape bins = SHAPE(size_max(b, size_plus(b, largest, 1), least));

  Tensor weights = arg_optional(b, a, "weights");
  Dtype dtype = DTYPE_I64;
  if (is_given(weights)) {
    require_same_shape(b, x.shape, weights.shape, "`weights` must have the input's shape");
    dtype = weights.dtype == DTYPE_F32 ? DTYPE_F32 : DTYPE_F64;
  } else {
    weights = t_int(b, fixed(1));
  }
  return t_scatter_along(b, t_full(b, bins, dtype, 0), 0, x, weights, SUM);
}

typedef struct {
  MlirValue low, high;
} Interval;

// Equal bounds stand for the range of the data, and a range of one point is widened.
static Interval histogram_range(Builder *b, const Args *a, Tensor x) {
  MlirValue low = t_item(b, arg_operand(b, a, "min"), DTYPE_F64);
  MlirValue high = t_item(b, arg_operand(b, a, "max"), DTYPE_F64);
  MlirValue has_data = size_compare(b, x.shape.at[0], GT, fixed(0));
  MlirValue from_data = s_and(b, has_data, s_compare(b, EQ, low, high));
  low = s_select(b, from_data, t_item(b, t_amin(b, x, one_dim(0), DROPDIM), DTYPE_F64), low);
  high = s_select(b, from_data, t_item(b, t_amax(b, x, one_dim(0), DROPDIM), DTYPE_F64), high);
  MlirValue margin = s_convert(b, s_compare(b, EQ, low, high), DTYPE_BOOL, DTYPE_F64);
  low = s_sub(b, low, margin);
  high = s_add(b, high, margin);
  MlirValue width = s_sub(b, high, low);
  require_true(b, s_is(b, width, LT, INFINITY), "the range must be finite");
  require_true(b, s_is(b, width, GT, 0), "`max` must be larger than `min`");
  low = s_convert(b, low, DTYPE_F64, x.dtype);
  return (Interval){low, s_convert(b, high, DTYPE_F64, x.dtype)};
}

static Tensor histogram(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  require_dtype(b, self.dtype, FLOATS);
  Size bins = arg_size(b, a, "bins");
  require(b, bins, GT, fixed(0), "`bins` must be positive");
  Tensor x = t_cast(b, t_ravel(b, self), compute_dtype(self.dtype));
  Interval range = histogram_range(b, a, x);
  Tensor count = t_int(b, bins);

  // The elements that are out of range go to a spare bin.
  Loops loops = begin_map(b, x.shape, DTYPE_I64, TENSORS(x));
  MlirValue offset = s_sub(b, loops.in[0], range.low);
  MlirValue index = s_mul(b, offset, t_item(b, count, x.dtype));
  index = s_div(b, index, s_sub(b, range.high, range.low));
  index = s_convert(b, index, x.dtype, DTYPE_I64);
  index = s_min(b, index, s_plus(b, count.value, -1));
  MlirValue is_inside = s_compare(b, GE, loops.in[0], range.low);
  is_inside = s_and(b, is_inside, s_compare(b, LE, loops.in[0], range.high));
  Tensor indices = end_map(b, &loops, s_select(b, is_inside, index, count.value));

  Tensor counts = t_full(b, SHAPE(size_plus(b, bins, 1)), DTYPE_I64, 0);
  counts = t_scatter_along(b, counts, 0, indices, t_int(b, fixed(1)), SUM);
  return t_cast(b, t_slice(b, counts, 0, fixed(0), bins), self.dtype);
}

static const Lowering rows[] = {
    {"aten.searchsorted.Tensor aten.searchsorted.Scalar aten.bucketize.Tensor "
     "aten.bucketize.Scalar",
     .lower = search_sorted},
    {"aten.bincount", .lower = count_bins},
    {"aten.histc", .lower = histogram},
};

const Family search_family = {"searching and counting", .stages = TO_LINALG, ROWS(rows)};
