// Carries the place of an element forward, from one tensor of a kernel to another.
#include "Target/Codegen/Emitter.h"

// Any path will do.
Indices forward_index(Emitter *e, MlirValue tensor, Indices at, MlirValue end) {
  if (same_value(tensor, end))
    return at;
  MlirOpOperand use = mlirValueGetFirstUse(tensor);
  MlirOperation user = mlirOpOperandGetOwner(use);
  if (op_is(user, "linalg.generic")) {
    Generic g = read_generic(e->b, user);
    Indices loops = loops_touching(e, &g, (int)mlirOpOperandGetOperandNumber(use), at);
    at = operand_index(e, &g, g.inputs, loops);
  } else if (!op_is(user, "tensor.cast")) {
    at = reshape_index(e, user, at, true);
  }
  return forward_index(e, result(user, 0), at, end);
}

Indices index_of_sibling(Emitter *e, MlirValue first, Indices at, MlirValue sibling) {
  if (same_value(first, sibling))
    return at;
  Generic g = read_generic(e->b, definer(first));
  Indices loops = loops_touching(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(first), at);
  return operand_index(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(sibling), loops);
}
