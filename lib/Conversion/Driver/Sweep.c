// Erases what a conversion leaves behind.
#include "Conversion/Driver/Driver.h"

#include <string.h>

void erase_replaced(Ops replaced) {
  // They use each other's values in every order, so the uses go first.
  for (int i = 0; i < replaced.count; i++)
    mlirOperationSetOperands(replaced.at[i], 0, NULL);
  for (int i = 0; i < replaced.count; i++)
    mlirOperationDestroy(replaced.at[i]);
}

static bool is_pure(MlirOperation op) {
  static const char *const dialects[] = {"arith",  "math", "complex", "tensor",
                                         "linalg", "scf",  "torch_c"};
  for (int i = 0; i < COUNT(dialects); i++)
    if (op_in_dialect(op, dialects[i]))
      return true;
  return is_transparent(op);
}

static bool is_dead(Builder *b, MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (is_used(result(op, i)))
      return false;
  if (result_count(op) == 0 || !is_pure(op))
    return false;
  Ops nested = ops_under(b, op);
  for (int i = 0; i < nested.count; i++)
    if (!is_pure(nested.at[i]))
      return false;
  return true;
}

void erase_dead_ops(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  for (int i = ops.count - 1; i >= 0; i--)
    if (is_dead(b, ops.at[i]))
      mlirOperationDestroy(ops.at[i]);
}

void erase_torch_attrs(MlirOperation op) {
  static const char prefix[] = "torch.";
  for (intptr_t i = mlirOperationGetNumDiscardableAttributes(op) - 1; i >= 0; i--) {
    MlirStringRef name = mlirIdentifierStr(mlirOperationGetDiscardableAttribute(op, i).name);
    if (strncmp(name.data, prefix, sizeof prefix - 1) == 0)
      mlirOperationRemoveDiscardableAttributeByName(op, name);
  }
}
