// Multiplies a few rows by a block of columns. Each element of the rhs is used too seldom to be
// worth a place in shared memory, so it goes from device memory straight to one thread's registers.
#ifndef TALLOW_TARGET_GPU_BLOCKPRODUCT_H
#define TALLOW_TARGET_GPU_BLOCKPRODUCT_H

#include "Target/Codegen/MatmulView.h"
#include "Target/GPU/Kernel.h"

// A thread takes `kr` neighbouring steps along K at a time, for `mr` rows and `nr` neighbouring
// columns. A reduction group shares K, and the workgroup's groups lie side by side along N.
typedef struct {
  int mr, nr, kr, group_size;
  bool is_interleaved; // neighbouring threads have neighbouring columns, rather than steps
} BlockShape;

static inline int block_columns(BlockShape shape) {
  return GEMV_THREADS / shape.group_size * shape.nr;
}

typedef struct {
  MatmulView *v;
  BlockShape shape;
  const Index *batch, *first_row;
  const Index *column_block; // counts blocks of `block_columns`
  // If this is given, it is the lhs, as [mr, steps] in shared memory, for just the steps from
  // `first_step` on. It must be zero for those beyond K.
  const Buffer *lhs;
  const Index *first_step;
} BlockProduct;

// Gets each sum of the block, with its row and column there. These may lie beyond M and N.
typedef void TakeSum(GpuKernel *k, const Index *row, const Index *column, MlirValue sum,
                     void *data);

// The whole workgroup, of GEMV_THREADS, takes part. It ends without a barrier.
void multiply_few_rows(GpuKernel *k, const BlockProduct *p, TakeSum *take, void *data);

// Shares `count` positions among the workgroup's threads. The body runs only for those that exist.
typedef struct {
  Loop loop;
  Guard guard;
  const Index *position;
} SharedLoop;

SharedLoop open_shared_loop(GpuKernel *k, int64_t count);
void close_shared_loop(GpuKernel *k, SharedLoop *loop);

#endif
