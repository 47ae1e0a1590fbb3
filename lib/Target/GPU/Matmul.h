// What a GPU adds to MatmulView: N is the side that is contiguous in the result, so for an NCHW
// convolution the operands change places, and K follows the rhs's memory. Every index given to
// these functions must be in range.
#ifndef TALLOW_TARGET_GPU_MATMUL_H
#define TALLOW_TARGET_GPU_MATMUL_H

#include "Target/Codegen/MatmulView.h"
#include "Target/GPU/Kernel.h"

typedef enum { LHS, RHS } Side;

// Both operands are seen alike, as lines by K. A line is a row of the lhs or a column of the rhs.
typedef struct {
  const Index *lines;   // M or N
  MlirType type;        // f16 and bf16 are given as such, although their values are held as f32
  bool is_k_contiguous; // in memory; else its lines are
  // Set by `find_aligned_runs`. Every `TALLOW_GPU_ALIGNMENT` bytes along the contiguous direction,
  // from a multiple of as many, are aligned in memory, and lie wholly inside or outside the
  // operand.
  bool has_aligned_runs;
  int position; // among the generic's operands
  Ints loops;   // of the generic, which the lines run through
} MatmulOperand;

struct GpuMatmul {
  MatmulView v;
  GpuKernel *kernel;
  MatmulOperand operands[2]; // by Side
};

typedef struct {
  const Index *batch, *row, *column;
} MatmulIndex;

GpuMatmul read_matmul(GpuKernel *k, MlirOperation contraction);
void find_aligned_runs(GpuMatmul *p, Side side);
// Opens a grid with a workgroup for each block of MC by NC. Gives the corner of this one's.
MatmulIndex open_matmul_grid(GpuMatmul *p, int threads);

// One element of an operand. If it is loaded as it is, the Val's `buffer` and `offset` say from
// where. They always do with `has_aligned_runs`, and the unused load is dropped later.
Val operand_at(GpuMatmul *p, Side side, const Index *batch, const Index *line, const Index *k);
// Takes an accumulator through the epilogue as far as `end`.
Placed epilogue_at(GpuMatmul *p, MatmulIndex at, MlirValue acc, MlirValue end);
// Takes it through all of the epilogue, and stores the kernel's result.
void store_epilogue_at(GpuMatmul *p, MatmulIndex at, MlirValue acc);

#endif
