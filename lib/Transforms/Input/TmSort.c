// Lowers tm_tensor's sort and top-k to a stable merge sort that calls their comparator.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Support/Scalar.h"
#include "Transforms/Input/MergeSort.h"
#include "Transforms/Input/TmTensor.h"

#include <mlir-c/BuiltinTypes.h>

typedef struct {
  MlirBlock comparator;
  Values keys;        // the tensors whose elements it takes, in pairs
  MlirValue tiebreak; // integers that order what it finds equal; or null
} Order;

// Whether the comparator does nothing with this pair of floats but compare one with the other.
static bool only_compares(Builder *b, MlirBlock comparator, int pair) {
  Ops users = users_of(b, mlirBlockGetArgument(comparator, 2 * pair));
  Ops others = users_of(b, mlirBlockGetArgument(comparator, 2 * pair + 1));
  int shared = 0;
  for (int i = 0; i < users.count; i++)
    for (int j = 0; j < others.count; j++)
      shared += op_is(users.at[i], "arith.cmpf") && users.at[i].ptr == others.at[j].ptr;
  return shared && shared == users.count && shared == others.count;
}

// A plain comparison gives NaN no place, and merging needs one. As in PyTorch it is the greatest.
static void order_nans(Builder *b, MlirValue *pair) {
  MlirValue is_nan[] = {s_is_nan(b, pair[0]), {0}};
  is_nan[1] = s_is_nan(b, pair[1]);
  MlirValue has_nan = s_or(b, is_nan[0], is_nan[1]);
  for (int i = 0; i < 2; i++)
    pair[i] = s_select(b, has_nan, s_cast(b, "arith.uitofp", is_nan[i], type_of(pair[i])), pair[i]);
}

// It asks both ways, so that a strict comparator and a weak one give the same order.
static MlirValue precedes(Builder *b, const MergeSort *sort, Values left, Values right) {
  const Order *order = sort->data;
  Values forwards = {0};
  Values backwards = {0};
  for (int i = 0; i < order->keys.count; i++) {
    MlirValue pair[] = {read_at(b, order->keys.at[i], left), {0}};
    pair[1] = read_at(b, order->keys.at[i], right);
    if (only_compares(b, order->comparator, i))
      order_nans(b, pair);
    APPEND(b, forwards, VALUES(pair[0], pair[1]));
    APPEND(b, backwards, VALUES(pair[1], pair[0]));
  }
  MlirValue is_ahead = clone_block(b, order->comparator, forwards).at[0];
  MlirValue is_behind = clone_block(b, order->comparator, backwards).at[0];
  MlirValue wins_ties = s_bool(b, true);
  if (order->tiebreak.ptr) {
    MlirValue first = read_at(b, order->tiebreak, left);
    wins_ties = s_compare(b, LE, first, read_at(b, order->tiebreak, right));
  }
  return s_select(b, s_xor(b, is_ahead, is_behind), is_ahead, wins_ties);
}

// The first elements of each of `tensors` in that order, as many as the op's outputs have.
static Values take_sorted(Builder *b, TmOp *tm, const Order *order, Values tensors) {
  int dim = read_dimension(b, tm);
  Values sizes = sizes_of(b, &tm->sizes, tensors.at[0]);
  MlirValue places =
      build_sorted_places(b, &(MergeSort){sizes, dim, int_type(b, 64), precedes, order});
  Values sorted = {0};
  for (int i = 0; i < tensors.count; i++) {
    MlirValue like = tm->outs.at[i];
    Generator g = begin_generate(b, sizes_of(b, &tm->sizes, like), element_of(like));
    Values at = replace_entry(b, g.position, dim, index_from(b, read_at(b, places, g.position)));
    MlirValue taken = end_generate(b, &g, read_at(b, tensors.at[i], at));
    PUSH(b, sorted, cast_to_type(b, taken, type_of(like)));
  }
  return sorted;
}

Values lower_tm_sort(Builder *b, MlirOperation op) {
  TmOp tm = read_tm_op(b, op, 0, 0, result_count(op), "dimension");
  Types pairs = {0};
  Values sizes = sizes_of(b, &tm.sizes, tm.outs.at[0]);
  for (int i = 0; i < tm.outs.count; i++) {
    APPEND(b, pairs, TYPES(element_of(tm.outs.at[i]), element_of(tm.outs.at[i])));
    require_equal_sizes(b, sizes, sizes_of(b, &tm.sizes, tm.outs.at[i]));
  }
  check_region(b, &tm, pairs, int_type(b, 1));
  return take_sorted(b, &tm, &(Order){body_of(op), tm.outs}, tm.outs);
}

// What the outputs hold at first competes with the input.
Values lower_tm_topk(Builder *b, MlirOperation op) {
  TmOp tm = read_tm_op(b, op, 1, 2, 2, "dimension");
  int dim = read_dimension(b, &tm);
  MlirType element = element_of(tm.outs.at[0]);
  MlirType index = element_of(tm.outs.at[1]);
  check_region(b, &tm, TYPES(element, element), int_type(b, 1));
  if (!same_type(element_of(tm.ins.at[0]), element) || !mlirTypeIsAInteger(index) ||
      (tm.ins.count == 2 && !same_type(element_of(tm.ins.at[1]), index)))
    fail(b, "its inputs must have the element types of its outputs, whose second is an integer");
  Values sizes = sizes_of(b, &tm.sizes, tm.ins.at[0]);
  Values kept = sizes_of(b, &tm.sizes, tm.outs.at[0]);
  if (sizes.count != kept.count)
    fail(b, "its operands must have one rank");
  require_equal_sizes(b, drop_entry(b, sizes, dim), drop_entry(b, kept, dim));
  require_equal_sizes(b, kept, sizes_of(b, &tm.sizes, tm.outs.at[1]));
  if (tm.ins.count == 1) {
    Generator g = begin_generate(b, sizes, index);
    PUSH(b, tm.ins, end_generate(b, &g, index_as(b, g.position.at[dim], index)));
  }
  require_equal_sizes(b, sizes, sizes_of(b, &tm.sizes, tm.ins.at[1]));
  Values joined = replace_entry(b, sizes, dim, s_add(b, kept.at[dim], sizes.at[dim]));
  Values entries = {0};
  for (int i = 0; i < 2; i++)
    PUSH(b, entries,
         build_value_with(b, "tensor.concat", sized_type(b, joined, element_of(tm.outs.at[i])),
                          VALUES(tm.outs.at[i], tm.ins.at[i]),
                          ATTRS({"dim", int_attr(b, 64, dim)})));
  return take_sorted(b, &tm, &(Order){body_of(op), VALUES(entries.at[0]), entries.at[1]}, entries);
}
