// tallow-normalize-tensors: leaves no op that uses a tensor only for its shape, so that a tensor
// has to be computed only when its elements are read.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Limits.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinTypes.h>

static MlirType flat_type(Builder *b, MlirValue tensor) {
  return tensor_type(INTS(element_count(b, tensor)), element_of(tensor));
}

static MlirValue shape_element(Builder *b, MlirValue shape, int dim) {
  MlirOperation op = definer(shape);
  Values at = VALUES(s_index(b, dim));
  MlirValue size = op_is(op, "tensor.from_elements") ? operand(op, dim) : read_at(b, shape, at);
  return mlirTypeIsAIndex(type_of(size)) ? size
                                         : s_cast(b, "arith.index_cast", size, index_type(b));
}

// A reshape takes its sizes in a tensor. A collapse followed by an expansion takes them as scalars.
static MlirValue split_reshape(Builder *b, MlirOperation op) {
  MlirValue source = operand(op, 0);
  MlirValue reshaped = result(op, 0);
  MlirValue flat = reshape_vector(b, source, flat_type(b, source), (Values){0});
  flat = cast_to_type(b, flat, flat_type(b, reshaped));
  Ints shape = shape_of(b, reshaped);
  Values sizes = {0};
  for (int dim = 0; shape.count > 1 && dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC)
      PUSH(b, sizes, shape_element(b, operand(op, 1), dim));
  return reshape_vector(b, flat, type_of(reshaped), sizes);
}

static void empty_unread_operands(Builder *b, Map *known, MlirOperation op) {
  Generic g = read_generic(b, op);
  for (int i = 0; i < g.operands.count; i++) {
    MlirValue value = g.operands.at[i];
    bool survives = i >= g.inputs && g.reductions; // when the reduction is over nothing
    if (!is_tensor(value) || is_used(mlirBlockGetArgument(g.body, i)) || survives ||
        op_is(definer(value), "tensor.empty"))
      continue;
    Values sizes = dynamic_sizes_of(b, known, value);
    mlirOperationSetOperand(op, i, build_value(b, "tensor.empty", type_of(value), sizes));
  }
}

static void check_types(Builder *b, Values values) {
  for (int i = 0; i < values.count; i++) {
    MlirType type = type_of(values.at[i]);
    if (mlirTypeIsAShaped(type) &&
        (!is_tensor(values.at[i]) || mlirRankedTensorTypeGetEncoding(type).ptr))
      fail(b, "cannot compile a value of type %s", type_text(b, type));
    check_shape(b, values.at[i]);
  }
}

static void normalize_function(Builder *b, MlirOperation function) {
  if (get_attr(function, ATTR_ARENA_BYTES).ptr)
    fail(b, "this function has kernels and a memory plan already: run a target's codegen pipeline, "
            "such as tallow-cpu-codegen-pipeline");
  check_types(b, arguments_of(b, body_of(function)));
  Map known = {0};
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    check_types(b, results_of(b, op));
    if (op_is(op, "tensor.dim"))
      resolve_dim(b, &known, op);
    else if (op_is(op, "tensor.reshape"))
      mlirValueReplaceAllUsesOfWith(result(op, 0), split_reshape(b, op));
    else if (op_is(op, "linalg.generic"))
      empty_unread_operands(b, &known, op);
  }
  erase_unused_ops(b, function);
}

const PassInfo normalize_tensors_pass = {
    "tallow-normalize-tensors",
    .summary = "Compute sizes from scalars, not from the tensors that have them",
    .for_each = host_functions, .apply = normalize_function};
