// tallow-hoist-constants: moves what depends only on weights into one function that runs at load.
// The weights become that function's arguments, and its results are the module's table of
// constants. Each public function gets further arguments for those that it reads. Work that several
// functions do alike, such as packing a weight, is done and stored once.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Shim/Resources.h"
#include "Support/Pass.h"

#include <mlir-c/BuiltinAttributes.h>

static void move_weights_to_top(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    if (is_weight(ops.at[i]) && mlirOperationGetParentOperation(ops.at[i]).ptr != function.ptr)
      mlirOperationMoveBefore(ops.at[i], mlirBlockGetFirstOperation(body_of(function)));
}

// Gives an op that has left a region copies of what it took from there.
static void bring_inputs(Builder *b, MlirOperation op) {
  Values inputs = values_used_by(b, op);
  Map copies = {0};
  for (int i = 0; i < inputs.count; i++) {
    MlirValue input = inputs.at[i];
    if (block_of(input).ptr != mlirOperationGetBlock(op).ptr && !map_get(&copies, input.ptr)) {
      move_before(b, op);
      Map mapping = {0};
      bring_inputs(b, clone_mapped(b, definer(input), &mapping));
      map_put(b, &copies, input.ptr, map_get(&mapping, input.ptr));
    }
  }
  replace_inputs(b, op, &copies);
}

static void lift_out_of_regions(Builder *b, MlirOperation function) {
  Map constant_ops = find_constant_ops(b, function);
  Ops outer = ops_in(b, body_of(function));
  for (int i = 0; i < outer.count; i++) {
    Ops inner = ops_under(b, outer.at[i]);
    for (int j = 0; j < inner.count; j++)
      if (map_get(&constant_ops, inner.at[j].ptr)) {
        mlirOperationMoveBefore(inner.at[j], outer.at[i]);
        bring_inputs(b, inner.at[j]);
      }
  }
}

// Whether the op calls a kernel that stores one number everywhere.
static bool is_fill(Builder *b, const Map *functions, MlirOperation op) {
  if (!op_is(op, "func.call") || operand_count(op))
    return false;
  Ops ops = ops_under(b, find_function(b, functions, get_attr(op, "callee")));
  for (int i = 0; i < ops.count; i++) {
    bool is_number = op_is(ops.at[i], "arith.constant") && !is_tensor(result(ops.at[i], 0));
    if (!is_number && !is_listed(ops.at[i], "tensor.empty tensor.expand_shape "
                                            "tensor.collapse_shape linalg.generic linalg.yield "
                                            "func.return"))
      return false;
  }
  return true;
}

// Scalars are as quick to compute as to load, and literals are in the code already. A fill is
// stored only to be updated in place or returned, for which a constant would have to be copied.
static bool is_worth_keeping(Builder *b, const Map *functions, MlirValue value) {
  MlirOperation op = definer(value);
  if (op_is(op, "arith.constant"))
    return is_weight(op);
  return is_tensor(value) && has_static_shape(value) && !op_is(op, "tensor.empty") &&
         !is_fill(b, functions, op);
}

static bool has_result_in(const Map *set, MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (map_get(set, result(op, i).ptr))
      return true;
  return false;
}

// The constant tensors that the rest of the function reads. `behind` gets the ops that are needed
// only to compute them, last first.
static Values find_frontier(Builder *b, const Map *functions, Ops ops, const Map *constant_ops,
                            Ops *behind) {
  Values frontier = {0};
  Map seen = {0};
  Map recomputed = {0};
  for (int i = ops.count - 1; i >= 0; i--) {
    MlirOperation op = ops.at[i];
    if (map_get(constant_ops, op.ptr) && any_value(results_of(b, op), is_used) &&
        !has_result_in(&recomputed, op)) {
      PUSH(b, *behind, op);
      continue;
    }
    Values inputs = values_used_by(b, op);
    for (int j = 0; j < inputs.count; j++) {
      MlirValue input = inputs.at[j];
      if (!is_constant(constant_ops, input) || map_get(&seen, input.ptr))
        continue;
      map_put(b, &seen, input.ptr, input.ptr);
      if (is_worth_keeping(b, functions, input))
        PUSH(b, frontier, input);
      else
        map_put(b, &recomputed, input.ptr, input.ptr);
    }
  }
  return frontier;
}

//===- The prepare function -------------------------------------------------------------------===//

typedef struct {
  MlirOperation op; // null until some function has constants
  Map work;         // its ops and arguments, by `describe`'s attribute
  Attributes weight_names;
  Values constants;
  Map positions; // of the constants
} Prepare;

// Gives equal attributes for ops that compute the same. `ids` maps the values that they use to
// those of the prepare function, or to numbers that `next_id` counts for those inside regions.
static MlirAttribute describe(Builder *b, MlirOperation op, Map *ids, int *next_id);

static void describe_block(Builder *b, MlirBlock block, Map *ids, int *next_id, Attributes *parts) {
  Values defined = arguments_of(b, block);
  Ops ops = ops_in(b, block);
  for (int i = 0; i < ops.count; i++)
    APPEND(b, defined, results_of(b, ops.at[i]));
  for (int i = 0; i < defined.count; i++) {
    map_put(b, ids, defined.at[i].ptr, int_attr(b, 32, (*next_id)++).ptr);
    PUSH(b, *parts, mlirTypeAttrGet(type_of(defined.at[i])));
  }
  for (int i = 0; i < ops.count; i++)
    PUSH(b, *parts, describe(b, ops.at[i], ids, next_id));
}

