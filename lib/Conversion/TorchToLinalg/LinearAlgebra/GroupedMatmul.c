// The matmul of a mixture of experts: each group of neighbouring rows has a matrix of its own.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"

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

static const Lowering rows[] = {{"aten._grouped_mm", .lower = grouped_matmul}};

const Family grouped_matmul_family = {"grouped matmuls", .stages = TO_LINALG, ROWS(rows)};
