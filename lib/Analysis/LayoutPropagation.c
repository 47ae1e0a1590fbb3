// Propagates the preferred innermost dimension through a function.
#include "Analysis/LayoutPropagation.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"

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

// Of the dimensions that one is split into: the last that can fill a vector, or else has a size.
static int chief_part(Builder *b, MlirValue wide, Ints group) {
  Ints shape = shape_of(b, wide);
  const int64_t least[] = {MIN_CHANNELS, 2};
  for (int i = 0; i < COUNT(least); i++)
    for (int j = group.count - 1; j >= 0; j--)
      if (known_or(shape.at[group.at[j]], least[i]) >= least[i])
        return (int)group.at[j];
  return (int)group.at[0];
}

// The dimension on the other side of a tensor.expand_shape or collapse_shape; or -1.
static int across_reshape(Builder *b, MlirOperation op, int dim, bool to_result) {
  bool expands = op_is(op, "tensor.expand_shape");
  MlirValue wide = expands ? result(op, 0) : operand(op, 0);
  if (expands == to_result)
    return chief_part(b, wide, reassociation_group(b, op, dim));
  for (int narrow = 0; narrow < rank_of(expands ? operand(op, 0) : result(op, 0)); narrow++) {
    Ints sized = sized_dims(b, op, narrow);
    if (chief_part(b, wide, reassociation_group(b, op, narrow)) == dim ||
        (sized.count && sized.at[sized.count - 1] == dim))
      return narrow;
  }
  return -1;
}

// The dimensions of a tensor.extract in the op's body that just follow its loops; -1 for the rest.
static Ints followed_loops(Builder *b, MlirOperation op, MlirOperation extract) {
  Ints loops = {0};
  for (int i = 1; i < operand_count(extract); i++) {
    MlirOperation index = definer(operand(extract, i));
    bool follows =
        op_is(index, "linalg.index") && mlirOperationGetBlock(index).ptr == body_of(op).ptr;
    PUSH(b, loops, follows ? attr_int(get_attr(index, "dim")) : -1);
  }
  return loops;
}

static bool lies_innermost(Builder *b, const Map *layouts, MlirValue tensor, int dim) {
  int stored = innermost_dim(b, layouts, tensor);
  return dim >= 0 && dim == (stored < 0 ? rank_of(tensor) - 1 : stored);
}

// For a permutation: the dimension of its source. Else -1.
static int permuted_from(Builder *b, MlirOperation op, int dim) {
  Generic g = op_is(op, "linalg.generic") ? read_generic(b, op) : (Generic){0};
  bool permutes = g.inputs == 1 && result_count(op) == 1 && only_copies(&g) &&
                  is_tensor(g.operands.at[0]) && rank_of(g.operands.at[0]) == g.loops;
  return permutes && dim >= 0 ? dim_with(&g, 0, loop_at(&g, 1, dim)) : -1;
}

bool keeps_innermost_dim(Builder *b, const Map *layouts, MlirOperation op) {
  int source = permuted_from(b, op, innermost_dim(b, layouts, result(op, 0)));
  return source >= 0 && lies_innermost(b, layouts, operand(op, 0), source);
}

// Ops that only move pixels can as well store them with the channels innermost.
static void prefer_backward(Builder *b, Map *layouts, MlirValue tensor, int dim) {
  MlirOperation op = definer(tensor);
  if (dim < 0 || dim == rank_of(tensor) - 1 || !op.ptr || result_count(op) != 1 ||
      preferred_dim(layouts, tensor) == dim)
    return;
  if (is_listed(op, "tensor.expand_shape tensor.collapse_shape")) {
    int source = across_reshape(b, op, dim, false);
    prefer_backward(b, layouts, operand(op, 0), source);
    if (lies_innermost(b, layouts, operand(op, 0), source))
      prefer(b, layouts, tensor, dim);
  } else if (permuted_from(b, op, dim) >= 0) {
    prefer(b, layouts, tensor, dim);
  } else if (is_listed(op, "tensor.pad tensor.concat")) {
    prefer(b, layouts, tensor, dim);
    for (int i = 0; i < (op_is(op, "tensor.pad") ? 1 : operand_count(op)); i++)
      prefer_backward(b, layouts, operand(op, i), dim);
  } else if (op_is(op, "linalg.generic")) {
    Generic g = read_generic(b, op);
    Ops extracts = only_listed(b, ops_under(b, op), "tensor.extract");
    Ints loops = extracts.count ? followed_loops(b, op, extracts.at[0]) : (Ints){0};
    for (int source = 0; source < loops.count; source++)
      if (loops.at[source] == loop_at(&g, g.inputs, dim)) {
        prefer(b, layouts, tensor, dim);
        prefer_backward(b, layouts, operand(extracts.at[0], 0), source);
      }
  }
}

// A convolution's channels are the loop along its lanes or the innermost of K. Groups may have been
// split off them, and then so many must lie side by side.
static void prefer_for_input(Builder *b, Map *layouts, const Generic *g, int along_lanes) {
  MlirValue input = g->operands.at[0];
  for (int dim = 0; dim < rank_of(input); dim++) {
    int loop = loop_at(g, 0, dim);
    if (loop >= 0 && (g->is_reduction[loop] || loop == along_lanes) &&
        shape_of(b, input).at[dim] >= MIN_CHANNELS)
      prefer_backward(b, layouts, input, dim);
  }
}

