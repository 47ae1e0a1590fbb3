// Reductions that fold elements with one operation, and those that find an extreme element's place.
#include "Conversion/Lowering.h"

typedef enum { ZERO, ONE, LOWEST, HIGHEST } Initial;

typedef struct {
  Initial initial;
  MlirValue (*combine)(Builder *b, MlirValue total, MlirValue x);
  MlirValue (*combine_bools)(Builder *b, MlirValue total, MlirValue x);

} Fold;

static const Fold sum = {ZERO, s_add, s_or};
static const Fold product = {ONE, s_mul, s_and};
static const Fold largest = {LOWEST, s_max, s_or};
static const Fold smallest = {HIGHEST, s_min, s_and};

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

// Where the extreme first occurs, counting through the reduced dims. A NaN is more extreme than
// every number. This is two plain reductions, which vectorise where one running pair would not.
static Tensor find_extreme(Builder *b, const Fold *f, Tensor x, Dims dims) {
  Tensor wide = t_cast(b, x, compute_dtype(x.dtype));
  Tensor extreme = fold(b, f, wide, dims, KEEPDIM);
  Tensor last = t_int(b, size_plus(b, shape_count(b, shape_only(x.shape, dims)), -1));
  Loops loops = begin_reduce(b, TENSORS(wide, extreme), dims, TENSORS(last));
  MlirValue position = s_index(b, 0);
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d)) {
      position = s_mul(b, position, size_value(b, x.shape.at[d]));
      position = s_add(b, position, loop_index(b, d));
    }
  MlirValue matches = s_compare(b, EQ, loops.in[0], loops.in[1]);
  if (dtype_in(x.dtype, FLOATS))
    matches = s_or(b, matches, s_is_nan(b, loops.in[0]));
  MlirValue candidate = s_select(b, matches, s_from_index(b, position, DTYPE_I64), last.value);
  return end_map(b, &loops, s_min(b, loops.out[0], candidate));
}

// The elements at `positions` along the one dim in `dims`. Unlike the extreme itself, such an
// element has the right sign when it is a zero.
static Tensor elements_at(Builder *b, Tensor x, Dims dims, Tensor positions) {
  Loops loops = begin_map(b, positions.shape, x.dtype, TENSORS(positions));
  Values place = {0};
  for (int d = 0, next = 0; d < x.shape.rank; d++)
    PUSH(b, place, has_dim(dims, d) ? s_to_index(b, loops.in[0]) : loop_index(b, next++));
  return end_map(b, &loops, t_extract(b, x, place));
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
  Tensor positions = find_extreme(b, r->fold, x, dims);
  if (r->outcome == EXTREME_AND_POSITION)
    give(b, a, restore_dims(b, elements_at(b, x, dims, positions), x.shape, dims, keep));
  give(b, a, restore_dims(b, positions, x.shape, dims, keep));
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
