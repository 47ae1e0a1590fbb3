// tallow-cpu-outline-loops, and the code for its kernels. A nest of loops over single elements
// becomes a kernel if it has loops whose iterations keep to their own slices, as the rows of a sort
// or the columns of a scatter do. Those are shared among tasks, and one that runs along the last
// dimension among a vector's lanes. A running sum along that dimension takes lanes too.
#include "Analysis/InPlace.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Pass.h"
#include "Target/CPU/Kernel.h"
#include "Transforms/Fusion/Outlining.h"

enum { WIDE_VECTOR = 4 }; // registers, whose loops and cache lines are shared

typedef struct {
  Ops independent;         // outermost first
  MlirOperation lane_loop; // the last of them, or a prefix sum; or null
  MlirOperation sum;       // the addition of a prefix sum
} LoopPlan;

// Only a sum that is exact, or wider than its terms, may be taken in another order.
static MlirOperation find_prefix_sum(Builder *b, MlirOperation loop) {
  enum { SHORT_SCAN = 12 }; // is quicker one term at a time
  int64_t length = 0;
  if (constant_int(operand(loop, 1), &length) && length <= SHORT_SCAN)
    return (MlirOperation){0};
  if (!get_attr(loop, ATTR_SCAN).ptr || result_count(loop) != 2 || !is_tensor(result(loop, 0)) ||
      is_used(result(loop, 1)) || only_listed(b, ops_under(b, loop), "scf.").count != 1)
    return (MlirOperation){0};
  MlirOperation sum = definer(yielded_values(b, body_of(loop)).at[1]);
  MlirValue accumulator = mlirBlockGetArgument(body_of(loop), 2);
  bool adds =
      op_is(sum, "arith.addi") || (op_is(sum, "arith.addf") && !is_half(type_of(accumulator)) &&
                                   op_is(definer(operand(sum, 1)), "arith.extf"));
  return adds && same_value(operand(sum, 0), accumulator) && users_of(b, accumulator).count == 1
             ? sum
             : (MlirOperation){0};
}

static bool all_inside(Ops ops, MlirOperation root) {
  for (int i = 0; i < ops.count; i++)
    if (!is_inside(ops.at[i], root))
      return false;
  return true;
}

static bool all_take_lanes(Builder *b, MlirOperation loop) {
  Ops ops = ops_under(b, loop);
  for (int i = 0; i < ops.count; i++)
    if (!takes_lanes(ops.at[i]))
      return false;
  return true;
}

// Goes down through the loops that hold every update, and whose bounds are known at the launch.
static LoopPlan plan_loops(Builder *b, MlirOperation root) {
  LoopPlan plan = {0};
  Ops updates = accesses_to_updated(b, root);
  for (MlirOperation loop = root; counts_from_zero(loop);) {
    bool has_lanes = counts_last_dim(updates, loop) && all_take_lanes(b, loop);
    if (!carries_only_tensors(loop)) {
      plan.sum = has_lanes && updates.count == 1 ? find_prefix_sum(b, loop) : plan.sum;
      plan.lane_loop = plan.sum.ptr ? loop : plan.lane_loop;
      break;
    }
    if (is_inside(mlirBlockGetParentOperation(block_of(operand(loop, 1))), root))
      break;
    if (keeps_to_own_slices(b, root, updates, loop)) {
      PUSH(b, plan.independent, loop);
      if (has_lanes && updates.count) {
        plan.lane_loop = loop;
        break;
      }
    }
    Ops inner = only_listed(b, ops_in(b, body_of(loop)), "scf.for");
    loop = inner.count == 1 && all_inside(updates, inner.at[0]) ? inner.at[0] : (MlirOperation){0};
  }
  return plan;
}

// Such a loop takes lanes even if it is only one of several in a step.
static bool is_disjoint_row(Builder *b, MlirOperation op) {
  return counts_from_zero(op) && get_attr(op, ATTR_DISJOINT).ptr && carries_only_tensors(op) &&
         counts_last_dim(accesses_to_updated(b, op), op) && all_take_lanes(b, op);
}