static MlirAttribute describe(Builder *b, MlirOperation op, Map *ids, int *next_id) {
  Attributes parts = {0};
  PUSH(b, parts, string_attr(b, op_name(op)));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute attr = mlirOperationGetAttribute(op, i);
    PUSH(b, parts, mlirDictionaryAttrGet(b->context, 1, &attr));
  }
  for (int i = 0; i < operand_count(op); i++)
    PUSH(b, parts, int_attr(b, 64, (intptr_t)map_get(ids, operand(op, i).ptr)));
  for (int i = 0; i < result_count(op); i++)
    PUSH(b, parts, mlirTypeAttrGet(type_of(result(op, i))));
  for (int i = 0; i < mlirOperationGetNumRegions(op); i++) {
    PUSH(b, parts, unit_attr(b));
    if (region_block(op, i).ptr && mlirBlockGetNextInRegion(region_block(op, i)).ptr)
      PUSH(b, parts, int_attr(b, 64, (intptr_t)op.ptr)); // it equals no other op
    else if (region_block(op, i).ptr)
      describe_block(b, region_block(op, i), ids, next_id, &parts);
  }
  return array_attr(b, parts);
}

static Values add_work(Builder *b, Prepare *p, MlirOperation op, Map *mapping) {
  if (!is_weight(op))
    return results_of(b, clone_mapped(b, op, mapping));
  MlirAttribute name = string_attr(b, resource_name(get_attr(op, "value")));
  PUSH(b, p->weight_names, dictionary_attr(b, ATTRS({ATTR_NAME, name})));
  return COPY(b, VALUES(mlirBlockAddArgument(body_of(p->op), type_of(result(op, 0)), b->loc)));
}

// Maps an op's results to those of its equal in the prepare function, which is added if it is new.
static void share_work(Builder *b, Prepare *p, MlirOperation op, Map *mapping) {
  MlirAttribute key = describe(b, op, mapping, &(int){0});
  Values *results = map_get(&p->work, key.ptr);
  if (!results) {
    results = NEW(b, Values, 1);
    *results = add_work(b, p, op, mapping);
    map_put(b, &p->work, key.ptr, results);
  }
  map_put_values(b, mapping, results_of(b, op), *results);
}

static int64_t position_in_table(Builder *b, Prepare *p, MlirValue constant) {
  if (!map_get(&p->positions, constant.ptr)) {
    map_put(b, &p->positions, constant.ptr, int_attr(b, 64, p->constants.count).ptr);
    PUSH(b, p->constants, constant);
  }
  return attr_int((MlirAttribute){map_get(&p->positions, constant.ptr)});
}

//===- The pass -------------------------------------------------------------------------------===//

static void hoist(Builder *b, Prepare *p, MlirOperation function, const char *prepare_name) {
  erase_unused_ops(b, function);
  move_weights_to_top(b, function);
  lift_out_of_regions(b, function);
  Map constant_ops = find_constant_ops(b, function);
  Ops ops = ops_in(b, body_of(function));
  Ops behind = {0};
  Map functions = functions_by_name(b, mlirOperationGetParentOperation(function));
  Values frontier = find_frontier(b, &functions, ops, &constant_ops, &behind);
  if (!frontier.count)
    return;
  move_before(b, function);
  if (!p->op.ptr)
    p->op = build_function(b, prepare_name, (Types){0}, (Types){0}, false);
  move_to_end(b, body_of(p->op));
  Map mapping = {0};
  for (int i = 0; i < ops.count; i++)
    if (map_get(&constant_ops, ops.at[i].ptr))
      share_work(b, p, ops.at[i], &mapping);

  Ints positions = {0};
  for (int i = 0; i < frontier.count; i++) {
    MlirValue constant = mlirBlockAddArgument(body_of(function), type_of(frontier.at[i]), b->loc);
    mlirValueReplaceAllUsesOfWith(frontier.at[i], constant);
    PUSH(b, positions, position_in_table(b, p, map_get_value(&mapping, frontier.at[i])));
  }
  // Those with checks inside would not count as unused, but their checks have run at load.
  for (int i = 0; i < behind.count; i++)
    mlirOperationDestroy(behind.at[i]);
  update_function_type(b, function);
  // This also lengthens the list of argument attributes.
  int first = (int)mlirBlockGetNumArguments(body_of(function)) - frontier.count;
  set_signature_attr(b, function, "arg_attrs", first,
                     (Attr){ATTR_CONSTANTS, dense_i64_attr(b, positions)});
  set_attr(function, ATTR_PREPARE, symbol_attr(b, prepare_name));
  erase_unused_ops(b, function);
}

static void run(Builder *b, MlirOperation module) {
  Ops hosts = host_functions(b, module);
  Ops functions = {0};
  for (int i = 0; i < hosts.count; i++) {
    if (get_attr(hosts.at[i], ATTR_PREPARE).ptr)
      return; // the pass has run already
    if (is_public(hosts.at[i]))
      PUSH(b, functions, hosts.at[i]);
  }
  const char *name =
      format(b, "%s.prepare",
             functions.count == 1 ? attr_string(get_attr(functions.at[0], "sym_name")) : "module");
  for (Map taken = functions_by_name(b, module); map_get(&taken, string_attr(b, name).ptr);)
    name = format(b, "%s_", name);
  Prepare p = {0};
  for (int i = 0; i < functions.count; i++)
    hoist(b, &p, functions.at[i], name);
  if (!p.op.ptr)
    return;
  move_to_end(b, body_of(p.op));
  b->loc = mlirOperationGetLocation(p.op);
  build_effect(b, "func.return", p.constants);
  update_function_type(b, p.op);
  set_attr(p.op, "arg_attrs", array_attr(b, p.weight_names));
  erase_unused_ops(b, p.op);
}

const PassInfo hoist_constants_pass = {
    "tallow-hoist-constants",
    .summary = "Move what depends only on weights into a function that runs at load", .apply = run,
    .needs_module = true};
