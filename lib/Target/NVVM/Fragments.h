// Tiles of a matmul's operands in shared memory, and fragments of its accumulators in registers.
//
// A tile keeps its operand's contiguous direction, cut into panels whose rows are 128 bytes long.
// The 16-byte chunks of row r are permuted by XOR with r % 8, so eight rows never share a bank.
// That is also the layout which warpgroups read as "the 128-byte swizzle".
#ifndef TALLOW_TARGET_NVVM_FRAGMENTS_H
#define TALLOW_TARGET_NVVM_FRAGMENTS_H

#include "Target/GPU/Matmul.h"
#include "Target/NVVM/Instructions.h"

enum { PANEL_BYTES = 128, PANEL = PANEL_BYTES / 2 }; // of a row, and the halves in it
// A fragment has FRAGMENT lines, and of each so many bytes: 16 steps of halves, or 8 of f32.
enum { FRAGMENT_BYTES = 32 };

// Some lines of one operand, by some of its steps. Both counts are multiples of FRAGMENT.
typedef struct {
  GpuMatmul *p;
  Side side;
  int lines, steps;
  MlirValue data; // aligned to SHARED_ALIGNMENT
} SharedTile;

int64_t tile_bytes(const SharedTile *tile);

// `x` as a new variable, which is known to be below `bound`.
const Index *variable_below(GpuKernel *k, const Index *x, const Index *bound);
// (x / divisor) % count, as a new variable.
const Index *digit_of(GpuKernel *k, const Index *x, int64_t divisor, int64_t count);

// The whole workgroup starts to fill the tile, with zeros beyond the operand's K. It is full
// after `commit_copies`, `wait_for_copies` and a barrier.
void fill_tile(const SharedTile *tile, const Index *batch, const Index *first_line,
               const Index *first_step);

// The four registers of a fragment: lines 0-7 and 8-15 at the first half of its steps, then both at
// the second. `line` and `step` count fragments. f32 is rounded to TF32.
Values load_fragment(const SharedTile *tile, const Index *line, int step);
// The same place, for a warpgroup. `line` must be at the start of a panel.
SharedDescriptor describe_fragment(const SharedTile *tile, const Index *line, int step);

// A warp's accumulators, for a block of fragments in row-major order. Each lane has eight of every
// fragment.
typedef struct {
  int rows, columns; // in fragments
  Values accs;
} Fragments;

Fragments zero_fragments(Builder *b, int rows, int columns);
// Adds the product of two fragments to one fragment of accumulators.
void multiply_fragments(Builder *b, MlirType type, Values lhs, Values rhs, Fragments *f, int row,
                        int column);
// Where one of the lane's accumulators lies among the warp's.
void place_acc(GpuKernel *k, const Fragments *f, int position, const Index **row,
               const Index **column);

// A workgroup's block of the result, and a warp's place in it.
typedef struct {
  MatmulIndex first;
  int rows, columns;
  const Index *warp_row, *warp_column; // in fragments
} WorkgroupBlock;

// Takes the first bytes of shared memory: for the tiles, and after them for the block's
// accumulators.
void reserve_shared(GpuKernel *k, const WorkgroupBlock *block, int64_t operand_bytes);
// Stores the kernel's result for the block. The accumulators pass through shared memory, so that
// each thread goes on with neighbouring ones.
void store_block(GpuMatmul *p, const WorkgroupBlock *block, const Fragments *f);

// The kernels that are built from these. Each is a hook of GpuTarget.
void emit_mma_matmul(GpuMatmul *p);      // Matmul.c
void emit_flash_attention(Attention *a); // FlashAttention.c

#endif
