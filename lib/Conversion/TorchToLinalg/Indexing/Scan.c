// Ops that give a running result along one dim.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <math.h>

typedef struct {
  const char *ops;
  MlirValue (*combine)(Builder *b, MlirValue accumulator, MlirValue x);
  double initial;
  unsigned takes;
  Relation wins; // without `combine`, the scan picks an element and gives its position too
} ScanOp;

// As in PyTorch, float32 is accumulated in float64.
static Dtype accumulator_dtype(Dtype dtype) {
  bool is_single = real_dtype(dtype) == DTYPE_F32;
  return is_single ? promote_types(dtype, DTYPE_F64) : compute_dtype(dtype);
}

static Tensor accumulate_rows(Builder *b, const ScanOp *scan, Tensor x) {
  Dtype wide = accumulator_dtype(x.dtype);
  Tensor output = t_empty(b, x.shape, x.dtype);
  MlirValue initial = s_number(b, dtype_type(b, wide), scan->initial);
  Nest row = begin_nest(b, SHAPE(x.shape.at[0]), VALUES(output.value));
  Nest column = begin_scan(b, x.shape.at[1], row.carried.at[0], initial);
  Values at = VALUES(row.at.at[0], column.at.at[0]);
  MlirValue element = s_convert(b, t_extract(b, x, at), x.dtype, wide);
  MlirValue accumulator = scan->combine(b, column.carried.at[1], element);
  output.value = column.carried.at[0];
  output = t_insert(b, output, at, s_convert(b, accumulator, wide, x.dtype));
  output.value = end_nest(b, &column, VALUES(output.value, accumulator)).at[0];
  return t_carried(output, end_nest(b, &row, VALUES(output.value)).at[0]);
}

Tensor t_cumsum(Builder *b, Tensor x, int dim) {
  Tensor rows = t_to_rows(b, dtype_in(x.dtype, INTEGRAL) ? t_cast(b, x, DTYPE_I64) : x, dim);
  return t_from_rows(b, accumulate_rows(b, &(ScanOp){.combine = s_add}, rows), x.shape, dim);
}

// The last of equal elements wins, and a NaN beats every number.
static Tensor indices_of_extremes(Builder *b, Relation wins, Tensor x) {
  Tensor indices = t_empty(b, x.shape, DTYPE_I64);
  MlirValue zero = size_value(b, fixed(0));
  Nest row = begin_nest(b, SHAPE(x.shape.at[0]), VALUES(indices.value));
  Nest column = begin_scan(b, x.shape.at[1], row.carried.at[0], zero);
  Values at = VALUES(row.at.at[0], column.at.at[0]);
  MlirValue element = t_extract(b, x, at);
  MlirValue best = t_extract(b, x, position_with(b, at, 1, column.carried.at[1]));
  MlirValue takes_over = s_compare(b, wins, element, best);
  if (dtype_in(x.dtype, FLOATS))
    takes_over = s_or(b, takes_over, s_is_nan(b, element));
  MlirValue index = s_select(b, takes_over, at.at[1], column.carried.at[1]);
  indices.value = column.carried.at[0];
  indices = t_insert(b, indices, at, s_from_index(b, index, DTYPE_I64));
  indices.value = end_nest(b, &column, VALUES(indices.value, index)).at[0];
  return t_carried(indices, end_nest(b, &row, VALUES(indices.value)).at[0]);
}

static void drive_scan(Builder *b, Args *a, const void *row) {
  const ScanOp *scan = row;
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
  Tensor indices = indices_of_extremes(b, scan->wins, t_cast(b, x, compute_dtype(x.dtype)));
  give(b, a, t_from_rows(b, t_take_along_last(b, x, indices), self.shape, dim));
  give(b, a, t_from_rows(b, indices, self.shape, dim));
}

static MlirValue add_exponentials(Builder *b, MlirValue x, MlirValue y) {
  return s_apply(b, "aten.logaddexp", VALUES(x, y));
}

static const ScanOp rows[] = {
    {"aten.cumsum", .combine = s_add, .initial = 0, .takes = ALL_DTYPES},
    {"aten.cumprod", .combine = s_mul, .initial = 1, .takes = ALL_DTYPES},
    {"aten.logcumsumexp aten._logcumsumexp", .combine = add_exponentials, .initial = -INFINITY,
     .takes = FLOATS},
    {"aten.cummax", .takes = REALS, .wins = GE},
    {"aten.cummin", .takes = REALS, .wins = LE},
};

const Family scan_family = {"scans", .stages = TO_LINALG, ROWS(rows), .drive = drive_scan};
