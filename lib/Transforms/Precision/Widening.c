// Retypes ops in place, so that their attributes and regions need no copying.
#include "Transforms/Precision/Widening.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/Linalg.h>
#include <mlir-c/Pass.h>

static const char arithmetic[] =
    "arith.addf arith.cmpf arith.divf arith.maximumf arith.maxnumf arith.minimumf arith.minnumf "
    "arith.mulf arith.negf arith.remf arith.subf linalg.softmax linalg.winograd_filter_transform "
    "linalg.winograd_input_transform linalg.winograd_output_transform math. vector.contract "
    "vector.fma vector.multi_reduction vector.outerproduct vector.print vector.reduction "
    "vector.scan";

bool is_arithmetic(MlirOperation op) { return is_listed(op, arithmetic); }

bool applies_to_op(Widening w, MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    if (w.applies(type_of(operand(op, i))))
      return true;
  for (int i = 0; i < result_count(op); i++)
    if (w.applies(type_of(result(op, i))))
      return true;
  return false;
}

//===- Named linalg ops -----------------------------------------------------------------------===//

static bool run_generalization(Builder *b, MlirOperation function) {
  MlirPassManager manager = mlirPassManagerCreate(b->context);
  mlirPassManagerEnableVerifier(manager, false); // the function is not in a symbol table
  mlirPassManagerAddOwnedPass(manager, mlirCreateLinalgLinalgGeneralizeNamedOpsPass());
  MlirLogicalResult outcome = mlirPassManagerRunOnOp(manager, function);
  mlirPassManagerDestroy(manager);
  return mlirLogicalResultIsSuccess(outcome);
}

// Only upstream's pass knows a named op's loops, and it takes every op that it finds. So it runs
// on a temporary function that holds just this one.
void generalize(Builder *b, MlirOperation op) {
  if (!op_in_dialect(op, "linalg") || !mlirOperationGetNumRegions(op) ||
      is_listed(op, "linalg.generic linalg.map"))
    return;
  move_before(b, op);
  Values inputs = values_used_by(b, op);
  MlirOperation function =
      build_function(b, "generalized", types_of(b, inputs), types_of(b, results_of(b, op)), true);
  Map inward = {0};
  map_put_values(b, &inward, inputs, arguments_of(b, body_of(function)));
  move_to_end(b, body_of(function));
  build_effect(b, "func.return", results_of(b, clone_mapped(b, op, &inward)));
  if (!run_generalization(b, function))
    give_up(b);

  move_before(b, op);
  replace_op(op, clone_block(b, body_of(function), inputs));
  mlirOperationDestroy(function);
}

//===- Scalars and vectors --------------------------------------------------------------------===//

static MlirValue build_cast(Builder *b, const char *name, Attr flag, MlirValue x,
                            MlirType element) {
  return build_value_with(b, name, with_element(b, type_of(x), element), VALUES(x), ATTRS(flag));
}

static void retype_to_f32(Builder *b, MlirValue value) {
  mlirValueSetType(value, with_element(b, type_of(value), f32_type(b)));
}

void widen_operand(Builder *b, Widening w, MlirOperation op, int position) {
  MlirValue x = operand(op, position);
  if (w.applies(type_of(x)))
    mlirOperationSetOperand(op, position, build_cast(b, "arith.extf", w.flag, x, f32_type(b)));
}

static void redirect_users(MlirValue value, MlirValue replacement) {
  MlirOperation source = definer(replacement);
  mlirValueReplaceAllUsesExcept(value, replacement, 1, &source);
}

void widen_definition(Builder *b, Widening w, MlirValue value) {
  if (!w.applies(type_of(value)))
    return;
  MlirType half = element_of(value);
  retype_to_f32(b, value);
  redirect_users(value, build_cast(b, "arith.truncf", w.flag, value, half));
}

//===- Tensors and memrefs --------------------------------------------------------------------===//

static MlirValue uninitialized_like(Builder *b, MlirValue model, MlirType element) {
  MlirType type = type_of(model);
  if (!is_tensor(model) && !mlirTypeIsAMemRef(type))
    fail(b, "cannot convert the elements of %s, whose rank is unknown", type_text(b, type));
  const char *dim_op = is_tensor(model) ? "tensor.dim" : "memref.dim";
  Ints shape = shape_of(b, model);
  Values sizes = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC)
      PUSH(b, sizes, build_value(b, dim_op, index_type(b), VALUES(model, s_index(b, dim))));
  if (is_tensor(model))
    return build_value(b, "tensor.empty", with_element(b, type, element), sizes);
  MlirType buffer = mlirMemRefTypeContiguousGet(element, shape.count, shape.at,
                                                mlirMemRefTypeGetMemorySpace(type));
  OpSpec alloc = {"memref.alloc", sizes, TYPES(buffer), .segments = INTS(sizes.count, 0)};
  return result(build_op(b, alloc), 0);
}

// Returns the new tensor, or the memref `destination` itself.
static MlirValue cast_into(Builder *b, const char *name, Attr flag, MlirValue source,
                           MlirValue destination) {
  MlirAffineMap map = mlirAffineMapMultiDimIdentityGet(b->context, rank_of(source));
  Generator g =
      begin_generic(b, VALUES(source, destination), (MlirAffineMap[]){map, map}, (Ints){0});
  return end_generate(b, &g, build_cast(b, name, flag, g.in.at[0], element_of(destination)));
}

MlirValue cast_tensor(Builder *b, const char *cast, MlirValue tensor, MlirType element) {
  return cast_into(b, cast, (Attr){0}, tensor, uninitialized_like(b, tensor, element));
}

void stage_operand(Builder *b, Widening w, MlirOperation op, int position, bool is_output) {
  MlirValue narrow = operand(op, position);
  if (!w.applies(type_of(narrow)))
    return;
  move_before(b, op);
  MlirValue room = uninitialized_like(b, narrow, f32_type(b));
  MlirValue wide = cast_into(b, "arith.extf", w.flag, narrow, room);
  mlirOperationSetOperand(op, position, wide);
  move_after(b, op);
  if (!is_tensor(narrow)) {
    if (is_output)
      cast_into(b, "arith.truncf", w.flag, wide, narrow);
    build_effect(b, "memref.dealloc", VALUES(wide));
  } else if (is_output && result_count(op)) {
    MlirValue output = result(op, position - operand_count(op) + result_count(op));
    retype_to_f32(b, output);
    redirect_users(output, cast_into(b, "arith.truncf", w.flag, output, narrow));
  }
}

void compute_in_f32(Builder *b, Widening w, MlirOperation op) {
  if (op_in_dialect(op, "linalg")) {
    for (int i = 0; i < operand_count(op); i++)
      stage_operand(b, w, op, i, i == operand_count(op) - 1);
    return;
  }
  // A mask's region has room for just one op, so the casts go around the mask.
  MlirOperation parent = mlirOperationGetParentOperation(op);
  MlirOperation outer = op_is(parent, "vector.mask") ? parent : op;
  move_before(b, outer);
  for (int i = 0; i < operand_count(op); i++)
    widen_operand(b, w, op, i);
  move_after(b, outer);
  for (int i = 0; i < result_count(op); i++) {
    widen_definition(b, w, result(outer, i));
    mlirValueSetType(result(op, i), type_of(result(outer, i)));
  }
}
