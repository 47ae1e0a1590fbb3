// Erases unused ops from the last to the first, so that one pass takes whole chains of them.
#include "Support/DeadCode.h"
#include "Support/Inspect.h"

static bool is_dead(Builder *b, MlirOperation op, EffectTest is_effect) {
  if (result_count(op) == 0 || any_value(results_of(b, op), is_used) || is_effect(op, op))
    return false;
  Ops nested = ops_under(b, op);
  for (int i = 0; i < nested.count; i++)
    if (is_effect(op, nested.at[i]))
      return false;
  return true;
}

void eliminate_dead_code(Builder *b, MlirOperation root, EffectTest is_effect) {
  Ops ops = ops_under(b, root);
  for (int i = ops.count - 1; i >= 0; i--)
    if (is_dead(b, ops.at[i], is_effect))
      mlirOperationDestroy(ops.at[i]);
}

static bool is_assertion_in_control_flow(MlirOperation op, MlirOperation part) {
  return op_in_dialect(op, "scf") && op_is(part, "cf.assert");
}

void erase_unused_ops(Builder *b, MlirOperation root) {
  eliminate_dead_code(b, root, is_assertion_in_control_flow);
}
