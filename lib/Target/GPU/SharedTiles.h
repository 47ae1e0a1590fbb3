// A block of a matmul that a workgroup computes: its operands pass through shared memory, KC
// steps along K at a time, and each thread keeps a small tile of accumulators in registers.
#ifndef TALLOW_TARGET_GPU_SHAREDTILES_H
#define TALLOW_TARGET_GPU_SHAREDTILES_H

#include "Target/GPU/Matmul.h"

// All by Side. Accumulators are listed row by row.
typedef struct {
  int threads[2]; // those of one row are neighbours
  int lines[2];   // of each thread
} ThreadTiling;

static inline int block_lines(ThreadTiling tiling, Side side) {
  return tiling.threads[side] * tiling.lines[side];
}

// The line of the block that is this thread's with that number.
const Index *own_line(GpuKernel *k, ThreadTiling tiling, Side side, const Index *number);
// Shared memory for `steps` by the block's lines.
Buffer *tile_buffer(GpuKernel *k, ThreadTiling tiling, Side side, int steps, MlirType element);
Values zero_accs(GpuKernel *k, ThreadTiling tiling, MlirType type);

// Fills a tile_buffer, from the block at `corner`. Steps beyond K are zeros.
void copy_tile(GpuMatmul *p, Side side, const Buffer *tile, MatmulIndex corner,
               const Index *first_step);
// Adds the products of all steps of `rhs`, and of as many of `lhs` from `first_step` on.
Values multiply_tiles(GpuKernel *k, ThreadTiling tiling, const Buffer *lhs, const Index *first_step,
                      const Buffer *rhs, Values accs);
// The accumulators of the block at `corner`, over all of K. `tiles` are by Side.
Values multiply_block(GpuMatmul *p, ThreadTiling tiling, Buffer *const *tiles, MatmulIndex corner);
// Calls `store_epilogue_at` for those that lie inside the matmul.
void store_accs(GpuMatmul *p, ThreadTiling tiling, MatmulIndex corner, Values accs);

#endif
