// Lowers torch.prim.If and torch.prim.Loop, and so `torch.cond` and `while_loop`, to scf.
#include "Conversion/Lowering.h"
#include "Support/Control.h"

static Items items_from(Items items, int first) {
  return (Items){items.at + first, items.count - first};
}

static MlirValue scalar_of(Builder *b, Item item, Dtype dtype) {
  return t_item(b, item_operand(b, item), dtype);
}

// Values cross a region's border as builtin values, whose types `types` gives in torch's terms.
static Values to_builtin(Builder *b, Items items, Types types) {
  Values values = {0};
  for (int i = 0; i < types.count; i++)
    PUSH(b, values, item_to_builtin(b, items.at[i], types.at[i]));
  return values;
}

static Items from_builtin(Builder *b, Values values, Types types) {
  Items items = {0};
  for (int i = 0; i < types.count; i++)
    PUSH(b, items, item_from_builtin(b, values.at[i], types.at[i]));
  return items;
}

static MlirType vtensor_type(Builder *b, Ints sizes, Dtype dtype) {
  return torch_tensor_type(b->context, TORCH_VTENSOR, (TensorInfo){true, sizes, dtype});
}

//===- Branches -----------------------------------------------------------------------------===//

// The most static type that holds what either branch yields.
static MlirType joined_type(Builder *b, Item x, Item y, MlirType declared) {
  if (x.kind != ITEM_TENSOR || y.kind != ITEM_TENSOR)
    return declared;
  Shape left = x.tensor.shape;
  Shape right = y.tensor.shape;
  if (left.rank != right.rank || x.tensor.dtype != y.tensor.dtype)
    fail(b, "the branches must agree on rank and dtype, but give %s %s and %s %s",
         dtype_name(x.tensor.dtype), shape_text(b, left), dtype_name(y.tensor.dtype),
         shape_text(b, right));
  Ints sizes = static_sizes(b, left);
  for (int d = 0; d < sizes.count; d++)
    if (!same_size(left.at[d], right.at[d]))
      sizes.at[d] = DYNAMIC;
  return vtensor_type(b, sizes, x.tensor.dtype);
}

// A size that both branches yield was known ahead of them, so the result stays tied to it.
static Item with_shared_sizes(Builder *b, Item merged, Item x, Item y) {
  if (merged.kind != ITEM_TENSOR)
    return merged;
  Shape shape = merged.tensor.shape;
  for (int d = 0; d < shape.rank; d++)
    if (same_size(x.tensor.shape.at[d], y.tensor.shape.at[d]))
      shape.at[d] = x.tensor.shape.at[d];
  return tensor_item(b, t_with_shape(b, merged.tensor, shape));
}

// The other branch is not converted: it may be one that PyTorch would refuse to run.
static void lower_decided_branch(Builder *b, Args *a, bool truth) {
  a->results = convert_region(b, a, region_block(a->op, truth ? 0 : 1), (Items){0});
  // What stays in the op is erased with it, which may be after the values that it reads.
  Ops skipped = ops_under(b, a->op);
  for (int i = 0; i < skipped.count; i++)
    mlirOperationSetOperands(skipped.at[i], 0, NULL);
}

static void lower_branch(Builder *b, Args *a) {
  MlirValue condition = scalar_of(b, operand_item(b, a, 0), DTYPE_BOOL);
  int64_t known = 0;
  if (constant_int(condition, &known)) {
    lower_decided_branch(b, a, known);
    return;
  }
  // The results get their builtin types once both branches are converted.
  Types types = types_of(b, results_of(b, a->op));
  Control branch = begin_if(b, condition, types);
  Cursor then_end = b->cursor;
  Items then_items = convert_region(b, a, region_block(a->op, 0), (Items){0});
  move_to_end(b, add_block(b, branch.op, 1, (Types){0}));
  Items else_items = convert_region(b, a, region_block(a->op, 1), (Items){0});
  for (int i = 0; i < types.count; i++) {
    types.at[i] = joined_type(b, then_items.at[i], else_items.at[i], types.at[i]);
    mlirValueSetType(result(branch.op, i), convert_type(b, types.at[i]));
  }
  build_effect(b, "scf.yield", to_builtin(b, else_items, types));
  b->cursor = then_end;
  Values results = end_control(b, &branch, to_builtin(b, then_items, types));

  Items merged = from_builtin(b, results, types);
  for (int i = 0; i < merged.count; i++)
    give_item(b, a, with_shared_sizes(b, merged.at[i], then_items.at[i], else_items.at[i]));
}

