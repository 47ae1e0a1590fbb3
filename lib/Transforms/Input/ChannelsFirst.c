// Gives convolutions and pools whose channels are their last dim, as TOSA's are, the order of dims
// that layout propagation goes by. That then decides how they lie in memory.
//
// Each gets a transpose on either side. One that is asked for moves up through whatever does not
// care for the order, until it cancels another.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Analysis/Windows.h"
#include "Transforms/Input/Input.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

enum { MAX_DEPTH = 24 }; // of the ops that one transpose moves through

typedef struct {
  Builder *b;
  Map sizes;
  int depth;
} Mover;

// In an order, entry `i` is the old dim that becomes dim `i`.
static Ints inverse(Builder *b, Ints order) {
  Ints back = COPY(b, order);
  for (int i = 0; i < order.count; i++)
    back.at[order.at[i]] = i;
  return back;
}

static Ints pick_ints(Builder *b, Ints list, Ints order) {
  Ints picked = {0};
  for (int i = 0; i < order.count; i++)
    PUSH(b, picked, list.at[order.at[i]]);
  return picked;
}

static Values pick(Builder *b, Values list, Ints order) {
  Values picked = {0};
  for (int i = 0; i < order.count; i++)
    PUSH(b, picked, list.at[order.at[i]]);
  return picked;
}

static MlirType reordered_type(Builder *b, MlirValue tensor, Ints order) {
  return tensor_type(pick_ints(b, shape_of(b, tensor), order), element_of(tensor));
}

static MlirValue copy_in_order(Mover *m, MlirValue tensor, Ints order) {
  Builder *b = m->b;
  Ints loops = inverse(b, order);
  Values sizes = pick(b, sizes_of(b, &m->sizes, tensor), order);
  Generator g = begin_generator(b, sizes, element_of(tensor), VALUES(tensor), &loops);
  return end_generate(b, &g, g.in.at[0]);
}

// The order in which a linalg.generic transposes its input; or an empty list.
static Ints transposition(Builder *b, const Generic *g) {
  Ints order = {0};
  if (g->inputs == 1 && only_copies(g) && is_used(mlirBlockGetArgument(g->body, 0)) &&
      mlirAffineMapIsPermutation(g->maps[0]) && mlirAffineMapIsPermutation(g->maps[1]))
    for (int dim = 0; dim < g->loops; dim++)
      PUSH(b, order, dim_with(g, 0, loop_at(g, 1, dim)));
  return order;
}

static Ints channels_first(Builder *b, int rank) {
  Ints order = {0};
  for (int dim = 0; dim < rank; dim++)
    PUSH(b, order, dim == 1 ? rank - 1 : dim - (dim > 1));
  return order;
}

static MlirValue transposed(Mover *m, MlirValue tensor, Ints order);

// Builds the op anew, with its result in `order` and its loops to match. `orders` has one for each
// input, or an empty list to leave it alone. The old op's other readers get a transpose of the new.
static MlirValue reorder_generic(Mover *m, const Generic *g, const Ints *orders, Ints order) {
  Builder *b = m->b;
  Cursor saved = move_before(b, g->op);
  Ints loops = COPY(b, order);
  APPEND(b, loops, loops_of_kind(b, g, true));
  MlirAffineMap renaming = indexing_map(b, g->loops, inverse(b, loops));
  Values operands = {0};
  Attributes maps = {0};
  for (int i = 0; i < g->operands.count; i++) {
    Ints dims = i == g->inputs ? order : orders[i];
    MlirValue input = operand(g->op, i); // which an earlier one may have replaced
    PUSH(b, operands, dims.count ? transposed(m, input, dims) : input);
    LIST(MlirAffineExpr) indices = {0};
    for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[i]); dim++)
      PUSH(b, indices,
           mlirAffineExprCompose(
               mlirAffineMapGetResult(g->maps[i], dims.count ? dims.at[dim] : dim), renaming));
    PUSH(
        b, maps,
        mlirAffineMapAttrGet(mlirAffineMapGet(b->context, g->loops, 0, indices.count, indices.at)));
  }
  MlirOperation op = insert_op(b, mlirOperationClone(g->op));
  mlirOperationSetOperands(op, operands.count, operands.at);
  set_attr(op, "indexing_maps", array_attr(b, maps));
  mlirValueSetType(result(op, 0), type_of(operands.at[g->inputs]));
  MlirValue back = copy_in_order(m, result(op, 0), inverse(b, order));
  mlirValueReplaceAllUsesOfWith(result(g->op, 0), cast_to_type(b, back, type_of(result(g->op, 0))));
  b->cursor = saved;
  return result(op, 0);
}

