// Products of f16 or bf16 tiles in shared memory, by cooperative matrices with f32 accumulators.
// A fragment is one such matrix, which a subgroup holds.
#ifndef TALLOW_TARGET_SPIRV_FRAGMENTS_H
#define TALLOW_TARGET_SPIRV_FRAGMENTS_H

#include "Target/Description/Matrices.h"
#include "Target/GPU/Matmul.h"

// Lines by K, packed in pairs. It lies in memory as its operand does, so runs are copied whole.
typedef struct {
  MlirType type;
  int lines, depth;
  bool is_k_contiguous;
  MlirValue data;
} HalfTile;

HalfTile operand_tile(GpuMatmul *p, Side side, int lines, int depth); // with no memory yet
int64_t tile_words(HalfTile tile);
MlirValue shared_words(GpuKernel *k, int64_t count);
// Stores HALF_RUN values, each an f32 that the type can hold, in the run with that number.
void store_run(GpuKernel *k, HalfTile tile, const Index *outer, const Index *run, Values values);
// Fills a tile from the block at `corner`. Steps beyond K are zeros.
void copy_halves(GpuMatmul *p, Side side, HalfTile tile, MatmulIndex corner,
                 const Index *first_step);

// A workgroup's block of accumulators. A subgroup's fragments of it are listed row by row.
typedef struct {
  GpuKernel *k;
  const Index *sides[2], *depth; // of a fragment: M and N, by Side, and K
  int counts[2];                 // of a subgroup's fragments
  int rows, columns;
  const Index *subgroup;
} FragmentBlock;

FragmentBlock fragment_block(GpuKernel *k, int rows, int columns); // in an open grid
Values zero_accumulators(const FragmentBlock *block);
Values add_tile_product(const FragmentBlock *block, HalfTile lhs, HalfTile rhs, Values accs);
// `factors` is shared f32, with each row's factor FRAGMENT times.
Values scale_rows(const FragmentBlock *block, const Buffer *factors, Values accs);
// Into shared f32 that holds the whole block.
void store_fragments(const FragmentBlock *block, const Buffer *to, Values accs);

// Takes an accumulator, and its place in the block.
typedef void AccumulatorSink(void *data, const Index *row, const Index *column, MlirValue acc);
// Which lane holds which element is the driver's secret, so each fragment passes through `stage`:
// shared f32, with TALLOW_MATRIX_LANE_ACCS for each thread. The sink is emitted once.
void drain_fragments(const FragmentBlock *block, MlirValue stage, Values accs,
                     AccumulatorSink *sink, void *data);
// Calls `store_epilogue_at` if that place lies inside the matmul.
void store_if_inside(GpuMatmul *p, MatmulIndex at, MlirValue acc);

void emit_cooperative_matmul(GpuMatmul *p);    // Matmul.c
void emit_cooperative_attention(Attention *a); // Attention.c

#endif