// torch-mlir pairs an op with a calculation of its types, which the op's lowering does anyway.
static void lower_calculation(Builder *b, Args *a) { lower_decided_branch(b, a, true); }

//===- Loops --------------------------------------------------------------------------------===//

typedef struct {
  MlirValue limit, enters; // the greatest number of trips, and whether there is a first
  Types types;             // of the carried values
  Values initial;
} TorchLoop;

// The first value gives the rank and the dtype. Sizes may change from trip to trip, unless the
// declared type fixes them.
static MlirType carried_type(Builder *b, Item initial, MlirType declared) {
  if (initial.kind != ITEM_TENSOR || torch_kind(declared) != TORCH_VTENSOR)
    return declared;
  TensorInfo info = tensor_info(declared);
  Ints sizes = info.sizes;
  for (int d = 0; !info.ranked && d < initial.tensor.shape.rank; d++)
    PUSH(b, sizes, DYNAMIC);
  return vtensor_type(b, sizes, initial.tensor.dtype);
}

// Converts the body, and returns whether to go on, followed by the next carried values.
static Values convert_trip(Builder *b, Args *a, const TorchLoop *loop, MlirValue counter,
                           Values carried) {
  Items arguments = ITEMS(tensor_item(b, t_number(counter, DTYPE_I64)));
  APPEND(b, arguments, from_builtin(b, carried, loop->types));
  Items yielded = convert_region(b, a, body_of(a->op), arguments);
  Values next = COPY(b, VALUES(scalar_of(b, yielded.at[0], DTYPE_BOOL)));
  APPEND(b, next, to_builtin(b, items_from(yielded, 1), loop->types));
  return next;
}

static Values values_from(Values values, int first) {
  return (Values){values.at + first, values.count - first};
}

static Values build_counted_loop(Builder *b, Args *a, const TorchLoop *loop) {
  Control control = begin_count(b, s_to_index(b, loop->limit), loop->initial);
  MlirValue counter = s_from_index(b, control.counter, DTYPE_I64);
  Values next = convert_trip(b, a, loop, counter, control.carried);
  return end_control(b, &control, values_from(next, 1));
}

// The counter and the condition are carried ahead of the loop's own values.
static Values build_conditional_loop(Builder *b, Args *a, const TorchLoop *loop) {
  Values state = VALUES(s_int(b, int_type(b, 64), 0), loop->enters);
  APPEND(b, state, loop->initial);
  Control control = begin_while(b, state);
  MlirValue has_trips = s_compare(b, LT, control.carried.at[0], loop->limit);
  begin_do(b, &control, s_and(b, has_trips, control.carried.at[1]));
  MlirValue counter = control.carried.at[0];
  Values next = VALUES(s_add(b, counter, s_int(b, type_of(counter), 1)));
  APPEND(b, next, convert_trip(b, a, loop, counter, values_from(control.carried, 2)));
  return values_from(end_control(b, &control, next), 2);
}

static bool is_true(MlirValue flag) {
  bool truth = false;
  return match_torch_bool(flag, &truth) && truth;
}

static void lower_loop(Builder *b, Args *a) {
  TorchLoop loop = {scalar_of(b, operand_item(b, a, 0), DTYPE_I64)};
  loop.enters = scalar_of(b, operand_item(b, a, 1), DTYPE_BOOL);
  for (int i = 0; i < result_count(a->op); i++) {
    Item initial = operand_item(b, a, 2 + i);
    PUSH(b, loop.types, carried_type(b, initial, type_of(result(a->op, i))));
    PUSH(b, loop.initial, item_to_builtin(b, initial, loop.types.at[i]));
  }
  bool is_counted =
      is_true(operand(a->op, 1)) && is_true(operand(mlirBlockGetTerminator(body_of(a->op)), 0));
  Values results = (is_counted ? build_counted_loop : build_conditional_loop)(b, a, &loop);
  a->results = from_builtin(b, results, loop.types);
}

static const Lowering control_flow[] = {
    {"prim.If", .general = lower_branch},
    {"prim.Loop", .general = lower_loop},
    {"shape.calculate dtype.calculate", .general = lower_calculation},
};

const Family control_flow_family = {"Control flow", .stages = TO_SCF, ROWS(control_flow)};