static LoopChoice choose(Builder *b, MlirOperation loop) {
  LoopPlan plan = plan_loops(b, loop);
  Ops ops = ops_under(b, loop);
  bool has_lanes = plan.sum.ptr;
  for (int i = 0; i < ops.count && !has_lanes; i++)
    has_lanes = is_disjoint_row(b, ops.at[i]);
  return plan.independent.count || has_lanes ? OUTLINE : KEEP_WHOLE;
}

static void run(Builder *b, MlirOperation module) { outline_loops(b, module, choose); }

const PassInfo outline_parallel_loops_pass = {
    "tallow-cpu-outline-loops",
    .summary = "Move loops over independent slices into kernels, for threads and lanes to share",
    .apply = run, .needs_module = true};

//===- Emitting -------------------------------------------------------------------------------===//

typedef struct {
  Emitter e; // first, so that the emitter's callback can find the rest
  LoopPlan plan;
  Indices counters; // of the independent loops; for the lanes' loop, of its blocks
  int64_t block;
} LoopKernel;

typedef struct {
  MlirOperation op;
  Span span;
} LaneLoop;

static Values emit_iterations(Emitter *e, const Index *position, Values carried, void *data) {
  MlirOperation loop = ((const LaneLoop *)data)->op;
  Vals arguments = {0};
  PUSH(e->b, arguments, integer_val(position));
  if (carried.count)
    bind_val(e, mlirBlockGetArgument(body_of(loop), 2), (Val){carried.at[0]});
  const Scope *scope = emit_block(e, body_of(loop), arguments, (Indices){0});
  if (!carried.count)
    return carried;
  MlirValue sums = look_up(e, scope, yielded_values(e->b, body_of(loop)).at[1]).value;
  return COPY(e->b, VALUES(sums));
}

static const Index *iteration_count(Emitter *e, MlirOperation loop) {
  const Index *end = index_of(e, operand(loop, 1));
  const Index *is_positive = ix_at_least(e->a, end, 1);
  return ix_is_natural(end) ? end : ix_mul(e->a, end, is_positive);
}

static void emit_lanes(Emitter *e, Schedule schedule, void *data) {
  Span span = ((const LaneLoop *)data)->span;
  if (schedule.lanes > e->vector_lanes)
    emit_whole_vectors(e, &span, schedule.lanes, (Values){0}, emit_iterations, data);
  emit_vectors(e, span, (int)smaller(schedule.lanes, e->vector_lanes), (Values){0}, emit_iterations,
               data);
}

static bool has_inner_loop(Builder *b, MlirOperation loop) {
  return only_listed(b, ops_under(b, loop), "scf.for").count;
}

static void emit_lane_loop(Emitter *e, MlirOperation loop, Span span) {
  // A long body has enough independent work already, and would be long to compile twice.
  enum { SHORT_BODY = 64 };
  bool is_short = ops_under(e->b, loop).count <= SHORT_BODY;
  // A load has to wait for a masked store, so a few iterations get a vector of just their number.
  int64_t count = ix_static(span.extent);
  bool is_narrow = count > 0 && count < e->vector_lanes && (count == 3 || is_power_of_two(count));
  Ints lanes = INTS(is_narrow ? count : e->vector_lanes);
  if (is_short)
    PUSH(e->b, lanes, 1);
  if (is_short && !is_narrow && has_inner_loop(e->b, loop))
    PUSH(e->b, lanes, (int64_t)WIDE_VECTOR * e->vector_lanes);
  LaneLoop own = {loop, span};
  emit_lanes(e, choose_schedule(e, list_schedules(e, 1, lanes), emit_lanes, &own), &own);
}

static void emit_prefix_loop(Emitter *e, MlirOperation loop) {
  MlirValue initial = held_value(e, look_up(e, e->scope, operand(loop, 4)));
  emit_vectors(e, whole_span(e, iteration_count(e, loop)), e->vector_lanes,
               VALUES(broadcast_to(e->b, initial, e->vector_lanes)), emit_iterations,
               &(LaneLoop){loop});
}

