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

// The loops over the other dims, and inside them the scan, which carries `output` and one value.
typedef struct {
  Nest lines, steps;
  Tensor output;
  Values at;
  MlirValue accumulator;
} Scanner;

static Scanner begin_scanner(Builder *b, Tensor output, int dim, MlirValue initial) {
  Scanner s = {begin_nest(b, shape_without(output.shape, one_dim(dim)), VALUES(output.value))};
  s.steps = begin_scan(b, output.shape.at[dim], s.lines.carried.at[0], initial);
  s.output = t_carried(output, s.steps.carried.at[0]);
  s.accumulator = s.steps.carried.at[1];
  for (int d = 0; d < output.shape.rank; d++)
    PUSH(b, s.at, d == dim ? s.steps.at.at[0] : s.lines.at.at[d - (d > dim)]);
  return s;
}

static Tensor end_scanner(Builder *b, Scanner *s, MlirValue element, MlirValue accumulator) {
  MlirValue output = t_insert(b, s->output, s->at, element).value;
  output = end_nest(b, &s->steps, VALUES(output, accumulator)).at[0];
  return t_carried(s->output, end_nest(b, &s->lines, VALUES(output)).at[0]);
}

// The elements are converted to `dtype` first.
static Tensor accumulate(Builder *b, const ScanOp *scan, Tensor x, int dim, Dtype dtype) {
  Dtype wide = accumulator_dtype(dtype);
  MlirValue initial = s_number(b, dtype_type(b, wide), scan->initial);
  Scanner s = begin_scanner(b, t_empty(b, x.shape, dtype), dim, initial);
  MlirValue element = s_convert(b, t_extract(b, x, s.at), x.dtype, dtype);
  MlirValue accumulator = scan->combine(b, s.accumulator, s_convert(b, element, dtype, wide));
  return end_scanner(b, &s, s_convert(b, accumulator, wide, dtype), accumulator);
}

static Dtype sum_dtype(Tensor x) { return dtype_in(x.dtype, INTEGRAL) ? DTYPE_I64 : x.dtype; }

Tensor t_cumsum(Builder *b, Tensor x, int dim) {
  return accumulate(b, &(ScanOp){.combine = s_add}, x, dim, sum_dtype(x));
}

// The last of equal elements wins, and a NaN beats every number.
static Tensor indices_of_extremes(Builder *b, Relation wins, Tensor x, int dim) {
  MlirValue zero = size_value(b, fixed(0));
  Scanner s = begin_scanner(b, t_empty(b, x.shape, DTYPE_I64), dim, zero);
  MlirValue element = t_extract(b, x, s.at);
  MlirValue best = t_extract(b, x, position_with(b, s.at, dim, s.accumulator));
  MlirValue takes_over = s_compare(b, wins, element, best);
  if (dtype_in(x.dtype, FLOATS))
    takes_over = s_or(b, takes_over, s_is_nan(b, element));
  MlirValue index = s_select(b, takes_over, s.at.at[dim], s.accumulator);
  return end_scanner(b, &s, s_from_index(b, index, DTYPE_I64), index);
}

static void drive_scan(Builder *b, Args *a, const void *row) {
  const ScanOp *scan = row;
  Tensor self = arg_tensor(b, a, "self");
  int dim = arg_dim(b, a, "dim", self.shape.rank);
  require_dtype(b, self.dtype, scan->takes);
  Tensor x = t_at_least_1d(b, self);
  if (scan->combine) {
    Dtype dtype = arg_dtype(b, a, "dtype", sum_dtype(x));
    require_dtype(b, dtype, NUMBERS);
    give(b, a, t_reshape(b, accumulate(b, scan, x, dim, dtype), self.shape));
    return;
  }
  Tensor indices = indices_of_extremes(b, scan->wins, t_cast(b, x, compute_dtype(x.dtype)), dim);
  give(b, a, t_reshape(b, t_take_along(b, x, dim, indices), self.shape));
  give(b, a, t_reshape(b, indices, self.shape));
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
