// Attention of f16 or bf16 on tensor cores, with its scores only ever in registers.
//
// A warp has 16 queries, and goes through the keys block by block with a running maximum and sum.
// A block of values is copied while the scores are computed, and the next keys while it is used.
#include "Target/GPU/Attention.h"
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"

// A lane's accumulators are in two rows, two at a time. It shares those with three other lanes.
enum { LANE_ROWS = 2, LANE_RUN = 2, ROW_LANES = 4 };

typedef struct {
  Attention *a;
  GpuKernel *k;
  MlirType half;
  WorkgroupBlock block;
  SharedTile queries, keys, values;
  Span key_blocks; // those that its queries need
  Running r;
} FlashAttention;

static MlirValue larger(Builder *b, MlirValue x, MlirValue y) {
  // A NaN loses here, but it spoils the sum all the same.
  return build_value(b, "llvm.intr.maxnum", type_of(x), VALUES(x, y));
}

static MlirValue across_row(GpuKernel *k, MlirValue (*combine)(Builder *, MlirValue, MlirValue),
                            MlirValue x) {
  Builder *b = k->e.b;
  for (int mask = 1; mask < ROW_LANES; mask *= 2)
    x = combine(b, x, shuffle(k, x, s_int(b, int_type(b, 32), mask)));
  return x;
}

// Starts to copy a block of keys or values, if there is such a block.
static void fill_block(FlashAttention *t, const SharedTile *tile, const Index *number) {
  Emitter *e = &t->k->e;
  Guard guard = begin_guard(t->k, ix_less(e->a, number, t->key_blocks.end));
  const Index *first =
      ix_scale(e->a, variable_below(t->k, number, t->key_blocks.extent), t->k->config.nc);
  const Index *zero = ix_constant(e->a, 0);
  bool is_keys = tile == &t->keys;
  fill_tile(tile, t->block.first.batch, is_keys ? first : zero, is_keys ? zero : first);
  end_guard(t->k, &guard);
  commit_copies(e->b);
}

static void wait_for_tiles(FlashAttention *t) {
  wait_for_copies(t->k->e.b, 0);
  emit_barrier(&t->k->f);
}

static Fragments compute_scores(FlashAttention *t, const Index *first_key) {
  GpuKernel *k = t->k;
  Emitter *e = &k->e;
  Fragments scores = zero_fragments(e->b, 1, t->k->config.nc / FRAGMENT);
  for (int step = 0; step < t->queries.steps / FRAGMENT; step++) {
    Values queries = load_fragment(&t->queries, t->block.warp_row, step);
    for (int column = 0; column < scores.columns; column++)
      multiply_fragments(e->b, t->half, queries,
                         load_fragment(&t->keys, ix_constant(e->a, column), step), &scores, 0,
                         column);
  }
  const Index *first_query =
      ix_add(e->a, t->block.first.row, ix_scale(e->a, t->block.warp_row, FRAGMENT));
  for (int i = 0; i < scores.accs.count; i++) {
    MatmulIndex cell = {t->block.first.batch};
    place_acc(k, &scores, i, &cell.row, &cell.column);
    cell.row = clamped(k, ix_add(e->a, first_query, cell.row), t->a->scores.operands[LHS].lines);
    cell.column = ix_add(e->a, first_key, cell.column);
    scores.accs.at[i] = score_at(t->a, cell, scores.accs.at[i]);
  }
  return scores;
}

static void update_softmax(FlashAttention *t, Values scores) {
  Builder *b = t->k->e.b;
  for (int row = 0; row < LANE_ROWS; row++) {
    MlirValue maximum = t->r.maxima[row];
    for (int i = 0; i < scores.count; i++)
      if (i / LANE_RUN % LANE_ROWS == row)
        maximum = larger(b, maximum, scores.at[i]);
    weigh_scores(b, &t->r, row, across_row(t->k, larger, maximum), scores);
  }
}

static Fragments output_of(const FlashAttention *t) {
  return (Fragments){1, t->block.columns / FRAGMENT, t->r.accs};
}

// Rounds a fragment of accumulators, which is laid out just as a lhs, and leaves what that lost.
static Values take_halves(FlashAttention *t, MlirValue *weights) {
  Builder *b = t->k->e.b;
  Values registers = {0};
  for (int i = 0; i < 8; i += 2) {
    MlirValue pair = pack_halves(b, t->half, weights[i], weights[i + 1]);
    for (int j = 0; j < 2; j++)
      weights[i + j] = s_sub(b, weights[i + j], unpack_half(b, t->half, pair, j));
    PUSH(b, registers, pair);
  }
  return registers;
}

