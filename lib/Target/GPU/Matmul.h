// Shows a kernel with a matmul or a convolution as a batch of plain matrix matmuls,
//
//   accumulator[matrix, row, column] += left[matrix, row, step] * right[matrix, column, step]
//
// whatever views lie ahead of it and whatever ops are fused behind it. The columns are the side
// that is contiguous in the result. Every index given to these functions must be in range.
#ifndef TALLOW_TARGET_GPU_MATMUL_H
#define TALLOW_TARGET_GPU_MATMUL_H

#include "Target/GPU/Kernel.h"

typedef enum { LHS, RHS } Side;

typedef struct {
  const Index *lines;   // the rows of the lhs, or the columns of the right one
  MlirType type;        // f16 and bf16 are given as such, although their values are held as f32
  bool is_k_contiguous; // neighbouring steps, rather than lines, are neighbours in memory
  // Every `TALLOW_GPU_ALIGNMENT` bytes along that minor direction, from a multiple of as many, are
  // contiguous and aligned in memory, and lie wholly inside or outside the operand.
  bool has_aligned_runs;
  int position; // among the generic's operands
  Ints loops;   // of the generic, which the lines run through
} MatmulOperand;

struct GpuMatmul {
  GpuKernel *k;
  const Index *matrices, *depth;
  MatmulOperand operands[2]; // by Side
  MlirType acc_type;
  Generic g;
  Ints batch_loops, depth_loops;
  Indices extents; // of the generic's loops
};

typedef struct {
  const Index *batch, *row, *column;
} MatmulIndex;

GpuMatmul read_product(GpuKernel *k, MlirOperation contraction);

// One element of an operand. If it is loaded as it is, the Val's `buffer` and `offset` say from
// where. They always do with `has_aligned_runs`, and the unused load is dropped later.
Val operand_at(GpuMatmul *p, Side side, const Index *batch, const Index *line, const Index *step);
// The element of `tensor` that is computed from this accumulator, and in `at`, unless null, its
// place.
Val epilogue_at(GpuMatmul *p, MatmulIndex cell, MlirValue acc, MlirValue tensor, Indices *at);
// Takes an accumulator through the ops behind the matmul, and stores the kernel's result.
void store_epilogue(GpuMatmul *p, MatmulIndex cell, MlirValue acc);

#endif
