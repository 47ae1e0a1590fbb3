// Kernels that store one element after another: elementwise ops, reductions, and kernels such as
// softmax that go over each row several times. Neighbouring threads store neighbouring elements.
#include "Analysis/Contiguity.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/Host/LlvmOps.h"

enum {
  FEW_TERMS = 32,       // one thread takes them quicker than a reduction group can combine them
  WINDOW_TERMS = 256,   // neighbouring windows overlap, so threads that take one each share loads
  MANY_UNITS = 1 << 16, // enough threads to fill a device
  MANY_TERMS = 4096,    // for one thread
  NEIGHBOURS = 32,      // units whose threads fill a line of the cache
  MAX_PARTS = 1024,
  TILE = 32, // the side of a block that is transposed
};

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
static void store_batch(GpuKernel *k, const Stores *s, Batch batch, MlirValue is_needed) {
  Emitter *e = &k->e;
  Vals vals = {0};
  for (int i = 0; i < batch.positions.count; i++)
    for (int t = 0; t < s->tensors.count; t++)
      PUSH(e->b, vals, element_at(e, s->tensors.at[t], place_of(k, s, batch.positions.at[i], t)));
  for (int run = 0; run < batch.are_valid.count; run++) {
    Guard guard = begin_guard(k, s_and(e->b, is_needed, batch.are_valid.at[run]), (Types){0});
    for (int t = 0; t < s->tensors.count; t++)
      for (int i = run * batch.run; i < (run + 1) * batch.run; i++)
        store_element(e, s->buffers.at[t], place_of(k, s, batch.positions.at[i], t),
                      vals.at[i * s->tensors.count + t]);
    end_guard(k, &guard, (Values){0}, (Values){0});
  }
}

