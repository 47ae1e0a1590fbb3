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

bool may_have_effect(MlirOperation op, MlirOperation part) {
  (void)op;
  static const char pure[] = "arith. math. complex. tensor. linalg. scf. sparse_tensor. torch_c.";
  return op_is(part, "torch_c.get_next_seed") || (!is_listed(part, pure) && !is_transparent(part));
}

void erase_torch_attrs(MlirOperation op) {
  static const char prefix[] = "torch.";
  for (intptr_t i = mlirOperationGetNumDiscardableAttributes(op) - 1; i >= 0; i--) {
    MlirStringRef name = mlirIdentifierStr(mlirOperationGetDiscardableAttribute(op, i).name);
    if (strncmp(name.data, prefix, sizeof prefix - 1) == 0)
      mlirOperationRemoveDiscardableAttributeByName(op, name);
  }
}
