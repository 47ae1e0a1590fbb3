// The loops of a matmul or a convolution, on any GPU.
#include "Target/GPU/SharedTiles.h"

enum {
  QUAD = 4, // neighbouring lines of one thread, which it can load in one access
  // Rounding errors grow with the length of a sum, so a longer K is summed in blocks of about this.
  SUMMED_AT_ONCE = 256,
  MAX_SUMMED_AT_ONCE = 400,
};

const Index *own_line(GpuKernel *k, ThreadTiling tiling, Side side, const Index *number) {
  Algebra *a = k->e.a;
  const Index *width = ix_constant(a, tiling.threads[RHS]);
  const Index *thread = side == LHS ? ix_div(a, k->thread, width) : ix_mod(a, k->thread, width);
  const Index *quad = ix_constant(a, tiling.lines[side] % QUAD ? tiling.lines[side] : QUAD);
  const Index *quads =
      ix_add(a, ix_scale(a, ix_div(a, number, quad), tiling.threads[side]), thread);
  return ix_add(a, ix_mul(a, quads, quad), ix_mod(a, number, quad));
}

Buffer *tile_buffer(GpuKernel *k, ThreadTiling tiling, Side side, int steps, MlirType element) {
  // The spare lines spread the steps of one line over the banks.
  Buffer *tile = shared_buffer(k, element, INTS(steps, block_lines(tiling, side) + QUAD));
  tile->sizes.at[1] = ix_constant(k->e.a, block_lines(tiling, side));
  return tile;
}

Values zero_accs(GpuKernel *k, ThreadTiling tiling, MlirType type) {
  MlirValue zero = s_int(k->e.b, type, 0);
  Values accs = {0};
  for (int i = 0; i < tiling.lines[LHS] * tiling.lines[RHS]; i++)
    PUSH(k->e.b, accs, zero);
  return accs;
}

void copy_tile(GpuMatmul *p, Side side, const Buffer *tile, MatmulIndex corner,
               const Index *first_step) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  const MatmulOperand *f = &p->operands[side];
  const Index *count = ix_product(e->a, tile->sizes);
  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, count, k->f.threads)), (Values){0});
  const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, k->f.threads), k->thread);
  position = clamped(k, position, count);
  Indices sizes = f->is_k_contiguous ? INDICES(tile->sizes.at[1], tile->sizes.at[0]) : tile->sizes;
  Indices split = ix_split(e->a, position, sizes);
  Indices at = f->is_k_contiguous ? INDICES(split.at[1], split.at[0]) : split;
  const Index *step = ix_add(e->a, first_step, at.at[0]);
  const Index *line = ix_add(e->a, side == LHS ? corner.row : corner.column, at.at[1]);
  line = clamped(k, line, f->lines);
  MlirValue value =
      widened_operand(&p->v, operand_at(p, side, corner.batch, line, clamped(k, step, p->v.k)));
  MlirValue is_inside = ix_less(e->a, step, p->v.k);
  value = s_select(e->b, is_inside, value, s_int(e->b, tile->element, 0));
  store_element(e, tile, at, (Val){value});
  close_loop(e, &loop, (Values){0});
}

static Values load_lines(GpuKernel *k, ThreadTiling tiling, Side side, const Buffer *tile,
                         const Index *step) {
  Emitter *e = &k->e;
  Values values = {0};
  bool has_quads = k->target->load_quad && tiling.lines[side] % QUAD == 0 &&
                   same_type(tile->element, f32_type(e->b));
  while (values.count < tiling.lines[side]) {
    Indices at = INDICES(step, own_line(k, tiling, side, ix_constant(e->a, values.count)));
    if (has_quads)
      APPEND(e->b, values,
             k->target->load_quad(&k->f, tile->data, ix_value(e->a, offset_in(e, tile, at))));
    else
      PUSH(e->b, values, load_element(e, tile, at).value);
  }
  return values;
}

Values multiply_tiles(GpuKernel *k, ThreadTiling tiling, const Buffer *lhs, const Index *first_step,
                      const Buffer *rhs, Values accs) {
  Emitter *e = &k->e;
  Loop loop = open_loop(e, whole_span(e, rhs->sizes.at[0]), accs);
  Values x = load_lines(k, tiling, LHS, lhs, ix_add(e->a, first_step, loop.counter));
  Values y = load_lines(k, tiling, RHS, rhs, loop.counter);
  Values next = {0};
  for (int i = 0; i < accs.count; i++)
    PUSH(e->b, next, s_fma(e->b, x.at[i / y.count], y.at[i % y.count], loop.carried.at[i]));
  return close_loop(e, &loop, next);
}

