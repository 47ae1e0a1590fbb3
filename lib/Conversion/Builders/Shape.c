// Builds and compares shapes.
#include "Conversion/Builders/Shape.h"
#include "Conversion/Builders/SymbolicSize.h"

#include <inttypes.h>

Ints dims_list(Builder *b, Dims dims) {
  Ints list = {0};
  for (int d = 0; d < MAX_RANK; d++)
    if (has_dim(dims, d))
      PUSH(b, list, d);
  return list;
}

int wrap_dim(Builder *b, int64_t dim, int rank) {
  int count = rank ? rank : 1;
  if (dim < -count || dim >= count)
    fail(b, "dim %" PRId64 " is outside the range [%d, %d]", dim, -count, count - 1);
  return (int)(dim < 0 ? dim + count : dim);
}

Dims wrap_dims(Builder *b, Ints dims, int rank) {
  Dims set = 0;
  for (int i = 0; i < dims.count; i++) {
    int dim = wrap_dim(b, dims.at[i], rank);
    if (has_dim(set, dim))
      fail(b, "dim %d is given twice", dim);
    set |= one_dim(dim);
  }
  return set & all_dims(rank);
}

Size wrap_position(Builder *b, Size position, Size size) {
  MlirValue is_negative = size_compare(b, position, LT, fixed(0));
  return size_select(b, is_negative, size_add(b, position, size), position);
}

void shape_push(Builder *b, Shape *shape, Size size) {
  if (shape->rank == MAX_RANK)
    fail(b, "it needs a tensor of more than %d dims", MAX_RANK);
  shape->at[shape->rank++] = size;
}

// The program's data may hold any integers. If their product wrapped around, it could pass for the
// size of a small tensor, so it is checked in floating point.
static void require_sane_count(Builder *b, Shape shape) {
  bool is_data = false;
  for (int d = 0; d < shape.rank; d++)
    is_data |= depends_on_data(shape.at[d]);
  if (!is_data)
    return;
  MlirValue count = s_float(b, f64_type(b), 1);
  for (int d = 0; d < shape.rank; d++)
    count = s_mul(b, count, s_size(b, shape.at[d], DTYPE_F64));
  require_true(b, s_is(b, count, LE, MAX_ELEMENTS), "the tensor is too large");
}

Shape shape_from(Builder *b, Sizes sizes) {
  Shape shape = {0};
  for (int i = 0; i < sizes.count; i++) {
    require(b, sizes.at[i], GE, fixed(0), "a size must not be negative");
    shape_push(b, &shape, sizes.at[i]);
  }
  require_sane_count(b, shape);
  return shape;
}

Shape shape_join(Builder *b, Shape head, Shape tail) {
  for (int d = 0; d < tail.rank; d++)
    shape_push(b, &head, tail.at[d]);
  return head;
}

Shape shape_only(Shape shape, Dims dims) {
  Shape kept = {0};
  for (int d = 0; d < shape.rank; d++)
    if (has_dim(dims, d))
      kept.at[kept.rank++] = shape.at[d];
  return kept;
}

Shape shape_without(Shape shape, Dims dims) { return shape_only(shape, ~dims); }

Shape shape_with_ones(Shape shape, Dims dims) {
  for (int d = 0; d < shape.rank; d++)
    if (has_dim(dims, d))
      shape.at[d] = fixed(1);
  return shape;
}

Shape shape_insert(Builder *b, Shape shape, int dim, Size size) {
  Shape head = shape_head(shape, dim);
  shape_push(b, &head, size);
  return shape_join(b, head, shape_tail(shape, dim));
}

Size shape_count(Builder *b, Shape shape) {
  Size count = fixed(1);
  int64_t fixed_part = 1;
  for (int d = 0; d < shape.rank; d++) {
    if (is_fixed(shape.at[d]) &&
        __builtin_mul_overflow(fixed_part, shape.at[d].constant, &fixed_part))
      fail(b, "a tensor of shape %s is too large", shape_text(b, shape));
    count = size_mul(b, count, shape.at[d]);
  }
  return count;
}

bool is_empty_shape(Shape shape) {
  for (int d = 0; d < shape.rank; d++)
    if (size_is(shape.at[d], 0))
      return true;
  return false;
}

bool same_shape(Shape x, Shape y) {
  for (int d = 0; d < x.rank && x.rank == y.rank; d++)
    if (!same_size(x.at[d], y.at[d]))
      return false;
  return x.rank == y.rank;
}

Ints static_sizes(Builder *b, Shape shape) {
  Ints sizes = {0};
  for (int d = 0; d < shape.rank; d++)
    PUSH(b, sizes, is_fixed(shape.at[d]) ? shape.at[d].constant : DYNAMIC);
  return sizes;
}

const char *shape_text(Builder *b, Shape shape) {
  const char *text = "";
  for (int d = 0; d < shape.rank; d++)
    text = format(b, "%s%s%s", text, d ? ", " : "", size_text(b, shape.at[d]));
  return format(b, "[%s]", text);
}

Shape require_same_shape(Builder *b, Shape x, Shape y, const char *message) {
  if (x.rank != y.rank)
    fail(b, "%s, but %s != %s", message, shape_text(b, x), shape_text(b, y));
  for (int d = 0; d < x.rank; d++)
    x.at[d] = require_equal(b, x.at[d], y.at[d], message);
  return x;
}

bool dynamic_sizes_broadcast(Builder *b) {
  MlirOperation function = mlirBlockGetParentOperation(size_table(b)->entry);
  return !get_attr(function, "torch.assume_strict_symbolic_shapes").ptr;
}

// When either size might be 1, `t_expand` checks each operand against the result.
static Size broadcast_sizes(Builder *b, Size x, Size y) {
  if (size_is(x, 1) || same_size(x, y))
    return y;
  if (size_is(y, 1))
    return x;
  if (!dynamic_sizes_broadcast(b) || (is_fixed(x) && is_fixed(y)))
    return require_equal(b, x, y, "sizes that broadcast must be equal or 1");
  if (is_fixed(x) || is_fixed(y))
    return is_fixed(x) ? x : y;
  return size_select(b, size_compare(b, x, EQ, fixed(1)), y, x);
}

Shape broadcast_shapes(Builder *b, Shape x, Shape y) {
  Shape shape = x.rank >= y.rank ? x : y;
  for (int back = 1; back <= x.rank && back <= y.rank; back++)
    shape.at[shape.rank - back] = broadcast_sizes(b, x.at[x.rank - back], y.at[y.rank - back]);
  return shape;
}
