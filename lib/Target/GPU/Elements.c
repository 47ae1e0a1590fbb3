// Kernels that store one element after another: elementwise ops, reductions, and kernels such as
// softmax that go over each row several times. Neighbouring threads store neighbouring elements.
#include "Analysis/Contiguity.h"
#include "Target/Codegen/RowStages.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/Host/LlvmOps.h"

// Where elements go. `at` has a null for each dimension that the positions count through.
typedef struct {
  Values tensors;
  Buffers buffers;
  Indices at;
} Stores;

static Indices open_sizes(GpuKernel *k, const Stores *s) {
  Indices sizes = {0};
  for (int dim = 0; dim < s->at.count; dim++)
    if (!s->at.at[dim])
      PUSH(k->e.b, sizes, s->buffers.at[0]->sizes.at[dim]);
  return sizes;
}

static Indices place_of(GpuKernel *k, const Stores *s, const Index *position, int tensor) {
  Indices coordinates = ix_split(k->e.a, position, open_sizes(k, s));
  Indices at = {0};
  for (int dim = 0, next = 0; dim < s->at.count; dim++)
    PUSH(k->e.b, at, s->at.at[dim] ? s->at.at[dim] : coordinates.at[next++]);
  return index_of_sibling(&k->e, s->tensors.at[0], at, s->tensors.at[tensor]);
}

// All loads come ahead of the first store, so that they can be joined and can overlap.
static void store_batch(GpuKernel *k, const Stores *s, ElementBatch batch, MlirValue is_needed) {
  Emitter *e = &k->e;
  Vals vals = {0};
  for (int i = 0; i < batch.positions.count; i++)
    for (int t = 0; t < s->tensors.count; t++)
      PUSH(e->b, vals, element_at(e, s->tensors.at[t], place_of(k, s, batch.positions.at[i], t)));
  for (int run = 0; run < batch.are_valid.count; run++) {
    Guard guard = begin_guard(k, s_and(e->b, is_needed, batch.are_valid.at[run]));
    for (int t = 0; t < s->tensors.count; t++)
      for (int i = run * batch.run; i < (run + 1) * batch.run; i++)
        store_element(e, s->buffers.at[t], place_of(k, s, batch.positions.at[i], t),
                      vals.at[i * s->tensors.count + t]);
    end_guard(k, &guard);
  }
}

static Stores result_stores(GpuKernel *k, Indices row) {
  return (Stores){k->results, k->outputs, open_index(k->e.b, row, rank_of(k->results.at[0]))};
}

//===- Rows -----------------------------------------------------------------------------------===//

static void store_row(GpuKernel *k, ReductionGroup *group, const Stores *s, MlirValue is_needed) {
  Emitter *e = &k->e;
  Distribution distribution =
      plan_distribution(k, group->members, ix_product(e->a, open_sizes(k, s)), true);
  Loop trips = open_loop(e, whole_span(e, distribution.trips), (Values){0});
  store_batch(k, s, group_batch(k, group, &distribution, trips.counter), is_needed);
  close_loop(e, &trips, (Values){0});
}

// A stage that has no room is computed again by its readers.
static Buffer *keep_in_shared_memory(Emitter *e, const RowStage *stage, void *group) {
  GpuKernel *k = (GpuKernel *)e;
  MlirType type = held_type(e, element_of(stage->tensor));
  int64_t count = ix_static(ix_product(e->a, stage->sizes));
  int64_t room = k->target->chip->shared_bytes / 2 - k->f.shared_bytes;
  if (count < 1 || count > room / element_bytes(e->b, type, false))
    return NULL;
  Buffer *buffer =
      new_buffer(e, shared_buffer(k, type, INTS(count))->data, stage->tensor, stage->sizes, -1);
  buffer->is_promoted = is_half(buffer->element);
  k->group = NULL; // the threads now have different elements
  store_row(k, group, &(Stores){VALUES(stage->tensor), {&buffer, 1}, stage->at},
            s_bool(e->b, true));
  k->group = group;
  k->target->barrier(&k->f);
  return buffer;
}

static void emit_stages(GpuKernel *k, ReductionGroup *group, Indices row) {
  k->group = group;
  emit_row_stages(&k->e, k->ops, row,
                  k->config.stage_storage == SHARED_MEMORY ? keep_in_shared_memory : NULL, group);
  k->group = NULL;
}

// Stores the one element that a reduction group has computed together.
static void store_unit(GpuKernel *k, ReductionGroup *group, const Stores *s,
                       const Index *position) {
  k->group = group;
  MlirValue always = s_bool(k->e.b, true);
  store_batch(k, s, (ElementBatch){INDICES(position), VALUES(always), 1}, is_leader(k, group));
  k->group = NULL;
}

void emit_row_reduction(GpuKernel *k) {
  Emitter *e = &k->e;
  Indices row_sizes = {k->outputs.at[0]->sizes.at, row_rank_of(definer(k->results.at[0]))};
  ReductionGroup group = open_groups(k, ix_product(e->a, row_sizes), k->config.group_size, false);
  Indices row = ix_split(e->a, group.unit, row_sizes);
  emit_stages(k, &group, row);
  Stores s = result_stores(k, row);
  if (ix_static(ix_product(e->a, open_sizes(k, &s))) == 1)
    store_unit(k, &group, &s, ix_constant(e->a, 0));
  else
    store_row(k, &group, &s, group.is_needed);
}

//===- Reductions -----------------------------------------------------------------------------===//

