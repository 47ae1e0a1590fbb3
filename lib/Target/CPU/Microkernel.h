// The matmul microkernel: MR rows of the lhs times NR columns of the packed rhs, summed over all of
// K in vector registers.
#ifndef TALLOW_TARGET_CPU_MICROKERNEL_H
#define TALLOW_TARGET_CPU_MICROKERNEL_H

#include "Dialect/Tallow/Config.h"
#include "Target/CPU/DotProduct.h"
#include "Target/Codegen/Loops.h"

enum { CACHE_LINE = 64 };

typedef struct Microkernel {
  Emitter *e;
  RegisterTile tile;
  int lanes;
  MlirType acc_type;
  const Index *m, *n;
  Indices k;          // the extents of the loops that are summed over, outermost first
  Span terms;         // if its `end` is set, the part of the innermost of them that matters
  int prefetch_bytes; // ahead in the tile's own panels; or 0
  // The rhs is stored in panels, each of `panel_width` columns by all of K.
  const Buffer *packed;
  int panel_width;
  // An element of the lhs, and a position in `packed`, at these positions along `k`.
  Val (*lhs)(struct Microkernel *u, const Index *row, Indices k);
  Indices (*rhs)(struct Microkernel *u, const Index *column, Indices k);
  // Unless it is null, a vector of the rhs is not a plain load, and `rhs` gives only its panel.
  MlirValue (*decode_rhs)(struct Microkernel *u, const Index *column, Indices k);
  // Unless it is null, the rhs of the current tile is read from here: see `predecode_tile`. Its
  // dimensions are the tiles of a block, those of `k`, and NR.
  const Buffer *predecoded;
  const Index *tile_in_block;
  int step_bits;    // of `packed`, for each column and each step along K
  int unroll;       // of the innermost loop
  DotProduct quads; // its `dot` is null for floats
  // If the outermost of `k` counts blocks that have scales of their own: what a block's sums start
  // from, and what the stored accumulators become with them.
  MlirValue (*begin_block)(struct Microkernel *u, const Index *row, const Index *column, Indices k);
  MlirValue (*end_block)(struct Microkernel *u, const Index *row, const Index *column, Indices k,
                         MlirValue sums, MlirValue stored);
  const Index *first_column; // of the current tile
  // A tile leaves its accumulators here, in rows of NR, from `first_acc_row` on.
  const Buffer *accs;
  const Index *first_acc_row;
  // How far each unrolled iteration moves the pointer that prefetches later panels. If it is null,
  // there is only one tile along M, as in a GEMV.
  MlirValue prefetch_step;
  int64_t prefetch_lines; // in each such iteration
} Microkernel;

typedef struct {
  const Index *first, *count;
} TileRows;

const Index *m_tile_count(const Microkernel *u);
TileRows rows_of_tile(const Microkernel *u, const Index *tile);

// Fetches the lines that lie `distance` bytes behind these elements into the first-level cache.
void prefetch_elements(Emitter *e, const Buffer *buffer, const Index *offset, int count,
                       int distance);
// Has `tiles` tiles, between them, prefetch as much as each of them reads. Returns the bytes of one
// `prefetch_step`.
const Index *share_prefetching(Microkernel *u, const Index *tiles);
// The address of a column's first element.
MlirValue panel_address(Microkernel *u, const Index *column);

void predecode_tile(Microkernel *u);

// Leaves the accumulators of these rows in `u->accs`. It prefetches from `ahead` on, and returns
// how far it got.
MlirValue emit_microkernel(Microkernel *u, TileRows rows, MlirValue ahead);

#endif
