// Attention in one kernel. A workgroup takes a block of queries through the keys, block by block.
// It keeps a running maximum for each query, and rescales what it has summed whenever that grows,
// so the scores never leave the workgroup.
#include "Target/GPU/Attention.h"
#include "Analysis/Softmax.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/GPU/SharedTiles.h"

#include <math.h>

enum { VALUE_TILE_ELEMENTS = 1024, MAX_VALUE_STEPS = 32 }; // the values in shared memory at once

const Index *keys_needed(Attention *a, const Index *first_row, int rows) {
  Emitter *e = &a->scores.kernel->e;
  if (!a->is_causal)
    return a->output.v.k;
  // The rows go through the queries once for each head that shares the keys.
  const Index *queries = extents_of(e, a->softmax_input).at[rank_of(a->softmax_input) - 2];
  return ix_min(e->a, ix_offset(e->a, ix_mod(e->a, first_row, queries), rows), a->output.v.k);
}

MlirValue score_at(Attention *a, MatmulIndex cell, MlirValue acc) {
  return epilogue_at(&a->scores, cell, acc, a->softmax_input).val.value;
}

MlirValue divide_by_sum(Attention *a, MlirValue weighted, MlirValue sum) {
  Emitter *e = &a->output.kernel->e;
  Builder *b = e->b;
  MlirValue is_empty = a->masked_rows_give_zero
                           ? s_compare(b, EQ, sum, s_float(b, type_of(sum), 0))
                           : ix_less(e->a, a->output.v.k, ix_constant(e->a, 1));
  return s_div(b, weighted, s_select(b, is_empty, s_float(b, type_of(sum), 1), sum));
}

typedef struct {
  Attention *a;
  GpuKernel *k;
  ThreadTiling scores, output; // which give a thread the same queries
  ReductionGroup group;        // the threads that have those queries
  Buffer *tiles[2], *weights, *values;
  MatmulIndex corner;
} OnlineSoftmax;

// What a thread carries from one block of keys to the next. Its sums cover only its own keys.
typedef struct {
  MlirValue *maxima, *sums;
  Values accs;
} Running;

static Running unpack(const OnlineSoftmax *f, Values carried) {
  int queries = f->scores.lines[LHS];
  MlirValue *sums = carried.at + queries;
  return (Running){carried.at, sums, {sums + queries, carried.count - 2 * queries}};
}

static MlirValue exp_of_difference(Builder *b, MlirValue x, MlirValue y) {
  return s_unary(b, "math.exp", s_sub(b, x, y));
}

// Turns one query's accumulators of the first matmul into weights in shared memory.
static void weigh_row(OnlineSoftmax *f, int query, Values accs, const Index *first_key, Running r) {
  GpuKernel *k = f->k;
  Emitter *e = &k->e;
  Builder *b = e->b;
  const MatmulOperand *sides = f->a->scores.operands;
  const Combiner *maximum = combiner_named("arith.maximumf");
  MlirValue lowest = identity_of(b, maximum, f32_type(b));
  const Index *line = own_line(k, f->scores, LHS, ix_constant(e->a, query));
  MatmulIndex cell = {f->corner.batch,
                      clamped(k, ix_add(e->a, f->corner.row, line), sides[LHS].lines)};
  MlirValue peak = r.maxima[query];
  Indices keys = {0};
  for (int i = 0; i < accs.count; i++) {
    PUSH(b, keys, own_line(k, f->scores, RHS, ix_constant(e->a, i)));
    const Index *key = ix_add(e->a, first_key, keys.at[i]);
    cell.column = clamped(k, key, sides[RHS].lines);
    MlirValue score = score_at(f->a, cell, accs.at[i]);
    accs.at[i] = s_select(b, ix_less(e->a, key, sides[RHS].lines), score, lowest);
    peak = s_max(b, peak, accs.at[i]);
  }
  peak = group_reduce(k, &f->group, maximum, peak);
  // While every key so far is masked, there is nothing to subtract.
  MlirValue is_masked = s_compare(b, EQ, peak, lowest);
  MlirValue shift = s_select(b, is_masked, s_float(b, f32_type(b), 0), peak);
  MlirValue decay = exp_of_difference(b, r.maxima[query], shift);
  r.maxima[query] = peak;
  r.sums[query] = s_mul(b, r.sums[query], decay);
  for (int i = 0; i < accs.count; i++) {
    MlirValue weight = exp_of_difference(b, accs.at[i], shift);
    r.sums[query] = s_add(b, r.sums[query], weight);
    store_element(e, f->weights, INDICES(keys.at[i], line), (Val){weight});
  }
  int width = f->output.lines[RHS];
  for (int i = query * width; i < (query + 1) * width; i++)
    r.accs.at[i] = s_mul(b, r.accs.at[i], decay);
}

