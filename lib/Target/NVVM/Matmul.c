// Matmuls and convolutions of f16, bf16 or TF32 on tensor cores.
//
// A workgroup owns a block of the result, and goes along K through a ring of stages in
// shared memory. While it multiplies the tiles of one stage, copies fill those that are ahead.
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"

enum {
  STAGE_FRAGMENTS = PANEL_BYTES / FRAGMENT_BYTES, // along K

  // Workgroups go down this many rows of blocks before they move right, so those that run together
  // share their operands in the second-level cache.
  BAND_BLOCKS = 8,
};

typedef struct {
  GpuMatmul *p;
  const Config *config;
  int row_warps, column_warps;
  WorkgroupBlock block;
  SharedTile tiles[2];      // of any stage, without their data
  const Index *stage_count; // along all of K
} Mainloop;

//===- One stage ------------------------------------------------------------------------------===//

static void multiply_by_warps(Mainloop *m, const SharedTile tiles[2], Fragments *f) {
  Emitter *e = &m->p->kernel->e;
  for (int step = 0; step < STAGE_FRAGMENTS; step++) {
    Values *lhs = NEW(e->b, Values, f->rows);
    for (int row = 0; row < f->rows; row++)
      lhs[row] = load_fragment(&tiles[LHS], ix_offset(e->a, m->block.warp_row, row), step);
    for (int column = 0; column < f->columns; column++) {
      Values rhs = load_fragment(&tiles[RHS], ix_offset(e->a, m->block.warp_column, column), step);
      for (int row = 0; row < f->rows; row++)
        multiply_fragments(e->b, m->p->operands[LHS].type, lhs[row], rhs, f, row, column);
    }
  }
}

// Each warp has one row of fragments, and four of them make one matmul.
static void multiply_by_warpgroups(Mainloop *m, const SharedTile tiles[2], Fragments *f) {
  GpuKernel *k = m->p->kernel;
  Emitter *e = &k->e;
  const Index *row = ix_scale(e->a, digit_of(k, k->thread, 4 * WARP, m->row_warps / 4), 4);
  wgmma_fence(e->b);
  for (int step = 0; step < STAGE_FRAGMENTS; step++) {
    SharedDescriptor lhs = describe_fragment(&tiles[LHS], row, step);
    SharedDescriptor rhs = describe_fragment(&tiles[RHS], ix_constant(e->a, 0), step);
    f->accs = wgmma(e->b, m->p->operands[LHS].type, lhs, rhs, f->accs);
  }
  wgmma_commit(e->b);
}

//===- The ring of stages ---------------------------------------------------------------------===//

static int64_t stage_bytes(const Mainloop *m) {
  return tile_bytes(&m->tiles[LHS]) + tile_bytes(&m->tiles[RHS]);
}

// The tiles that hold this stage of K.
static void find_tiles(Mainloop *m, const Index *stage, SharedTile tiles[2]) {
  GpuKernel *k = m->p->kernel;
  Emitter *e = &k->e;
  const Index *place = digit_of(k, stage, 1, m->config->pipeline_depth);
  MlirValue start = ix_value(e->a, ix_scale(e->a, place, stage_bytes(m)));
  tiles[LHS] = m->tiles[LHS];
  tiles[RHS] = m->tiles[RHS];
  tiles[LHS].data = offset_pointer(e->b, shared_memory(&k->f), start);
  tiles[RHS].data = offset_pointer(e->b, tiles[LHS].data, s_i64(e->b, tile_bytes(&tiles[LHS])));
}

// Past the end the group is empty, so that each wait leaves the same number of groups.
static void fill_stage(Mainloop *m, const Index *stage) {
  GpuKernel *k = m->p->kernel;
  Emitter *e = &k->e;
  Guard guard = begin_guard(k, ix_less(e->a, stage, m->stage_count));
  stage = variable_below(k, stage, m->stage_count);
  SharedTile tiles[2];
  find_tiles(m, stage, tiles);
  const Index *step = ix_scale(e->a, stage, tiles[LHS].steps);
  fill_tile(&tiles[LHS], m->block.first.batch, m->block.first.row, step);
  fill_tile(&tiles[RHS], m->block.first.batch, m->block.first.column, step);
  end_guard(k, &guard);
  commit_copies(e->b);
}

