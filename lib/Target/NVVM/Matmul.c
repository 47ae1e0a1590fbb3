// Matrix matmuls and convolutions of f16 or bf16 on tensor cores.
//
// A workgroup owns a block of the result, and goes along the depth through a ring of stages in
// shared memory. While it multiplies the tiles of one stage, copies fill those that are ahead.
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"
#include "Target/NVVM/TensorCores.h"

enum {
  STAGE_STEPS = PANEL,
  MIN_LINES = 8,       // with fewer, the matmul is limited by memory and most of a patch is wasted
  ENOUGH_BLOCKS = 96,  // to occupy most multiprocessors of a large GPU
  ASSUMED_SIZE = 1024, // of a dynamic one
  // Workgroups go down this many rows of blocks before they move right, so those that run together
  // share their operands in the second-level cache.
  BAND_BLOCKS = 8,
};

typedef struct {
  int rows, columns;
  int row_warps, column_warps;
  int stages;
} Shape;

typedef struct Mainloop Mainloop;

typedef struct {
  Shape shapes[3]; // the largest first
  // How many earlier stages the tensor cores may still be reading when a step starts.
  int stages_in_flight;
  void (*multiply)(Mainloop *m, const Tile tiles[2], Fragments *f);
} Method;

struct Mainloop {
  GpuMatmul *p;
  const Method *method;
  const Shape *shape;
  Block block;
  const Index *stage_count; // along the whole depth
};

//===- One stage ------------------------------------------------------------------------------===//

static void multiply_by_warps(Mainloop *m, const Tile tiles[2], Fragments *f) {
  Emitter *e = &m->p->k->e;
  for (int step = 0; step < STAGE_STEPS / PATCH; step++) {
    Values *lhs = NEW(e->b, Values, f->rows);
    for (int row = 0; row < f->rows; row++)
      lhs[row] = load_patch(&tiles[LHS], ix_offset(e->a, m->block.warp_row, row), step);
    for (int column = 0; column < f->columns; column++) {
      Values rhs = load_patch(&tiles[RHS], ix_offset(e->a, m->block.warp_column, column), step);
      for (int row = 0; row < f->rows; row++)
        multiply_patches(e->b, m->p->operands[LHS].type, lhs[row], rhs, f, row, column);
    }
  }
}

// Each warp has one row of patches, and four of them make one matmul.
static void multiply_by_warpgroups(Mainloop *m, const Tile tiles[2], Fragments *f) {
  GpuKernel *k = m->p->k;
  Emitter *e = &k->e;
  const Index *row = ix_scale(e->a, digit_of(k, k->thread, 4 * WARP, m->shape->row_warps / 4), 4);
  wgmma_fence(e->b);
  for (int step = 0; step < STAGE_STEPS / PATCH; step++) {
    SharedDescriptor lhs = describe_patch(&tiles[LHS], row, step);
    SharedDescriptor rhs = describe_patch(&tiles[RHS], ix_constant(e->a, 0), step);
    f->accs = wgmma(e->b, m->p->operands[LHS].type, lhs, rhs, f->accs);
  }
  wgmma_commit(e->b);
}

// Every chip from sm_80 on has room for the 96 KiB of the warps' largest shape.
static const Method by_warps = {
    {{128, 128, 2, 2, 3}, {64, 128, 2, 2, 3}, {64, 64, 2, 2, 4}}, 0, multiply_by_warps};
static const Method by_warpgroups = {
    {{128, 256, 8, 1, 4}, {128, 128, 8, 1, 5}, {64, 64, 4, 1, 5}}, 1, multiply_by_warpgroups};

//===- The ring of stages ---------------------------------------------------------------------===//

static Tile stage_tile(const Mainloop *m, Side side) {
  return (Tile){m->p, side, side == LHS ? m->shape->rows : m->shape->columns, STAGE_STEPS};
}

static int64_t stage_bytes(const Mainloop *m) {
  Tile tiles[] = {stage_tile(m, LHS), stage_tile(m, RHS)};
  return tile_bytes(&tiles[LHS]) + tile_bytes(&tiles[RHS]);
}

// The tiles that hold this stage of the depth.
static void find_tiles(Mainloop *m, const Index *stage, Tile tiles[2]) {
  GpuKernel *k = m->p->k;
  Emitter *e = &k->e;
  const Index *place = digit_of(k, stage, 1, m->shape->stages);
  MlirValue start = ix_value(e->a, ix_scale(e->a, place, stage_bytes(m)));
  tiles[LHS] = stage_tile(m, LHS);
  tiles[RHS] = stage_tile(m, RHS);
  tiles[LHS].data = offset_pointer(e->b, shared_memory(&k->f), start);
  tiles[RHS].data = offset_pointer(e->b, tiles[LHS].data, s_i64(e->b, tile_bytes(&tiles[LHS])));
}

// Past the end the group is empty, so that each wait leaves the same number of groups.
static void fill_stage(Mainloop *m, const Index *stage) {
  GpuKernel *k = m->p->k;
  Emitter *e = &k->e;
  Guard guard = begin_guard(k, ix_less(e->a, stage, m->stage_count), (Types){0});
  stage = variable_below(k, stage, m->stage_count);
  Tile tiles[2];
  find_tiles(m, stage, tiles);
  const Index *step = ix_scale(e->a, stage, STAGE_STEPS);
  fill_tile(&tiles[LHS], m->block.first.batch, m->block.first.row, step);
  fill_tile(&tiles[RHS], m->block.first.batch, m->block.first.column, step);
  end_guard(k, &guard, (Values){0}, (Values){0});
  commit_copies(e->b);
}

