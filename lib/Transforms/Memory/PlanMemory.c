// tallow-plan-memory: gives every tensor between kernels a place.
//
// A static tensor gets an offset in the function's arena, which it shares with tensors whose lives
// do not overlap. The others are allocated at run time, and have one owner each. An op that updates
// a tensor or carries it to another block takes it over, or takes a copy if it is still needed.
// A bufferization.dealloc_tensor marks where an owner is done with it.
#include "Transforms/Memory/PlanMemory.h"
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Limits.h"
#include "Support/Pass.h"

#include "tallow/abi.h"

typedef struct {
  MlirValue tensor;
  int64_t offset, bytes;
} Slot;

typedef struct {
  Builder *b;
  Map functions;
  LIST(Slot) live; // by offset
  int64_t arena_bytes;
} Planner;

//===- The arena ------------------------------------------------------------------------------===//

// First fit. The lowest offsets are used again soonest, while they are still in the cache.
static int64_t occupy(Planner *p, MlirValue tensor, int64_t bytes) {
  Slot slot = {tensor, 0, (bytes + TALLOW_ALIGNMENT - 1) / TALLOW_ALIGNMENT * TALLOW_ALIGNMENT};
  int position = 0;
  for (; position < p->live.count && slot.offset + slot.bytes > p->live.at[position].offset;
       position++)
    slot.offset = p->live.at[position].offset + p->live.at[position].bytes;
  PUSH(p->b, p->live, slot);
  for (int i = p->live.count - 1; i > position; i--)
    p->live.at[i] = p->live.at[i - 1];
  p->live.at[position] = slot;
  if (p->arena_bytes < slot.offset + slot.bytes)
    p->arena_bytes = slot.offset + slot.bytes;
  if (p->arena_bytes > MAX_STATIC_BYTES)
    fail(p->b, "the tensors that are alive here need more than the limit of %lld bytes",
         (long long)MAX_STATIC_BYTES);
  return slot.offset;
}

static void vacate(Planner *p, MlirValue tensor) {
  int kept = 0;
  for (int i = 0; i < p->live.count; i++)
    if (!same_value(p->live.at[i].tensor, tensor))
      p->live.at[kept++] = p->live.at[i];
  p->live.count = kept;
}

static bool takes_over(MlirOperation op, int position) {
  if (get_attr(op, ATTR_IN_PLACE).ptr)
    return position == 0;
  return op_is(op, "tensor.insert") ? position == 1 : op_in_dialect(op, "scf");
}

int64_t planned_bytes(Builder *b, const Map *functions, MlirValue tensor) {
  MlirOperation kernel = find_function(b, functions, get_attr(definer(tensor), "callee"));
  int position = (int)mlirOpResultGetResultNumber(tensor);
  bool is_promoted = get_signature_attr(kernel, "res_attrs", position, ATTR_PROMOTED).ptr != NULL;
  return element_count(b, tensor) * (is_promoted ? 4 : (bit_width(type_of(tensor)) + 7) / 8);
}

// Places a call's results. Those that get neither an offset nor a position are left to `owned`.
static void place_results(Planner *p, MlirOperation call, Map *owned) {
  Builder *b = p->b;
  MlirAttribute name = get_attr(call, "callee");
  MlirOperation callee = find_function(b, &p->functions, name);
  if (!callee.ptr || !get_attr(callee, ATTR_KERNEL).ptr)
    fail(b, "cannot compile a call to '%s', which is external or recursive", attr_string(name));
  Ints offsets = {0};
  Ints positions = {0};
  for (int i = 0; i < result_count(call); i++) {
    MlirValue tensor = result(call, i);
    int64_t position = -1;
    bool is_taken_over = false;
    for (MlirOpOperand use = mlirValueGetFirstUse(tensor); use.ptr;
         use = mlirOpOperandGetNextUse(use)) {
      int number = (int)mlirOpOperandGetOperandNumber(use);
      is_taken_over |= takes_over(mlirOpOperandGetOwner(use), number);
      if (op_is(mlirOpOperandGetOwner(use), "func.return"))
        position = number;
    }
    if (i == 0 && get_attr(call, ATTR_IN_PLACE).ptr) { // it has the memory of its destination
      is_taken_over = true;
      position = -1;
    }
    bool is_in_arena = position < 0 && !is_taken_over && element_count(b, tensor) != DYNAMIC;
    PUSH(b, offsets, is_in_arena ? occupy(p, tensor, planned_bytes(b, &p->functions, tensor)) : -1);
    PUSH(b, positions, position);
    if (position >= 0 || is_in_arena)
      map_put(b, owned, tensor.ptr, NULL);
  }
  set_attr(call, ATTR_ARENA_OFFSETS, dense_i64_attr(b, offsets));
  set_attr(call, ATTR_RESULT_POSITIONS, dense_i64_attr(b, positions));
}

//===- Ownership ------------------------------------------------------------------------------===//

static void release(Planner *p, Map *owned, MlirValue tensor) {
  if (map_get(owned, tensor.ptr))
    build_effect(p->b, "bufferization.dealloc_tensor", VALUES(tensor));
  map_put(p->b, owned, tensor.ptr, NULL);
}

static int occurrences(Values values, MlirValue value) {
  int count = 0;
  for (int i = 0; i < values.count; i++)
    count += same_value(values.at[i], value);
  return count;
}

