// tallow-hoist-constants: moves what depends only on weights into a function that runs at load.
// The weights become that function's arguments, and its results become the caller's last arguments.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Shim/Resources.h"
#include "Transforms/Passes.h"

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

// Scalars are as quick to compute as to load, and literals are in the code already.
static bool is_worth_keeping(MlirValue value) {
  MlirOperation op = definer(value);
  if (op_is(op, "arith.constant"))
    return is_weight(op);
  return is_tensor(value) && has_static_shape(value) && !op_is(op, "tensor.empty");
}

static bool has_result_in(const Map *set, MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (map_get(set, result(op, i).ptr))
      return true;
  return false;
}

static bool has_used_result(MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (is_used(result(op, i)))
      return true;
  return false;
}

// The constant tensors that the rest of the function reads. `behind` gets the ops that are needed
// only to compute them, last first.
static Values find_frontier(Builder *b, Ops ops, const Map *constant_ops, Ops *behind) {
  Values frontier = {0};
  Map seen = {0};
  Map recomputed = {0};
  for (int i = ops.count - 1; i >= 0; i--) {
    MlirOperation op = ops.at[i];
    if (map_get(constant_ops, op.ptr) && has_used_result(op) && !has_result_in(&recomputed, op)) {
      PUSH(b, *behind, op);
      continue;
    }
    Values inputs = values_used_by(b, op);
    for (int j = 0; j < inputs.count; j++) {
      MlirValue input = inputs.at[j];
      if (!is_constant(constant_ops, input) || map_get(&seen, input.ptr))
        continue;
      map_put(b, &seen, input.ptr, input.ptr);
      if (is_worth_keeping(input))
        PUSH(b, frontier, input);
      else
        map_put(b, &recomputed, input.ptr, input.ptr);
    }
  }
  return frontier;
}

static MlirOperation build_prepare(Builder *b, MlirOperation function, Ops ops,
                                   const Map *constant_ops, Values frontier) {
  move_before(b, function);
  const char *name = format(b, "%s.prepare", attr_string(get_attr(function, "sym_name")));
  MlirOperation prepare = build_function(b, name, (Types){0}, (Types){0}, false);
  move_to_end(b, body_of(prepare));
  Map mapping = {0};
  Attributes names = {0};
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (is_weight(op)) {
      MlirValue weight = mlirBlockAddArgument(body_of(prepare), type_of(result(op, 0)), b->loc);
      map_put(b, &mapping, result(op, 0).ptr, weight.ptr);
      MlirNamedAttribute name = {mlirIdentifierGet(b->context, string_ref(ATTR_NAME)),
                                 string_attr(b, resource_name(get_attr(op, "value")))};
      PUSH(b, names, mlirDictionaryAttrGet(b->context, 1, &name));
    } else if (map_get(constant_ops, op.ptr)) {
      clone_mapped(b, op, &mapping);
    }
  }
  Values results = {0};
  for (int i = 0; i < frontier.count; i++)
    PUSH(b, results, map_get_value(&mapping, frontier.at[i]));
  build_effect(b, "func.return", results);
  update_function_type(b, prepare);
  set_attr(prepare, "arg_attrs", array_attr(b, names));
  erase_unused_ops(b, prepare);
  return prepare;
}

static void hoist(Builder *b, MlirOperation function) {
  erase_unused_ops(b, function);
  move_weights_to_top(b, function);
  lift_out_of_regions(b, function);
  Map constant_ops = find_constant_ops(b, function);
  Ops ops = ops_in(b, body_of(function));
  Ops behind = {0};
  Values frontier = find_frontier(b, ops, &constant_ops, &behind);
  if (!frontier.count)
    return;
  MlirOperation prepare = build_prepare(b, function, ops, &constant_ops, frontier);
  for (int i = 0; i < frontier.count; i++) {
    MlirValue constant = mlirBlockAddArgument(body_of(function), type_of(frontier.at[i]), b->loc);
    mlirValueReplaceAllUsesOfWith(frontier.at[i], constant);
  }
  // Those with checks inside would not count as unused, but their checks have run at load.
  for (int i = 0; i < behind.count; i++)
    mlirOperationDestroy(behind.at[i]);
  update_function_type(b, function);
  // This also lengthens the list of argument attributes.
  int first = (int)mlirBlockGetNumArguments(body_of(function)) - frontier.count;
  set_port_attr(b, function, "arg_attrs", first, (Attr){ATTR_FIRST_CONSTANT, unit_attr(b)});
  set_attr(function, ATTR_PREPARE, symbol_attr(b, attr_string(get_attr(prepare, "sym_name"))));
  erase_unused_ops(b, function);
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  (void)options;
  Ops functions = host_functions(b, module);
  for (int i = 0; i < functions.count; i++)
    if (is_public(functions.at[i]) && !get_attr(functions.at[i], ATTR_PREPARE).ptr)
      hoist(b, functions.at[i]);
}

const PassInfo hoist_constants_pass = {
    "tallow-hoist-constants", "Move what depends only on weights into a function that runs at load",
    run, .needs_module = true};
