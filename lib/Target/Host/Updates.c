// Finds the results of a planned function that are a copy of some tensor with elements replaced,
// as a scatter's is. Such a copy is made straight in the result, and state needs no copy at all.
// tallow-plan-memory has left a copy wherever an update could not be made in place.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Inspect.h"
#include "Target/Host/Host.h"

enum { LOOP_BOUNDS = 3 }; // the operands of an scf.for ahead of those that it carries

// Goes back through insertions, and through loops that give back the memory that they were given.
static MlirValue origin_of(MlirValue tensor) {
  for (;;) {
    MlirOperation op = definer(tensor);
    if (op_is(op, "tensor.insert")) {
      tensor = operand(op, 1);
      continue;
    }
    if (op_is(op, "func.call") && get_attr(op, ATTR_IN_PLACE).ptr &&
        same_value(tensor, result(op, 0))) {
      tensor = operand(op, 0);
      continue;
    }
    if (!op_is(op, "scf.for"))
      return tensor;
    int carried = (int)mlirOpResultGetResultNumber(tensor);
    MlirValue yielded = operand(mlirBlockGetTerminator(body_of(op)), carried);
    if (!same_value(origin_of(yielded), mlirBlockGetArgument(body_of(op), 1 + carried)))
      return tensor;
    tensor = operand(op, LOOP_BOUNDS + carried);
  }
}

static bool is_returned_earlier(MlirOperation end, int position) {
  for (int i = 0; i < position; i++)
    if (same_value(operand(end, i), operand(end, position)))
      return true;
  return false;
}

int unchanged_input(MlirOperation function, int position) {
  MlirOperation end = mlirBlockGetTerminator(body_of(function));
  if (definer(operand(end, position)).ptr || is_returned_earlier(end, position))
    return -1;
  return (int)mlirBlockArgumentGetArgNumber(operand(end, position));
}

MlirOperation copy_returned_at(MlirOperation function, int position) {
  MlirOperation end = mlirBlockGetTerminator(body_of(function));
  MlirOperation copy = definer(origin_of(operand(end, position)));
  if (is_returned_earlier(end, position))
    return (MlirOperation){0};
  bool is_copy = op_is(copy, "bufferization.alloc_tensor") && operand_count(copy) == 1 &&
                 is_tensor(operand(copy, 0));
  return is_copy || op_is(copy, "tensor.empty") ? copy : (MlirOperation){0};
}

int overwritable_input(Builder *b, MlirOperation function, int position) {
  MlirOperation copy = copy_returned_at(function, position);
  if (!op_is(copy, "bufferization.alloc_tensor") || definer(operand(copy, 0)).ptr)
    return -1;
  Ops users = users_of(b, operand(copy, 0));
  for (int i = 0; i < users.count; i++) {
    MlirOperation user = users.at[i];
    while (mlirOperationGetParentOperation(user).ptr != function.ptr)
      user = mlirOperationGetParentOperation(user);
    if (mlirOperationIsBeforeInBlock(copy, user))
      return -1;
  }
  return (int)mlirBlockArgumentGetArgNumber(operand(copy, 0));
}
