// Goes back through insertions and through what control flow carries.
#include "Analysis/InPlace.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Map.h"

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

bool is_loop(MlirOperation op) { return op_is(op, "scf.for") || op_is(op, "scf.while"); }

static bool is_control_flow(MlirOperation op) { return is_loop(op) || op_is(op, "scf.if"); }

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

//===- Independent iterations -----------------------------------------------------------------===//

bool counts_from_zero(MlirOperation op) {
  int64_t first = 0;
  int64_t step = 0;
  return op_is(op, "scf.for") && constant_int(operand(op, 0), &first) && first == 0 &&
         constant_int(operand(op, 2), &step) && step == 1 &&
         bit_width(type_of(operand(op, 1))) == 64;
}

bool carries_only_tensors(MlirOperation loop) {
  for (int i = 0; i < result_count(loop); i++)
    if (!is_tensor(result(loop, i)))
      return false;
  return true;
}

static int tensor_position(MlirOperation access) { return op_is(access, "tensor.insert"); }

static MlirValue accessed_memory(MlirOperation root, MlirOperation access) {
  return memory_of(root, operand(access, tensor_position(access)));
}

Ops accesses_to_updated(Builder *b, MlirOperation root) {
  Ops ops = only_listed(b, ops_under(b, root), "tensor.insert tensor.extract");
  Map updated = {0};
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "tensor.insert"))
      map_put(b, &updated, accessed_memory(root, ops.at[i]).ptr, ops.at[i].ptr);
  Ops accesses = {0};
  for (int i = 0; i < ops.count; i++)
    if (map_get(&updated, accessed_memory(root, ops.at[i]).ptr))
      PUSH(b, accesses, ops.at[i]);
  return accesses;
}

// The dimensions, as bits, that an access indexes with the counter.
static unsigned counted_dims(MlirOperation access, MlirValue counter) {
  int first = tensor_position(access) + 1;
  unsigned dims = 0;
  for (int i = first; i < operand_count(access); i++)
    dims |= (unsigned)same_value(operand(access, i), counter) << (i - first);
  return dims;
}

bool keeps_to_own_slices(Builder *b, MlirOperation root, Ops accesses, MlirOperation loop) {
  if (get_attr(loop, ATTR_DISJOINT).ptr)
    return true;
  MlirValue counter = mlirBlockGetArgument(body_of(loop), 0);
  unsigned *dims = NEW(b, unsigned, accesses.count);
  Map latest = {0}; // from each memory to the dimensions that all its accesses so far agree on
  for (int i = 0; i < accesses.count; i++) {
    MlirValue memory = accessed_memory(root, accesses.at[i]);
    const unsigned *earlier = map_get(&latest, memory.ptr);
    dims[i] = counted_dims(accesses.at[i], counter) & (earlier ? *earlier : ~0U);
    if (!dims[i])
      return false;
    map_put(b, &latest, memory.ptr, &dims[i]);
  }
  return true;
}

bool counts_last_dim(Ops accesses, MlirOperation loop) {
  for (int i = 0; i < accesses.count; i++)
    if (!same_value(passed_by(accesses.at[i], 1), mlirBlockGetArgument(body_of(loop), 0)))
      return false;
  return true;
}
