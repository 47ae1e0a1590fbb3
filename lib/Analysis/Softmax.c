// Walks back from the op with ATTR_SOFTMAX to the scores.
#include "Analysis/Softmax.h"
#include "Analysis/Structured.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Half.h"

MlirOperation only_step(Builder *b, MlirOperation op) {
  if (!op_is(op, "linalg.generic"))
    return (MlirOperation){0};
  Generic g = read_generic(b, op);
  if (g.reductions || !g.inputs || result_count(op) != 1 ||
      !mlirAffineMapEqual(g.maps[0], g.maps[g.inputs]))
    return (MlirOperation){0};
  MlirOperation step = definer(operand(mlirBlockGetTerminator(g.body), 0));
  bool takes_element = step.ptr && operand_count(step) &&
                       same_value(operand(step, 0), mlirBlockGetArgument(g.body, 0));
  return takes_element ? step : (MlirOperation){0};
}

SoftmaxMatch match_softmax(Builder *b, MlirValue probabilities) {
  static const char *const steps[] = {"arith.mulf", "math.exp", "arith.subf"};
  MlirOperation op = definer(probabilities);
  while (is_reshape(op) || is_optional_cast(b, only_step(b, op)))
    op = definer(operand(op, 0));
  MlirAttribute hint = op.ptr ? get_attr(op, ATTR_SOFTMAX) : (MlirAttribute){0};
  if (!hint.ptr)
    return (SoftmaxMatch){0};
  SoftmaxMatch match = {{0}, attr_int(hint) != 0, get_attr(op, ATTR_CAUSAL).ptr != NULL};
  for (int i = 0; i < COUNT(steps); i++, op = definer(match.input)) {
    if (!op_is(only_step(b, op), steps[i]))
      return (SoftmaxMatch){0};
    match.input = operand(op, 0);
  }
  return bit_width(type_of(match.input)) == 32 ? match : (SoftmaxMatch){0};
}
