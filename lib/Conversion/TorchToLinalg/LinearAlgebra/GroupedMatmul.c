// The matmul of a mixture of experts: each group of neighbouring rows has a matrix of its own.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

static Tensor write_rows(Builder *b, Tensor output, Size first, Tensor rows) {
  Nest nest = begin_nest(b, rows.shape, VALUES(output.value));
  MlirValue element = t_extract(b, rows, nest.at);
  Values at = position_with(b, nest.at, 0, s_add(b, size_value(b, first), nest.at.at[0]));
  Tensor updated = t_insert(b, t_carried(output, nest.carried.at[0]), at, element);
  return t_carried(output, end_nest(b, &nest, VALUES(updated.value)).at[0]);
}

// One slice that also drops the dim, which data tiling can see through to pack all the matrices.
static Tensor pick_matrix(Builder *b, Tensor matrices, MlirValue index) {
  Tensor picked = t_slice(b, matrices, 0, size_of(b, index), fixed(1));
  MlirOperation slice = definer(picked.value);
  picked.shape = shape_tail(picked.shape, 1);
  if (same_value(picked.value, matrices.value) || !op_is(slice, "tensor.extract_slice"))
    return t_select(b, matrices, 0, size_of(b, index));
  MlirType type = builtin_type(b, picked.shape, picked.dtype);
  picked.value = result(build_like(b, slice, operands_of(b, slice), TYPES(type)), 0);
  return picked;
}

// A group without rows reads nothing of its matrix. Rows after the last group give zeros.
static Tensor multiply_groups(Builder *b, Tensor x, Tensor matrices, Tensor ends) {
  require_dtype(b, ends.dtype, INTEGERS);
  require(b, ends.shape.at[0], EQ, matrices.shape.at[0], "each matrix needs an offset");
  Tensor output = t_full(b, SHAPE(x.shape.at[0], matrices.shape.at[2]), compute_dtype(x.dtype), 0);
  MlirValue zero = s_index(b, 0);
  Nest groups = begin_nest(b, ends.shape, VALUES(output.value, zero));
  Size first = size_of(b, groups.carried.at[1]);
  Size end = size_of(b, t_extract(b, ends, groups.at));
  require(b, first, LE, end, "the offsets must not decrease");
  require(b, end, LE, x.shape.at[0], "an offset is beyond the last row");
  Tensor rows = t_slice(b, x, 0, first, size_sub(b, end, first));
  Tensor product = t_matmul(b, rows, pick_matrix(b, matrices, groups.at.at[0]));
  Tensor updated = write_rows(b, t_carried(output, groups.carried.at[0]), first, product);
  return t_carried(output, end_nest(b, &groups, VALUES(updated.value, size_value(b, end))).at[0]);
}

static Tensor grouped_matmul(Builder *b, const Args *a) {
  bool has_offsets = has_arg(b, a, "offs");
  Tensor x = arg_ranked(b, a, "self", has_offsets ? 2 : 3, has_offsets ? 2 : 3);
  Tensor matrices = arg_ranked(b, a, "mat2", 3, 3);
  require_dtype(b, x.dtype, FLOATS);
  if (has_arg(b, a, "bias") || arg_dtype(b, a, "out_dtype", x.dtype) != x.dtype)
    fail(b, "it takes no `bias`, and no other `out_dtype` than its operands'");
  if (!has_offsets)
    require(b, x.shape.at[0], EQ, matrices.shape.at[0], "the batch sizes must match");
  Tensor output = has_offsets ? multiply_groups(b, x, matrices, arg_ranked(b, a, "offs", 1, 1))
                              : t_matmul(b, x, matrices);
  return t_narrow(b, output, x.dtype);
}

//===- Without reading the offsets on the host ------------------------------------------------===//

// Each row finds its own matrix, and is a batch of one.
static Tensor multiply_rows(Builder *b, Tensor x, Tensor matrices, Tensor ends) {
  Size count = x.shape.at[0];
  Loops loops = begin_map(b, SHAPE(count), DTYPE_I64, (Tensors){0});
  Tensor numbers = end_map(b, &loops, s_from_index(b, loop_index(b, 0), DTYPE_I64));
  Tensor groups = t_searchsorted(b, t_cast(b, ends, DTYPE_I64), numbers, RIGHT_SIDE);
  loops = begin_map(b, groups.shape, DTYPE_I64, TENSORS(groups));
  MlirValue last = clamp_index(b, s_to_index(b, loops.in[0]), ends.shape.at[0]);
  Tensor picks = end_map(b, &loops, s_from_index(b, last, DTYPE_I64));

  Tensor own = t_gather_batch(b, matrices, picks, matrices.shape);
  Shape shape = SHAPE(count, matrices.shape.at[2]);
  Access lhs = access_along(b, x, INTS(0, 2));
  Access rhs = access_along(b, own, INTS(0, 2, 1));
  Tensor product = t_contract(b, shape_join(b, shape, SHAPE(x.shape.at[1])), lhs, rhs, shape);
  Access group = access_along(b, groups, INTS(0));
  Access sums = access_along(b, product, INTS(0, 1));
  Access output = access_along(b, t_empty(b, shape, product.dtype), INTS(0, 1));
  loops = begin_loops(b, shape, ACCESSES(sums, group), ACCESSES(output));
  MlirValue is_left = s_compare(b, GE, loops.in[1], s_size(b, ends.shape.at[0], DTYPE_I64));
  return end_map(b, &loops, s_unless(b, is_left, 0, loops.in[0]));
}

// As `aten._grouped_mm`, for offsets that are known to be in order. A GPU's host has to wait for
// each offset that it reads, which costs more than few rows save by sharing their matrices.
static Tensor routed_matmul(Builder *b, const Args *a) {
  enum { ROWS_PER_MATRIX = 2, FEW_ROWS = 16 };
  Tensor x = arg_ranked(b, a, "self", 2, 2);
  Tensor matrices = arg_ranked(b, a, "mat2", 3, 3);
  Tensor ends = arg_ranked(b, a, "offs", 1, 1);
  require_dtype(b, x.dtype, FLOATS);
  require_same_dtype(b, x, matrices);
  require_dtype(b, ends.dtype, INTEGERS);
  require_same_shape(b, SHAPE(ends.shape.at[0], x.shape.at[1]), shape_head(matrices.shape, 2),
                     "each matrix needs an offset, and a row for each column of `self`");
  require(b, ends.shape.at[0], GE, fixed(1), "there must be a matrix");
  Size most = size_max(b, size_times(b, ends.shape.at[0], ROWS_PER_MATRIX), fixed(FEW_ROWS));
  MlirType type =
      builtin_type(b, SHAPE(x.shape.at[0], matrices.shape.at[2]), compute_dtype(x.dtype));
  Control branch = begin_if(b, size_compare(b, x.shape.at[0], LE, most), TYPES(type));
  begin_else(b, &branch, VALUES(multiply_rows(b, x, matrices, ends).value));
  Tensor output = multiply_groups(b, x, matrices, ends);
  output = t_carried(output, end_control(b, &branch, VALUES(output.value)).at[0]);
  return t_narrow(b, output, x.dtype);
}

static const Lowering rows[] = {{"aten._grouped_mm", .lower = grouped_matmul},
                                {"tallow.routed_mm", .lower = routed_matmul}};

const Family grouped_matmul_family = {"grouped matmuls", .stages = TO_LINALG, ROWS(rows)};
