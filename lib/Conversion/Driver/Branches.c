// Builds an scf.if whose branches give items. Lists, strings and None exist only at compile time,
// so both branches must agree on them, and only the tensors and numbers in them are yielded.
#include "Conversion/Driver/Driver.h"

#include <string.h>

// The most static shape that holds either tensor. A size that both have was known ahead of them.
static Ints joined_sizes(Builder *b, Tensor x, Tensor y) {
  if (x.shape.rank != y.shape.rank || x.dtype != y.dtype)
    fail(b, "the branches must agree on rank and dtype, but give %s %s and %s %s",
         dtype_name(x.dtype), shape_text(b, x.shape), dtype_name(y.dtype), shape_text(b, y.shape));
  Ints sizes = static_sizes(b, x.shape);
  for (int d = 0; d < sizes.count; d++)
    if (!same_size(x.shape.at[d], y.shape.at[d]))
      sizes.at[d] = DYNAMIC;
  return sizes;
}

static void collect_yields(Builder *b, Item x, Item other, Values *yields) {
  if (x.kind != other.kind || (x.kind == ITEM_LIST && x.items.count != other.items.count) ||
      (x.kind == ITEM_TEXT && strcmp(x.text, other.text) != 0) ||
      (x.kind == ITEM_NUMBER && x.tensor.dtype != other.tensor.dtype))
    fail(b, "the branches must agree on each type, string and length of a list");
  for (int i = 0; x.kind == ITEM_LIST && i < x.items.count; i++)
    collect_yields(b, x.items.at[i], other.items.at[i], yields);
  if (x.kind == ITEM_TENSOR) {
    MlirType type =
        tensor_type(joined_sizes(b, x.tensor, other.tensor), element_of(x.tensor.value));
    MlirValue value = x.tensor.value;
    PUSH(b, *yields,
         same_type(type_of(value), type) ? value
                                         : build_value(b, "tensor.cast", type, VALUES(value)));
  } else if (x.kind == ITEM_INT) {
    PUSH(b, *yields, item_operand(b, x).value);
  } else if (x.kind == ITEM_NUMBER || x.kind == ITEM_SPARSE) {
    PUSH(b, *yields, x.tensor.value);
  }
}

// Takes its values from the front of `results`.
static Item merge(Builder *b, Item x, Item y, Values *results) {
  if (x.kind == ITEM_NONE || x.kind == ITEM_TEXT)
    return x;
  if (x.kind == ITEM_LIST) {
    Item list = {ITEM_LIST};
    for (int i = 0; i < x.items.count; i++)
      PUSH(b, list.items, merge(b, x.items.at[i], y.items.at[i], results));
    return list;
  }
  MlirValue value = *results->at++;
  if (!holds_tensor(x))
    return tensor_item(b, t_number(value, x.kind == ITEM_INT ? DTYPE_I64 : x.tensor.dtype));
  Tensor merged = t_wrap(b, value, x.tensor.dtype);
  if (x.kind == ITEM_SPARSE)
    return tensor_item(b, merged);
  Shape shape = merged.shape;
  for (int d = 0; d < shape.rank; d++)
    if (same_size(x.tensor.shape.at[d], y.tensor.shape.at[d]))
      shape.at[d] = x.tensor.shape.at[d];
  return tensor_item(b, t_with_shape(b, merged, shape));
}

Branch begin_branch(Builder *b, MlirValue condition) {
  return (Branch){begin_if(b, condition, (Types){0})};
}

void begin_other_branch(Builder *b, Branch *branch, Items then_items) {
  branch->then_items = then_items;
  branch->then_end = move_to_end(b, add_block(b, branch->control.op, 1, (Types){0}));
}

// Only now are the results' types known, so a new op takes the regions over.
Items end_branch(Builder *b, Branch *branch, Items else_items) {
  Item x = {ITEM_LIST, .items = branch->then_items};
  Item y = {ITEM_LIST, .items = else_items};
  Cursor else_end = b->cursor;
  Values then_yields = {0};
  Values else_yields = {0};
  b->cursor = branch->then_end;
  collect_yields(b, x, y, &then_yields);
  build_effect(b, "scf.yield", then_yields);
  b->cursor = else_end;
  collect_yields(b, y, x, &else_yields);
  end_control(b, &branch->control, else_yields);

  MlirOperation draft = branch->control.op;
  MlirOperation op = build_like(b, draft, operands_of(b, draft), types_of(b, then_yields));
  for (int region = 0; region < 2; region++)
    mlirRegionTakeBody(mlirOperationGetRegion(op, region), mlirOperationGetRegion(draft, region));
  mlirOperationDestroy(draft);
  Values results = results_of(b, op);
  return merge(b, x, y, &results).items;
}
