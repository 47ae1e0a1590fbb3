// Reductions that fold elements with one operation, and those that find an extreme element's place.
#include "Conversion/Lowering.h"

typedef enum { ZERO, ONE, LOWEST, HIGHEST } Initial;

typedef struct {
  Initial initial;
  MlirValue (*combine)(Builder *b, MlirValue total, MlirValue x);
  MlirValue (*combine_bools)(Builder *b, MlirValue total, MlirValue x);
  Relation wins; // for the folds that pick an element
} Fold;

static const Fold sum = {ZERO, s_add, s_or};
static const Fold product = {ONE, s_mul, s_and};
static const Fold largest = {LOWEST, s_max, s_or, GT};
static const Fold smallest = {HIGHEST, s_min, s_and, LT};

static Tensor initial_value(Builder *b, Initial initial, Dtype dtype) {
  if (initial == LOWEST || initial == HIGHEST)
    return t_number(initial == LOWEST ? s_lowest(b, dtype) : s_highest(b, dtype), dtype);
  return t_number(s_number(b, dtype_type(b, dtype), initial == ONE), dtype);
}

static Tensor restore_dims(Builder *b, Tensor reduced, Shape shape, Dims dims, KeepDim keep) {
  return keep == KEEPDIM ? t_reshape(b, reduced, shape_with_ones(shape, dims)) : reduced;
}

static Tensor fold(Builder *b, const Fold *f, Tensor x, Dims dims, KeepDim keep) {
  bool is_bool = x.dtype == DTYPE_BOOL;
  Tensor wide = is_bool ? x : t_widen(b, x);
  Tensor initial = initial_value(b, f->initial, wide.dtype);
  Loops loops = begin_reduce(b, TENSORS(wide), dims, TENSORS(initial));
  MlirValue total = (is_bool ? f->combine_bools : f->combine)(b, loops.out[0], loops.in[0]);
  return restore_dims(b, t_narrow(b, end_map(b, &loops, total), x.dtype), x.shape, dims, keep);
}

Tensor t_sum(Builder *b, Tensor x, Dims dims, KeepDim keep) { return fold(b, &sum, x, dims, keep); }

Tensor t_amax(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  return fold(b, &largest, x, dims, keep);
}

Tensor t_amin(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  return fold(b, &smallest, x, dims, keep);
}

Tensor t_mean(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  Tensor total = t_sum(b, t_widen(b, x), dims, keep);
  Tensor count = t_int(b, shape_count(b, shape_only(x.shape, dims)));
  return t_narrow(b, t_div(b, total, count), x.dtype);
}

// The winning elements and their positions among the reduced dims. The first of equals wins, and
// a NaN beats every number.
static Tensors find_extreme(Builder *b, const Fold *f, Tensor x, Dims dims, KeepDim keep) {
  Tensor wide = t_cast(b, x, compute_dtype(x.dtype));
  Tensor initial = initial_value(b, f->initial, wide.dtype);
  Tensor origin = t_int(b, fixed(0));
  Loops loops = begin_reduce(b, TENSORS(wide), dims, TENSORS(initial, origin));
  MlirValue position = s_index(b, 0);
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d)) {
      position = s_mul(b, position, size_value(b, x.shape.at[d]));
      position = s_add(b, position, loop_index(b, d));
    }
  MlirValue wins = s_compare(b, f->wins, loops.in[0], loops.out[0]);
  if (dtype_in(x.dtype, FLOATS)) {
    MlirValue has_number = s_not(b, s_is_nan(b, loops.out[0]));
    wins = s_or(b, wins, s_and(b, has_number, s_is_nan(b, loops.in[0])));
  }
  MlirValue best = s_select(b, wins, loops.in[0], loops.out[0]);
  MlirValue place = s_select(b, wins, s_from_index(b, position, DTYPE_I64), loops.out[1]);
  Tensors found = end_loops(b, &loops, VALUES(best, place));
  found.at[0] = t_cast(b, found.at[0], x.dtype);
  for (int i = 0; i < found.count; i++)
    found.at[i] = restore_dims(b, found.at[i], x.shape, dims, keep);
  return found;
}

//===- The family ---------------------------------------------------------------------------===//

typedef enum {
  TOTAL,   // in the `dtype` argument, or else in int64 for bools and integers
  TRUTH,   // of the elements as bools
  EXTREME, // this and the next two need at least one element
  POSITION,
  EXTREME_AND_POSITION,
} Outcome;

typedef struct {
  const char *ops;
  const Fold *fold;
  Outcome outcome;
} Reduction;

static void drive_reduction(Builder *b, Args *a, const void *row) {
  const Reduction *r = row;
  Tensor x = arg_tensor(b, a, "self");
  Dims dims = arg_dims(b, a, "dim", x.shape.rank);
  KeepDim keep = arg_flag(b, a, "keepdim") ? KEEPDIM : DROPDIM;

  if (r->outcome == TOTAL) {
    Dtype dtype = arg_dtype(b, a, "dtype", dtype_in(x.dtype, INTEGRAL) ? DTYPE_I64 : x.dtype);
    give(b, a, fold(b, r->fold, t_cast(b, x, dtype), dims, keep));
    return;
  }
  if (r->outcome == TRUTH) {
    // Unlike the other reductions, these take an empty list to mean no dims.
    if (has_arg(b, a, "dim") && arg_ints(b, a, "dim").count == 0)
      dims = 0;
    Tensor truth = fold(b, r->fold, t_cast(b, x, DTYPE_BOOL), dims, keep);
    give(b, a, t_cast(b, truth, x.dtype == DTYPE_U8 ? DTYPE_U8 : DTYPE_BOOL));
    return;
  }
  require_dtype(b, x.dtype, r->outcome == POSITION ? INTEGERS | FLOATS : REALS);
  require_elements(b, x, dims);
  if (r->outcome == EXTREME) {
    give(b, a, fold(b, r->fold, x, dims, keep));
    return;
  }
  Tensors found = find_extreme(b, r->fold, x, dims, keep);
  if (r->outcome == EXTREME_AND_POSITION)
    give(b, a, found.at[0]);
  give(b, a, found.at[1]);
}

static const Reduction rows[] = {
    {"aten.sum aten.sum.dim_IntList", &sum, TOTAL},
    {"aten.prod aten.prod.dim_int", &product, TOTAL},
    {"aten.any aten.any.dim aten.any.dims", &sum, TRUTH},
    {"aten.all aten.all.dim aten.all.dims", &product, TRUTH},
    {"aten.amax aten.max", &largest, EXTREME},
    {"aten.amin aten.min", &smallest, EXTREME},
    {"aten.argmax", &largest, POSITION},
    {"aten.argmin", &smallest, POSITION},
    {"aten.max.dim", &largest, EXTREME_AND_POSITION},
    {"aten.min.dim", &smallest, EXTREME_AND_POSITION},
};

const Family reduction_family = {"reductions", TO_LINALG, ROWS(rows), drive_reduction};
