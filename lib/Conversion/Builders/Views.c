// Reshapes, permutes, slices, pads and joins tensors.
#include "Conversion/Builders/Loops.h"

// The operands and the attribute of a list whose fixed entries MLIR keeps in the attribute.
static MlirAttribute mixed_list(Builder *b, Shape list, Values *operands, Ints *segments) {
  int first = operands->count;
  for (int d = 0; d < list.rank; d++)
    if (!is_fixed(list.at[d]))
      PUSH(b, *operands, size_value(b, list.at[d]));
  PUSH(b, *segments, operands->count - first);
  return dense_i64_attr(b, static_sizes(b, list));
}

//===- Reshaping ----------------------------------------------------------------------------===//
// A reshape collapses runs of dims and expands them again. It cuts both shapes wherever their
// leading dims are known to hold equally many elements.

// Run `i` is the dims from `ends.at[i - 1]` up to `ends.at[i]`.
static MlirAttribute reassociation(Builder *b, Ints ends) {
  Attributes runs = {0};
  for (int i = 0, dim = 0; i < ends.count; i++) {
    Attributes run = {0};
    for (; dim < ends.at[i]; dim++)
      PUSH(b, run, int_attr(b, 64, dim));
    PUSH(b, runs, array_attr(b, run));
  }
  return array_attr(b, runs);
}

static Shape collapsed_shape(Builder *b, Shape shape, Ints ends) {
  Shape collapsed = {0};
  for (int i = 0; i < ends.count; i++) {
    Dims run = dims_from(i ? (int)ends.at[i - 1] : 0, (int)ends.at[i]);
    shape_push(b, &collapsed, shape_count(b, shape_only(shape, run)));
  }
  return collapsed;
}

static Tensor collapse(Builder *b, Tensor x, Ints ends) {
  if (ends.count == x.shape.rank)
    return x;
  Shape shape = collapsed_shape(b, x.shape, ends);
  MlirValue value =
      build_value_with(b, "tensor.collapse_shape", builtin_type(b, shape, x.dtype), VALUES(x.value),
                       ATTRS({"reassociation", reassociation(b, ends)}));
  return (Tensor){value, x.dtype, shape};
}

static Tensor expand(Builder *b, Tensor x, Shape shape, Ints ends) {
  x = t_with_shape(b, x, collapsed_shape(b, shape, ends));
  if (ends.count == shape.rank)
    return x;
  Values operands = VALUES(x.value);
  MlirAttribute sizes = mixed_list(b, shape, &operands, &(Ints){0});
  MlirValue value = build_value_with(
      b, "tensor.expand_shape", builtin_type(b, shape, x.dtype), operands,
      ATTRS({"reassociation", reassociation(b, ends)}, {"static_output_shape", sizes}));
  return (Tensor){value, x.dtype, shape};
}

static Size leading_count(Builder *b, Shape shape, int dims) {
  return shape_count(b, shape_head(shape, dims));
}

// Adds the next cut, and says whether there was one.
static bool cut(Builder *b, Shape from, Shape to, Ints *from_ends, Ints *to_ends) {
  int from_start = from_ends->count ? (int)from_ends->at[from_ends->count - 1] : 0;
  int to_start = to_ends->count ? (int)to_ends->at[to_ends->count - 1] : 0;
  for (int i = from_start + 1; i < from.rank; i++)
    for (int j = to_start + 1; j < to.rank; j++)
      if (same_size(leading_count(b, from, i), leading_count(b, to, j))) {
        PUSH(b, *from_ends, i);
        PUSH(b, *to_ends, j);
        return true;
      }
  return false;
}

Tensor t_reshape(Builder *b, Tensor x, Shape shape) {
  if (same_shape(x.shape, shape))
    return x;
  require(b, shape_count(b, shape), EQ, shape_count(b, x.shape),
          "the new shape must have as many elements as the old");
  if (is_empty_shape(x.shape) || is_empty_shape(shape))
    return t_empty(b, shape, x.dtype);
  if (x.shape.rank == 0 || shape.rank == 0) {
    Tensor scalar = t_with_shape(b, x, shape_of_ones(x.shape));
    scalar = collapse(b, scalar, (Ints){0});
    Shape ones = shape_of_ones(shape);
    return t_with_shape(b, expand(b, scalar, ones, (Ints){0}), shape);
  }
  Ints from_ends = {0};
  Ints to_ends = {0};
  while (cut(b, x.shape, shape, &from_ends, &to_ends))
    continue;
  PUSH(b, from_ends, x.shape.rank);
  PUSH(b, to_ends, shape.rank);
  x = collapse(b, x, from_ends);
  // The last runs can differ only if an earlier one is empty, as in [n, 6] to [n, 4].
  int last = to_ends.count - 1;
  if (surely(b, x.shape.at[last], NE, collapsed_shape(b, shape, to_ends).at[last]))
    return t_empty(b, shape, x.dtype);
  return expand(b, x, shape, to_ends);
}

