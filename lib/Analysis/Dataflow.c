// Use lists, cloning and constant analysis, all aware of values that regions capture.
#include "Analysis/Dataflow.h"
#include "Analysis/InPlace.h"
#include "Dialect/Tallow/Attributes.h"

#include <mlir-c/BuiltinAttributes.h>

Values values_used_by(Builder *b, MlirOperation op) {
  Values values = operands_of(b, op);
  Ops nested = ops_under(b, op);
  for (int i = 0; i < nested.count; i++)
    for (int j = 0; j < operand_count(nested.at[i]); j++)
      if (!is_inside(mlirBlockGetParentOperation(block_of(operand(nested.at[i], j))), op))
        PUSH(b, values, operand(nested.at[i], j));
  return values;
}

void replace_inputs(Builder *b, MlirOperation op, const Map *mapping) {
  Ops users = ops_under(b, op);
  PUSH(b, users, op);
  for (int i = 0; i < users.count; i++)
    for (int j = 0; j < operand_count(users.at[i]); j++) {
      MlirValue mapped = map_get_value(mapping, operand(users.at[i], j));
      if (mapped.ptr)
        mlirOperationSetOperand(users.at[i], j, mapped);
    }
}

MlirOperation clone_mapped(Builder *b, MlirOperation op, Map *mapping) {
  MlirOperation clone = insert_op(b, mlirOperationClone(op));
  replace_inputs(b, clone, mapping);
  for (int i = 0; i < result_count(op); i++)
    map_put(b, mapping, result(op, i).ptr, result(clone, i).ptr);
  return clone;
}

Values clone_block(Builder *b, MlirBlock block, Values arguments) {
  Map mapping = {0};
  map_put_values(b, &mapping, arguments_of(b, block), arguments);
  Ops ops = ops_in(b, block);
  MlirOperation end = {0};
  for (int i = 0; i < ops.count; i++)
    end = clone_mapped(b, ops.at[i], &mapping);
  Values yielded = operands_of(b, end);
  mlirOperationDestroy(end);
  return yielded;
}

bool is_constant(const Map *constant_ops, MlirValue value) {
  MlirOperation op = definer(value);
  return op.ptr && map_get(constant_ops, op.ptr);
}

bool is_weight(MlirOperation op) {
  return op_is(op, "arith.constant") &&
         mlirAttributeIsADenseResourceElements(get_attr(op, "value"));
}

MlirAttribute held_resource(MlirOperation op) {
  MlirAttribute value = get_attr(op, op_is(op, "tosa.const") ? "values" : "value");
  return value.ptr && mlirAttributeIsADenseResourceElements(value) ? value : (MlirAttribute){0};
}

typedef struct {
  Map constant;    // the result
  Map independent; // of the function's arguments, and of loops' counters and carried values
  Map weighted;    // those of them that depend on a weight
} Constants;

// A weight whose codes are out of range is refused at load, wherever it is read.
static bool has_check(Builder *b, MlirOperation op) {
  if (get_attr(op, ATTR_RANGE).ptr)
    return false;
  return op_is(op, "cf.assert") || only_listed(b, ops_under(b, op), "cf.assert").count;
}

// In a branch or a loop, only the work on weights is worth doing ahead. That must not fail where
// the region would not have run, so it ends at the first check on constants.
static void find_in_block(Builder *b, Constants *c, MlirBlock block, bool is_nested, bool is_safe) {
  Ops ops = ops_in(b, block);
  for (int i = 0; i < ops.count - 1; i++) {
    MlirOperation op = ops.at[i];
    Values inputs = values_used_by(b, op);
    bool independent = !get_attr(op, ATTR_DECODE).ptr;
    bool weighted = is_weight(op);
    for (int j = 0; j < inputs.count; j++) {
      independent &= is_constant(&c->independent, inputs.at[j]);
      weighted |= is_constant(&c->weighted, inputs.at[j]);
    }
    if (independent)
      map_put(b, &c->independent, op.ptr, op.ptr);
    if (independent && weighted)
      map_put(b, &c->weighted, op.ptr, op.ptr);
    is_safe &= !is_nested || !independent || !has_check(b, op);
    if (independent && (!is_nested || (weighted && is_safe)))
      map_put(b, &c->constant, op.ptr, op.ptr);
    for (int r = 0; !independent && op_in_dialect(op, "scf") && r < mlirOperationGetNumRegions(op);
         r++)
      if (region_block(op, r).ptr)
        find_in_block(b, c, region_block(op, r), true, is_safe);
  }
}

Map find_constant_ops(Builder *b, MlirOperation function) {
  Constants constants = {0};
  find_in_block(b, &constants, body_of(function), false, true);
  return constants.constant;
}

Ops host_functions(Builder *b, MlirOperation module) {
  Ops functions = functions_in(b, module);
  Ops hosts = {0};
  for (int i = 0; i < functions.count; i++) {
    b->loc = mlirOperationGetLocation(functions.at[i]);
    if (mlirBlockGetNextInRegion(body_of(functions.at[i])).ptr)
      fail(b, "cannot compile a function of several blocks: use scf for control flow");
    if (!get_attr(functions.at[i], ATTR_KERNEL).ptr)
      PUSH(b, hosts, functions.at[i]);
  }
  return hosts;
}

Map functions_by_name(Builder *b, MlirOperation module) {
  Map by_name = {0};
  Ops functions = functions_in(b, module);
  for (int i = 0; i < functions.count; i++)
    map_put(b, &by_name, get_attr(functions.at[i], "sym_name").ptr, functions.at[i].ptr);
  return by_name;
}

MlirOperation find_function(Builder *b, const Map *functions, MlirAttribute symbol) {
  return (MlirOperation){map_get(functions, string_attr(b, attr_string(symbol)).ptr)};
}
