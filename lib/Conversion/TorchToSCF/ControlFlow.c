// Lowers torch.prim.If and torch.prim.Loop, and so `torch.cond` and `while_loop`, to scf.
#include "Conversion/Lowering.h"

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

// The other branch is not converted: it may be one that PyTorch would refuse to run.
static void lower_decided_branch(Builder *b, Args *a, bool truth) {
  a->results = convert_region(b, a, region_block(a->op, truth ? 0 : 1), (Items){0});
  // What stays in the op is erased with it, which may be after the values that it reads.
  Ops skipped = ops_under(b, a->op);
  for (int i = 0; i < skipped.count; i++)
    mlirOperationSetOperands(skipped.at[i], 0, NULL);
}

// A number or a sparse tensor takes the declared type, on which the branches then agree.
static Items convert_branch(Builder *b, const Args *a, int region) {
  Items items = convert_region(b, a, region_block(a->op, region), (Items){0});
  for (int i = 0; i < items.count; i++) {
    MlirType type = type_of(result(a->op, i));
    TorchKind kind = torch_kind(type);
    if (kind == TORCH_INT || kind == TORCH_FLOAT || items.at[i].kind == ITEM_SPARSE)
      items.at[i] = item_from_builtin(b, item_to_builtin(b, items.at[i], type), type);
  }
  return items;
}

static void lower_branch(Builder *b, Args *a) {
  MlirValue condition = scalar_of(b, operand_item(b, a, 0), DTYPE_BOOL);
  int64_t known = 0;
  if (constant_int(condition, &known)) {
    lower_decided_branch(b, a, known);
    return;
  }
  Branch branch = begin_branch(b, condition);
  begin_other_branch(b, &branch, convert_branch(b, a, 0));
  a->results = end_branch(b, &branch, convert_branch(b, a, 1));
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
