// tallow-legalize-input: lowers what other stacks emit beside linalg to what the back ends take.
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Shim/Resources.h"
#include "Support/Pass.h"
#include "Transforms/Input/Input.h"

#include <mlir-c/BuiltinAttributes.h>

static const struct {
  const char *op;
  InputLowering *lower;
} lowerings[] = {
    {"linalg.softmax", lower_softmax}, {"tensor.gather", lower_gather},
    {"tensor.scatter", lower_scatter}, {"tm_tensor.attention", lower_tm_attention},
    {"tm_tensor.scan", lower_tm_scan}, {"tm_tensor.scatter", lower_tm_scatter},
    {"tm_tensor.sort", lower_tm_sort}, {"tm_tensor.topk", lower_tm_topk},
};

static Values lower_whole_slice(Builder *b, MlirOperation op) {
  return COPY(b, VALUES(operand(op, 0)));
}

static InputLowering *lowering_of(Builder *b, MlirOperation op) {
  if (op_is(op, "tensor.extract_slice") && get_attr(op, ATTR_WHOLE).ptr &&
      same_type(type_of(operand(op, 0)), type_of(result(op, 0))))
    return lower_whole_slice;
  for (int i = 0; i < COUNT(lowerings); i++)
    if (op_is(op, lowerings[i].op))
      return lowerings[i].lower;
  return inserts_one_element(b, op) ? lower_element_slice : NULL;
}

// By name, the resource that first holds each weight. That is the shape in which it is loaded.
static Map find_weights(Builder *b, Ops ops) {
  Map weights = {0};
  for (int i = 0; i < ops.count; i++) {
    MlirAttribute value = held_resource(ops.at[i]);
    if (value.ptr && !map_get(&weights, resource_name(value)))
      map_put(b, &weights, resource_name(value), value.ptr);
  }
  return weights;
}

// TOSA folds a reshape into a constant's type, so that one weight may come in several shapes.
static void restore_shape(Builder *b, const Map *weights, MlirOperation constant) {
  MlirAttribute value = get_attr(constant, "value");
  MlirAttribute first = {map_get(weights, resource_name(value))};
  if (!first.ptr || first.ptr == value.ptr)
    return;
  move_before(b, constant);
  MlirType wanted = type_of(result(constant, 0));
  MlirType type = with_element(b, mlirAttributeGetType(first), element_type(wanted));
  MlirValue weight = build_value_with(b, "arith.constant", type, (Values){0},
                                      ATTRS({"value", retype_resource(value, type)}));
  if (element_count(b, weight) != element_count(b, result(constant, 0)))
    fail(b, "the weight '%s' is also a %s", resource_name(value), type_text(b, type));
  replace_op(constant, VALUES(reshape_static(b, weight, wanted)));
}

static void legalize(Builder *b, MlirOperation module) {
  Ops ops = ops_under(b, module);
  Map weights = find_weights(b, ops);
  if (only_listed(b, ops, "tosa. ml_program.").count) {
    lower_tosa(b, module);
    lower_globals(b, module);
    ops = ops_under(b, module);
  }
  // Backwards, so that the ops in a region have had their turn before it is erased.
  for (int i = ops.count - 1; i >= 0; i--) {
    if (get_attr(ops.at[i], ATTR_TF32).ptr)
      allow_tf32(b, ops.at[i]);
    if (is_weight(ops.at[i])) {
      restore_shape(b, &weights, ops.at[i]);
      continue;
    }
    InputLowering *lower = lowering_of(b, ops.at[i]);
    if (!lower && (!op_in_dialect(ops.at[i], "tm_tensor") || op_is(ops.at[i], "tm_tensor.yield")))
      continue;
    move_before(b, ops.at[i]);
    b->subject = op_name(ops.at[i]);
    if (!lower)
      fail(b, "there is no such op");
    if (!result_count(ops.at[i]))
      fail(b, "it must work on tensors, and not on memrefs");
    replace_op(ops.at[i], lower(b, ops.at[i]));
  }
}

const PassInfo legalize_input_pass = {
    "tallow-legalize-input",
    .summary = "Lower TOSA, tm_tensor, ml_program, and linalg's softmax, gather and scatter",
    .apply = legalize, .needs_module = true};
