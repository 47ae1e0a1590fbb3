// Attention of f16 or bf16 on tensor cores, with its scores only ever in registers.
//
// A warp has 16 queries, and goes through the keys block by block with a running maximum and sum.
// A block of values is copied while the scores are computed, and the next keys while it is used.
#include "Target/GPU/Attention.h"
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"
#include "Target/NVVM/TensorCores.h"

#include <math.h>

// A lane's accumulators are in two rows, which it shares with three other lanes.
enum { LANE_ROWS = 2, ROW_LANES = 4 };
static int row_of(int position) { return position / 2 % LANE_ROWS; }

typedef struct {
  Attention *a;
  GpuKernel *k;
  MlirType half;
  WorkgroupBlock block;
  SharedTile queries, keys, values;
  Span key_blocks; // those that its queries need
  Fragments output;
  MlirValue maxima[LANE_ROWS], sums[LANE_ROWS]; // each sum is of the lane's own columns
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
  Guard guard = begin_guard(t->k, ix_less(e->a, number, t->key_blocks.end), (Types){0});
  const Index *first =
      ix_scale(e->a, variable_below(t->k, number, t->key_blocks.extent), t->k->config.nc);
  const Index *zero = ix_constant(e->a, 0);
  bool is_keys = tile == &t->keys;
  fill_tile(tile, t->block.first.batch, is_keys ? first : zero, is_keys ? zero : first);
  end_guard(t->k, &guard, (Values){0}, (Values){0});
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
  const MatmulOperand *operands = t->a->scores.operands;
  const Index *first_query =
      ix_add(e->a, t->block.first.row, ix_scale(e->a, t->block.warp_row, FRAGMENT));
  MlirValue excluded = s_float(e->b, f32_type(e->b), -INFINITY);
  for (int i = 0; i < scores.accs.count; i++) {
    MatmulIndex cell = {t->block.first.batch};
    place_acc(k, &scores, i, &cell.row, &cell.column);
    const Index *key = ix_add(e->a, first_key, cell.column);
    cell.row = clamped(k, ix_add(e->a, first_query, cell.row), operands[LHS].lines);
    cell.column = clamped(k, key, operands[RHS].lines);
    MlirValue score = score_at(t->a, cell, scores.accs.at[i]);
    scores.accs.at[i] = s_select(e->b, ix_less(e->a, key, operands[RHS].lines), score, excluded);
  }
  return scores;
}

// Turns the scores into weights relative to the new maxima, and rescales what came before.
static void update_softmax(FlashAttention *t, Values scores) {
  Builder *b = t->k->e.b;
  MlirValue lowest = s_float(b, f32_type(b), -INFINITY);
  MlirValue zero = s_float(b, f32_type(b), 0);
  for (int row = 0; row < LANE_ROWS; row++) {
    MlirValue maximum = t->maxima[row];
    for (int i = 0; i < scores.count; i++)
      if (row_of(i) == row)
        maximum = larger(b, maximum, scores.at[i]);
    maximum = across_row(t->k, larger, maximum);
    MlirValue origin = s_select(b, s_compare(b, EQ, maximum, lowest), zero, maximum);
    MlirValue decay = quick_exp(b, s_sub(b, t->maxima[row], origin));
    t->maxima[row] = maximum;
    t->sums[row] = s_mul(b, t->sums[row], decay);
    for (int i = 0; i < t->output.accs.count; i++)
      if (row_of(i) == row)
        t->output.accs.at[i] = s_mul(b, t->output.accs.at[i], decay);
    for (int i = 0; i < scores.count; i++)
      if (row_of(i) == row) {
        scores.at[i] = quick_exp(b, s_sub(b, scores.at[i], origin));
        t->sums[row] = s_add(b, t->sums[row], scores.at[i]);
      }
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
  int parts = is_half(t->a->output.operands[LHS].type) ? 1 : 2;
  for (int step = 0; step < t->k->config.nc / FRAGMENT; step++) {
    Values halves[2];
    for (int part = 0; part < parts; part++)
      halves[part] = take_halves(t, weights.at + 8 * step);
    for (int column = 0; column < t->output.columns; column++) {
      Values values = load_fragment(&t->values, ix_constant(e->a, column), step);
      for (int part = 0; part < parts; part++)
        multiply_fragments(e->b, t->half, halves[part], values, &t->output, 0, column);
    }
  }
}

static Values running_state(FlashAttention *t) {
  Builder *b = t->k->e.b;
  Values state = {0};
  APPEND(b, state, ((Values){t->maxima, LANE_ROWS}));
  APPEND(b, state, ((Values){t->sums, LANE_ROWS}));
  APPEND(b, state, t->output.accs);
  return state;
}

static void resume_from(FlashAttention *t, Values state) {
  for (int row = 0; row < LANE_ROWS; row++) {
    t->maxima[row] = state.at[row];
    t->sums[row] = state.at[LANE_ROWS + row];
  }
  for (int i = 0; i < t->output.accs.count; i++)
    t->output.accs.at[i] = state.at[2 * LANE_ROWS + i];
}

static void go_through_keys(FlashAttention *t) {
  Emitter *e = &t->k->e;
  const Index *zero = ix_constant(e->a, 0);
  for (int row = 0; row < LANE_ROWS; row++) {
    t->maxima[row] = s_float(e->b, f32_type(e->b), -INFINITY);
    t->sums[row] = s_float(e->b, f32_type(e->b), 0);
  }
  fill_tile(&t->queries, t->block.first.batch, t->block.first.row, zero);
  fill_block(t, &t->keys, zero);
  wait_for_tiles(t);

  Loop loop = open_loop(e, t->key_blocks, running_state(t));
  resume_from(t, loop.carried);
  fill_block(t, &t->values, loop.counter);
  Values scores = compute_scores(t, ix_scale(e->a, loop.counter, t->k->config.nc)).accs;
  wait_for_tiles(t);
  fill_block(t, &t->keys, ix_offset(e->a, loop.counter, 1));
  update_softmax(t, scores);
  add_values(t, scores);
  wait_for_tiles(t);
  resume_from(t, close_loop(e, &loop, running_state(t)));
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
      .key_blocks = whole_span(e, ix_ceil_div(e->a, a->output.v.k, k->config.nc))};
  if (ix_static(t.key_blocks.end) != 1)
    t.key_blocks.end = ix_ceil_div(e->a, keys_needed(a, first.row, queries), k->config.nc);
  t.output = zero_fragments(e->b, 1, width / FRAGMENT);
  place_tiles(&t);
  go_through_keys(&t);

  for (int row = 0; row < LANE_ROWS; row++)
    t.sums[row] = across_row(k, s_add, t.sums[row]);
  for (int i = 0; i < t.output.accs.count; i++)
    t.output.accs.at[i] = divide_by_sum(a, t.output.accs.at[i], t.sums[row_of(i)]);
  store_block(&a->output, &t.block, &t.output);
}