Tensor t_flatten(Builder *b, Tensor x, int first, int end) {
  Dims merged = dims_from(first, end);
  Size size = shape_count(b, shape_only(x.shape, merged));
  return t_reshape(b, x, shape_insert(b, shape_without(x.shape, merged), first, size));
}

Tensor t_ravel(Builder *b, Tensor x) { return t_flatten(b, x, 0, x.shape.rank); }
Tensor t_at_least_1d(Builder *b, Tensor x) { return x.shape.rank ? x : t_unsqueeze(b, x, 0); }

Tensor t_unsqueeze(Builder *b, Tensor x, int dim) {
  return t_reshape(b, x, shape_insert(b, x.shape, dim, fixed(1)));
}

Tensor t_per_channel(Builder *b, Tensor vector, Shape shape) {
  require_same_shape(b, vector.shape, SHAPE(shape.at[1]), "it needs one value for each channel");
  return t_reshape(b, vector, shape_with_ones(shape_without(shape, one_dim(0)), ~one_dim(0)));
}

Tensor t_split_groups(Builder *b, Tensor x, int dim, Size groups) {
  Shape shape = x.shape;
  shape.at[dim] = size_div(b, shape.at[dim], groups);
  require(b, size_mul(b, shape.at[dim], groups), EQ, x.shape.at[dim],
          "the channels must divide into the groups");
  return t_reshape(b, x, shape_insert(b, shape, dim, groups));
}

//===- Reordering ---------------------------------------------------------------------------===//

Tensor t_permute(Builder *b, Tensor x, Ints order) {
  Shape shape = x.shape;
  Ints inverse = dims_list(b, all_dims(shape.rank));
  bool moves = false;
  for (int d = 0; d < shape.rank; d++) {
    shape.at[d] = x.shape.at[order.at[d]];
    inverse.at[order.at[d]] = d;
    moves |= order.at[d] != d;
  }
  if (!moves)
    return x;
  return t_copy_along(b, access_along(b, x, inverse), shape);
}

Tensor t_transpose(Builder *b, Tensor x, int dim, int other) {
  if (dim == other)
    return x;
  Ints order = dims_list(b, all_dims(x.shape.rank));
  order.at[dim] = other;
  order.at[other] = dim;
  return t_permute(b, x, order);
}

Tensor t_transpose_matrices(Builder *b, Tensor x) {
  return t_transpose(b, x, x.shape.rank - 2, x.shape.rank - 1);
}

Tensor t_move_dim(Builder *b, Tensor x, int from, int to) {
  Ints others = dims_list(b, all_dims(x.shape.rank) & ~one_dim(from));
  Ints order = {0};
  for (int d = 0; d < x.shape.rank; d++)
    PUSH(b, order, d == to ? from : others.at[d - (d > to)]);
  return t_permute(b, x, order);
}

Tensor t_expand(Builder *b, Tensor x, Shape shape) {
  x = access_broadcast(b, x, shape).tensor;
  if (same_shape(x.shape, shape) && !x.is_number)
    return x;
  Loops loops = begin_map(b, shape, x.dtype, TENSORS(x));
  return end_map(b, &loops, loops.in[0]);
}

Tensor t_flip(Builder *b, Tensor x, Dims dims) {
  if (!dims)
    return x;
  Loops loops = begin_map(b, x.shape, x.dtype, (Tensors){0});
  Values indices = loop_indices(b, x.shape.rank);
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d))
      indices.at[d] = s_sub(b, size_value(b, size_plus(b, x.shape.at[d], -1)), indices.at[d]);
  return end_map(b, &loops, t_extract(b, x, indices));
}

//===- Slicing ------------------------------------------------------------------------------===//

Box whole_box(Shape shape) { return (Box){{shape.rank}, shape, shape_of_ones(shape)}; }

static bool covers(Box box, Shape shape) {
  Box whole = whole_box(shape);
  return same_shape(box.length, shape) && same_shape(box.start, whole.start) &&
         same_shape(box.step, whole.step);
}

static MlirValue build_slice(Builder *b, const char *name, Values tensors, Box box, MlirType type) {
  Values operands = {0};
  Ints segments = {0};
  for (int i = 0; i < tensors.count; i++) {
    PUSH(b, operands, tensors.at[i]);
    PUSH(b, segments, 1);
  }
  MlirAttribute offsets = mixed_list(b, box.start, &operands, &segments);
  MlirAttribute sizes = mixed_list(b, box.length, &operands, &segments);
  MlirAttribute strides = mixed_list(b, box.step, &operands, &segments);
  Attrs attrs =
      ATTRS({"static_offsets", offsets}, {"static_sizes", sizes}, {"static_strides", strides});
  return result(build_op(b, (OpSpec){name, operands, TYPES(type), attrs, segments}), 0);
}

