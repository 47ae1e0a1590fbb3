// Reductions with one operation, such as sum and amax, and argmax and argmin.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"

static Tensor restore_dims(Builder *b, Tensor reduced, Shape shape, Dims dims, KeepDim keep) {
  return keep == KEEPDIM ? t_reshape(b, reduced, shape_with_ones(shape, dims)) : reduced;
}

static Tensor reduce(Builder *b, ReductionType type, Tensor x, Dims dims, KeepDim keep) {
  if (type == SUM && dtype_in(x.dtype, COMPLEXES)) {
    Tensor real = t_sum(b, t_apply(b, "aten.real", TENSORS(x)), dims, keep);
    Tensor imag = t_sum(b, t_apply(b, "aten.imag", TENSORS(x)), dims, keep);
    return t_apply(b, "aten.complex", TENSORS(real, imag));
  }
  Tensor wide = x.dtype == DTYPE_BOOL ? x : t_widen(b, x);
  Tensor initial = t_number(s_identity(b, type, wide.dtype), wide.dtype);
  Loops loops = begin_reduce(b, TENSORS(wide), dims, TENSORS(initial));
  MlirValue next = s_reduce(b, type, loops.out[0], loops.in[0]);
  return restore_dims(b, t_narrow(b, end_map(b, &loops, next), x.dtype), x.shape, dims, keep);
}

Tensor t_sum(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  return reduce(b, SUM, x, dims, keep);
}

Tensor t_amax(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  return reduce(b, MAXIMUM, x, dims, keep);
}

Tensor t_amin(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  return reduce(b, MINIMUM, x, dims, keep);
}

Tensor t_mean(Builder *b, Tensor x, Dims dims, KeepDim keep) {
  Tensor sum = t_sum(b, t_widen(b, x), dims, keep);
  Tensor count = t_int(b, shape_count(b, shape_only(x.shape, dims)));
  return t_narrow(b, t_div(b, sum, count), x.dtype);
}

void require_all(Builder *b, Tensor x, Relation relation, double bound, const char *message) {
  ReductionType type = relation == LT || relation == LE ? MAXIMUM : MINIMUM;
  Tensor worst = reduce(b, type, x, all_dims(x.shape.rank), DROPDIM);
  require_true(b, s_is(b, t_item(b, worst, x.dtype), relation, bound), message);
}

static MlirValue position_in_dims(Builder *b, Shape shape, Dims dims) {
  Values at = {0};
  for (int d = 0; d < shape.rank; d++)
    if (has_dim(dims, d))
      PUSH(b, at, loop_index(b, d));
  return s_from_index(b, flatten_position(b, at, shape_only(shape, dims)), DTYPE_I64);
}

// One running pair for each result, so lanes hold neighbouring results.
static Tensor track_extreme(Builder *b, ReductionType type, Tensor x, Dims dims) {
  Tensor worst = t_number(s_identity(b, type, x.dtype), x.dtype);
  Loops loops = begin_reduce(b, TENSORS(x), dims, TENSORS(worst, t_int(b, fixed(0))));
  MlirValue holds = s_compare(b, type == MAXIMUM ? GE : LE, loops.out[0], loops.in[0]);
  if (dtype_in(x.dtype, FLOATS))
    holds = s_or(b, holds, s_is_nan(b, loops.out[0]));
  MlirValue extreme = s_select(b, holds, loops.out[0], loops.in[0]);
  MlirValue position = s_select(b, holds, loops.out[1], position_in_dims(b, x.shape, dims));
  return end_loops(b, &loops, VALUES(extreme, position)).at[1];
}

// Where the extreme first occurs, counting through the reduced dims. A NaN is more extreme than
// every number. Along a row this is two plain reductions, whose terms can share a vector.
static Tensor find_extreme(Builder *b, ReductionType type, Tensor x, Dims dims) {
  enum { SHORT_ROW = 4, SHORT_COLUMN = 256 };
  Tensor wide = t_cast(b, x, compute_dtype(x.dtype));
  bool is_row = !x.shape.rank || has_dim(dims, x.shape.rank - 1);
  if (surely(b, shape_count(b, shape_only(x.shape, dims)), LE,
             fixed(is_row ? SHORT_ROW : SHORT_COLUMN)))
    return track_extreme(b, type, wide, dims);
  Tensor extreme = reduce(b, type, wide, dims, KEEPDIM);
  Tensor last = t_int(b, size_plus(b, shape_count(b, shape_only(x.shape, dims)), -1));
  Loops loops = begin_reduce(b, TENSORS(wide, extreme), dims, TENSORS(last));
  MlirValue position = position_in_dims(b, x.shape, dims);
  MlirValue matches = s_compare(b, EQ, loops.in[0], loops.in[1]);
  if (dtype_in(x.dtype, FLOATS))
    matches = s_or(b, matches, s_is_nan(b, loops.in[0]));
  MlirValue candidate = s_select(b, matches, position, last.value);
  return end_map(b, &loops, s_min(b, loops.out[0], candidate));
}

