// tallow-update-in-place: chooses the tensor.insert_slice ops that write into their destination's
// memory, and makes a chain of them from each tensor.concat of many pieces.
//
// The others are fused into their readers, which test every element against every slice. That is
// quickest for a few slices, and quadratic for many. The source of each chosen op becomes a copy
// that nothing else reads, so that fusion makes a kernel of it, with whatever computes it.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/LayoutPropagation.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Analysis/Windows.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Transforms/Memory/FoldUpdates.h"

enum {
  MAX_FUSED_UPDATES = 4,
  MAX_FUSED_PIECES = 8,
  // What is updated in place is row-major, which costs more if its pieces have another layout.
  MAX_FUSED_PIECES_WITH_LAYOUT = 64,
  MAX_RECOMPUTED_OPS = 8,
};

// Dimension `order.at[i]` of the tensor becomes dimension `i`.
static MlirValue permuted_copy(Builder *b, Map *known, MlirValue tensor, Ints order) {
  Values old = sizes_of(b, known, tensor);
  Values sizes = {0};
  Ints loops = first_dims(b, order.count);
  for (int i = 0; i < order.count; i++) {
    PUSH(b, sizes, old.at[order.at[i]]);
    loops.at[order.at[i]] = i;
  }
  Generator copy = begin_generator(b, sizes, element_of(tensor), VALUES(tensor), &loops);
  return end_generate(b, &copy, copy.in.at[0]);
}

//===- Concatenations -------------------------------------------------------------------------===//

// Whether each piece has one element in each row of the result, as after `stack(pieces, -1)`.
static bool interleaves(Builder *b, MlirOperation concat, int dim) {
  Ints shape = shape_of(b, result(concat, 0));
  for (int i = dim + 1; i < shape.count; i++)
    if (shape.at[i] != 1)
      return false;
  for (int i = 0; i < operand_count(concat); i++)
    if (shape_of(b, operand(concat, i)).at[dim] != 1)
      return false;
  return true;
}

// A concatenation of single columns is built as one of rows, which its readers transpose.
static void split_concat(Builder *b, Map *known, MlirOperation concat) {
  move_before(b, concat);
  MlirValue joined = result(concat, 0);
  int dim = (int)attr_int(get_attr(concat, "dim"));
  int stored_dim = interleaves(b, concat, dim) ? 0 : dim;
  Ints order = first_dims(b, rank_of(joined));
  Ints inverse = first_dims(b, rank_of(joined));
  Values sizes = {0};
  for (int i = 0; i < order.count; i++) {
    order.at[i] = i == stored_dim ? dim : i - (i > stored_dim && i <= dim);
    inverse.at[order.at[i]] = i;
    PUSH(b, sizes, sizes_of(b, known, joined).at[order.at[i]]);
  }
  MlirValue whole = build_empty(b, sizes, element_of(joined));
  Values offsets = {0};
  Values strides = {0};
  for (int i = 0; i < order.count; i++) {
    PUSH(b, offsets, s_index(b, 0));
    PUSH(b, strides, s_index(b, 1));
  }
  for (int i = 0; i < operand_count(concat); i++) {
    MlirValue piece = permuted_copy(b, known, operand(concat, i), order);
    sizes = sizes_of(b, known, piece);
    whole = build_insertion(b, piece, whole, (Window){offsets, sizes, strides});
    set_attr(definer(whole), ATTR_IN_PLACE, unit_attr(b));
    offsets.at[stored_dim] = s_add(b, offsets.at[stored_dim], sizes.at[stored_dim]);
  }
  if (stored_dim != dim)
    whole = permuted_copy(b, known, whole, inverse);
  mlirValueReplaceAllUsesOfWith(joined, cast_to_type(b, whole, type_of(joined)));
}

static void split_concats(Builder *b, Map *known, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "tensor.concat");
  Ops large = {0};
  for (int i = 0; i < ops.count; i++)
    if (operand_count(ops.at[i]) > MAX_FUSED_PIECES && !get_attr(ops.at[i], ATTR_DECODE).ptr)
      PUSH(b, large, ops.at[i]);
  Map layouts = large.count ? propagate_layouts(b, function) : (Map){0};
  for (int i = 0; i < large.count; i++)
    if (innermost_dim(b, &layouts, result(large.at[i], 0)) < 0 ||
        operand_count(large.at[i]) > MAX_FUSED_PIECES_WITH_LAYOUT)
      split_concat(b, known, large.at[i]);
}

//===- Chains of updates ----------------------------------------------------------------------===//

static bool is_returned(Builder *b, MlirValue tensor) {
  return only_listed(b, users_of(b, tensor), "func.return").count;
}

// The tensor whose memory an update would have. Between two updates, a reshape needs no copy.
static MlirValue updated_by(MlirOperation insertion) {
  MlirValue tensor = operand(insertion, 1);
  while (is_listed(definer(tensor), "tensor.expand_shape tensor.collapse_shape") &&
         has_static_shape(tensor) && has_static_shape(operand(definer(tensor), 0)) &&
         block_of(tensor).ptr == mlirOperationGetBlock(insertion).ptr)
    tensor = operand(definer(tensor), 0);
  return op_is(definer(tensor), "tensor.insert_slice") ? tensor : operand(insertion, 1);
}