Tensor t_extract_box(Builder *b, Tensor x, Box box) {
  if (covers(box, x.shape))
    return x;
  if (is_empty_shape(box.length) || is_empty_shape(x.shape))
    return t_empty(b, box.length, x.dtype);
  MlirType type = builtin_type(b, box.length, x.dtype);
  return (Tensor){build_slice(b, "tensor.extract_slice", VALUES(x.value), box, type), x.dtype,
                  box.length};
}

Tensor t_insert_box(Builder *b, Tensor x, Box box, Tensor part) {
  if (is_empty_shape(box.length) || is_empty_shape(x.shape))
    return x;
  part = t_with_shape(b, part, box.length);
  if (covers(box, x.shape))
    return part;
  x.value =
      build_slice(b, "tensor.insert_slice", VALUES(part.value, x.value), box, type_of(x.value));
  return x;
}

Tensor t_slice(Builder *b, Tensor x, int dim, Size start, Size length) {
  Box box = whole_box(x.shape);
  box.start.at[dim] = start;
  box.length.at[dim] = length;
  return t_extract_box(b, x, box);
}

Tensor t_select(Builder *b, Tensor x, int dim, Size index) {
  return t_reshape(b, t_slice(b, x, dim, index, fixed(1)), shape_without(x.shape, one_dim(dim)));
}

//===- Padding and joining ------------------------------------------------------------------===//

// For amounts that are not negative.
static Tensor grow(Builder *b, Tensor x, Shape before, Shape after, MlirValue element) {
  Shape shape = x.shape;
  Ints inferred = {0};
  for (int d = 0; d < shape.rank; d++) {
    shape.at[d] = size_add(b, x.shape.at[d], size_add(b, before.at[d], after.at[d]));
    bool is_static = is_fixed(x.shape.at[d]) && is_fixed(before.at[d]) && is_fixed(after.at[d]);
    PUSH(b, inferred, is_static ? shape.at[d].constant : DYNAMIC);
  }
  if (same_shape(shape, x.shape))
    return x;
  if (is_empty_shape(x.shape))
    return t_filled(b, shape, x.dtype, element);
  Values operands = VALUES(x.value);
  Ints segments = INTS(1);
  MlirAttribute low = mixed_list(b, before, &operands, &segments);
  MlirAttribute high = mixed_list(b, after, &operands, &segments);
  MlirOperation op = build_op(
      b, (OpSpec){"tensor.pad", operands, TYPES(tensor_type(inferred, type_of(element))),
                  ATTRS({"static_low", low}, {"static_high", high}), segments, .regions = 1});
  Types indices = {0};
  for (int d = 0; d < shape.rank; d++)
    PUSH(b, indices, index_type(b));
  Cursor saved = move_to_end(b, add_block(b, op, 0, indices));
  build_effect(b, "tensor.yield", VALUES(element));
  b->cursor = saved;
  return t_with_shape(b, (Tensor){result(op, 0), x.dtype}, shape);
}

Tensor t_pad(Builder *b, Tensor x, Shape before, Shape after, MlirValue element) {
  Box kept = whole_box(x.shape);
  for (int d = 0; d < x.shape.rank; d++) {
    Size size = size_add(b, x.shape.at[d], size_add(b, before.at[d], after.at[d]));
    require(b, size, GE, fixed(0), "the padded size must not be negative");
    kept.length.at[d] = size;
    kept.start.at[d] = size_max(b, size_times(b, before.at[d], -1), fixed(0));
    before.at[d] = size_max(b, before.at[d], fixed(0));
    after.at[d] = size_max(b, after.at[d], fixed(0));
  }
  return t_extract_box(b, grow(b, x, before, after, element), kept);
}

Tensor t_pad_zeros(Builder *b, Tensor x, Shape before, Shape after) {
  return t_pad(b, x, before, after, s_number(b, dtype_type(b, x.dtype), 0));
}

Tensor t_cat(Builder *b, Tensors parts, int dim) {
  Shape shape = parts.at[0].shape;
  shape.at[dim] = fixed(0);
  for (int i = 0; i < parts.count; i++) {
    Shape part = parts.at[i].shape;
    require_rank(b, parts.at[i], "each tensor", shape.rank, shape.rank);
    Size length = part.at[dim];
    part.at[dim] = shape.at[dim];
    shape = require_same_shape(b, shape, part, "the sizes must match outside the joined dim");
    shape.at[dim] = size_add(b, shape.at[dim], length);
  }
  Dtype dtype = parts.at[0].dtype;
  if (is_empty_shape(shape))
    return t_empty(b, shape, dtype);
  Values operands = {0};
  for (int i = 0; i < parts.count; i++) {
    Shape part = shape;
    part.at[dim] = parts.at[i].shape.at[dim];
    if (!is_empty_shape(part))
      PUSH(b, operands, t_with_shape(b, parts.at[i], part).value);
  }
  if (operands.count == 1)
    return (Tensor){operands.at[0], dtype, shape};
  return (Tensor){build_value_with(b, "tensor.concat", builtin_type(b, shape, dtype), operands,
                                   ATTRS({"dim", int_attr(b, 64, dim)})),
                  dtype, shape};
}
