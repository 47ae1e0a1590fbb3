// Follows the scores forward through the bodies of elementwise ops.
#include "Analysis/Masking.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

SoftmaxMatch match_plain_attention(Builder *b, Ops ops) {
  Ops matmuls = contractions_in(b, ops);
  int reductions = 0;
  for (int i = 0; i < ops.count; i++) {
    reductions += is_reduction(b, ops.at[i]);
    if (get_attr(ops.at[i], ATTR_KEY_RANGE).ptr)
      return (SoftmaxMatch){0};
  }
  if (matmuls.count != 2 || reductions != matmuls.count + 2)
    return (SoftmaxMatch){0};
  for (int i = 0; i < matmuls.count; i++) {
    Generic g = read_generic(b, matmuls.at[i]);
    Contraction c = read_contraction(b, &g);
    if (c.k.count != 1 || !mlirTypeIsAF32(element_of(g.operands.at[2])) ||
        static_extent(b, &g, i ? c.n : (int)c.k.at[0]) <= 0)
      return (SoftmaxMatch){0};
  }
  return match_softmax(b, operand(matmuls.at[1], 0));
}

typedef struct {
  Map scores; // the tensors and scalars that depend on them
  bool masks;
  // An infinite factor makes a NaN of zero alone, and a saturating op would hide the infinities.
  bool has_unknown_factor, saturates;
} Flow;

static bool is_score(const Flow *f, MlirValue value) { return map_get(&f->scores, value.ptr); }

static bool is_plain_constant(MlirValue value) {
  MlirOperation op = definer(value);
  return op_is(op, "arith.constant") && mlirAttributeIsAFloat(get_attr(op, "value")) &&
         isnormal(mlirFloatAttrGetValueDouble(get_attr(op, "value")));
}

static bool follow_scalar(Builder *b, Flow *f, MlirOperation op) {
  Values inputs = values_used_by(b, op);
  int scores = 0;
  bool has_variable = false;
  for (int i = 0; i < inputs.count; i++) {
    scores += is_score(f, inputs.at[i]);
    has_variable |= !is_score(f, inputs.at[i]) && !is_plain_constant(inputs.at[i]);
  }
  if (!scores || op_is(op, "linalg.yield"))
    return true;
  if (op_is(op, "arith.select") || (scores == 1 && is_listed(op, "arith.addf arith.subf")))
    f->masks |= has_variable;
  else if (scores == 1 &&
           (op_is(op, "arith.mulf") || (op_is(op, "arith.divf") && is_score(f, operand(op, 0)))))
    f->has_unknown_factor |= has_variable;
  else if (scores == 1 && is_listed(op, "math.tanh arith.maximumf arith.minimumf"))
    f->saturates = true;
  else if (!is_listed(op, "arith.negf arith.extf arith.truncf"))
    return false;
  map_put(b, &f->scores, result(op, 0).ptr, f);
  return true;
}

static bool follow_tensor(Builder *b, Flow *f, MlirOperation op) {
  Values inputs = values_used_by(b, op);
  bool reads_scores = false;
  for (int i = 0; i < inputs.count; i++)
    reads_scores |= is_score(f, inputs.at[i]);
  if (!reads_scores)
    return true;
  if (!is_reshape(op)) {
    if (!op_is(op, "linalg.generic") || is_reduction(b, op))
      return false;
    for (int i = 0; i < operand_count(op); i++)
      if (is_score(f, operand(op, i)))
        map_put(b, &f->scores, mlirBlockGetArgument(body_of(op), i).ptr, f);
    Ops body = ops_in(b, body_of(op));
    for (int i = 0; i < body.count; i++)
      if (!follow_scalar(b, f, body.at[i]))
        return false;
  }
  for (int i = 0; i < result_count(op); i++)
    map_put(b, &f->scores, result(op, i).ptr, f);
  return true;
}

bool has_monotonic_mask(Builder *b, Ops ops, MlirValue logits) {
  Flow f = {0};
  map_put(b, &f.scores, result(contractions_in(b, ops).at[0], 0).ptr, &f);
  for (int i = 0; i < ops.count && !is_score(&f, logits); i++)
    if (!follow_tensor(b, &f, ops.at[i]))
      return false;
  return f.masks && !(f.has_unknown_factor && f.saturates);
}