static void multiply_stages(Mainloop *m, Fragments *f) {
  GpuKernel *k = m->p->k;
  Emitter *e = &k->e;
  bool is_async = m->method->stages_in_flight > 0;
  int ahead = m->shape->stages - 1 - m->method->stages_in_flight;
  Loop first = open_loop(e, whole_span(e, ix_constant(e->a, ahead)), (Values){0});
  fill_stage(m, first.counter);
  close_loop(e, &first, (Values){0});

  Loop loop = open_loop(e, whole_span(e, m->stage_count), f->accs);
  f->accs = (Values){0};
  APPEND(e->b, f->accs, loop.carried);
  wait_for_copies(e->b, ahead - 1);
  if (is_async)
    publish_to_warpgroups(e->b);
  // After this the stage is full, and the one that is filled next has no readers left.
  emit_barrier(&k->f);
  Tile tiles[2];
  find_tiles(m, loop.counter, tiles);
  // Whichever of the two runs in the background is started first.
  if (is_async)
    m->method->multiply(m, tiles, f);
  fill_stage(m, ix_offset(e->a, loop.counter, ahead));
  if (is_async)
    wgmma_wait(e->b, m->method->stages_in_flight);
  else
    m->method->multiply(m, tiles, f);
  f->accs = close_loop(e, &loop, f->accs);
  if (is_async)
    f->accs = wgmma_finish(e->b, f->accs);
}

//===- The grid -------------------------------------------------------------------------------===//

static int64_t likely_size(const Index *size) {
  return ix_static(size) == DYNAMIC ? ASSUMED_SIZE : ix_static(size);
}

static const Shape *choose_shape(const GpuMatmul *p, const Method *method) {
  int64_t rows = likely_size(p->operands[LHS].lines);
  int64_t columns = likely_size(p->operands[RHS].lines);
  int64_t matrices = ix_static(p->matrices) == DYNAMIC ? 1 : ix_static(p->matrices);
  const Shape *shape = method->shapes;
  for (; shape != &method->shapes[COUNT(method->shapes) - 1]; shape++) {
    int64_t down = (rows + shape->rows - 1) / shape->rows;
    int64_t across = (columns + shape->columns - 1) / shape->columns;
    bool is_mostly_full = 2 * rows > shape->rows && 2 * columns > shape->columns;
    if (is_mostly_full && (double)matrices * (double)down * (double)across >= ENOUGH_BLOCKS)
      break;
  }
  return shape;
}

static void open_blocks(Mainloop *m) {
  GpuKernel *k = m->p->k;
  Emitter *e = &k->e;
  Algebra *a = e->a;
  const Shape *shape = m->shape;
  const Index *down = ix_ceil_div(a, m->p->operands[LHS].lines, shape->rows);
  const Index *across = ix_ceil_div(a, m->p->operands[RHS].lines, shape->columns);
  const Index *blocks = ix_mul(a, down, across);
  open_grid(k, shape->row_warps * shape->column_warps * WARP, ix_mul(a, m->p->matrices, blocks));

  Indices place = ix_split(a, k->workgroup, INDICES(m->p->matrices, blocks));
  const Index *number = variable_below(k, place.at[1], blocks);
  const Index *band_size = ix_scale(a, across, BAND_BLOCKS);
  const Index *top = ix_scale(a, ix_div(a, number, band_size), BAND_BLOCKS);
  MlirValue below_top = ix_value(a, ix_sub(a, down, top));
  const Index *height = ix_natural(a, s_min(e->b, below_top, s_i64(e->b, BAND_BLOCKS)));
  const Index *in_band = variable_below(k, ix_mod(a, number, band_size), band_size);
  const Index *row = variable_below(k, ix_add(a, top, ix_mod(a, in_band, height)), down);
  const Index *column = variable_below(k, ix_div(a, in_band, height), across);

  const Index *warp_row = digit_of(k, k->thread, WARP * shape->column_warps, shape->row_warps);
  const Index *warp_column = digit_of(k, k->thread, WARP, shape->column_warps);
  m->block =
      (Block){{place.at[0], ix_scale(a, row, shape->rows), ix_scale(a, column, shape->columns)},
              shape->rows,
              shape->columns,
              ix_scale(a, warp_row, shape->rows / shape->row_warps / PATCH),
              ix_scale(a, warp_column, shape->columns / shape->column_warps / PATCH)};
}

static bool emit_product(GpuMatmul *p, const Method *method) {
  MlirType half = p->operands[LHS].type;
  for (Side side = LHS; side <= RHS; side++)
    if (!has_half_operand(p, side, half) || likely_size(p->operands[side].lines) < MIN_LINES)
      return false;
  Emitter *e = &p->k->e;
  const Shape *shape = choose_shape(p, method);
  Mainloop m = {p, method, shape, .stage_count = ix_ceil_div(e->a, p->depth, STAGE_STEPS)};
  open_blocks(&m);
  Fragments f = zero_fragments(e->b, shape->rows / shape->row_warps / PATCH,
                               shape->columns / shape->column_warps / PATCH);
  reserve_shared(p->k, &m.block, shape->stages * stage_bytes(&m));
  multiply_stages(&m, &f);
  store_block(p, &m.block, &f);
  return true;
}

bool emit_product_by_warps(GpuMatmul *p) { return emit_product(p, &by_warps); }
bool emit_product_by_warpgroups(GpuMatmul *p) { return emit_product(p, &by_warpgroups); }
