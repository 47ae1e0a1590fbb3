// Builds tensor.collapse_shape and tensor.expand_shape with one group of several dims.
#include "Transforms/Export/Reshape.h"
#include "Analysis/Sizes.h"

static Attr reassociation(Builder *b, int rank, int first, int count) {
  Attributes groups = {0};
  for (int dim = 0; dim < rank;) {
    Attributes group = {0};
    for (int end = dim + (dim == first ? count : 1); dim < end; dim++)
      PUSH(b, group, int_attr(b, 64, dim));
    PUSH(b, groups, array_attr(b, group));
  }
  return (Attr){"reassociation", array_attr(b, groups)};
}

MlirValue join_dims(Builder *b, MlirValue tensor, int first, int count) {
  if (count == 1)
    return tensor;
  Ints wide = shape_of(b, tensor);
  Ints shape = {0};
  for (int dim = 0; dim < wide.count; dim++)
    if (dim <= first || dim >= first + count)
      PUSH(b, shape, wide.at[dim]);
    else if (shape.at[first] == DYNAMIC || wide.at[dim] == DYNAMIC)
      shape.at[first] = DYNAMIC;
    else
      shape.at[first] *= wide.at[dim];
  return build_value_with(b, "tensor.collapse_shape", tensor_type(shape, element_of(tensor)),
                          VALUES(tensor), ATTRS(reassociation(b, wide.count, first, count)));
}

static MlirValue expand(Builder *b, MlirValue tensor, int first, Ints shape, Values dynamic_sizes) {
  Values operands = COPY(b, VALUES(tensor));
  APPEND(b, operands, dynamic_sizes);
  Attr groups = reassociation(b, shape.count, first, shape.count - rank_of(tensor) + 1);
  return build_value_with(b, "tensor.expand_shape", tensor_type(shape, element_of(tensor)),
                          operands,
                          ATTRS(groups, {"static_output_shape", dense_i64_attr(b, shape)}));
}

MlirValue part_dims_like(Builder *b, Map *known_sizes, MlirValue tensor, int first,
                         MlirValue like) {
  if (rank_of(tensor) == rank_of(like))
    return tensor;
  return expand(b, tensor, first, shape_of(b, like), dynamic_sizes_of(b, known_sizes, like));
}

MlirValue add_unit_dim(Builder *b, Map *known_sizes, MlirValue tensor, int ahead_of) {
  Ints old = shape_of(b, tensor);
  Ints shape = {0};
  for (int dim = 0; dim < old.count; dim++) {
    if (dim == ahead_of)
      PUSH(b, shape, 1);
    PUSH(b, shape, old.at[dim]);
  }
  return expand(b, tensor, ahead_of, shape, dynamic_sizes_of(b, known_sizes, tensor));
}
