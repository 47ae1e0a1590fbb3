// Builds nests of scf loops, and the positions and rows that they work on.
#include "Conversion/Builders/Nest.h"
#include "Dialect/Tallow/Attributes.h"

Nest begin_nest(Builder *b, Shape space, Values initial) {
  Nest nest = {.carried = COPY(b, initial)};
  MlirValue zero = size_value(b, fixed(0));
  MlirValue one = size_value(b, fixed(1));
  for (int d = 0; d < space.rank; d++)
    nest_loop(b, &nest, zero, size_value(b, space.at[d]), one);
  return nest;
}

Nest begin_scan(Builder *b, Size length, MlirValue tensor, MlirValue accumulator) {
  Nest nest = begin_nest(b, SHAPE(length), VALUES(tensor, accumulator));
  set_attr(nest.loops.at[0].op, ATTR_SCAN, unit_attr(b));
  return nest;
}

MlirValue read_access(Builder *b, const Access *access, Values at) {
  if (access->tensor.is_number)
    return access->tensor.value;
  Values position = {0};
  for (int d = 0; d < access->tensor.shape.rank; d++)
    PUSH(b, position,
         mlirAffineExprIsADim(access->at[d]) ? at.at[mlirAffineDimExprGetPosition(access->at[d])]
                                             : size_value(b, fixed(0)));
  return t_extract(b, access->tensor, position);
}

//===- Positions ----------------------------------------------------------------------------===//

Values position_part(Builder *b, Values at, int first, int end) {
  Values part = {0};
  for (int d = first; d < end; d++)
    PUSH(b, part, at.at[d]);
  return part;
}

Values position_with(Builder *b, Values at, int dim, MlirValue index) {
  Values copy = position_part(b, at, 0, at.count);
  copy.at[dim] = index;
  return copy;
}

MlirValue flatten_position(Builder *b, Values at, Shape shape) {
  MlirValue number = size_value(b, fixed(0));
  for (int d = 0; d < shape.rank; d++)
    number = s_add(b, s_mul(b, number, size_value(b, shape.at[d])), at.at[d]);
  return number;
}

Values split_position(Builder *b, MlirValue number, Shape shape) {
  Values at = {NEW(b, MlirValue, shape.rank), shape.rank};
  for (int d = shape.rank - 1; d > 0; d--) {
    MlirValue size = size_value(b, size_max(b, shape.at[d], fixed(1)));
    at.at[d] = s_rem(b, number, size);
    number = s_div(b, number, size);
  }
  if (shape.rank > 0)
    at.at[0] = number;
  return at;
}

MlirValue clamp_index(Builder *b, MlirValue index, Size size) {
  index = s_min(b, index, size_value(b, size_plus(b, size, -1)));
  return s_max(b, index, size_value(b, fixed(0)));
}

//===- Rows ---------------------------------------------------------------------------------===//

Tensor t_to_rows(Builder *b, Tensor x, int dim) {
  Shape rows = SHAPE(shape_count(b, shape_without(x.shape, one_dim(dim))), dim_size(x, dim));
  return t_reshape(b, x.shape.rank ? t_move_dim(b, x, dim, x.shape.rank - 1) : x, rows);
}

Tensor t_from_rows(Builder *b, Tensor rows, Shape shape, int dim) {
  if (shape.rank == 0)
    return t_reshape(b, rows, shape);
  Shape lines = shape_without(shape, one_dim(dim));
  shape_push(b, &lines, rows.shape.at[1]);
  return t_move_dim(b, t_reshape(b, rows, lines), shape.rank - 1, dim);
}

Tensor t_take_along(Builder *b, Tensor x, int dim, Tensor indices) {
  Loops loops = begin_map(b, indices.shape, x.dtype, TENSORS(indices));
  Values at = {0};
  for (int d = 0; d < x.shape.rank; d++)
    PUSH(b, at, d == dim ? s_to_index(b, loops.in[0]) : loop_index(b, d));
  return end_map(b, &loops, t_extract(b, x, at));
}

Tensor t_take_along_last(Builder *b, Tensor x, Tensor indices) {
  return t_take_along(b, x, x.shape.rank - 1, indices);
}

Tensor t_gather_batch(Builder *b, Tensor x, Tensor indices, Shape shape) {
  shape.at[0] = indices.shape.at[0];
  Ints dims = {0};
  for (int dim = 0; dim < shape.rank; dim++)
    PUSH(b, dims, dim);
  Access output = access_along(b, t_empty(b, shape, x.dtype), dims);
  Loops loops =
      begin_loops(b, shape, ACCESSES(access_along(b, indices, INTS(0))), ACCESSES(output));
  set_attr(loops.op, ATTR_BATCH_GATHER, unit_attr(b));
  Values at = loop_indices(b, shape.rank);
  at.at[0] = s_to_index(b, loops.in[0]);
  return end_map(b, &loops, t_extract(b, x, at));
}