static Values weigh_values(OnlineSoftmax *f, const Index *first_key, Values accs) {
  GpuKernel *k = f->k;
  Emitter *e = &k->e;
  int64_t steps = ix_static(f->values->sizes.at[0]);
  Loop loop = open_loop(e, whole_span(e, ix_constant(e->a, f->k->config.nc / steps)), accs);
  const Index *first = ix_scale(e->a, loop.counter, steps);
  copy_tile(&f->a->output, RHS, f->values, f->corner, ix_add(e->a, first_key, first));
  k->target->barrier(&k->f);
  accs = multiply_tiles(k, f->output, f->weights, first, f->values, loop.carried);
  k->target->barrier(&k->f);
  return close_loop(e, &loop, accs);
}

static Values take_keys(OnlineSoftmax *f) {
  Emitter *e = &f->k->e;
  Builder *b = e->b;
  Values state = {0};
  for (int i = 0; i < 2 * f->scores.lines[LHS]; i++)
    PUSH(b, state, s_float(b, f32_type(b), i < f->scores.lines[LHS] ? -INFINITY : 0));
  APPEND(b, state, zero_accs(f->k, f->output, f32_type(b)));
  Span blocks = whole_span(e, ix_ceil_div(e->a, f->a->output.v.k, f->k->config.nc));
  if (ix_static(blocks.end) != 1)
    blocks.end = ix_ceil_div(e->a, keys_needed(f->a, f->corner.row, block_lines(f->scores, LHS)),
                             f->k->config.nc);
  Loop loop = open_loop(e, blocks, state);
  const Index *first_key = ix_scale(e->a, loop.counter, f->k->config.nc);
  Values scores = multiply_block(&f->a->scores, f->scores, f->tiles,
                                 (MatmulIndex){f->corner.batch, f->corner.row, first_key});
  Running r = unpack(f, loop.carried);
  int keys = f->scores.lines[RHS];
  for (int query = 0; query < f->scores.lines[LHS]; query++)
    weigh_row(f, query, (Values){scores.at + (ptrdiff_t)query * keys, keys}, first_key, r);
  Values accs = weigh_values(f, first_key, r.accs);
  for (int i = 0; i < accs.count; i++)
    r.accs.at[i] = accs.at[i];
  return close_loop(e, &loop, loop.carried);
}

static void emit_flash(GpuKernel *k, Attention *a) {
  Emitter *e = &k->e;
  MlirType f32 = f32_type(e->b);
  int head = (int)ix_static(a->output.operands[RHS].lines);
  const Config *c = &k->config;
  int width = c->group_size;
  OnlineSoftmax f = {
      a, k,
      .scores = {.threads = {c->mc / c->tile.mr, width}, .lines = {c->tile.mr, c->nc / width}}};
  f.output = f.scores;
  f.output.lines[RHS] = head ? (int)ceil_div(head, width) : 1;
  int queries = block_lines(f.scores, LHS);
  Indices grid =
      INDICES(a->scores.v.batch, ix_ceil_div(e->a, a->scores.operands[LHS].lines, queries));
  open_grid(k, f.scores.threads[LHS] * width, ix_scale(e->a, ix_product(e->a, grid), head > 0));
  Indices block = ix_split(e->a, k->workgroup, grid);
  f.corner = (MatmulIndex){block.at[0], ix_scale(e->a, block.at[1], queries), ix_constant(e->a, 0)};
  f.group = group_in_workgroup(k, width, 1);
  for (Side side = LHS; side <= RHS; side++)
    f.tiles[side] = tile_buffer(k, f.scores, side, c->tile.kc, f32);
  f.weights = tile_buffer(k, f.scores, LHS, c->nc, f32);
  int steps = VALUE_TILE_ELEMENTS / power_of_two(head, MAX_VALUE_STEPS, VALUE_TILE_ELEMENTS);
  f.values = tile_buffer(k, f.output, RHS, steps, f32);

  Running r = unpack(&f, take_keys(&f));
  for (int query = 0, i = 0; query < c->tile.mr; query++) {
    MlirValue sum = group_reduce(k, &f.group, combiner_named("arith.addf"), r.sums[query]);
    for (; i < (query + 1) * f.output.lines[RHS]; i++)
      r.accs.at[i] = divide_by_sum(a, r.accs.at[i], sum);
  }
  store_accs(&a->output, f.output, f.corner, r.accs);
}

void emit_online_softmax(GpuKernel *k) {
  Ops contractions = contractions_in(k->e.b, k->ops);
  SoftmaxMatch softmax = match_softmax(k->e.b, operand(contractions.at[1], 0));
  if (contractions.count != 2 || !softmax.input.ptr)
    fail(k->e.b, "a kernel with several matmuls must have a softmax between two");
  Attention a = {.softmax_input = softmax.input,
                 .masked_rows_give_zero = softmax.masked_rows_give_zero,
                 .is_causal = softmax.is_causal};
  a.scores = read_matmul(k, contractions.at[0]);
  a.output = read_matmul(k, contractions.at[1]);
  if (k->config.instruction == FMA)
    emit_flash(k, &a);
  else
    k->target->emit_mma_attention(&a);
}
