// Goes back through insertions and through what control flow carries.
#include "Target/GPU/InPlace.h"

bool is_inside(MlirOperation op, MlirOperation root) {
  while (op.ptr && op.ptr != root.ptr)
    op = mlirOperationGetParentOperation(op);
  return op.ptr != NULL;
}

// Carried values are the last operands of whatever passes them on, so they are counted from there.
static MlirValue passed_by(MlirOperation op, int from_end) {
  return operand(op, operand_count(op) - from_end);
}

static MlirOperation end_of(MlirOperation op, int region) {
  return mlirBlockGetTerminator(region_block(op, region));
}

static MlirValue source_of(MlirValue tensor) {
  MlirOperation op = definer(tensor);
  if (op_is(op, "tensor.insert"))
    return operand(op, 1);
  if (op.ptr)
    return passed_by(op_is(op, "scf.for") ? op : end_of(op, 0),
                     result_count(op) - (int)mlirOpResultGetResultNumber(tensor));
  MlirBlock block = block_of(tensor);
  op = mlirBlockGetParentOperation(block);
  return passed_by(block.ptr == body_of(op).ptr ? op : end_of(op, 0),
                   (int)(mlirBlockGetNumArguments(block) - mlirBlockArgumentGetArgNumber(tensor)));
}

MlirValue memory_of(MlirOperation root, MlirValue tensor) {
  while (definer(tensor).ptr == root.ptr ||
         is_inside(mlirBlockGetParentOperation(block_of(tensor)), root))
    tensor = source_of(tensor);
  return tensor;
}

static bool is_control_flow(MlirOperation op) {
  return op_is(op, "scf.for") || op_is(op, "scf.while") || op_is(op, "scf.if");
}

static bool needs_no_memory(MlirOperation op) {
  if (op_is(op, "func.call") || op_in_dialect(op, "bufferization"))
    return false;
  return !result_count(op) || !is_tensor(result(op, 0)) || op_is(op, "tensor.insert") ||
         is_control_flow(op);
}

// What the last region yields has to be what the loop was given, or what the first branch yields.
static bool paths_agree(MlirOperation root, MlirOperation op) {
  if (!is_control_flow(op) || (op_is(op, "scf.if") && !result_count(op)))
    return true;
  MlirOperation last = end_of(op, (int)mlirOperationGetNumRegions(op) - 1);
  MlirOperation first = op_is(op, "scf.if") ? end_of(op, 0) : op;
  for (int i = 1; i <= operand_count(last); i++)
    if (is_tensor(passed_by(last, i)) &&
        !same_value(memory_of(root, passed_by(last, i)), memory_of(root, passed_by(first, i))))
      return false;
  return true;
}

bool stays_in_place(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  PUSH(b, ops, root);
  for (int i = 0; i < ops.count; i++)
    if (!needs_no_memory(ops.at[i]))
      return false;
  for (int i = 0; i < ops.count; i++)
    if (!paths_agree(root, ops.at[i]))
      return false;
  return true;
}
