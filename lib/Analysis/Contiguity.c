// Carries the contiguous dimension forward from a kernel's arguments, which are row-major.
#include "Analysis/Contiguity.h"
#include "Analysis/Contraction.h"

static const double TYPICAL_SIZE = 128;

static int last_sized(Ints shape, Ints dims) {
  for (int i = dims.count - 1; i >= 0; i--)
    if (shape.at[dims.at[i]] != 1)
      return (int)dims.at[i];
  return -1;
}

int largest_input(Builder *b, const Generic *g) {
  int largest = -1;
  double most = -1;
  for (int i = 0; i < g->inputs; i++) {
    Ints shape = shape_of(b, g->operands.at[i]);
    double count = 1;
    for (int dim = 0; dim < shape.count; dim++)
      count *= shape.at[dim] == DYNAMIC ? TYPICAL_SIZE : (double)shape.at[dim];
    if (is_tensor(g->operands.at[i]) && count > most) {
      largest = i;
      most = count;
    }
  }
  return largest;
}

int contiguous_loop(Builder *b, const Generic *g, int position) {
  int dim = position < 0 ? -1 : contiguous_dim(b, g->operands.at[position]);
  return dim < 0 ? -1 : loop_at(g, position, dim);
}

static int through_op(Builder *b, MlirOperation op, MlirValue tensor) {
  Ints tiled =
      op_is(op, "linalg.unpack") ? attr_ints(b, get_attr(op, "inner_dims_pos")) : (Ints){0};
  if (tiled.count)
    return (int)tiled.at[tiled.count - 1];
  if (op_is(op, "linalg.generic") && picked_from(b, op).ptr)
    return contiguous_dim(b, picked_from(b, op));
  if (op_is(op, "linalg.generic")) {
    Generic g = read_generic(b, op);
    int loop = contiguous_loop(b, &g, largest_input(b, &g));
    return loop < 0 ? -1 : dim_with(&g, g.inputs + (int)mlirOpResultGetResultNumber(tensor), loop);
  }
  if (!op_in_dialect(op, "tensor") || !operand_count(op) || !is_tensor(operand(op, 0)))
    return -1;
  int dim = contiguous_dim(b, operand(op, 0));
  if (dim >= 0 && op_is(op, "tensor.expand_shape"))
    return last_sized(shape_of(b, tensor), reassociation_group(b, op, dim));
  for (int narrow = 0; op_is(op, "tensor.collapse_shape") && narrow < rank_of(tensor); narrow++)
    if (last_sized(shape_of(b, operand(op, 0)), reassociation_group(b, op, narrow)) == dim)
      return narrow;
  return rank_of(tensor) == rank_of(operand(op, 0)) ? dim : -1;
}

int contiguous_dim(Builder *b, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  int dim = through_op(b, definer(tensor), tensor);
  if (dim >= 0 && shape.at[dim] != 1)
    return dim;
  for (dim = shape.count - 1; dim >= 0 && shape.at[dim] == 1;)
    dim--;
  return dim;
}
