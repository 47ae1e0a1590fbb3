// Shows a contraction in a kernel as a batched matmul, whatever its loops are, whatever views lie
// ahead of it and whatever epilogue is fused behind it. CPU and GPU emitters both work on this.
#ifndef TALLOW_TARGET_CODEGEN_MATMULVIEW_H
#define TALLOW_TARGET_CODEGEN_MATMULVIEW_H

#include "Analysis/Contraction.h"
#include "Target/Codegen/Emitter.h"

typedef struct {
  Emitter *e;
  Generic g;
  Contraction c;
  Generic sum; // the block sum that follows it, or else `g` again
  MlirType acc_type;
  Indices extents;                // of the generic's loops
  const Index *batch, *m, *n, *k; // the products of those extents
  Indices loops;                  // the iteration that the functions below are about
} MatmulView;

MatmulView view_as_matmul(Emitter *e, MlirOperation contraction);

// Moves to one position of the merged `loops`, such as `c.m`.
void set_loops(MatmulView *v, Ints loops, const Index *position);
Val matmul_operand(MatmulView *v, int position);       // 0 for the lhs, and 1 for the rhs
MlirValue widened_operand(MatmulView *v, Val element); // in the accumulator's type
Indices matmul_result_index(MatmulView *v);            // in the result of `sum`
// Scales the integer sum of one block of K, and adds it to `total`.
MlirValue add_block_sum(MatmulView *v, MlirValue block, MlirValue total);
// Adds the contraction's initial value to an accumulator, and takes that through the epilogue.
Placed matmul_epilogue(MatmulView *v, MlirValue acc, MlirValue end);

#endif