// The accumulator is the sums of the vector before, whose last lane counts.
static void emit_prefix_sum(Emitter *e, MlirOperation sum) {
  Builder *b = e->b;
  MlirValue before = look_up(e, e->scope, operand(sum, 0)).value;
  MlirValue sums = broadcast_to(b, held_value(e, look_up(e, e->scope, operand(sum, 1))), e->lanes);
  MlirValue zeros = s_int(b, type_of(sums), 0);
  for (int distance = 1; distance < e->lanes; distance *= 2) {
    Ints earlier = {0};
    for (int lane = 0; lane < e->lanes; lane++)
      PUSH(b, earlier, lane < distance ? e->lanes : lane - distance);
    sums = s_add(b, sums, shuffle_lanes(b, sums, zeros, earlier));
  }
  Ints last = {0};
  for (int lane = 0; lane < e->lanes; lane++)
    PUSH(b, last, e->lanes - 1);
  bind_val(e, result(sum, 0), (Val){s_add(b, shuffle_lanes(b, before, before, last), sums)});
}

static bool emit_loop_op(Emitter *e, MlirOperation op) {
  LoopKernel *k = (LoopKernel *)e;
  for (int i = 0; i < k->counters.count; i++) {
    if (k->plan.independent.at[i].ptr != op.ptr)
      continue;
    Val counter = integer_val(k->counters.at[i]);
    if (op.ptr == k->plan.lane_loop.ptr)
      emit_lane_loop(e, op, block_span(e, iteration_count(e, op), counter.index, k->block));
    else
      emit_block(e, body_of(op), (Vals){&counter, 1}, (Indices){0});
    return true;
  }
  if (op.ptr == k->plan.lane_loop.ptr)
    emit_prefix_loop(e, op);
  else if (op.ptr == k->plan.sum.ptr)
    emit_prefix_sum(e, op);
  else if (e->lanes == 1 && is_disjoint_row(e->b, op))
    emit_lane_loop(e, op, whole_span(e, iteration_count(e, op)));
  else if (op_is(op, "tensor.insert"))
    store_element(e, buffer_of(e, operand(op, 1)), indices_of(e, operands_from(e->b, op, 2)),
                  look_up(e, e->scope, operand(op, 0)));
  else if (op_is(op, "tensor.dim"))
    emit_size_of_buffer(e, op);
  else
    return false;
  return true;
}

void emit_parallel_loop(KernelCode *k) {
  Builder *b = k->e->b;
  MlirOperation region = loop_region(b, k->source);
  Ops ops = ops_in(b, body_of(region));
  if (ops.count != 2 || !stays_in_place(b, region) || choose(b, ops.at[0]) != OUTLINE)
    fail(b, "this kernel is not one that tallow-cpu-outline-loops makes");
  LoopKernel *own = NEW(b, LoopKernel, 1);
  *own = (LoopKernel){*k->e, plan_loops(b, ops.at[0])};
  Emitter *e = k->e = &own->e;
  e->vector_lanes = k->target->vector_bytes / 4;
  own->block = (int64_t)WIDE_VECTOR * e->vector_lanes;
  if (own->plan.lane_loop.ptr && !has_inner_loop(b, own->plan.lane_loop))
    own->block *= 2;
  alias_tensors(e, region);
  e->has_aliased_tensors = true;
  e->emit_host_op = emit_loop_op;
  Indices grid = {0};
  for (int i = 0; i < own->plan.independent.count; i++) {
    MlirOperation loop = own->plan.independent.at[i];
    const Index *count = iteration_count(e, loop);
    PUSH(b, grid,
         loop.ptr == own->plan.lane_loop.ptr ? ix_ceil_div(e->a, count, own->block) : count);
  }
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  own->counters = ix_split_for_good(e->a, tasks.counter, grid);
  emit_block(e, body_of(region), (Vals){0}, (Indices){0});
  close_tasks(k, &tasks);
}