// Weights that the program has in f32 go through as two halves each, which keeps their precision.
static void add_values(FlashAttention *t, Values weights) {
  Emitter *e = &t->k->e;
  Fragments output = output_of(t);
  int parts = is_half(t->a->output.operands[LHS].type) ? 1 : 2;
  for (int step = 0; step < t->k->config.nc / FRAGMENT; step++) {
    Values halves[2];
    for (int part = 0; part < parts; part++)
      halves[part] = take_halves(t, weights.at + 8 * step);
    for (int column = 0; column < output.columns; column++) {
      Values values = load_fragment(&t->values, ix_constant(e->a, column), step);
      for (int part = 0; part < parts; part++)
        multiply_fragments(e->b, t->half, halves[part], values, &output, 0, column);
    }
  }
}

static void go_through_keys(FlashAttention *t) {
  Emitter *e = &t->k->e;
  const Index *zero = ix_constant(e->a, 0);
  start_running(e->b, &t->r, zero_fragments(e->b, 1, t->block.columns / FRAGMENT).accs);
  fill_tile(&t->queries, t->block.first.batch, t->block.first.row, zero);
  fill_block(t, &t->keys, zero);
  wait_for_tiles(t);

  Loop loop = open_loop(e, t->key_blocks, t->r.state);
  resume_running(&t->r, loop.carried);
  fill_block(t, &t->values, loop.counter);
  Values scores = compute_scores(t, ix_scale(e->a, loop.counter, t->k->config.nc)).accs;
  wait_for_tiles(t);
  fill_block(t, &t->keys, ix_offset(e->a, loop.counter, 1));
  update_softmax(t, scores);
  add_values(t, scores);
  wait_for_tiles(t);
  resume_running(&t->r, close_loop(e, &loop, t->r.state));
}

static void place_tiles(FlashAttention *t) {
  Builder *b = t->k->e.b;
  SharedTile *tiles[] = {&t->queries, &t->keys, &t->values};
  MlirValue start = shared_memory(&t->k->f);
  int64_t bytes = 0;
  for (int i = 0; i < COUNT(tiles); i++) {
    tiles[i]->data = offset_pointer(b, start, s_i64(b, bytes));
    bytes += tile_bytes(tiles[i]);
  }
  reserve_shared(t->k, &t->block, bytes);
}

void emit_flash_attention(Attention *a) {
  GpuKernel *k = a->scores.kernel;
  Emitter *e = &k->e;
  MlirType half = a->scores.operands[LHS].type;
  int head_size = (int)round_up(ix_static(a->scores.v.k), FRAGMENT);
  int width = (int)round_up(ix_static(a->output.v.n), FRAGMENT);
  int queries = k->config.mc;
  find_aligned_runs(&a->scores, LHS);
  find_aligned_runs(&a->scores, RHS);
  find_aligned_runs(&a->output, RHS);

  Indices grid =
      INDICES(a->scores.v.batch, ix_ceil_div(e->a, a->scores.operands[LHS].lines, queries));
  open_grid(k, queries / FRAGMENT * WARP, ix_product(e->a, grid));
  // Left to itself, ptxas would spill a wide head's accumulators to fit in a third workgroup.
  if (width > PANEL)
    set_attr(k->f.op, "nvvm.minctasm", int_attr(e->b, 32, 2));
  Indices place = ix_split(e->a, k->workgroup, grid);
  const Index *zero = ix_constant(e->a, 0);
  MatmulIndex first = {place.at[0],
                       ix_scale(e->a, variable_below(k, place.at[1], grid.at[1]), queries), zero};
  FlashAttention t = {
      a,
      k,
      half,
      {first, queries, width, digit_of(k, k->thread, WARP, queries / FRAGMENT), zero},
      .queries = {&a->scores, LHS, queries, head_size},
      .keys = {&a->scores, RHS, k->config.nc, head_size},
      .values = {&a->output, RHS, width, k->config.nc},
      .key_blocks = key_blocks(a, first.row, queries),
      .r = {LANE_ROWS, LANE_RUN, LANE_RUN, quick_exp}};
  place_tiles(&t);
  go_through_keys(&t);

  for (int row = 0; row < LANE_ROWS; row++)
    t.r.sums[row] = across_row(k, s_add, t.r.sums[row]);
  divide_by_sums(a, &t.r);
  Fragments output = output_of(&t);
  store_block(&a->output, &t.block, &output);
}
