// A contraction whose rhs data tiling has packed, and the epilogue that is fused behind it.
#ifndef TALLOW_TARGET_CPU_MATMUL_H
#define TALLOW_TARGET_CPU_MATMUL_H

#include "Target/CPU/Kernel.h"
#include "Target/CPU/Microkernel.h"
#include "Target/Codegen/MatmulView.h"

typedef struct {
  Microkernel u; // first, so that its callbacks can find the rest
  MatmulView v;
  KernelCode *kernel;
  MlirOperation unpack;           // through which it reads its rhs
  const Index *first_row;         // of the rows that `u` shares out
  const Buffer *predecoded_block; // the number of the block of columns that `u.predecoded` holds
  const Index *tile_columns;      // NR, unless a GEMV leaves some of its panels to other threads
  const Index *task_tiles;        // along N
} PackedMatmul;

PackedMatmul read_packed_matmul(KernelCode *k, RegisterTile tile);

// How many columns of a tile go through the epilogue at once.
int epilogue_lanes(const PackedMatmul *p);
// Takes the accumulator for the view's current iteration through the epilogue, and stores that.
void store_epilogue(PackedMatmul *p, MlirValue acc);

// Some rows of one matrix of the batch, for fused attention.
typedef struct {
  const Index *batch, *first_row, *rows;
  Span n, k; // if an `end` is set, what lies outside does not matter
  Part part; // of the tiles along N
} RowBlock;

void emit_matmul_rows(KernelCode *k, RegisterTile tile, RowBlock block);

// WinogradCheck.c
typedef struct {
  MlirValue sum;
  MlirValue size;            // the magnitudes of its partial sums, added up
  MlirValue largest_product; // the greatest magnitude among the products of its patch
} WinogradResult;

MlirValue is_plainly_sound(Builder *b, WinogradResult result); // in each lane
// The result for the view's current iteration. That is its `sum`, unless Winograd's method has lost
// more than a plain sum would.
MlirValue checked_winograd_result(MatmulView *v, WinogradResult result);

#endif
