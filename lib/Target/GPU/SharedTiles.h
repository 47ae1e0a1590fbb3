// A block of a product that a workgroup computes: its operands pass through shared memory, a few
// steps of the depth at a time, and each thread keeps a small tile of totals in registers.
#ifndef TALLOW_TARGET_GPU_SHAREDTILES_H
#define TALLOW_TARGET_GPU_SHAREDTILES_H

#include "Target/GPU/Matmul.h"

// All by Side. Totals are listed row by row.
typedef struct {
  int threads[2]; // those of one row are neighbours
  int lines[2];   // of each thread
} Tiling;

static inline int block_lines(Tiling tiling, Side side) {
  return tiling.threads[side] * tiling.lines[side];
}

// The line of the block that is this thread's with that number.
const Index *own_line(GpuKernel *k, Tiling tiling, Side side, const Index *number);
// Shared memory for `steps` by the block's lines.
Buffer *tile_buffer(GpuKernel *k, Tiling tiling, Side side, int steps, MlirType element);
Values zero_totals(GpuKernel *k, Tiling tiling, MlirType type);

// Fills a tile_buffer, from the block at `corner`. Steps beyond the depth are zeros.
void copy_tile(Product *p, Side side, const Buffer *tile, Cell corner, const Index *first_step);
// Adds the products of all steps of `right`, and of as many of `left` from `first_step` on.
Values multiply_tiles(GpuKernel *k, Tiling tiling, const Buffer *left, const Index *first_step,
                      const Buffer *right, Values totals);
// The totals of the block at `corner`, over the whole depth. `tiles` are by Side.
Values multiply_block(Product *p, Tiling tiling, Buffer *const *tiles, Cell corner);
// Calls `store_total` for those that lie inside the product.
void store_totals(Product *p, Tiling tiling, Cell corner, Values totals);

#endif
