// Attention of f16 or bf16 on tensor cores, with its scores only ever in registers.
//
// A warp has one or two rows of fragments, of 16 queries each. It goes through the keys block by
// block with a running maximum and sum. Two rows share each load of keys or values.
// A block of values is copied while the scores are computed, and the next keys while it is used.
#include "Target/GPU/Attention.h"
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"

// A lane's accumulators are in two rows, two at a time. It shares those with three other lanes.
enum { LANE_ROWS = 2, LANE_RUN = 2, ROW_LANES = 4 };
enum { MAX_ROWS = 2 }; // of fragments

typedef struct {
  Attention *a;
  GpuKernel *k;
  MlirType half;
  WorkgroupBlock block;
  SharedTile queries, keys, values;
  Span key_blocks; // those that its queries need
  int rows;
  Running r[MAX_ROWS];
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
  Fragments scores = zero_fragments(e->b, t->rows, t->k->config.nc / FRAGMENT);
  for (int step = 0; step < t->queries.steps / FRAGMENT; step++) {
    Values queries[MAX_ROWS];
    for (int row = 0; row < t->rows; row++)
      queries[row] = load_fragment(&t->queries, ix_offset(e->a, t->block.warp_row, row), step);
    for (int column = 0; column < scores.columns; column++) {
      Values keys = load_fragment(&t->keys, ix_constant(e->a, column), step);
      for (int row = 0; row < t->rows; row++)
        multiply_fragments(e->b, t->half, queries[row], keys, &scores, row, column);
    }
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

// One row's part of some values, which are in the order of the rows.
static Values part_of(const FlashAttention *t, Values all, int row) {
  int count = all.count / t->rows;
  return (Values){all.at + (ptrdiff_t)row * count, count};
}

static void update_softmax(FlashAttention *t, Running *r, Values scores) {
  Builder *b = t->k->e.b;
  for (int row = 0; row < LANE_ROWS; row++) {
    MlirValue maximum = r->maxima[row];
    for (int i = 0; i < scores.count; i++)
      if (i / LANE_RUN % LANE_ROWS == row)
        maximum = larger(b, maximum, scores.at[i]);
    weigh_scores(b, r, row, across_row(t->k, larger, maximum), scores);
  }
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
  int columns = t->block.columns / FRAGMENT;
  int parts = is_half(t->a->output.operands[LHS].type) ? 1 : 2;
  for (int step = 0; step < t->k->config.nc / FRAGMENT; step++) {
    Values halves[MAX_ROWS][2];
    for (int row = 0; row < t->rows; row++)
      for (int part = 0; part < parts; part++)
        halves[row][part] = take_halves(t, part_of(t, weights, row).at + 8 * step);
    for (int column = 0; column < columns; column++) {
      Values values = load_fragment(&t->values, ix_constant(e->a, column), step);
      for (int part = 0; part < parts; part++)
        for (int row = 0; row < t->rows; row++)
          multiply_fragments(e->b, t->half, halves[row][part], values,
                             &(Fragments){1, columns, t->r[row].accs}, 0, column);
    }
  }
}

static Values running_state(const FlashAttention *t) {
  Values state = {0};
  for (int row = 0; row < t->rows; row++)
    APPEND(t->k->e.b, state, t->r[row].state);
  return state;
}

static void resume_rows(FlashAttention *t, Values state) {
  for (int row = 0; row < t->rows; row++)
    resume_running(&t->r[row], part_of(t, state, row));
}

static void go_through_keys(FlashAttention *t) {
  Emitter *e = &t->k->e;
  const Index *zero = ix_constant(e->a, 0);
  for (int row = 0; row < t->rows; row++) {
    t->r[row] = (Running){LANE_ROWS, LANE_RUN, LANE_RUN, quick_exp};
    start_running(e->b, &t->r[row], zero_fragments(e->b, 1, t->block.columns / FRAGMENT).accs);
  }
  fill_tile(&t->queries, t->block.first.batch, t->block.first.row, zero);
  fill_block(t, &t->keys, zero);
  wait_for_tiles(t);

  Loop loop = open_loop(e, t->key_blocks, running_state(t));
  resume_rows(t, loop.carried);
  fill_block(t, &t->values, loop.counter);
  Values scores = compute_scores(t, ix_scale(e->a, loop.counter, t->k->config.nc)).accs;
  wait_for_tiles(t);
  fill_block(t, &t->keys, ix_offset(e->a, loop.counter, 1));
  for (int row = 0; row < t->rows; row++)
    update_softmax(t, &t->r[row], part_of(t, scores, row));
  add_values(t, scores);
  wait_for_tiles(t);
  resume_rows(t, close_loop(e, &loop, running_state(t)));
}

static void store_output(FlashAttention *t) {
  Fragments output = {t->rows, t->block.columns / FRAGMENT};
  for (Running *r = t->r; r < t->r + t->rows; r++) {
    for (int i = 0; i < LANE_ROWS; i++)
      r->sums[i] = across_row(t->k, s_add, r->sums[i]);
    divide_by_sums(t->a, r);
    APPEND(t->k->e.b, output.accs, r->accs);
  }
  store_block(&t->a->output, &t->block, &output);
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
  int rows = k->config.tile.mr / FRAGMENT;
  int warps = queries / k->config.tile.mr;
  find_aligned_runs(&a->scores, LHS);
  find_aligned_runs(&a->scores, RHS);
  find_aligned_runs(&a->output, RHS);

  Indices grid =
      INDICES(a->scores.v.batch, ix_ceil_div(e->a, a->scores.operands[LHS].lines, queries));
  open_grid(k, warps * WARP, ix_product(e->a, grid));
  // Left to itself, ptxas would spill a wide head's accumulators to fit in a third workgroup.
  if (rows * width > PANEL)
    set_attr(k->f.op, "nvvm.minctasm", int_attr(e->b, 32, 2));
  Indices place = ix_split(e->a, k->workgroup, grid);
  const Index *zero = ix_constant(e->a, 0);
  // Later queries see more keys. If they start first, only short workgroups run at the end.
  const Index *number = place.at[1];
  if (a->is_causal)
    number = ix_sub(e->a, ix_offset(e->a, grid.at[1], -1), number);
  MatmulIndex first = {place.at[0], ix_scale(e->a, variable_below(k, number, grid.at[1]), queries),
                       zero};
  FlashAttention t = {
      a,
      k,
      half,
      {first, queries, width, ix_scale(e->a, digit_of(k, k->thread, WARP, warps), rows), zero},
      .queries = {&a->scores, LHS, queries, head_size},
      .keys = {&a->scores, RHS, k->config.nc, head_size},
      .values = {&a->output, RHS, width, k->config.nc},
      .key_blocks = key_blocks(a, first.row, queries),
      .rows = rows};
  place_tiles(&t);
  go_through_keys(&t);
  store_output(&t);
}