// Starts from zero. A round takes as many steps as the tiles hold.
static Values multiply_rounds(GpuMatmul *p, ThreadTiling tiling, Buffer *const *tiles,
                              MatmulIndex corner, Span rounds) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  Loop loop = open_loop(e, rounds, zero_accs(k, tiling, p->v.acc_type));
  const Index *first_step = ix_mul(e->a, loop.counter, tiles[LHS]->sizes.at[0]);
  k->target->barrier(&k->f);
  for (Side side = LHS; side <= RHS; side++)
    copy_tile(p, side, tiles[side], corner, first_step);
  k->target->barrier(&k->f);
  const Index *first = ix_constant(e->a, 0);
  return close_loop(e, &loop,
                    multiply_tiles(k, tiling, tiles[LHS], first, tiles[RHS], loop.carried));
}

Values multiply_block(GpuMatmul *p, ThreadTiling tiling, Buffer *const *tiles, MatmulIndex corner) {
  Emitter *e = &p->kernel->e;
  int64_t steps = ix_static(tiles[LHS]->sizes.at[0]);
  const Index *rounds = ix_ceil_div(e->a, p->v.k, steps);
  if (size_or_most(p->v.k) <= MAX_SUMMED_AT_ONCE)
    return multiply_rounds(p, tiling, tiles, corner, whole_span(e, rounds));
  Span sums = whole_span(e, ix_ceil_div(e->a, rounds, SUMMED_AT_ONCE / steps));
  Loop loop = open_loop(e, sums, zero_accs(p->kernel, tiling, p->v.acc_type));
  Values accs = multiply_rounds(p, tiling, tiles, corner,
                                block_span(e, rounds, loop.counter, SUMMED_AT_ONCE / steps));
  for (int i = 0; i < accs.count; i++)
    accs.at[i] = s_add(e->b, loop.carried.at[i], accs.at[i]);
  return close_loop(e, &loop, accs);
}

// Registers cannot be indexed, so a loop takes the first few accumulators and moves the others up.
// The epilogue is then emitted only those few times.
void store_accs(GpuMatmul *p, ThreadTiling tiling, MatmulIndex corner, Values accs) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  int few = tiling.lines[RHS] % QUAD ? tiling.lines[RHS] : QUAD;
  Indices turns =
      INDICES(ix_constant(e->a, tiling.lines[LHS]), ix_constant(e->a, tiling.lines[RHS] / few));
  Loop loop = open_loop(e, whole_span(e, ix_product(e->a, turns)), accs);
  Indices turn = ix_split(e->a, loop.counter, turns);
  const Index *row = ix_add(e->a, corner.row, own_line(k, tiling, LHS, turn.at[0]));
  const Index *first = own_line(k, tiling, RHS, ix_scale(e->a, turn.at[1], few));
  MlirValue has_row = ix_less(e->a, row, p->operands[LHS].lines);
  for (int i = 0; i < few; i++) {
    const Index *column = ix_offset(e->a, ix_add(e->a, corner.column, first), i);
    MlirValue is_inside = s_and(e->b, has_row, ix_less(e->a, column, p->operands[RHS].lines));
    Guard guard = begin_guard(k, is_inside);
    store_epilogue_at(p, (MatmulIndex){corner.batch, row, column}, loop.carried.at[i]);
    end_guard(k, &guard);
  }
  Values rest = {0};
  for (int i = 0; i < accs.count; i++)
    PUSH(e->b, rest, loop.carried.at[i + few < accs.count ? i + few : i]);
  close_loop(e, &loop, rest);
}

void emit_tiled_matmul(GpuKernel *k) {
  const Config *c = &k->config;
  GpuMatmul p = read_matmul(k, contractions_in(k->e.b, k->ops).at[0]);
  if (c->instruction != FMA) {
    k->target->emit_mma_matmul(&p);
    return;
  }
  ThreadTiling tiling = {.threads = {c->mc / c->tile.mr, c->nc / c->tile.nr},
                         .lines = {c->tile.mr, c->tile.nr}};
  MatmulIndex corner = open_matmul_grid(&p, tiling.threads[LHS] * tiling.threads[RHS]);
  Buffer *tiles[2];
  for (Side side = LHS; side <= RHS; side++)
    tiles[side] = tile_buffer(k, tiling, side, c->tile.kc, p.v.acc_type);
  store_accs(&p, tiling, corner, multiply_block(&p, tiling, tiles, corner));
}
