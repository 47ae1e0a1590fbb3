// Retypes ops in place, so that their attributes and regions need no copying.
#include "Transforms/Precision/Widening.h"
#include "Analysis/Dataflow.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/Linalg.h>
#include <mlir-c/Pass.h>
#include <string.h>

static const char *const arithmetic[] = {
    "arith.addf",
    "arith.cmpf",
    "arith.divf",
    "arith.maximumf",
    "arith.maxnumf",
    "arith.minimumf",
    "arith.minnumf",
    "arith.mulf",
    "arith.negf",
    "arith.remf",
    "arith.subf",
    "linalg.softmax",
    "linalg.winograd_filter_transform",
    "linalg.winograd_input_transform",
    "linalg.winograd_output_transform",
    "math.",
    "vector.contract",
    "vector.fma",
    "vector.multi_reduction",
    "vector.outerproduct",
    "vector.print",
    "vector.reduction",
    "vector.scan",
};

bool is_listed(MlirOperation op, const char *const *names, int count) {
  const char *name = op_name(op);
  for (int i = 0; i < count; i++) {
    size_t length = strlen(names[i]);
    if (strncmp(name, names[i], length) == 0 && (!name[length] || names[i][length - 1] == '.'))
      return true;
  }
  return false;
}

bool is_arithmetic(MlirOperation op) { return is_listed(op, arithmetic, COUNT(arithmetic)); }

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

static Map paired(Builder *b, Values keys, Values values) {
  Map mapping = {0};
  for (int i = 0; i < keys.count; i++)
    map_put(b, &mapping, keys.at[i].ptr, values.at[i].ptr);
  return mapping;
}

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
      op_is(op, "linalg.generic") || op_is(op, "linalg.map"))
    return;
  move_before(b, op);
  Values inputs = values_used_by(b, op);
  MlirOperation function =
      build_function(b, "generalized", types_of(b, inputs), types_of(b, results_of(b, op)), true);
  Values arguments = arguments_of(b, body_of(function));
  Map inward = paired(b, inputs, arguments);
  move_to_end(b, body_of(function));
  build_effect(b, "func.return", results_of(b, clone_mapped(b, op, &inward)));
  if (!run_generalization(b, function))
    give_up(b);

  move_before(b, op);
  Map outward = paired(b, arguments, inputs);
  Ops ops = ops_in(b, body_of(function));
  MlirOperation end = {0};
  for (int i = 0; i < ops.count; i++)
    end = clone_mapped(b, ops.at[i], &outward);
  replace_op(op, operands_of(b, end));
  mlirOperationDestroy(end);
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
  int rank = rank_of(source);
  MlirAttribute map = mlirAffineMapAttrGet(mlirAffineMapMultiDimIdentityGet(b->context, rank));
  Attributes iterators = {0};
  for (int dim = 0; dim < rank; dim++)
    PUSH(b, iterators, parse_attr(b, "#linalg.iterator_type<parallel>"));
  MlirOperation generic = build_op(
      b,
      (OpSpec){"linalg.generic", VALUES(source, destination),
               is_tensor(destination) ? TYPES(type_of(destination)) : (Types){0},
               ATTRS({"indexing_maps", array_attr(b, LITERAL(Attributes, MlirAttribute, map, map))},
                     {"iterator_types", array_attr(b, iterators)}),
               .segments = INTS(1, 1), .regions = 1});
  MlirBlock body = add_block(b, generic, 0, TYPES(element_of(source), element_of(destination)));
  Cursor outside = move_to_end(b, body);
  MlirValue x = mlirBlockGetArgument(body, 0);
  build_effect(b, "linalg.yield", VALUES(build_cast(b, name, flag, x, element_of(destination))));
  b->cursor = outside;
  return is_tensor(destination) ? result(generic, 0) : destination;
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
