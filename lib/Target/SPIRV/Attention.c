// Attention by cooperative matrices, with the grid of the kernel that has none. The output stays in
// fragments. The scores pass through shared memory, where each thread weighs runs of them.
#include "Target/GPU/Attention.h"
#include "Support/Half.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/SPIRV/Fragments.h"
#include "Target/SPIRV/Ops.h"

typedef struct {
  Attention *a;
  GpuKernel *k;
  MatmulIndex corner;
  FragmentBlock scores, output;
  HalfTile queries, keys, weights, values; // the values take the keys' memory in turn
  Buffer *raw_scores;
  Buffer *factors;      // for `scale_rows`; at the end, the sums
  ReductionGroup group; // the threads that have the same queries
  Running r;            // whose one accumulator for each query only finds that query's factor
} Flash;

static const Index *own_row(const Flash *f, int query) {
  Algebra *a = f->k->e.a;
  return ix_offset(a, ix_div(a, f->k->thread, f->group.members),
                   (int64_t)query * f->k->f.threads / f->group.size);
}

static void publish(Flash *f, int query, MlirValue factor) {
  Emitter *e = &f->k->e;
  for (int column = 0; column < FRAGMENT; column += f->group.size)
    store_element(e, f->factors, INDICES(own_row(f, query), ix_offset(e->a, f->group.rank, column)),
                  (Val){factor});
}

static void weigh_run(Flash *f, int query, Values scores, const Index *first_key) {
  GpuKernel *k = f->k;
  Emitter *e = &k->e;
  const Index *row = own_row(f, query);
  MatmulIndex cell = {f->corner.batch, clamped(k, ix_add(e->a, f->corner.row, row),
                                               f->a->scores.operands[LHS].lines)};
  Values own = {scores.at + (ptrdiff_t)query * HALF_RUN, HALF_RUN};
  MlirValue peak = f->r.maxima[query];
  for (int i = 0; i < own.count; i++) {
    const Index *key = ix_offset(e->a, ix_scale(e->a, f->group.rank, HALF_RUN), i);
    cell.column = ix_add(e->a, first_key, key);
    own.at[i] = score_at(f->a, cell, load_element(e, f->raw_scores, INDICES(row, key)).value);
    peak = s_max(e->b, peak, own.at[i]);
  }
  peak = group_reduce(k, &f->group, combiner_named("arith.maximumf"), peak);
  f->r.accs.at[query] = s_float(e->b, f32_type(e->b), 1);
  weigh_scores(e->b, &f->r, query, peak, scores);
  publish(f, query, f->r.accs.at[query]);
  for (int i = 0; i < own.count; i++)
    own.at[i] = round_to_half(e->b, own.at[i], f->weights.type);
  store_run(k, f->weights, row, f->group.rank, own);
}

static Values take_block(Flash *f, const Index *first_key, Values accs) {
  GpuKernel *k = f->k;
  k->target->barrier(&k->f);
  copy_halves(&f->a->scores, RHS, f->keys, (MatmulIndex){f->corner.batch, .column = first_key},
              ix_constant(k->e.a, 0));
  k->target->barrier(&k->f);
  store_fragments(&f->scores, f->raw_scores,
                  add_tile_product(&f->scores, f->queries, f->keys, zero_accumulators(&f->scores)));
  k->target->barrier(&k->f);
  copy_halves(&f->a->output, RHS, f->values, f->corner, first_key);
  int count = f->r.queries * HALF_RUN;
  Values scores = {NEW(k->e.b, MlirValue, count), count};
  for (int query = 0; query < f->r.queries; query++)
    weigh_run(f, query, scores, first_key);
  k->target->barrier(&k->f);
  return add_tile_product(&f->output, f->weights, f->values,
                          scale_rows(&f->output, f->factors, accs));
}

// Makes the first values the running state, and gives the rest.
static Values resume(Flash *f, Values carried) {
  int count = f->r.state.count;
  resume_running(&f->r, (Values){carried.at, count});
  return (Values){carried.at + count, carried.count - count};
}

static Values with_state(Flash *f, Values accs) {
  Values carried = COPY(f->k->e.b, f->r.state);
  APPEND(f->k->e.b, carried, accs);
  return carried;
}

static Values take_keys(Flash *f) {
  Emitter *e = &f->k->e;
  Values ones = {0};
  for (int query = 0; query < f->r.queries; query++)
    PUSH(e->b, ones, s_float(e->b, f32_type(e->b), 1));
  start_running(e->b, &f->r, ones);
  Values carried = with_state(f, zero_accumulators(&f->output));
  Loop loop = open_loop(e, key_blocks(f->a, f->corner.row, f->k->config.mc), carried);
  Values accs = resume(f, loop.carried);
  accs = take_block(f, ix_scale(e->a, loop.counter, f->k->config.nc), accs);
  return resume(f, close_loop(e, &loop, with_state(f, accs)));
}

static void store_result(void *data, const Index *row, const Index *column, MlirValue acc) {
  const Flash *f = data;
  Emitter *e = &f->k->e;
  MlirValue sum = load_element(e, f->factors, INDICES(row, ix_constant(e->a, 0))).value;
  divide_by_sums(f->a, &(Running){.queries = 1, .acc_run = 1, .sums = &sum, .accs = {&acc, 1}});
  store_if_inside(&f->a->output,
                  (MatmulIndex){f->corner.batch, ix_add(e->a, f->corner.row, row), column}, acc);
}

static void allocate_tiles(Flash *f) {
  GpuKernel *k = f->k;
  const Config *c = &k->config;
  int depth = (int)round_up(ix_static(f->a->scores.v.k), FRAGMENT);
  f->queries = operand_tile(&f->a->scores, LHS, c->mc, depth);
  f->keys = operand_tile(&f->a->scores, RHS, c->nc, depth);
  f->values = operand_tile(&f->a->output, RHS, f->output.columns, c->nc);
  f->weights = (HalfTile){f->values.type, c->mc, c->nc, .is_k_contiguous = true};
  HalfTile larger = tile_words(f->keys) > tile_words(f->values) ? f->keys : f->values;
  f->keys.data = f->values.data = shared_words(k, tile_words(larger));
  f->queries.data = shared_words(k, tile_words(f->queries));
  f->weights.data = shared_words(k, tile_words(f->weights));
  f->raw_scores = shared_buffer(k, f32_type(k->e.b), INTS(c->mc, c->nc + QUAD));
  f->factors = shared_buffer(k, f32_type(k->e.b), INTS(c->mc, FRAGMENT));
}

void emit_cooperative_attention(Attention *a) {
  GpuKernel *k = a->scores.kernel;
  const Config *c = &k->config;
  int threads = c->mc / c->tile.mr * c->group_size;
  int head = (int)ix_static(a->output.operands[RHS].lines);
  Flash f = {a, k, open_attention_grid(a, threads)};
  f.scores = fragment_block(k, c->mc, c->nc);
  f.output = fragment_block(k, c->mc, pad_block(c->mc, head, threads));
  f.group = group_in_workgroup(k, c->nc / HALF_RUN, 1);
  f.r = (Running){c->mc * f.group.size / threads, HALF_RUN, 1, exact_exp};
  allocate_tiles(&f);

  copy_halves(&a->scores, LHS, f.queries, f.corner, ix_constant(k->e.a, 0));
  Values accs = take_keys(&f);
  k->target->barrier(&k->f);
  for (int query = 0; query < f.r.queries; query++)
    publish(&f, query, group_reduce(k, &f.group, combiner_named("arith.addf"), f.r.sums[query]));
  drain_fragments(&f.output, f.raw_scores->data, accs, store_result, &f);
}