static Stores kernel_results(GpuKernel *k) {
  int rank = rank_of(k->results.at[0]);
  return (Stores){k->results, k->outputs, {NEW(k->e.b, const Index *, rank), rank}};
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

// The sizes of what one row has of a stage. They are none for an op that is not a stage.
static Indices stage_sizes(GpuKernel *k, MlirOperation op) {
  Ints axes = attr_ints(k->e.b, get_attr(op, ATTR_STAGE));
  Indices sizes = axes.count ? extents_of(&k->e, result(op, 0)) : (Indices){0};
  for (int dim = 0; dim < axes.count; dim++)
    if (axes.at[dim] >= 0)
      sizes.at[dim] = ix_constant(k->e.a, 1);
  return sizes;
}

static bool is_scalar_stage(GpuKernel *k, MlirOperation op) {
  return get_attr(op, ATTR_STAGE).ptr && ix_static(ix_product(k->e.a, stage_sizes(k, op))) == 1;
}

static bool is_reduction(GpuKernel *k, MlirOperation op) {
  return op_is(op, "linalg.generic") && read_generic(k->e.b, op).reductions;
}

// A stage with many elements is computed again in each pass, unless that would repeat reductions,
// of which a row then has more than one element.
static bool keeps_stages(GpuKernel *k, const Index *rows) {
  bool has_long_stage = false;
  bool has_long_reduction = false;
  for (int i = 0; i < k->ops.count; i++) {
    MlirOperation op = k->ops.at[i];
    has_long_stage |= get_attr(op, ATTR_STAGE).ptr && !is_scalar_stage(k, op);
    has_long_reduction |=
        is_reduction(k, op) && ix_product(k->e.a, extents_of(&k->e, result(op, 0))) != rows;
  }
  return has_long_stage && has_long_reduction;
}

static void keep_stage(GpuKernel *k, ReductionGroup *group, MlirValue tensor, Indices sizes,
                       Indices at) {
  Emitter *e = &k->e;
  MlirType type = held_type(e, element_of(tensor));
  int64_t count = ix_static(ix_product(e->a, sizes));
  int64_t room = k->target->shared_bytes / 2 - k->f.shared_bytes;
  if (count < 1 || count > room / element_bytes(e->b, type, false))
    return;
  Buffer *buffer = new_buffer(e, shared_buffer(k, type, INTS(count))->data, tensor, sizes, -1);
  buffer->is_promoted = is_half(buffer->element);
  store_row(k, group, &(Stores){VALUES(tensor), {&buffer, 1}, at}, s_bool(e->b, true));
  k->target->barrier(&k->f);
  map_put(e->b, &e->buffers, tensor.ptr, buffer);
}

static void emit_stages(GpuKernel *k, ReductionGroup *group, Indices row, bool keeps) {
  Emitter *e = &k->e;
  for (int i = 0; i < k->ops.count; i++) {
    MlirOperation op = k->ops.at[i];
    if (!get_attr(op, ATTR_STAGE).ptr)
      continue;
    Ints axes = attr_ints(e->b, get_attr(op, ATTR_STAGE));
    Indices sizes = stage_sizes(k, op);
    Indices at = {0};
    for (int dim = 0; dim < axes.count; dim++)
      PUSH(e->b, at,
           axes.at[dim] >= 0               ? row.at[axes.at[dim]]
           : ix_static(sizes.at[dim]) == 1 ? ix_constant(e->a, 0)
                                           : NULL);
    if (is_scalar_stage(k, op)) {
      k->group = group;
      remember_element(e, result(op, 0), NULL, element_at(e, result(op, 0), at));
      k->group = NULL;
    } else if (keeps) {
      keep_stage(k, group, result(op, 0), sizes, at);
    }
  }
}

// Stores the one element that a reduction group has computed together.
static void store_unit(GpuKernel *k, ReductionGroup *group, const Stores *s,
                       const Index *position) {
  k->group = group;
  MlirValue always = s_bool(k->e.b, true);
  store_batch(k, s, (Batch){INDICES(position), VALUES(always), 1}, is_leader(k, group));
  k->group = NULL;
}

// The reduction with the most terms; or one with a null op.
static Generic longest_reduction(GpuKernel *k) {
  Generic longest = {0};
  int64_t most = 0;
  for (int i = 0; i < k->ops.count; i++) {
    if (!is_reduction(k, k->ops.at[i]))
      continue;
    Generic g = read_generic(k->e.b, k->ops.at[i]);
    MlirOperation combining;
    int64_t terms = size_or_most(term_count(k, &g));
    if (terms > most && find_combiner(k->e.b, &g, &combining)) {
      longest = g;
      most = terms;
    }
  }
  return longest;
}

void emit_rows(GpuKernel *k, int row_rank) {
  Emitter *e = &k->e;
  Indices sizes = k->outputs.at[0]->sizes;
  Indices row_sizes = {sizes.at, row_rank};
  const Index *length = ix_product(e->a, (Indices){sizes.at + row_rank, sizes.count - row_rank});
  Generic longest = longest_reduction(k);
  const Index *terms = longest.op.ptr ? term_count(k, &longest) : length;
  int size = group_size_for(size_or_most(terms) > size_or_most(length) ? terms : length);
  const Index *rows = ix_product(e->a, row_sizes);
  bool keeps = keeps_stages(k, rows); // in shared memory, so a workgroup has one row
  ReductionGroup group = open_groups(k, rows, keeps ? MAX_THREADS : size, false);
  Indices row = ix_split(e->a, group.unit, row_sizes);
  emit_stages(k, &group, row, keeps);
  Stores s = kernel_results(k);
  for (int dim = 0; dim < row_rank; dim++)
    s.at.at[dim] = row.at[dim];
  if (ix_static(length) == 1)
    store_unit(k, &group, &s, ix_constant(e->a, 0));
  else
    store_row(k, &group, &s, group.is_needed);
}

//===- Reductions -----------------------------------------------------------------------------===//

typedef struct {
  int size;
  bool is_interleaved;
} TeamShape;

// The threads of a reduction group are neighbours if its terms are, and else its units have to be.
static TeamShape shape_group(GpuKernel *k, const Generic *g, const Index *units) {
  const Index *count = term_count(k, g);
  int64_t terms = size_or_most(count);
  int input = largest_input(k->e.b, g);
  bool has_windows = false;
  for (int i = 0; i < g->inputs; i++)
    has_windows |= reads_window(g, i);
  if (terms <= (has_windows ? WINDOW_TERMS : FEW_TERMS))
    return (TeamShape){1};
  int loop = contiguous_loop(k->e.b, g, input);
  if (loop < 0 || g->is_reduction[loop] || ix_static(units) == 1)
    return (TeamShape){group_size_for(count)};
  if (ix_static(units) >= MANY_UNITS && terms <= MANY_TERMS)
    return (TeamShape){1};
  int groups = power_of_two(size_or_most(units), 1, NEIGHBOURS);
  int size = MAX_THREADS / groups;
  return (TeamShape){power_of_two(terms / 4, 1, size), true};
}

// In the first phase several groups take a part of each element's terms, and in the second one
// group combines the parts.
static void emit_split_k(GpuKernel *k, const Generic *g, const Stores *s, const Index *units) {
  Emitter *e = &k->e;
  const Index *parts = part_count(k, term_count(k, g), MAX_PARTS);
  MlirType type = held_type(e, element_of(result(g->op, 0)));
  const Buffer *accs = phase_buffer(k, type, INDICES(units, parts));
  if (k->phase) {
    ReductionGroup group = open_groups(k, units, group_size_for(parts), false);
    k->parts = accs;
    store_unit(k, &group, s, group.unit);
    return;
  }
  k->has_next_phase = true;
  TeamShape shape = shape_group(k, g, units);
  ReductionGroup group = open_shared_groups(k, units, parts, shape.size, shape.is_interleaved);
  Indices at = place_of(k, s, group.unit, 0);
  ReductionGroup whole =
      group_in_workgroup(k, group.size, group.spacing); // a stage is not divided into parts
  emit_stages(k, &whole, at, false);
  MlirValue acc = combine_terms(k, &group, g, loops_touching(e, g, g->inputs, at));
  Guard guard = begin_guard(k, is_leader(k, &group), (Types){0});
  store_element(e, accs, INDICES(group.unit, group.part), (Val){acc});
  end_guard(k, &guard, (Values){0}, (Values){0});
}

//===- Elementwise ----------------------------------------------------------------------------===//

// The place at these offsets, along the dimensions `dims`, from the corner of a block.
static Indices in_block(GpuKernel *k, Indices corner, Ints dims, Indices offsets,
                        MlirValue *is_inside) {
  Emitter *e = &k->e;
  Indices at = {0};
  APPEND(e->b, at, corner);
  *is_inside = s_bool(e->b, true);
  for (int i = 0; i < dims.count; i++) {
    const Index *size = k->outputs.at[0]->sizes.at[dims.at[i]];
    const Index *x = ix_add(e->a, ix_scale(e->a, corner.at[dims.at[i]], TILE), offsets.at[i]);
    *is_inside = s_and(e->b, *is_inside, ix_less(e->a, x, size));
    at.at[dims.at[i]] = clamped(k, x, size);
  }
  return at;
}

// Computes a block along the dimension that is contiguous in the input, and turns it in shared
// memory to store it along the last.
static void emit_transposed(GpuKernel *k, int along) {
  Emitter *e = &k->e;
  const Buffer *output = k->outputs.at[0];
  Ints dims = INTS(along, output->sizes.count - 1);
  Indices blocks = {0};
  APPEND(e->b, blocks, output->sizes);
  for (int i = 0; i < dims.count; i++)
    blocks.at[dims.at[i]] = ix_ceil_div(e->a, blocks.at[dims.at[i]], TILE);
  open_grid(k, MAX_THREADS, ix_product(e->a, blocks));
  Indices corner = ix_split(e->a, k->workgroup, blocks);
  // With an odd width, the elements of a column lie in different banks.
  const Buffer *block = shared_buffer(k, output->element, INTS(TILE, TILE + 1));
  const Index *side = ix_constant(e->a, TILE);
  for (int stores = 0; stores < 2; stores++) {
    Loop loop =
        open_loop(e, whole_span(e, ix_constant(e->a, TILE * TILE / MAX_THREADS)), (Values){0});
    const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, MAX_THREADS), k->thread);
    Indices split = ix_split(e->a, position, INDICES(side, side));
    Indices offsets = stores ? split : INDICES(split.at[1], split.at[0]);
    MlirValue is_inside;
    Indices at = in_block(k, corner, dims, offsets, &is_inside);
    Guard guard = begin_guard(k, is_inside, (Types){0});
    if (stores)
      store_element(e, output, at, load_element(e, block, offsets));
    else
      store_element(e, block, offsets, element_at(e, k->results.at[0], at));
    end_guard(k, &guard, (Values){0}, (Values){0});
    close_loop(e, &loop, (Values){0});
    if (!stores)
      k->target->barrier(&k->f);
  }
}

