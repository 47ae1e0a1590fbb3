// Classifies a kernel by the attributes that data tiling and fusion have left on its ops.
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"

static KernelKind kind_for(Strategy strategy) {
  static const KernelKind kinds[] = {
      [PACKED_MATMUL] = CONTRACTION_KERNEL, [WINOGRAD] = WINOGRAD_KERNEL,
      [DEPTHWISE] = DEPTHWISE_KERNEL,       [PACKED_SPMM] = SPARSE_KERNEL,
      [TILED_MATMUL] = CONTRACTION_KERNEL,  [UNTILED_MATMUL] = CONTRACTION_KERNEL};
  return (int)strategy < COUNT(kinds) ? kinds[strategy] : NO_KERNEL;
}

KernelKind kind_for_few_rows(KernelKind kind) {
  return kind == CONTRACTION_KERNEL ? GEMV_KERNEL
         : kind == ATTENTION_KERNEL ? DECODE_ATTENTION_KERNEL
                                    : NO_KERNEL;
}

Ops contractions_in(Builder *b, Ops ops) {
  Ops tiled = {0};
  for (int i = 0; i < ops.count; i++)
    if (kind_for(strategy_of(ops.at[i])))
      PUSH(b, tiled, ops.at[i]);
  return tiled;
}

MlirOperation loop_region(Builder *b, MlirOperation kernel) {
  Ops ops = ops_in(b, body_of(kernel));
  if (ops.count < 2 || !op_is(ops.at[ops.count - 2], "scf.execute_region"))
    fail(b, "a kernel without results must end with an scf.execute_region");
  return ops.at[ops.count - 2];
}

bool is_reduction(Builder *b, MlirOperation op) {
  return op_is(op, "linalg.generic") && read_generic(b, op).reductions;
}

int row_rank_of(MlirOperation op) {
  return op.ptr && get_attr(op, ATTR_ROW_RANK).ptr ? (int)attr_int(get_attr(op, ATTR_ROW_RANK))
                                                   : -1;
}

Ops kernels_in(Builder *b, MlirOperation module) {
  Ops functions = functions_in(b, module);
  Ops kernels = {0};
  for (int i = 0; i < functions.count; i++)
    if (get_attr(functions.at[i], ATTR_KERNEL).ptr)
      PUSH(b, kernels, functions.at[i]);
  return kernels;
}

MlirOperation kernel_update(MlirOperation kernel) {
  MlirOperation end = mlirBlockGetTerminator(body_of(kernel));
  MlirOperation op = operand_count(end) ? definer(operand(end, 0)) : (MlirOperation){0};
  bool updates = op_is(op, "tensor.insert_slice") && get_attr(op, ATTR_IN_PLACE).ptr;
  return updates ? op : (MlirOperation){0};
}

Values kernel_results(Builder *b, MlirOperation kernel) {
  Values results = operands_of(b, mlirBlockGetTerminator(body_of(kernel)));
  if (kernel_update(kernel).ptr)
    results.at[0] = operand(kernel_update(kernel), 0);
  return results;
}

int stored_stage_count(Builder *b, MlirOperation kernel) {
  Values results = kernel_results(b, kernel);
  int count = 0;
  for (int i = results.count - 1;
       i > 0 && definer(results.at[i]).ptr && get_attr(definer(results.at[i]), ATTR_STAGE).ptr; i--)
    count++;
  return count;
}

KernelKind classify_kernel(Builder *b, MlirOperation kernel) {
  Ops ops = ops_in(b, body_of(kernel));
  Values results = kernel_results(b, kernel);
  if (!results.count)
    return LOOPS_KERNEL;
  Ops tiled = contractions_in(b, ops);
  if (tiled.count)
    return tiled.count > 1 ? ATTENTION_KERNEL : kind_for(strategy_of(tiled.at[0]));
  MlirOperation root = definer(results.at[0]);
  if (op_is(root, "linalg.pack"))
    return PACK_KERNEL;
  if (row_rank_of(root) >= 0 && strategy_of(root) != SPLIT_K)
    return ROWS_KERNEL;
  for (int i = 0; i < ops.count; i++)
    if (is_reduction(b, ops.at[i]))
      return REDUCTION_KERNEL;
  return ELEMENTWISE_KERNEL;
}
