// Ops that give a running result along one dim.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/Indexing/Order.h"

#include <math.h>

typedef struct {
  const char *ops;
  MlirValue (*combine)(Builder *b, MlirValue total, MlirValue x);
  double initial;
  unsigned takes;
  Relation wins; // without `combine`, the scan picks an element and gives its position too
} Scan;

// As in PyTorch, float32 is accumulated in float64.
static Dtype accumulator_dtype(Dtype dtype) {
  bool is_single = real_dtype(dtype) == DTYPE_F32;
  return is_single ? promote_types(dtype, DTYPE_F64) : compute_dtype(dtype);
}

static Tensor accumulate_rows(Builder *b, const Scan *scan, Tensor x) {
  Dtype wide = accumulator_dtype(x.dtype);
  Tensor totals = t_empty(b, x.shape, x.dtype);
  MlirValue initial = s_number(b, dtype_type(b, wide), scan->initial);
  Nest row = begin_nest(b, SHAPE(x.shape.at[0]), VALUES(totals.value));
  Nest column = begin_scan(b, x.shape.at[1], row.carried.at[0], initial);
  Values at = VALUES(row.at.at[0], column.at.at[0]);
  MlirValue element = s_convert(b, t_extract(b, x, at), x.dtype, wide);
  MlirValue total = scan->combine(b, column.carried.at[1], element);
  totals.value = column.carried.at[0];
  totals = t_insert(b, totals, at, s_convert(b, total, wide, x.dtype));
  totals.value = end_nest(b, &column, VALUES(totals.value, total)).at[0];
  return t_carried(totals, end_nest(b, &row, VALUES(totals.value)).at[0]);
}

Tensor t_running_total(Builder *b, Tensor x, int dim) {
  Tensor rows = t_to_rows(b, dtype_in(x.dtype, INTEGRAL) ? t_cast(b, x, DTYPE_I64) : x, dim);
  return t_from_rows(b, accumulate_rows(b, &(Scan){.combine = s_add}, rows), x.shape, dim);
}

// The last of equal elements wins, and a NaN beats every number.
static Tensor places_of_extremes(Builder *b, Relation wins, Tensor x) {
  Tensor places = t_empty(b, x.shape, DTYPE_I64);
  MlirValue zero = size_value(b, fixed(0));
  Nest row = begin_nest(b, SHAPE(x.shape.at[0]), VALUES(places.value));
  Nest column = begin_scan(b, x.shape.at[1], row.carried.at[0], zero);
  Values at = VALUES(row.at.at[0], column.at.at[0]);
  MlirValue element = t_extract(b, x, at);
  MlirValue best = t_extract(b, x, position_with(b, at, 1, column.carried.at[1]));
  MlirValue takes_over = s_compare(b, wins, element, best);
  if (dtype_in(x.dtype, FLOATS))
    takes_over = s_or(b, takes_over, s_is_nan(b, element));
  MlirValue place = s_select(b, takes_over, at.at[1], column.carried.at[1]);
  places.value = column.carried.at[0];
  places = t_insert(b, places, at, s_from_index(b, place, DTYPE_I64));
  places.value = end_nest(b, &column, VALUES(places.value, place)).at[0];
  return t_carried(places, end_nest(b, &row, VALUES(places.value)).at[0]);
}

static void drive_scan(Builder *b, Args *a, const void *row) {
  const Scan *scan = row;
  Tensor self = arg_tensor(b, a, "self");
  int dim = arg_dim(b, a, "dim", self.shape.rank);
  require_dtype(b, self.dtype, scan->takes);
  Tensor x = t_to_rows(b, self, dim);
  if (scan->combine) {
    Dtype dtype = arg_dtype(b, a, "dtype", dtype_in(x.dtype, INTEGRAL) ? DTYPE_I64 : x.dtype);
    require_dtype(b, dtype, NUMBERS);
    give(b, a, t_from_rows(b, accumulate_rows(b, scan, t_cast(b, x, dtype)), self.shape, dim));
    return;
  }
  Tensor places = places_of_extremes(b, scan->wins, t_cast(b, x, compute_dtype(x.dtype)));
  give(b, a, t_from_rows(b, t_pick(b, x, places), self.shape, dim));
  give(b, a, t_from_rows(b, places, self.shape, dim));
}

static MlirValue add_exponentials(Builder *b, MlirValue x, MlirValue y) {
  MlirValue larger = s_max(b, x, y);
  MlirValue gap = s_sub(b, s_min(b, x, y), larger);
  // Equal infinities have no difference.
  MlirValue equal = s_compare(b, EQ, x, y);
  gap = s_select(b, equal, s_like(b, gap, 0), gap);
  return s_add(b, s_math(b, "log1p", s_math(b, "exp", gap)), larger);
}

static const Scan rows[] = {
    {"aten.cumsum", s_add, 0, ALL_DTYPES},
    {"aten.cumprod", s_mul, 1, ALL_DTYPES},
    {"aten.logcumsumexp aten._logcumsumexp", add_exponentials, -INFINITY, FLOATS},
    {"aten.cummax", .takes = REALS, .wins = GE},
    {"aten.cummin", .takes = REALS, .wins = LE},
};

const Family scan_family = {"scans", TO_LINALG, ROWS(rows), drive_scan};
