// Plans for the largest shape, FRAGMENT by FRAGMENT in subgroups of WARP, which the others divide.
#include "Target/Description/Matrices.h"
#include "Support/Integers.h"
#include "Target/Description/Chips.h"

#include "tallow/gpu_abi.h"

enum { MAX_FRAGMENTS = 16, F32_BYTES = 4 };

FragmentGrid split_block(int rows, int columns, int threads) {
  FragmentGrid best = {0};
  for (int down = 1, across = threads / WARP; across; down *= 2, across /= 2) {
    FragmentGrid grid = {rows / (down * FRAGMENT), columns / (across * FRAGMENT)};
    bool covers = rows % (down * FRAGMENT) == 0 && columns % (across * FRAGMENT) == 0;
    if (covers && (!best.rows || grid.rows + grid.columns <= best.rows + best.columns))
      best = grid;
  }
  return best;
}

int pad_block(int rows, int columns, int threads) {
  while (!split_block(rows, columns, threads).rows)
    columns++;
  return columns;
}

static bool fits_registers(FragmentGrid grid) {
  return grid.rows && grid.rows * grid.columns <= MAX_FRAGMENTS;
}

// At most, whichever way it lies.
static int64_t tile_bytes(int64_t lines, int64_t depth) {
  return 2 * (lines * depth + HALF_RUN * (lines > depth ? lines : depth));
}

bool matrices_suit_matmul(int mc, int nc, int threads) {
  int64_t bytes = tile_bytes(mc, MATRIX_KC) + tile_bytes(nc, MATRIX_KC) +
                  (int64_t)threads * TALLOW_MATRIX_LANE_ACCS * F32_BYTES;
  return fits_registers(split_block(mc, nc, threads)) && bytes <= TALLOW_MATRIX_SHARED_BYTES;
}

bool matrices_suit_attention(int mc, int nc, int threads, int key_size, int value_size) {
  // The threads that share a query's scores must lie in the narrowest subgroup.
  if (!key_size || !value_size || !is_power_of_two(nc) || nc > 8 * HALF_RUN ||
      !fits_registers(split_block(mc, nc, threads)))
    return false;
  int64_t depth = round_up(key_size, FRAGMENT);
  int width = pad_block(mc, value_size, threads);
  int64_t tiles = tile_bytes(mc, depth) + tile_bytes(nc, depth > width ? depth : width);
  int64_t floats = (int64_t)mc * (nc + 4 + FRAGMENT) + threads;
  return fits_registers(split_block(mc, width, threads)) &&
         tiles + tile_bytes(mc, nc) + floats * F32_BYTES <= TALLOW_MATRIX_SHARED_BYTES;
}