static void hand_over_operands(Planner *p, MlirOperation op, Values inputs, Values dying,
                               Map *owned) {
  for (int i = 0; i < operand_count(op); i++) {
    MlirValue tensor = operand(op, i);
    if (!is_tensor(tensor) || !takes_over(op, i))
      continue;
    if (map_get(owned, tensor.ptr) && occurrences(dying, tensor) &&
        occurrences(inputs, tensor) == 1) {
      map_put(p->b, owned, tensor.ptr, NULL);
      continue;
    }
    MlirOperation copy =
        build_op(p->b, (OpSpec){"bufferization.alloc_tensor", VALUES(tensor),
                                TYPES(type_of(tensor)), .segments = INTS(0, 1, 0)});
    mlirOperationSetOperand(op, i, result(copy, 0));
  }
}

static void plan_block(Planner *p, MlirBlock block, Values inherited);

// A branch inherits what dies in the scf.if, so that it can update those tensors in place.
static void plan_regions(Planner *p, MlirOperation op, Values dying, Map *owned) {
  Values inherited = {0};
  for (int i = 0; op_is(op, "scf.if") && result_count(op) && i < dying.count; i++)
    if (map_get(owned, dying.at[i].ptr)) {
      PUSH(p->b, inherited, dying.at[i]);
      map_put(p->b, owned, dying.at[i].ptr, NULL);
    }
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++) {
    MlirBlock block = region_block(op, region);
    if (!block.ptr)
      continue;
    Values given = arguments_of(p->b, block);
    APPEND(p->b, given, inherited);
    plan_block(p, block, given);
  }
}

// For each op, the tensors of this block that no later op uses. Entry 0 is for the block's start.
static Values *find_deaths(Builder *b, Ops ops, Values inherited) {
  Values *deaths = NEW(b, Values, ops.count + 1);
  Map last_use = {0};
  Values tensors = inherited;
  for (int i = 0; i < ops.count; i++) {
    Values touched = values_used_by(b, ops.at[i]);
    APPEND(b, touched, results_of(b, ops.at[i]));
    for (int j = 0; j < touched.count; j++)
      map_put(b, &last_use, touched.at[j].ptr, &deaths[i + 1]);
    APPEND(b, tensors, results_of(b, ops.at[i]));
  }
  for (int i = 0; i < tensors.count; i++) {
    Values *death = map_get(&last_use, tensors.at[i].ptr);
    if (is_tensor(tensors.at[i]))
      PUSH(b, *(death ? death : deaths), tensors.at[i]);
  }
  return deaths;
}

static void own_tensors(Builder *b, Map *owned, Values values) {
  for (int i = 0; i < values.count; i++)
    if (is_tensor(values.at[i]) && !op_is(definer(values.at[i]), "arith.constant"))
      map_put(b, owned, values.at[i].ptr, values.at[i].ptr);
}

static void check_static_sizes(Builder *b, Values values) {
  for (int i = 0; i < values.count; i++) {
    MlirType type = type_of(values.at[i]);
    int element_bytes = bit_width(type) > 8 ? bit_width(type) / 8 : 1;
    if (element_count(b, values.at[i]) > MAX_STATIC_BYTES / element_bytes)
      fail(b, "%s needs more than the limit of %lld bytes", type_text(b, type),
           (long long)MAX_STATIC_BYTES);
  }
}

static void plan_block(Planner *p, MlirBlock block, Values inherited) {
  Builder *b = p->b;
  Ops ops = ops_in(b, block);
  Values *deaths = find_deaths(b, ops, inherited);
  Map owned = {0};
  own_tensors(b, &owned, inherited);
  move_to_start(b, block);
  for (int i = 0; i < deaths[0].count; i++)
    release(p, &owned, deaths[0].at[i]);

  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    Values dying = deaths[i + 1];
    move_before(b, op);
    check_static_sizes(b, results_of(b, op));
    hand_over_operands(p, op, values_used_by(b, op), dying, &owned);
    plan_regions(p, op, dying, &owned);
    own_tensors(b, &owned, results_of(b, op));
    if (op_is(op, "func.call"))
      place_results(p, op, &owned);
    if (op_is(op, "func.return"))
      return; // what it returns is read there, and the runtime reclaims the rest
    if (i + 1 < ops.count)
      move_after(b, op);
    else
      move_before(b, op);
    for (int j = 0; j < dying.count; j++) {
      release(p, &owned, dying.at[j]);
      vacate(p, dying.at[j]);
    }
  }
}

// So that no op has to copy an uninitialised tensor because another will take it over too.
static void separate_empty_tensors(Builder *b, MlirOperation function) {
  Ops empties = only_listed(b, ops_under(b, function), "tensor.empty");
  for (int i = 0; i < empties.count; i++) {
    MlirValue tensor = result(empties.at[i], 0);
    Ops users = users_of(b, tensor);
    for (int j = 0; j < users.count; j++)
      for (int position = 0; position < operand_count(users.at[j]); position++)
        if (same_value(operand(users.at[j], position), tensor) &&
            takes_over(users.at[j], position)) {
          move_before(b, users.at[j]);
          mlirOperationSetOperand(users.at[j], position,
                                  result(clone_mapped(b, empties.at[i], &(Map){0}), 0));
        }
    if (!is_used(tensor))
      mlirOperationDestroy(empties.at[i]);
  }
}

static void run(Builder *b, MlirOperation module) {
  Map functions = functions_by_name(b, module);
  Ops hosts = host_functions(b, module);
  for (int i = 0; i < hosts.count; i++) {
    if (get_attr(hosts.at[i], ATTR_ARENA_BYTES).ptr)
      continue;
    separate_empty_tensors(b, hosts.at[i]);
    Planner p = {b, functions};
    plan_block(&p, body_of(hosts.at[i]), (Values){0});
    set_attr(hosts.at[i], ATTR_ARENA_BYTES, int_attr(b, 64, p.arena_bytes));
  }
}

const PassInfo plan_memory_pass = {
    "tallow-plan-memory",
    .summary = "Place tensors in one arena, and mark where the others are copied and freed",
    .apply = run, .needs_module = true};