// Whether the chain that ends here is long, or updates what a loop carries or a caller gets back.
static bool is_worth_it(Builder *b, MlirOperation last) {
  MlirValue tensor = result(last, 0);
  for (int length = 0; op_is(definer(tensor), "tensor.insert_slice"); length++) {
    if (length == MAX_FUSED_UPDATES)
      return true;
    tensor = updated_by(definer(tensor));
  }
  if (definer(tensor).ptr)
    return false;
  return is_loop(mlirBlockGetParentOperation(block_of(tensor))) || is_returned(b, result(last, 0));
}

// The update gets reshapes of its own, just ahead of it, so other readers keep theirs as views.
static MlirValue reshape_in_place(Builder *b, MlirValue reshaped, MlirValue source) {
  if (same_value(reshaped, source))
    return source;
  source = reshape_in_place(b, operand(definer(reshaped), 0), source);
  MlirOperation copy = clone_mapped(b, definer(reshaped), &(Map){0});
  mlirOperationSetOperand(copy, 0, source);
  set_attr(copy, ATTR_IN_PLACE, unit_attr(b));
  return result(copy, 0);
}

static void mark_chains(Builder *b, Map *known, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "tensor.insert_slice");
  Map chosen = {0};
  for (int i = ops.count - 1; i >= 0; i--)
    if (map_get(&chosen, result(ops.at[i], 0).ptr) || is_worth_it(b, ops.at[i])) {
      map_put(b, &chosen, result(ops.at[i], 0).ptr, ops.at[i].ptr);
      map_put(b, &chosen, updated_by(ops.at[i]).ptr, ops.at[i].ptr);
    }
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (!map_get(&chosen, result(op, 0).ptr) || get_attr(op, ATTR_IN_PLACE).ptr)
      continue;
    move_before(b, op);
    MlirValue source = operand(op, 0);
    MlirValue copy = permuted_copy(b, known, source, first_dims(b, rank_of(source)));
    if (!same_type(type_of(copy), type_of(source)))
      continue;
    mlirOperationSetOperand(op, 0, copy);
    move_before(b, definer(copy));
    mlirOperationSetOperand(op, 1, reshape_in_place(b, operand(op, 1), updated_by(op)));
    set_attr(op, ATTR_IN_PLACE, unit_attr(b));
  }
}

//===- Tensors that are read piece by piece ---------------------------------------------------===//

// Lists the ops of an outer product: elementwise ops on nothing but broadcasts and each other.
static bool list_outer_product(Builder *b, MlirOperation op, Ops *ops) {
  if (!op_is(op, "linalg.generic") || result_count(op) != 1 || strategy_of(op) ||
      ops->count == MAX_RECOMPUTED_OPS || only_listed(b, ops_under(b, op), "tensor.extract").count)
    return false;
  Generic g = read_generic(b, op);
  if (g.reductions)
    return false;
  PUSH(b, *ops, op);
  for (int i = 0; i < g.inputs; i++) {
    bool is_broadcast = false;
    for (int loop = 0; loop < g.loops; loop++)
      is_broadcast |= !uses_loop(&g, i, loop) && static_extent(b, &g, loop) != 1;
    if (!is_broadcast && (users_of(b, g.operands.at[i]).count > 1 ||
                          !list_outer_product(b, definer(g.operands.at[i]), ops)))
      return false;
  }
  return true;
}

// Whether its readers are many slices, which together are no larger than it is.
static bool is_read_in_pieces(Builder *b, MlirValue tensor) {
  Ops users = users_of(b, tensor);
  if (users.count <= MAX_FUSED_PIECES ||
      only_listed(b, users, "tensor.extract_slice").count < users.count)
    return false;
  Ints shape = shape_of(b, tensor);
  for (int dim = 0; dim < shape.count; dim++) {
    int64_t left = shape.at[dim];
    for (int i = 0; i < users.count && left >= 0; i++)
      left -= known_or(attr_ints(b, get_attr(users.at[i], "static_sizes")).at[dim], left + 1);
    if (left >= 0)
      return true;
  }
  return false;
}

// A state-space model discretises all steps at once, which makes tensors far larger than their
// inputs. Each step can compute its own slice instead, and then they are never stored.
static void recompute_sliced_products(Builder *b, MlirOperation function) {
  Ops generics = only_listed(b, ops_under(b, function), "linalg.generic");
  for (int i = 0; i < generics.count; i++) {
    Ops ops = {0};
    if (result_count(generics.at[i]) == 1 && is_read_in_pieces(b, result(generics.at[i], 0)) &&
        list_outer_product(b, generics.at[i], &ops))
      for (int j = 0; j < ops.count; j++)
        set_strategy(b, ops.at[j], REMATERIALIZE);
  }
}

static void update_in_place(Builder *b, MlirOperation function) {
  fold_updates(b, &(Map){0}, function);
  erase_unused_ops(b, function);
  Map known = {0};
  mark_chains(b, &known, function);
  split_concats(b, &known, function);
  recompute_sliced_products(b, function);
  erase_unused_ops(b, function);
}

const PassInfo update_in_place_pass = {
    "tallow-update-in-place",
    .summary =
        "Make long chains of slice updates, and concatenations of many pieces, write in place",
    .for_each = host_functions, .apply = update_in_place};