static void multiply_stages(Mainloop *m, Fragments *f) {
  GpuKernel *k = m->p->kernel;
  Emitter *e = &k->e;
  // With wgmma, the tensor cores may still be reading the stage before when a step starts.
  bool is_async = m->config->instruction == WGMMA;
  int ahead = m->config->pipeline_depth - 1 - is_async;
  Loop first = open_loop(e, whole_span(e, ix_constant(e->a, ahead)), (Values){0});
  fill_stage(m, first.counter);
  close_loop(e, &first, (Values){0});

  Loop loop = open_loop(e, whole_span(e, m->stage_count), f->accs);
  f->accs = loop.carried;
  wait_for_copies(e->b, ahead - 1);
  if (is_async)
    publish_to_warpgroups(e->b);
  // After this the stage is full, and the one that is filled next has no readers left.
  emit_barrier(&k->f);
  SharedTile tiles[2];
  find_tiles(m, loop.counter, tiles);
  // Whichever of the two runs in the background is started first.
  if (is_async)
    multiply_by_warpgroups(m, tiles, f);
  fill_stage(m, ix_offset(e->a, loop.counter, ahead));
  if (is_async)
    wgmma_wait(e->b, 1);
  else
    multiply_by_warps(m, tiles, f);
  f->accs = close_loop(e, &loop, f->accs);
  if (is_async)
    f->accs = wgmma_finish(e->b, f->accs);
}

//===- The grid -------------------------------------------------------------------------------===//

static void open_blocks(Mainloop *m) {
  GpuKernel *k = m->p->kernel;
  Emitter *e = &k->e;
  Algebra *a = e->a;
  const Config *c = m->config;
  const Index *down = ix_ceil_div(a, m->p->operands[LHS].lines, c->mc);
  const Index *across = ix_ceil_div(a, m->p->operands[RHS].lines, c->nc);
  const Index *blocks = ix_mul(a, down, across);
  open_grid(k, m->row_warps * m->column_warps * WARP, ix_mul(a, m->p->v.batch, blocks));

  Indices place = ix_split(a, k->workgroup, INDICES(m->p->v.batch, blocks));
  const Index *number = variable_below(k, place.at[1], blocks);
  const Index *band_size = ix_scale(a, across, BAND_BLOCKS);
  const Index *top = ix_scale(a, ix_div(a, number, band_size), BAND_BLOCKS);
  const Index *height = ix_min(a, ix_sub(a, down, top), ix_constant(a, BAND_BLOCKS));
  const Index *in_band = variable_below(k, ix_mod(a, number, band_size), band_size);
  const Index *row = variable_below(k, ix_add(a, top, ix_mod(a, in_band, height)), down);
  const Index *column = variable_below(k, ix_div(a, in_band, height), across);

  const Index *warp_row = digit_of(k, k->thread, WARP * m->column_warps, m->row_warps);
  const Index *warp_column = digit_of(k, k->thread, WARP, m->column_warps);
  m->block = (WorkgroupBlock){{place.at[0], ix_scale(a, row, c->mc), ix_scale(a, column, c->nc)},
                              c->mc,
                              c->nc,
                              ix_scale(a, warp_row, c->tile.mr / FRAGMENT),
                              ix_scale(a, warp_column, c->tile.nr / FRAGMENT)};
}

void emit_mma_matmul(GpuMatmul *p) {
  Emitter *e = p->v.e;
  const Config *c = &p->kernel->config;
  for (Side side = LHS; side <= RHS; side++)
    find_aligned_runs(p, side);
  int steps = PANEL_BYTES * 8 / bit_width(p->operands[LHS].type);
  Mainloop m = {.p = p,
                .config = c,
                .row_warps = c->mc / c->tile.mr,
                .column_warps = c->nc / c->tile.nr,
                .tiles = {{p, LHS, c->mc, steps}, {p, RHS, c->nc, steps}},
                .stage_count = ix_ceil_div(e->a, p->v.k, steps)};
  open_blocks(&m);
  Fragments f = zero_fragments(e->b, c->tile.mr / FRAGMENT, c->tile.nr / FRAGMENT);
  reserve_shared(p->kernel, &m.block, c->pipeline_depth * stage_bytes(&m));
  multiply_stages(&m, &f);
  store_block(p, &m.block, &f);
}
