// A matmul or a convolution by cooperative matrices, with the grid of the kernel that has none.
#include "Target/SPIRV/Fragments.h"

typedef struct {
  GpuMatmul *p;
  MatmulIndex corner;
} Block;

static void store_result(void *data, const Index *row, const Index *column, MlirValue acc) {
  const Block *block = data;
  Algebra *a = block->p->kernel->e.a;
  store_if_inside(block->p,
                  (MatmulIndex){block->corner.batch, ix_add(a, block->corner.row, row),
                                ix_add(a, block->corner.column, column)},
                  acc);
}

void emit_cooperative_matmul(GpuMatmul *p) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  const Config *c = &k->config;
  MatmulIndex corner = open_matmul_grid(p, c->mc / c->tile.mr * (c->nc / c->tile.nr));
  FragmentBlock block = fragment_block(k, c->mc, c->nc);
  HalfTile tiles[2];
  for (Side side = LHS; side <= RHS; side++) {
    tiles[side] = operand_tile(p, side, side == LHS ? c->mc : c->nc, MATRIX_KC);
    tiles[side].data = shared_words(k, tile_words(tiles[side]));
  }
  Loop loop =
      open_loop(e, whole_span(e, ix_ceil_div(e->a, p->v.k, MATRIX_KC)), zero_accumulators(&block));
  k->target->barrier(&k->f);
  for (Side side = LHS; side <= RHS; side++)
    copy_halves(p, side, tiles[side], corner, ix_scale(e->a, loop.counter, MATRIX_KC));
  k->target->barrier(&k->f);
  Values accs =
      close_loop(e, &loop, add_tile_product(&block, tiles[LHS], tiles[RHS], loop.carried));
  Buffer *stage = shared_buffer(k, f32_type(e->b), INTS(k->f.threads, TALLOW_MATRIX_LANE_ACCS));
  drain_fragments(&block, stage->data, accs, store_result, &(Block){p, corner});
}
