// Replaces each op that changes a list by a new list, which the later uses then take. It needs the
// elements and the position at compile time, and the op in the block that makes the list.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"
#include "Support/Integers.h"

// Of a list that is spelled out, or of a ranked tensor's sizes.
static bool read_elements(Builder *b, MlirValue list, Values *elements) {
  MlirOperation source = definer(list);
  if (op_is(source, "torch.prim.ListConstruct")) {
    *elements = operands_of(b, source);
    return true;
  }
  if (!torch_op_is(source, "aten.size") || !tensor_info(type_of(operand(source, 0))).ranked)
    return false;
  Cursor saved = move_before(b, source);
  for (int d = 0; d < tensor_info(type_of(operand(source, 0))).sizes.count; d++) {
    MlirValue dim = build_torch_int(b, d);
    PUSH(b, *elements, build_int_op(b, "aten.size.int", VALUES(operand(source, 0), dim)));
  }
  b->cursor = saved;
  return true;
}

// Python's `list[at : at + removed] = added`.
static Values splice(Builder *b, Values list, int at, int removed, Values added) {
  Values spliced = COPY(b, ((Values){list.at, at}));
  APPEND(b, spliced, added);
  APPEND(b, spliced, ((Values){list.at + at + removed, list.count - at - removed}));
  return spliced;
}

static Values reversed(Builder *b, Values list) {
  Values turned = {0};
  for (int i = list.count - 1; i >= 0; i--)
    PUSH(b, turned, list.at[i]);
  return turned;
}

// An insertion sort that always makes every exchange, so the ints may be known only at run time.
static bool sort(Builder *b, MlirOperation op, Values *list) {
  enum { MAX_SORTED = 64 };
  bool descends = false;
  if (!match_torch_bool(operand(op, 1), &descends) || list->count > MAX_SORTED)
    return false;
  for (int end = 1; end < list->count; end++)
    for (int i = end; i > 0; i--) {
      Values pair = VALUES(list->at[i - 1], list->at[i]);
      list->at[i - 1] = build_int_op(b, descends ? "prim.max.int" : "prim.min.int", pair);
      list->at[i] = build_int_op(b, descends ? "prim.min.int" : "prim.max.int", pair);
    }
  return true;
}

// For `insert`, `_set_item`, `pop` and `Delete`.
static bool change_at(Builder *b, MlirOperation op, Values *list) {
  int64_t at = 0;
  if (!match_torch_int(operand(op, 1), &at))
    return false;
  at += at < 0 ? list->count : 0;
  bool inserts = torch_op_is(op, "aten.insert.t");
  if (!inserts && (at < 0 || at >= list->count))
    fail(b, "the index must be in range for %d elements", list->count);
  if (torch_op_is(op, "aten.pop.t"))
    mlirValueReplaceAllUsesOfWith(result(op, 0),
                                  build_torch_cast(b, list->at[at], type_of(result(op, 0))));
  *list = splice(b, *list, (int)clamp(at, 0, list->count), !inserts, operands_from(b, op, 2));
  return true;
}

static bool apply_change(Builder *b, MlirOperation op, Values *list) {
  enum { APPEND_ONE, EXTEND, CLEAR, REVERSE, SORT };
  Values added = {0};
  switch (find_word("aten.append.t aten.extend.t aten.clear.t aten.reverse.t aten.sort.int",
                    torch_op_name(op))) {
  case APPEND_ONE:
    PUSH(b, *list, operand(op, 1));
    return true;
  case EXTEND:
    if (is_changed_list(operand(op, 1)) || !read_elements(b, operand(op, 1), &added))
      return false;
    APPEND(b, *list, added);
    return true;
  case CLEAR:
    list->count = 0;
    return true;
  case REVERSE:
    *list = reversed(b, *list);
    return true;
  case SORT:
    return sort(b, op, list);
  default:
    return change_at(b, op, list);
  }
}

static bool is_first_change(Builder *b, MlirOperation op, MlirValue list) {
  Ops users = users_of(b, list);
  for (int i = 0; i < users.count; i++)
    if (changes_list(users.at[i]) && same_value(operand(users.at[i], 0), list) &&
        comes_after(op, users.at[i], block_of(list)))
      return false;
  return mlirOperationGetBlock(op).ptr == block_of(list).ptr;
}

static void replace_change(Builder *b, MlirOperation op) {
  MlirValue old = operand(op, 0);
  Values elements = {0};
  move_before(b, op);
  b->subject = torch_op_name(op);
  if (!is_first_change(b, op, old) || !read_elements(b, old, &elements) ||
      !apply_change(b, op, &elements))
    return;
  move_before(b, op);
  MlirValue fresh = build_value(b, "torch.prim.ListConstruct", type_of(old), elements);
  Ops users = users_of(b, old);
  for (int u = 0; u < users.count; u++)
    for (int i = 0; i < operand_count(users.at[u]); i++)
      if (same_value(operand(users.at[u], i), old) && comes_after(users.at[u], op, block_of(old)))
        mlirOperationSetOperand(users.at[u], i, fresh);
  replace_op(op, result_count(op) ? VALUES(fresh) : (Values){0});
}

void replace_list_changes(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    if (changes_list(ops.at[i]))
      replace_change(b, ops.at[i]);
}