// As a resize or a reflection does, which picks pixels and keeps their channels.
static int loop_of_gathered_channels(Builder *b, const Map *layouts, MlirOperation op) {
  Ops extracts = only_listed(b, ops_under(b, op), "tensor.extract");
  for (int i = 0; i < extracts.count; i++) {
    int dim = innermost_dim(b, layouts, operand(extracts.at[i], 0));
    if (dim >= 0)
      return (int)followed_loops(b, op, extracts.at[i]).at[dim];
  }
  return -1;
}

static bool is_at_boundary(Builder *b, MlirValue tensor) {
  if (definer(tensor).ptr)
    return only_listed(b, users_of(b, tensor), "func.return").count;
  return op_is(mlirBlockGetParentOperation(block_of(tensor)), "func.func");
}

// Whether the op moves the last dimension of the function's argument or result to the channels'
// place. Such a tensor is in memory with its channels innermost already.
static bool views_channels_last(Builder *b, MlirOperation op, int least_rank) {
  Generic g = read_generic(b, op);
  if (g.inputs != 1 || g.operands.count != 2 || g.loops < least_rank || g.reductions ||
      !is_tensor(operand(op, 0)) || rank_of(operand(op, 0)) != g.loops)
    return false;
  for (int dim = 0; dim < g.loops; dim++)
    if (loop_at(&g, 0, dim) != loop_at(&g, 1, dim == g.loops - 1 ? 1 : dim + (dim > 0)))
      return false;
  return only_copies(&g) && is_used(mlirBlockGetArgument(g.body, 0)) &&
         is_at_boundary(b, operand(op, 0));
}

static bool is_broadcast(Builder *b, const Generic *g, int position) {
  for (int loop = 0; loop < g->loops; loop++)
    if (!uses_loop(g, position, loop) && static_extent(b, g, loop) != 1)
      return true;
  return false;
}

// The first input with a wish decides. One that is broadcast gives way to any that is not.
static int loop_of_inputs(Builder *b, const Map *layouts, const Generic *g) {
  bool has_whole_input = false;
  for (int i = 0; i < g->inputs; i++)
    has_whole_input |= !is_broadcast(b, g, i);
  int loop = -1;
  for (int i = 0; i < g->inputs && loop < 0; i++) {
    int dim = innermost_dim(b, layouts, g->operands.at[i]);
    if (dim >= 0 && !(has_whole_input && is_broadcast(b, g, i)))
      loop = loop_at(g, i, dim);
  }
  return loop;
}

static void through_generic(Builder *b, Map *layouts, MlirOperation op, int image_rank) {
  Generic g = read_generic(b, op);
  int loop = vector_loop(b, op);
  for (int dim = 0; get_attr(op, ATTR_QUADS).ptr && dim < rank_of(operand(op, 0)); dim++)
    if (loop_at(&g, 0, dim) < 0 && is_listed(definer(operand(op, 0)), "linalg.generic tensor.pad"))
      prefer(b, layouts, operand(op, 0), dim); // so that one load gives a quad
  if (loop >= 0)
    prefer_for_input(b, layouts, &g, loop);
  if (loop < 0)
    loop =
        views_channels_last(b, op, image_rank) ? loop_at(&g, 1, 1) : loop_of_inputs(b, layouts, &g);
  if (loop < 0)
    loop = loop_of_gathered_channels(b, layouts, op);
  for (int i = 0; i < result_count(op) && loop >= 0; i++)
    prefer(b, layouts, result(op, i), dim_with(&g, g.inputs + i, loop));
}

// Without any convolution, three dimensions are more likely a batch of matrices than of signals.
static int least_image_rank(Builder *b, Ops ops) {
  Ops generics = only_listed(b, ops, "linalg.generic");
  for (int i = 0; i < generics.count; i++) {
    if (vector_loop(b, generics.at[i]) < 0)
      continue;
    Generic g = read_generic(b, generics.at[i]);
    if (reads_window(&g, 0))
      return 3;
  }
  return 4;
}

Map propagate_layouts(Builder *b, MlirOperation function) {
  Map layouts = {0};
  Ops ops = ops_under(b, function);
  int image_rank = least_image_rank(b, ops);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    b->loc = mlirOperationGetLocation(op);
    if (op_is(op, "linalg.generic"))
      through_generic(b, &layouts, op, image_rank);
    if (!op_in_dialect(op, "tensor") || !operand_count(op) || !result_count(op))
      continue;
    int dim = preferred_dim(&layouts, operand(op, 0));
    for (int j = 1; dim < 0 && op_is(op, "tensor.concat") && j < operand_count(op); j++)
      dim = preferred_dim(&layouts, operand(op, j));
    if (dim < 0)
      continue;
    if (is_listed(op, "tensor.expand_shape tensor.collapse_shape"))
      prefer(b, &layouts, result(op, 0), across_reshape(b, op, dim, true));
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
