// A register tile: a few rows of a product's lhs, taken over the whole depth of one panel
// of its packed rhs.
#ifndef TALLOW_TARGET_CPU_MICROKERNEL_H
#define TALLOW_TARGET_CPU_MICROKERNEL_H

#include "Target/Codegen/Loops.h"

enum {
  // Steps along the depth in one round of the innermost loop. A panel that is cut into streams has
  // one for each of them.
  TILE_STEPS = 4,
};

// The shape of the tiles, and how they find their operands.
typedef struct Tiling {
  Emitter *e;
  int height, width, lanes;
  MlirType acc_type;
  const Index *rows;      // that the tiles share out
  Indices depth;          // the extents of the loops that are summed over, outermost first
  const Index *depth_end; // if set, the innermost of them stops here: see `row_span`
  int run_terms;          // that are summed in registers at once: a multiple of TILE_STEPS
  bool has_streams;       // the steps of a round lie in equal parts of the depth, not side by side
  const Buffer *packed;
  // An element of the lhs, and a place in `packed`, for these positions along `depth`.
  Val (*left)(struct Tiling *t, const Index *row, Indices step);
  Indices (*right)(struct Tiling *t, const Index *column, Indices step);
  // A tile leaves its accumulators in rows of `width`, from `first_acc` on.
  const Buffer *accs;
  const Index *first_acc;
  // How far each round moves the pointer that prefetches later panels. If it is null, a tile
  // prefetches its own panel.
  MlirValue prefetch_step;
  int64_t prefetch_lines; // in each round
} Tiling;

typedef struct {
  const Index *first, *count;
} TileRows;

const Index *tile_count(const Tiling *t);
TileRows rows_of_tile(const Tiling *t, const Index *tile);

// Fetches the lines that lie `distance` bytes behind these elements into the first-level cache.
void prefetch_elements(Emitter *e, const Buffer *buffer, const Index *offset, int count,
                       int distance);
// Has `tiles` tiles, between them, prefetch as much as each of them reads. Returns the bytes of one
// round's step.
const Index *share_prefetching(Tiling *t, const Index *tiles);
// The address of the current panel's first element, or of a later panel's, by its first column.
MlirValue panel_address(Tiling *t, const Index *column);

// Leaves the accumulators of these rows in `t->accs`. It prefetches from `ahead` on, and returns
// how far it got.
MlirValue multiply_tile(Tiling *t, TileRows rows, MlirValue ahead);

#endif
