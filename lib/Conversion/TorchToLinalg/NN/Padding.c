// Reflection and replication padding, and their gradients.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

enum { REPLICATES, REFLECTS };

static MlirValue reflect_index(Builder *b, MlirValue index, Size size) {
  index = s_max(b, index, s_neg(b, index));
  MlirValue turn = size_value(b, size_times(b, size_plus(b, size, -1), 2));
  return s_min(b, index, s_sub(b, turn, index));
}

static Shape padded_shape(Builder *b, const Args *a, Tensor x, Sizes amounts) {
  int dims = spatial_dims(a);
  require_rank(b, x, "the input", dims + 1, dims + 2);
  if (amounts.count != 2 * dims)
    fail(b, "`padding` must have %d entries, not %d", 2 * dims, amounts.count);
  int last = x.shape.rank - 1;
  require_elements(b, x, dims_from(last + 1 - dims, last + 1));
  Shape shape = x.shape;
  for (int i = 0; i < amounts.count; i++) {
    int d = last - i / 2;
    if (a->variant == REFLECTS)
      require(b, amounts.at[i], LT, x.shape.at[d], "the padding must be less than the size");
    shape.at[d] = size_add(b, shape.at[d], amounts.at[i]);
    if (i % 2)
      require(b, shape.at[d], GE, fixed(0), "the padded size must not be negative");
  }
  return shape;
}

// Where the element at `index`, along a padded dim of `x`, comes from.
static MlirValue source_index(Builder *b, const Args *a, Tensor x, Sizes amounts, int dim,
                              MlirValue index) {
  index = s_sub(b, index, size_value(b, amounts.at[2 * (x.shape.rank - 1 - dim)]));
  return (a->variant == REFLECTS ? reflect_index : clamp_index)(b, index, x.shape.at[dim]);
}

// The margins of the last dim are branches, so that each reads neighbouring elements.
static MlirValue read_padded_row(Builder *b, const Args *a, Tensor x, Values at, Size before) {
  int last = at.count - 1;
  MlirValue index = s_sub(b, at.at[last], size_value(b, before));
  MlirValue edges[] = {size_value(b, fixed(0)), {0}};
  edges[1] = size_value(b, size_plus(b, x.shape.at[last], -1));
  MlirValue is_ahead = s_compare(b, LT, index, edges[0]);
  MlirValue is_inside = s_compare(b, LT, index, size_value(b, x.shape.at[last]));
  is_inside = s_and(b, is_inside, s_not(b, is_ahead));
  Types types = TYPES(dtype_type(b, x.dtype));
  Control middle = begin_if(b, is_inside, types);
  begin_else(b, &middle, VALUES(t_extract(b, x, position_with(b, at, last, index))));
  Control margin = begin_if(b, is_ahead, types);
  MlirValue element = {0};
  for (int side = 0; side < 2; side++) {
    if (side)
      begin_else(b, &margin, VALUES(element));
    MlirValue edge = edges[side];
    at.at[last] = a->variant == REFLECTS ? s_sub(b, s_add(b, edge, edge), index) : edge;
    element = t_extract(b, x, at);
  }
  return end_control(b, &middle, end_control(b, &margin, VALUES(element))).at[0];
}

static Tensor pad_from_edges(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Sizes amounts = arg_sizes(b, a, "padding");
  Shape shape = padded_shape(b, a, x, amounts);
  Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, shape.rank);
  for (int d = shape.rank - 2; d >= shape.rank - amounts.count / 2; d--)
    at.at[d] = source_index(b, a, x, amounts, d, at.at[d]);
  return end_map(b, &loops, read_padded_row(b, a, x, at, amounts.at[0]));
}

static Tensor pad_from_edges_backward(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor gradient = arg_tensor(b, a, "grad_output");
  Sizes amounts = arg_sizes(b, a, "padding");
  require_dtype(b, x.dtype, INEXACT);
  require_same_dtype(b, x, gradient);
  require_same_shape(b, gradient.shape, padded_shape(b, a, x, amounts),
                     "`grad_output` must have the padded shape");
  gradient = t_widen(b, gradient);
  Indexing to = {gradient.shape};
  for (int d = 0; d < x.shape.rank; d++) {
    to.loop[d] = d;
    if (d < x.shape.rank - amounts.count / 2)
      continue;
    Loops loops =
        begin_map(b, shape_with_ones(gradient.shape, ~one_dim(d)), DTYPE_I64, (Tensors){0});
    MlirValue index = source_index(b, a, x, amounts, d, loop_index(b, d));
    to.index[d] = end_map(b, &loops, s_from_index(b, index, DTYPE_I64));
  }
  Tensor zeros = t_full(b, x.shape, gradient.dtype, 0);
  return t_narrow(b, t_scatter(b, zeros, &to, gradient, SUM), x.dtype);
}

static const Lowering rows[] = {
    {"aten.reflection_pad1d aten.reflection_pad2d aten.reflection_pad3d", .lower = pad_from_edges,
     .variant = REFLECTS},
    {"aten.replication_pad1d aten.replication_pad2d aten.replication_pad3d",
     .lower = pad_from_edges},
    {"aten.reflection_pad1d_backward aten.reflection_pad2d_backward "
     "aten.reflection_pad3d_backward",
     .lower = pad_from_edges_backward, .variant = REFLECTS},
    {"aten.replication_pad1d_backward aten.replication_pad2d_backward "
     "aten.replication_pad3d_backward",
     .lower = pad_from_edges_backward},
};

const Family padding_family = {"edge padding", .stages = TO_LINALG, ROWS(rows)};
