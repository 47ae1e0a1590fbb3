// Chooses how to write a loop nest by writing it in several ways, and costing each one's ops.
#include "Target/Codegen/Loops.h"

// A later candidate, which is wider or less merged, has to be clearly better.
static const double MIN_GAIN = 0.9;

enum { TYPICAL_SIZE = 96, LOOP_OVERHEAD = 2, LOOP_ENTRY = 4 };

// A guess at an integer, with loop counters at their start and run-time sizes at a typical one.
static double estimate_value(MlirValue value) {
  int64_t known = 0;
  if (constant_int(value, &known))
    return (double)known;
  MlirOperation op = definer(value);
  if (!op.ptr)
    return 0;
  if (!op_in_dialect(op, "arith") || operand_count(op) != 2)
    return TYPICAL_SIZE;
  double x = estimate_value(operand(op, 0));
  double y = estimate_value(operand(op, 1));
  if (op_is(op, "arith.addi"))
    return x + y;
  if (op_is(op, "arith.muli"))
    return x * y;
  if (op_is(op, "arith.divui"))
    return y > 0 ? (double)(int64_t)(x < 1e18 ? x / y : 1e18 / y) : 0;
  if (op_is(op, "arith.minsi"))
    return x < y ? x : y;
  return op_is(op, "arith.maxsi") ? (x > y ? x : y) : TYPICAL_SIZE;
}

static const struct {
  const char *op;
  double per_register, per_lane, per_further_lane;
} costs[] = {
    {"arith.constant"},
    {"arith.divui", .per_lane = 3},
    {"arith.mului_extended", .per_lane = 3,
     .per_further_lane = 7}, // a vector is taken apart for it
    {"arith.divsi", .per_lane = 6},
    {"arith.remsi", .per_lane = 6},
    {"arith.divf", .per_register = 4},
    {"llvm.getelementptr"},
    {"llvm.intr.masked.gather", .per_lane = 1.5},
    {"llvm.intr.masked.scatter", .per_lane = 2},
    {"llvm.intr.masked.store", .per_register = 10},
    {"vector.reduction", .per_register = 6},
};

static double estimate_op(Emitter *e, MlirOperation op) {
  if (op_is(op, "scf.for")) {
    double trips = estimate_value(operand(op, 1)) - estimate_value(operand(op, 0));
    double step = estimate_value(operand(op, 2));
    trips = step > 1 ? trips / step : trips;
    return LOOP_ENTRY + (trips > 1 ? trips : 1) * (LOOP_OVERHEAD + estimate_cycles(e, body_of(op)));
  }
  if (op_in_dialect(op, "scf") && mlirOperationGetNumRegions(op))
    return 1 + estimate_cycles(e, body_of(op));
  if (!result_count(op) && !operand_count(op))
    return 0;
  int lanes = lanes_of(result_count(op) ? result(op, 0) : operand(op, 0));
  int registers = (lanes + e->vector_lanes - 1) / e->vector_lanes;
  for (int i = 0; i < COUNT(costs); i++)
    if (op_is(op, costs[i].op))
      return costs[i].per_register * registers + costs[i].per_lane * lanes +
             costs[i].per_further_lane * (lanes - 1);
  if (op_in_dialect(op, "math") && !op_is(op, "math.fma"))
    return 8 + 6.0 * registers; // a long chain of dependent steps
  // Most scalar integer arithmetic is addressing, which is hoisted or folded away.
  return lanes == 1 && result_count(op) && !is_float(type_of(result(op, 0))) ? 0.1
                                                                             : 0.5 * registers;
}

double estimate_cycles(Emitter *e, MlirBlock block) {
  double cycles = 0;
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;
       op = mlirOperationGetNextInBlock(op))
    cycles += estimate_op(e, op);
  return cycles;
}

Schedules list_schedules(Emitter *e, int depth, Ints lane_counts) {
  Schedules candidates = {0};
  for (int i = 0; i < lane_counts.count; i++)
    for (int merged = depth; merged > 0; merged--)
      if (merged <= 2 || merged >= depth - 1)
        PUSH(e->b, candidates, (Schedule){merged, (int)lane_counts.at[i]});
  if (!depth)
    PUSH(e->b, candidates, (Schedule){0, 1});
  return candidates;
}

Schedule try_schedule(Emitter *e, Schedule schedule, ScheduledNest *emit, void *data) {
  struct Element *elements = e->elements;
  Control aside = begin_if(e->b, s_bool(e->b, false), (Types){0});
  const Index *row_end = e->row_end;
  e->row_end = NULL; // whole rows, since nothing tells how long the part that matters is
  emit(e, schedule, data);
  e->row_end = row_end;
  schedule.cycles = estimate_cycles(e, body_of(aside.op));
  Ops ops = ops_under(e->b, aside.op);
  for (int i = 0; i < ops.count; i++)
    schedule.gathers |= op_is(ops.at[i], "llvm.intr.masked.gather");
  end_control(e->b, &aside, (Values){0});
  mlirOperationDestroy(aside.op);
  e->elements = elements;
  return schedule;
}

Schedule choose_schedule(Emitter *e, Schedules candidates, ScheduledNest *emit, void *data) {
  Schedule best = candidates.at[0];
  for (int i = 0; i < candidates.count && candidates.count > 1; i++) {
    Schedule tried = try_schedule(e, candidates.at[i], emit, data);
    if (i == 0 || tried.cycles < MIN_GAIN * best.cycles)
      best = tried;
  }
  return best;
}