// The elements at `positions` along the one dim in `dims`. Unlike the extreme itself, such an
// element has the right sign when it is a zero.
static Tensor elements_at(Builder *b, Tensor x, Dims dims, Tensor positions) {
  Loops loops = begin_map(b, positions.shape, x.dtype, TENSORS(positions));
  Values at = {0};
  for (int d = 0, next = 0; d < x.shape.rank; d++)
    PUSH(b, at, has_dim(dims, d) ? s_to_index(b, loops.in[0]) : loop_index(b, next++));
  return end_map(b, &loops, t_extract(b, x, at));
}

//===- The family ---------------------------------------------------------------------------===//

typedef enum {
  ACCUMULATION, // in the `dtype` argument, or else in int64 for bools and integers
  TRUTH,        // of the elements as bools
  EXTREME,      // this and the next two need at least one element
  POSITION,
  EXTREME_AND_POSITION,
} Outcome;

typedef struct {
  const char *ops;
  ReductionType type;
  Outcome outcome;
} ReductionOp;

static void drive_reduction(Builder *b, Args *a, const void *row) {
  const ReductionOp *r = row;
  Tensor x = arg_tensor(b, a, "self");
  Dims dims = arg_dims(b, a, "dim", x.shape.rank);
  KeepDim keep = arg_flag(b, a, "keepdim") ? KEEPDIM : DROPDIM;

  if (r->outcome == ACCUMULATION) {
    Dtype dtype = arg_dtype(b, a, "dtype", dtype_in(x.dtype, INTEGRAL) ? DTYPE_I64 : x.dtype);
    give(b, a, reduce(b, r->type, t_cast(b, x, dtype), dims, keep));
    return;
  }
  if (r->outcome == TRUTH) {
    // Unlike the other reductions, these take an empty list to mean no dims.
    if (has_arg(b, a, "dim") && arg_ints(b, a, "dim").count == 0)
      dims = 0;
    Tensor truth = reduce(b, r->type, t_cast(b, x, DTYPE_BOOL), dims, keep);
    give(b, a, t_cast(b, truth, x.dtype == DTYPE_U8 ? DTYPE_U8 : DTYPE_BOOL));
    return;
  }
  require_dtype(b, x.dtype, r->outcome == POSITION ? INTEGERS | FLOATS : REALS);
  require_elements(b, x, dims);
  if (r->outcome == EXTREME) {
    give(b, a, reduce(b, r->type, x, dims, keep));
    return;
  }
  Tensor positions = find_extreme(b, r->type, x, dims);
  if (r->outcome == EXTREME_AND_POSITION)
    give(b, a, restore_dims(b, elements_at(b, x, dims, positions), x.shape, dims, keep));
  give(b, a, restore_dims(b, positions, x.shape, dims, keep));
}

static const ReductionOp rows[] = {
    {"aten.sum aten.sum.dim_IntList", .type = SUM, .outcome = ACCUMULATION},
    {"aten.prod aten.prod.dim_int", .type = PRODUCT, .outcome = ACCUMULATION},
    {"aten.any aten.any.dim aten.any.dims", .type = SUM, .outcome = TRUTH},
    {"aten.all aten.all.dim aten.all.dims", .type = PRODUCT, .outcome = TRUTH},
    {"aten.amax aten.max", .type = MAXIMUM, .outcome = EXTREME},
    {"aten.amin aten.min", .type = MINIMUM, .outcome = EXTREME},
    {"aten.argmax", .type = MAXIMUM, .outcome = POSITION},
    {"aten.argmin", .type = MINIMUM, .outcome = POSITION},
    {"aten.max.dim", .type = MAXIMUM, .outcome = EXTREME_AND_POSITION},
    {"aten.min.dim", .type = MINIMUM, .outcome = EXTREME_AND_POSITION},
};

const Family reduction_family = {"reductions", .stages = TO_LINALG, ROWS(rows),
                                 .drive = drive_reduction};