static bool is_worth_transposing(GpuKernel *k, int along) {
  Indices sizes = k->outputs.at[0]->sizes;
  return k->results.count == 1 && along >= 0 && along < sizes.count - 1 &&
         element_bytes(k->e.b, k->outputs.at[0]->element, false) <= 8 &&
         size_or_most(sizes.at[along]) >= TILE / 2 &&
         size_or_most(sizes.at[sizes.count - 1]) >= TILE / 2;
}

static void emit_flat(GpuKernel *k, const Stores *s, const Index *count, bool has_reduction) {
  Algebra *a = k->e.a;
  Distribution distribution =
      has_reduction ? (Distribution){count, NULL, 1, 1} : plan_distribution(k, NULL, count, true);
  int64_t known = ix_static(count);
  if (known != DYNAMIC && known / distribution.run / distribution.runs < MANY_UNITS)
    distribution.runs = 1;
  int threads = known == DYNAMIC ? MAX_THREADS
                                 : power_of_two(known / distribution.run, MIN_THREADS, MAX_THREADS);
  open_grid(k, threads,
            ix_ceil_div(a, count, (int64_t)threads * distribution.run * distribution.runs));
  Batch batch = batch_at(k, &distribution, k->thread, ix_constant(a, threads), k->workgroup);
  store_batch(k, s, batch, s_bool(k->e.b, true));
}

void emit_elements(GpuKernel *k) {
  Stores s = kernel_results(k);
  const Index *count = ix_product(k->e.a, k->outputs.at[0]->sizes);
  MlirOperation root = definer(k->results.at[0]);
  if (root.ptr && get_attr(root, ATTR_SPLIT).ptr) {
    MlirOperation combining;
    Generic g = is_reduction(k, root) ? read_generic(k->e.b, root) : (Generic){0};
    if (!g.op.ptr || !find_combiner(k->e.b, &g, &combining))
      fail(k->e.b, "'%s' is on an op whose terms cannot be taken in any order", ATTR_SPLIT);
    emit_split_k(k, &g, &s, count);
    return;
  }
  Generic g = longest_reduction(k);
  TeamShape shape = g.op.ptr ? shape_group(k, &g, count) : (TeamShape){1};
  int along = contiguous_dim(k->e.b, k->results.at[0]);
  if (shape.size > 1) {
    ReductionGroup group = open_groups(k, count, shape.size, shape.is_interleaved);
    store_unit(k, &group, &s, group.unit);
  } else if (!g.op.ptr && is_worth_transposing(k, along)) {
    emit_transposed(k, along);
  } else {
    emit_flat(k, &s, count, g.op.ptr != NULL);
  }
}