// In the first phase several groups take a part of each element's terms, and in the second one
// group combines the parts.
static void emit_split_k(GpuKernel *k, const Generic *g, const Stores *s, const Index *units) {
  Emitter *e = &k->e;
  const Index *parts = part_count(k, term_count(k, g), k->config.split_k);
  MlirType type = held_type(e, element_of(result(g->op, 0)));
  const Buffer *accs = phase_buffer(k, type, INDICES(units, parts));
  if (k->phase) {
    ReductionGroup group = open_groups(k, units, group_size_for(size_or_most(parts)), false);
    k->parts = accs;
    store_unit(k, &group, s, group.unit);
    return;
  }
  k->has_next_phase = true;

  ReductionGroup group = open_shared_groups(k, units, parts, k->config.group_size,
                                            k->config.group_order == INTERLEAVED);
  Indices at = place_of(k, s, group.unit, 0);
  ReductionGroup whole =
      group_in_workgroup(k, group.size, group.spacing); // a stage is not divided into parts
  emit_stages(k, &whole, at);
  MlirValue acc = combine_terms(k, &group, g, loops_touching(e, g, g->inputs, at));
  Guard guard = begin_guard(k, is_leader(k, &group));
  store_element(e, accs, INDICES(group.unit, group.part), (Val){acc});
  end_guard(k, &guard);
}

//===- Elementwise ----------------------------------------------------------------------------===//

// The place at these offsets, along the dimensions `dims`, from the corner of a block.
static Indices in_block(GpuKernel *k, Indices corner, Ints dims, Indices offsets,
                        MlirValue *is_inside) {
  Emitter *e = &k->e;
  Indices at = COPY(e->b, corner);
  *is_inside = s_bool(e->b, true);
  for (int i = 0; i < dims.count; i++) {
    const Index *size = k->outputs.at[0]->sizes.at[dims.at[i]];
    const Index *x = ix_add(e->a, ix_scale(e->a, corner.at[dims.at[i]], k->config.transpose_block),
                            offsets.at[i]);
    *is_inside = s_and(e->b, *is_inside, ix_less(e->a, x, size));
    at.at[dims.at[i]] = clamped(k, x, size);
  }
  return at;
}

// Computes a block along the dimension that is contiguous in the input, and turns it in shared
// memory to store it along the last.
static void emit_transposed(GpuKernel *k) {
  Emitter *e = &k->e;
  int64_t tile = k->config.transpose_block;
  int threads = k->config.threads;
  const Buffer *output = k->outputs.at[0];
  Ints dims = INTS(contiguous_dim(e->b, k->results.at[0]), output->sizes.count - 1);
  Indices blocks = COPY(e->b, output->sizes);
  for (int i = 0; i < dims.count; i++)
    blocks.at[dims.at[i]] = ix_ceil_div(e->a, blocks.at[dims.at[i]], tile);
  open_grid(k, threads, ix_product(e->a, blocks));
  Indices corner = ix_split(e->a, k->workgroup, blocks);
  // With an odd width, the elements of a column lie in different banks.
  const Buffer *block = shared_buffer(k, output->element, INTS(tile, tile + 1));
  const Index *side = ix_constant(e->a, tile);
  for (int stores = 0; stores < 2; stores++) {
    Loop loop = open_loop(e, whole_span(e, ix_constant(e->a, tile * tile / threads)), (Values){0});
    const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, threads), k->thread);
    Indices split = ix_split(e->a, position, INDICES(side, side));
    Indices offsets = stores ? split : INDICES(split.at[1], split.at[0]);
    MlirValue is_inside;
    Indices at = in_block(k, corner, dims, offsets, &is_inside);
    Guard guard = begin_guard(k, is_inside);
    if (stores)
      store_element(e, output, at, load_element(e, block, offsets));
    else
      store_element(e, block, offsets, element_at(e, k->results.at[0], at));
    end_guard(k, &guard);
    close_loop(e, &loop, (Values){0});
    if (!stores)
      k->target->barrier(&k->f);
  }
}

static void emit_flat(GpuKernel *k) {
  Algebra *a = k->e.a;
  const Index *count = ix_product(a, k->outputs.at[0]->sizes);
  Stores s = result_stores(k, (Indices){0});
  bool has_reduction = k->config.kind == REDUCTION_KERNEL;
  Distribution distribution =
      has_reduction ? (Distribution){count, NULL, 1, 1} : plan_distribution(k, NULL, count, true);
  int64_t known = ix_static(count);
  if (known != DYNAMIC && known / distribution.run / distribution.runs < THREADS_TO_FILL_DEVICE)
    distribution.runs = 1;
  if (k->config.task_vectors)
    distribution.runs = k->config.task_vectors;
  int most_threads = k->config.threads ? k->config.threads : MAX_THREADS;
  int threads = power_of_two(size_or_most(count) / distribution.run, MIN_THREADS, most_threads);
  open_grid(k, threads,
            ix_ceil_div(a, count, (int64_t)threads * distribution.run * distribution.runs));
  ElementBatch batch = batch_at(k, &distribution, k->thread, ix_constant(a, threads), k->workgroup);
  store_batch(k, &s, batch, s_bool(k->e.b, true));
}

void emit_elementwise(GpuKernel *k) {
  if (k->config.transpose_block > 1)
    emit_transposed(k);
  else
    emit_flat(k);
}

void emit_reductions(GpuKernel *k) {
  Stores s = result_stores(k, (Indices){0});
  const Index *count = ix_product(k->e.a, k->outputs.at[0]->sizes);
  if (k->config.split_k) {
    Generic g = read_generic(k->e.b, definer(k->results.at[0]));
    emit_split_k(k, &g, &s, count);
  } else if (k->config.group_size > 1) {
    ReductionGroup group =
        open_groups(k, count, k->config.group_size, k->config.group_order == INTERLEAVED);
    store_unit(k, &group, &s, group.unit);
  } else {
    emit_flat(k);
  }
}