// Its loops are its result's dims and then its reductions, and its body does not count them.
static bool can_reorder(Builder *b, const Generic *g) {
  return result_count(g->op) == 1 && !mlirOperationGetNumDiscardableAttributes(g->op) &&
         mlirAffineMapEqual(g->maps[g->inputs],
                            indexing_map(b, g->loops, first_dims(b, g->loops - g->reductions))) &&
         !only_listed(b, ops_under(b, g->op), "linalg.index").count;
}

static MlirValue through_generic(Mover *m, MlirOperation op, Ints order) {
  Builder *b = m->b;
  Generic g = read_generic(b, op);
  Ints earlier = transposition(b, &g);
  if (earlier.count)
    return transposed(m, g.operands.at[0], pick_ints(b, earlier, order));
  if (g.reductions || !can_reorder(b, &g))
    return (MlirValue){0};
  Ints *orders = NEW(b, Ints, g.inputs + 1);
  for (int i = 0; i < g.inputs; i++)
    if (rank_of(g.operands.at[i]) == g.loops && spans_loops(b, &g, i, g.loops))
      orders[i] = order;
  return reorder_generic(m, &g, orders, order);
}

static MlirValue through_collapse(Mover *m, MlirOperation op, Ints order) {
  Builder *b = m->b;
  Ints wide = {0};
  Attributes groups = {0};
  for (int dim = 0; dim < order.count; dim++) {
    Ints group = reassociation_group(b, op, (int)order.at[dim]);
    Attributes renumbered = {0};
    while (renumbered.count < group.count)
      PUSH(b, renumbered, int_attr(b, 64, wide.count + renumbered.count));
    PUSH(b, groups, array_attr(b, renumbered));
    APPEND(b, wide, group);
  }
  MlirValue source = transposed(m, operand(op, 0), wide);
  return build_value_with(b, "tensor.collapse_shape", reordered_type(b, result(op, 0), order),
                          VALUES(source), ATTRS({"reassociation", array_attr(b, groups)}));
}

static MlirValue through_slice(Mover *m, MlirOperation op, Ints order) {
  Builder *b = m->b;
  Window w = read_window(b, op);
  w = (Window){pick(b, w.offsets, order), pick(b, w.sizes, order), pick(b, w.strides, order)};
  MlirValue source = transposed(m, operand(op, 0), order);
  if (op_is(op, "tensor.extract_slice"))
    return build_extraction(b, source, w);
  source = cast_to_type(b, source, sized_type(b, w.sizes, element_of(source)));
  return build_insertion(b, source, transposed(m, operand(op, 1), order), w);
}

// A tensor.concat, or a tensor.pad by static amounts.
static MlirValue through_join(Mover *m, MlirOperation op, Ints order) {
  static const char *const amounts[] = {"static_low", "static_high"};
  Builder *b = m->b;
  Values operands = {0};
  for (int i = 0; i < operand_count(op); i++)
    PUSH(b, operands, transposed(m, operand(op, i), order));
  MlirOperation copy = insert_op(b, mlirOperationClone(op));
  mlirOperationSetOperands(copy, operands.count, operands.at);
  mlirValueSetType(result(copy, 0), reordered_type(b, result(op, 0), order));
  if (op_is(op, "tensor.concat"))
    set_attr(copy, "dim", int_attr(b, 64, inverse(b, order).at[attr_int(get_attr(op, "dim"))]));
  for (int i = 0; op_is(op, "tensor.pad") && i < COUNT(amounts); i++)
    set_attr(copy, amounts[i],
             dense_i64_attr(b, pick_ints(b, attr_ints(b, get_attr(op, amounts[i])), order)));
  return result(copy, 0);
}

