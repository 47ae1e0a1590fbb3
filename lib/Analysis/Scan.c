// Finds the term and the accumulator of a scan.
#include "Analysis/Scan.h"
#include "Dialect/Tallow/Attributes.h"

static bool depends_on(MlirValue value, MlirValue acc) {
  MlirOperation op = definer(value);
  for (int i = 0; op.ptr && block_of(value).ptr == block_of(acc).ptr && i < operand_count(op); i++)
    if (depends_on(operand(op, i), acc))
      return true;
  return same_value(value, acc);
}

static MlirValue find_term(MlirValue value, MlirValue acc) {
  if (!depends_on(value, acc))
    return block_of(value).ptr == block_of(acc).ptr && same_type(type_of(value), type_of(acc)) &&
                   !op_is(definer(value), "arith.constant")
               ? value
               : (MlirValue){0};
  MlirOperation op = definer(value);
  MlirValue term = {0};
  for (int i = op.ptr ? operand_count(op) - 1 : -1; i >= 0 && !term.ptr; i--)
    term = find_term(operand(op, i), acc);
  return term;
}

MlirValue next_acc(MlirOperation loop) {
  return operand(mlirBlockGetTerminator(body_of(loop)), ACC);
}

MlirValue term_of(MlirOperation loop) {
  return find_term(next_acc(loop), mlirBlockGetArgument(body_of(loop), ACC_ARGUMENT));
}

bool is_scan(MlirOperation loop) {
  return get_attr(loop, ATTR_SCAN).ptr && result_count(loop) == 2 && is_tensor(result(loop, 0)) &&
         !is_tensor(result(loop, ACC)) && !is_used(result(loop, ACC)) && term_of(loop).ptr;
}
