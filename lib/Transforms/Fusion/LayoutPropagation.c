// Propagates the preferred innermost dimension forward through a function.
#include "Transforms/Fusion/LayoutPropagation.h"
#include "Analysis/Contraction.h"
#include "Dialect/Tallow/Attributes.h"

// With fewer input channels, a convolution gains nothing from having them next to one another.
enum { MIN_CHANNELS = 8 };

static int preferred_dim(const Map *layouts, MlirValue tensor) {
  const int *dim = map_get(layouts, tensor.ptr);
  return dim ? *dim : -1;
}

static void prefer(Builder *b, Map *layouts, MlirValue tensor, int dim) {
  if (dim < 0 || dim == rank_of(tensor) - 1)
    return;
  int *entry = NEW(b, int, 1);
  *entry = dim;
  map_put(b, layouts, tensor.ptr, entry);
}

// A padded input is copied anyway, so the copy may as well put the channels innermost. Groups may
// have been split off the channels in between.
static void prefer_for_padding(Builder *b, Map *layouts, const Generic *g, int along_lanes) {
  MlirValue input = g->operands.at[0];
  MlirOperation split = definer(input);
  MlirValue padded = op_is(split, "tensor.expand_shape") ? operand(split, 0) : input;
  for (int dim = 0; op_is(definer(padded), "tensor.pad") && dim < rank_of(padded); dim++) {
    Ints group = same_value(padded, input) ? INTS(dim) : reassociation_group(b, split, dim);
    for (int i = 0; i < group.count; i++) {
      int loop = loop_at(g, 0, (int)group.at[i]);
      if (loop >= 0 && (g->is_reduction[loop] || loop == along_lanes) &&
          shape_of(b, input).at[group.at[i]] >= MIN_CHANNELS)
        prefer(b, layouts, padded, dim);
    }
  }
}

static void through_generic(Builder *b, Map *layouts, MlirOperation op) {
  Generic g = read_generic(b, op);
  int loop = vector_loop(b, op);
  for (int dim = 0; get_attr(op, ATTR_QUADS).ptr && dim < rank_of(operand(op, 0)); dim++)
    if (loop_at(&g, 0, dim) < 0 && is_listed(definer(operand(op, 0)), "linalg.generic tensor.pad"))
      prefer(b, layouts, operand(op, 0), dim); // so that one load gives a quad
  if (loop >= 0)
    prefer_for_padding(b, layouts, &g, loop);
  for (int i = 0; i < g.inputs && loop < 0; i++) {
    int dim = innermost_dim(b, layouts, g.operands.at[i]);
    if (dim >= 0)
      loop = loop_at(&g, i, dim);
  }
  for (int i = 0; i < result_count(op) && loop >= 0; i++)
    prefer(b, layouts, result(op, i), dim_with(&g, g.inputs + i, loop));
}

static void through_expand(Builder *b, Map *layouts, MlirOperation op, int dim) {
  Ints group = reassociation_group(b, op, dim);
  Ints shape = shape_of(b, result(op, 0));
  int last = group.count - 1;
  while (last > 0 && shape.at[group.at[last]] == 1)
    last--;
  prefer(b, layouts, result(op, 0), (int)group.at[last]);
}

static void through_collapse(Builder *b, Map *layouts, MlirOperation op, int dim) {
  Ints shape = shape_of(b, operand(op, 0));
  for (int narrow = 0; narrow < rank_of(result(op, 0)); narrow++) {
    Ints group = reassociation_group(b, op, narrow);
    int last = group.count - 1;
    while (last > 0 && shape.at[group.at[last]] == 1)
      last--;
    if (group.at[last] == dim)
      prefer(b, layouts, result(op, 0), narrow);
  }
}

Map propagate_layouts(Builder *b, MlirOperation function) {
  Map layouts = {0};
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    b->loc = mlirOperationGetLocation(op);
    if (op_is(op, "linalg.generic"))
      through_generic(b, &layouts, op);
    if (!op_in_dialect(op, "tensor") || !operand_count(op) || !result_count(op))
      continue;
    int dim = preferred_dim(&layouts, operand(op, 0));
    if (dim < 0)
      continue;
    if (op_is(op, "tensor.expand_shape"))
      through_expand(b, &layouts, op, dim);
    else if (op_is(op, "tensor.collapse_shape"))
      through_collapse(b, &layouts, op, dim);
    else if (rank_of(result(op, 0)) == rank_of(operand(op, 0)))
      prefer(b, &layouts, result(op, 0), dim);
  }
  return layouts;
}

int innermost_dim(Builder *b, const Map *layouts, MlirValue tensor) {
  int dim = preferred_dim(layouts, tensor);
  Ints shape = shape_of(b, tensor);
  for (int i = dim + 1; dim >= 0 && shape.at[dim] != 1 && i < shape.count; i++)
    if (shape.at[i] != 1)
      return dim;
  return -1;
}
