// tallow-widen-half-arithmetic: computes and accumulates f16 and bf16 in f32. A value is rounded
// only where it is stored, returned, cast by the program, or fed to a discontinuous op.
#include "Support/Half.h"
#include "Support/Map.h"
#include "Support/Pass.h"
#include "Transforms/Precision/Widening.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

// A small change of the operand can change their results a lot, so they get the rounded value.
static const char discontinuous[] = "arith.cmpf arith.remf math.ceil math.floor math.isfinite "
                                    "math.isinf math.round math.trunc math.roundeven vector.print";

// Their results need no rounding, so a wider accumulator would gain nothing.
static const char exact[] =
    "arith.cmpf arith.maximumf arith.maxnumf arith.minimumf arith.minnumf arith.negf math.absf";

static const char control_flow[] = "affine.for affine.if affine.parallel affine.yield cf. scf.";

static bool is_half_register(MlirType type) {
  return is_half(type) && (!mlirTypeIsAShaped(type) || mlirTypeIsAVector(type));
}

static bool is_half_complex(MlirType type) { return is_complex(type) && bit_width(type) == 32; }

static bool is_half_arithmetic(MlirOperation op) {
  // What is subnormal in f16 is normal in f32.
  return is_arithmetic(op) && !op_is(op, "math.isnormal") && applies_to_op((Widening){is_half}, op);
}

static void refuse_complex_arithmetic(Builder *b, MlirOperation op) {
  static const char moves[] =
      "complex.bitcast complex.constant complex.create complex.im complex.re";
  if (!op_in_dialect(op, "complex") || is_listed(op, moves) ||
      !applies_to_op((Widening){is_half_complex}, op))
    return;
  b->loc = mlirOperationGetLocation(op);
  fail(b, "cannot widen '%s': run convert-complex-to-standard first", op_name(op));
}

static void add_with_parents(Builder *b, Map *set, MlirOperation op) {
  for (; op.ptr && !map_get(set, op.ptr); op = mlirOperationGetParentOperation(op))
    map_put(b, set, op.ptr, op.ptr);
}

// The set of the ops around arithmetic: all of it, or only that which rounds.
static Map find_holders(Builder *b, Ops ops, bool only_rounding) {
  Map holders = {0};
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (op_is(op, "affine.parallel") && applies_to_op((Widening){is_half}, op))
      add_with_parents(b, &holders, op); // an attribute names the arithmetic of its reductions
    else if (is_half_arithmetic(op) && !(only_rounding && is_listed(op, exact)))
      add_with_parents(b, &holders, mlirOperationGetParentOperation(op));
  }
  return holders;
}

//===- Accumulators ---------------------------------------------------------------------------===//

static bool has_reduction(Builder *b, MlirOperation generic) {
  MlirAttribute iterators = get_attr(generic, "iterator_types");
  MlirAttribute reduction = parse_attr(b, "#linalg.iterator_type<reduction>");
  for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(iterators); i++)
    if (mlirAttributeEqual(mlirArrayAttrGetElement(iterators, i), reduction))
      return true;
  return false;
}

static void widen_accumulators(Builder *b, Widening w, MlirOperation generic) {
  MlirBlock body = body_of(generic);
  MlirOperation yield = mlirBlockGetTerminator(body);
  int inputs = operand_segment(b, generic, 0).count;
  for (int i = inputs; i < operand_count(generic); i++) {
    if (!is_half(type_of(operand(generic, i))))
      continue;
    stage_operand(b, w, generic, i, true);
    move_to_start(b, body);
    widen_definition(b, w, mlirBlockGetArgument(body, i));
    move_before(b, yield);
    widen_operand(b, w, yield, i - inputs);
  }
}

static void widen_arguments(Builder *b, Widening w, MlirBlock block) {
  if (!block.ptr)
    return;
  move_to_start(b, block);
  Values arguments = arguments_of(b, block);
  for (int i = 0; i < arguments.count; i++)
    widen_definition(b, w, arguments.at[i]);
}

// A loop or a branch around arithmetic carries all of its scalars and vectors in f32. A terminator
// does as the op that holds it, so both ends of each edge agree.
static void widen_control_flow(Builder *b, Widening w, Map *holders, MlirOperation op) {
  bool is_terminator = mlirBlockGetTerminator(mlirOperationGetBlock(op)).ptr == op.ptr;
  if (!map_get(holders, is_terminator ? mlirOperationGetParentOperation(op).ptr : op.ptr))
    return;
  map_put(b, holders, op.ptr, op.ptr); // scf.reduce is a terminator with terminators of its own
  w.applies = is_half_register;
  move_before(b, op);
  for (int i = 0; i < operand_count(op); i++)
    widen_operand(b, w, op, i);
  move_after(b, op);
  for (int i = 0; i < result_count(op); i++)
    widen_definition(b, w, result(op, i));
  for (int i = 0; i < mlirOperationGetNumRegions(op); i++)
    widen_arguments(b, w, region_block(op, i));
  for (int i = 0; i < mlirOperationGetNumSuccessors(op); i++)
    widen_arguments(b, w, mlirOperationGetSuccessor(op, i));
}

//===- The pass -------------------------------------------------------------------------------===//

// The f32 that `value` would be if an optional rounding were skipped, or null.
static MlirValue unrounded(Builder *b, MlirValue value) {
  MlirOperation op = definer(value);
  bool is_rounded = op_is(op, "arith.truncf") && is_half(type_of(value)) &&
                    mlirTypeIsAF32(element_of(operand(op, 0))) && is_optional_cast(b, op);
  return is_rounded ? operand(op, 0) : (MlirValue){0};
}

// A select between stored values stays a plain copy of their bits.
static bool selects_unrounded(Builder *b, MlirOperation op) {
  return op_is(op, "arith.select") &&
         (unrounded(b, operand(op, 1)).ptr || unrounded(b, operand(op, 2)).ptr);
}

static void skip_round_trips(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (!op_is(op, "arith.extf") || !mlirTypeIsAF32(element_of(result(op, 0))))
      continue;
    MlirValue wide = unrounded(b, operand(op, 0));
    if (wide.ptr && is_optional_cast(b, op))
      replace_op(op, VALUES(wide));
  }
  ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "arith.truncf") && !is_used(result(ops.at[i], 0)))
      mlirOperationDestroy(ops.at[i]);
}

static void run(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    refuse_complex_arithmetic(b, ops.at[i]);
  Map holders = find_holders(b, ops, false);
  if (!holders.count)
    return;
  for (int i = ops.count - 1; i >= 0; i--)
    if (map_get(&holders, ops.at[i].ptr))
      generalize(b, ops.at[i]);

  const Widening optional = {is_half, optional_cast_flag(b)};
  const Widening rounded = {is_half};
  ops = ops_under(b, root);
  holders = find_holders(b, ops, true);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (is_half_arithmetic(op) || selects_unrounded(b, op))
      compute_in_f32(b, is_listed(op, discontinuous) ? rounded : optional, op);
    else if (is_listed(op, control_flow))
      widen_control_flow(b, optional, &holders, op);
    else if (op_is(op, "linalg.generic") && map_get(&holders, op.ptr) && has_reduction(b, op))
      widen_accumulators(b, optional, op);
  }
  skip_round_trips(b, root);
}

const PassInfo widen_half_arithmetic_pass = {
    "tallow-widen-half-arithmetic", .summary = "Compute and accumulate f16 and bf16 in f32",
    .apply = run};
