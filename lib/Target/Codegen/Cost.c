// Adds up a table of costs over generated ops, with each loop's body counted for its trips.
#include "Target/Codegen/Cost.h"
#include "Analysis/Dataflow.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>

enum { TYPICAL_SIZE = 96, LOOP_OVERHEAD = 2, LOOP_ENTRY = 4 };

// A guess at an integer, with loop counters at their start and run-time sizes at a typical one.
static double estimate_value(MlirValue value) {
  int64_t known = 0;
  if (constant_int(value, &known))
    return (double)known;
  MlirOperation op = definer(value);
  if (!op.ptr || op_is(op, "arith.extui")) // which corrects a quotient by one
    return 0;
  if (op_is(op, "arith.mului_extended")) // a division by a run-time size
    return floor(estimate_value(operand(op, 0)) / TYPICAL_SIZE);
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

static double estimate_trips(MlirOperation loop) {
  double trips = estimate_value(operand(loop, 1)) - estimate_value(operand(loop, 0));
  return fmax(trips / fmax(estimate_value(operand(loop, 2)), 1), 1);
}

static double estimate_op(Emitter *e, MlirOperation op) {
  if (op_is(op, "scf.for"))
    return LOOP_ENTRY + estimate_trips(op) * (LOOP_OVERHEAD + estimate_cycles(e, body_of(op)));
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

//===- At run time ----------------------------------------------------------------------------===//

typedef struct {
  Emitter *e;
  Map *copies; // of the kernel's values, at the cursor
  Map unknown;
} Costing;

// As the index algebra makes its divisors.
static bool is_positive(MlirValue value) {
  int64_t least = 0;
  return op_is(definer(value), "arith.maxsi") && constant_int(operand(definer(value), 1), &least) &&
         least > 0;
}

// Whether it works on the sizes alone, and cannot trap.
static bool can_repeat(MlirOperation op) {
  if (op_is(op, "arith.divui")) {
    int64_t divisor = 0;
    return constant_int(operand(op, 1), &divisor) ? divisor != 0 : is_positive(operand(op, 1));
  }
  if (op_is(op, "llvm.load")) // so no tensor is reached
    return mlirTypeIsAInteger(type_of(result(op, 0)));
  return is_listed(op, "arith.constant arith.addi arith.subi arith.muli arith.mului_extended "
                       "arith.maxsi arith.minsi arith.maxui arith.minui arith.extui arith.extsi "
                       "arith.trunci arith.cmpi arith.select llvm.getelementptr");
}

// What a value is while every loop is in its first trip. Null if the sizes do not tell.
static MlirValue first_value(Costing *c, MlirValue value) {
  Builder *b = c->e->b;
  MlirValue copy = {map_get(c->copies, value.ptr)};
  if (copy.ptr || map_get(&c->unknown, value.ptr))
    return copy;
  MlirOperation op = definer(value);
  if (!op.ptr) {
    MlirOperation loop = mlirBlockGetParentOperation(block_of(value));
    if (op_is(loop, "scf.for") && mlirBlockArgumentGetArgNumber(value) == 0)
      copy = first_value(c, operand(loop, 0));
  } else if (can_repeat(op)) {
    int known = 0;
    while (known < operand_count(op) && first_value(c, operand(op, known)).ptr)
      known++;
    if (known == operand_count(op))
      copy = result(clone_mapped(b, op, c->copies), (int)mlirOpResultGetResultNumber(value));
  }
  map_put(b, copy.ptr ? c->copies : &c->unknown, value.ptr, copy.ptr ? copy.ptr : value.ptr);
  return copy;
}

static MlirValue s_cycles(Builder *b, double cycles) { return s_float(b, f64_type(b), cycles); }

static MlirValue build_trips(Costing *c, MlirOperation loop) {
  Builder *b = c->e->b;
  MlirValue begin = first_value(c, operand(loop, 0));
  MlirValue end = first_value(c, operand(loop, 1));
  int64_t step = 0;
  if (!begin.ptr || !end.ptr || !constant_int(operand(loop, 2), &step) || step < 1)
    return s_cycles(b, estimate_trips(loop));
  MlirValue trips = s_with_int(b, "arith.divsi", s_sub(b, end, begin), step);
  return s_cast(b, "arith.sitofp", s_with_int(b, "arith.maxsi", trips, 1), f64_type(b));
}

static MlirValue build_block_cycles(Costing *c, MlirBlock block) {
  Builder *b = c->e->b;
  double fixed = 0;
  MlirValue cycles = {0};
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;
       op = mlirOperationGetNextInBlock(op)) {
    bool is_loop = op_is(op, "scf.for");
    if (!is_loop && !only_listed(b, ops_under(b, op), "scf.for").count) {
      fixed += estimate_op(c->e, op);
      continue;
    }
    MlirValue own = build_block_cycles(c, body_of(op));
    if (is_loop)
      own = s_mul(b, build_trips(c, op), s_add(b, own, s_cycles(b, LOOP_OVERHEAD)));
    fixed += is_loop ? LOOP_ENTRY : 1;
    cycles = cycles.ptr ? s_add(b, cycles, own) : own;
  }
  return cycles.ptr ? s_add(b, cycles, s_cycles(b, fixed)) : s_cycles(b, fixed);
}

MlirValue build_cycles(Emitter *e, MlirBlock block, Map *given) {
  return build_block_cycles(&(Costing){e, given}, block);
}