// Null if the transpose cannot move through the op.
static MlirValue through(Mover *m, MlirOperation op, Ints order) {
  Builder *b = m->b;
  if (op_is(op, "linalg.generic"))
    return through_generic(m, op, order);
  if (op_is(op, "tensor.empty"))
    return build_empty(b, pick(b, sizes_of(b, &m->sizes, result(op, 0)), order),
                       element_of(result(op, 0)));
  if (op_is(op, "tensor.cast") && is_tensor(operand(op, 0)))
    return transposed(m, operand(op, 0), order);
  if (op_is(op, "tensor.collapse_shape"))
    return through_collapse(m, op, order);
  if (op_is(op, "tensor.concat") || (op_is(op, "tensor.pad") && operand_count(op) == 1 &&
                                     !any_value(arguments_of(b, body_of(op)), is_used)))
    return through_join(m, op, order);
  bool is_slice = op.ptr && is_listed(op, "tensor.extract_slice tensor.insert_slice");
  return is_slice && rank_of(operand(op, 0)) == order.count ? through_slice(m, op, order)
                                                            : (MlirValue){0};
}

static bool same_ints(Ints x, Ints y) {
  return x.count == y.count && !memcmp(x.at, y.at, sizeof *x.at * (size_t)x.count);
}

static MlirValue transposed(Mover *m, MlirValue tensor, Ints order) {
  Builder *b = m->b;
  if (same_ints(order, first_dims(b, order.count)))
    return tensor;
  MlirValue moved = ++m->depth < MAX_DEPTH ? through(m, definer(tensor), order) : (MlirValue){0};
  m->depth--;
  return cast_to_type(b, moved.ptr ? moved : copy_in_order(m, tensor, order),
                      reordered_type(b, tensor, order));
}

// For an op over windows of an image that is [batch, positions..., channels]: the order of its
// result's dims in which the positions come last. Else an empty list.
static Ints positions_last(Builder *b, const Generic *g) {
  int rank = g->inputs == 2 && g->reductions ? rank_of(g->operands.at[0]) : 0;
  int positions = rank - 2;
  int dims = g->loops - g->reductions;
  bool fits =
      positions > 0 && dims >= rank && loop_at(g, 0, 0) == 0 && loop_at(g, 0, rank - 1) >= 0;
  for (int dim = 1; fits && dim <= positions; dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(g->maps[0], dim);
    fits = mlirAffineExprIsAAdd(index) && mlirAffineExprIsFunctionOfDim(index, dim);
  }
  Ints order = {0};
  for (int dim = 0; fits && can_reorder(b, g) && dim < dims; dim++)
    PUSH(b, order, !dim ? 0 : dim < dims - positions ? dim + positions : dim - (dims - rank) - 1);
  return order;
}

bool put_channels_first(Builder *b, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "linalg.generic");
  Mover m = {b};
  bool has_changed = false;
  for (int i = 0; i < ops.count; i++) {
    if (!is_dense_generic(b, ops.at[i]) || !is_used(result(ops.at[i], 0)))
      continue;
    move_before(b, ops.at[i]);
    Generic g = read_generic(b, ops.at[i]);
    Ints order = positions_last(b, &g);
    if (order.count) {
      const Ints orders[] = {channels_first(b, rank_of(g.operands.at[0])), {0}};
      reorder_generic(&m, &g, orders, order);
      has_changed = true;
    } else if (has_changed && g.loops > 2 &&
               same_ints(transposition(b, &g), channels_first(b, g.loops))) {
      MlirValue moved = transposed(&m, g.operands.at[0], channels_first(b, g.loops));
      mlirValueReplaceAllUsesOfWith(result(g.op, 0),
                                    cast_to_type(b, moved, type_of(result(g.op, 0))));
    }
  }
  return has_changed;
}
