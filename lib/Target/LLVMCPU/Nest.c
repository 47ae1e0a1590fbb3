// The loops of kernels that store one element after another: elementwise ops, reductions, and
// kernels such as softmax that go over each row several times.
#include "Target/LLVMCPU/Kernel.h"
#include "Transforms/Hints.h"

#include "tallow/abi.h"

enum {
  TASK_ELEMENTS = 4096, // of a long innermost loop
  WIDE_VECTOR = 4,      // registers; neighbouring reductions share their loops and cache lines
};

// Stores `tensors` over the dimensions in `dims`. The others are fixed, in `at`.
typedef struct {
  KernelCode *k;
  Values tensors;
  Buffers buffers;
  Indices at;
  Ints dims; // outermost first
  Indices extents;
  bool is_threaded, has_reduction;
  int first_merged;
} Nest;

static void place(Nest *nest, int first, int count, const Index *position) {
  Indices coordinates =
      ix_split(nest->k->e->a, position, (Indices){nest->extents.at + first, count});
  for (int i = 0; i < count; i++)
    nest->at.at[nest->dims.at[first + i]] = coordinates.at[i];
}

// Results of one op may hold their dimensions in different orders.
static Indices index_of_sibling(Emitter *e, MlirValue first, Indices at, MlirValue sibling) {
  if (same_value(first, sibling))
    return at;
  Generic g = read_generic(e->b, definer(first));
  Indices loops = loops_touching(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(first), at);
  return operand_index(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(sibling), loops);
}

static Values store_vector(Emitter *e, const Index *position, Values carried, void *data) {
  Nest *nest = data;
  place(nest, nest->first_merged, nest->dims.count - nest->first_merged, position);
  for (int i = 0; i < nest->tensors.count; i++) {
    Indices at = index_of_sibling(e, nest->tensors.at[0], nest->at, nest->tensors.at[i]);
    store_element(e, nest->buffers.at[i], at, element_at(e, nest->tensors.at[i], at));
  }
  return carried;
}

static void emit_nest(Emitter *e, Schedule schedule, void *data) {
  Nest *nest = data;
  int outer = nest->first_merged = nest->dims.count - schedule.merged;
  const Index *rows = ix_product(e->a, (Indices){nest->extents.at, outer});
  const Index *length = ix_product(e->a, (Indices){nest->extents.at + outer, schedule.merged});
  int64_t block_size = nest->has_reduction ? WIDE_VECTOR * schedule.lanes : TASK_ELEMENTS;
  bool has_few_rows =
      ix_static(rows) == DYNAMIC ? ix_static(length) > TASK_ELEMENTS : ix_static(rows) < 64;
  const Index *blocks = nest->is_threaded && has_few_rows ? ix_ceil_div(e->a, length, block_size)
                                                          : ix_constant(e->a, 1);
  const Index *count = ix_mul(e->a, rows, blocks);
  Loop loop = nest->is_threaded ? open_tasks(nest->k, count)
                                : open_loop(e, whole_span(e, count), (Values){0});
  Indices task = ix_split(e->a, loop.counter, INDICES(rows, blocks));
  place(nest, 0, outer, task.at[0]);
  Span span = ix_static(blocks) == 1 ? whole_span(e, length)
                                     : block_span(e, length, task.at[1], block_size);
  if (schedule.lanes > e->vector_lanes) {
    emit_whole_vectors(e, &span, schedule.lanes, (Values){0}, store_vector, nest);
    schedule.lanes = e->vector_lanes;
  }
  emit_vectors(e, span, schedule.lanes, (Values){0}, store_vector, nest);
  if (nest->is_threaded)
    close_tasks(nest->k, &loop);
  else
    close_loop(e, &loop, (Values){0});
}

// Whether a reduction runs in the loops that are still to be emitted.
static bool has_reduction_left(KernelCode *k) {
  Ops ops = ops_in(k->e->b, body_of(k->source));
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "linalg.generic") && read_generic(k->e->b, ops.at[i]).reductions)
      return true;
  return false;
}

// `at` has a null for each dimension to loop over.
static void store_all(KernelCode *k, Values tensors, Buffers buffers, Indices at, int minor_dim,
                      bool is_threaded) {
  Emitter *e = k->e;
  Nest nest = {k, tensors, buffers, at};
  nest.has_reduction = is_threaded && has_reduction_left(k);
  Ints order = storage_order(e->b, at.count, minor_dim);
  for (int i = 0; i < order.count; i++) {
    const Index *size = buffers.at[0]->sizes.at[order.at[i]];
    if (!at.at[order.at[i]] && ix_static(size) == 1)
      at.at[order.at[i]] = ix_constant(e->a, 0);
    if (at.at[order.at[i]])
      continue;
    PUSH(e->b, nest.dims, order.at[i]);
    PUSH(e->b, nest.extents, size);
  }
  Ints lane_counts = {0};
  PUSH(e->b, lane_counts, e->vector_lanes);
  if (nest.has_reduction && e->vector_lanes > 1)
    PUSH(e->b, lane_counts, WIDE_VECTOR * e->vector_lanes);
  if (e->vector_lanes > 1)
    PUSH(e->b, lane_counts, 1);
  Schedules candidates = list_schedules(e, nest.dims.count, lane_counts);
  Schedule schedule = choose_schedule(e, candidates, emit_nest, &nest);
  nest.is_threaded = is_threaded;
  emit_nest(e, schedule, &nest);
}

static Indices open_index(Builder *b, int rank) {
  return (Indices){NEW(b, const Index *, rank), rank, 0};
}

void emit_loop_nest(KernelCode *k) {
  store_all(k, k->results, k->outputs, open_index(k->e->b, rank_of(k->results.at[0])), k->minor_dim,
            true);
}

// Computes one row of a stage: into a register if it is one element, else into scratch memory.
static void emit_stage(KernelCode *k, MlirValue tensor, Ints axes, Indices row) {
  Emitter *e = k->e;
  Indices at = open_index(e->b, axes.count);
  Indices sizes = extents_of(e, tensor);
  for (int dim = 0; dim < axes.count; dim++) {
    if (axes.at[dim] >= 0)
      sizes.at[dim] = ix_constant(e->a, 1);
    if (ix_static(sizes.at[dim]) == 1)
      at.at[dim] = axes.at[dim] >= 0 ? row.at[axes.at[dim]] : ix_constant(e->a, 0);
  }
  const Index *elements = ix_product(e->a, sizes);
  if (ix_static(elements) == 1) {
    remember_element(e, tensor, NULL, element_at(e, tensor, at));
    return;
  }
  MlirValue data = offset_pointer(e->b, k->scratch, ix_value(e->a, k->scratch_bytes));
  Buffer *buffer = new_buffer(e, data, tensor, sizes, -1);
  buffer->is_wide = is_half(buffer->element);
  const Index *bytes =
      ix_scale(e->a, elements, element_bytes(e->b, buffer->element, buffer->is_wide));
  const Index *lines = ix_ceil_div(e->a, bytes, TALLOW_ALIGNMENT);
  k->scratch_bytes = ix_add(e->a, k->scratch_bytes, ix_scale(e->a, lines, TALLOW_ALIGNMENT));
  store_all(k, VALUES(tensor), (Buffers){&buffer, 1}, at, -1, false);
  map_put(e->b, &e->buffers, tensor.ptr, buffer);
}

void emit_rows(KernelCode *k, int row_rank) {
  Emitter *e = k->e;
  Indices sizes = k->outputs.at[0]->sizes;
  Indices row_sizes = {sizes.at, row_rank};
  Loop tasks = open_tasks(k, ix_product(e->a, row_sizes));
  Indices row = ix_split(e->a, tasks.counter, row_sizes);
  Ops ops = ops_in(e->b, body_of(k->source));
  for (int i = 0; i < ops.count; i++) {
    MlirAttribute axes = get_attr(ops.at[i], HINT_STAGE);
    if (axes.ptr)
      emit_stage(k, result(ops.at[i], 0), attr_ints(e->b, axes), row);
  }
  Indices at = open_index(e->b, sizes.count);
  for (int dim = 0; dim < row_rank; dim++)
    at.at[dim] = row.at[dim];
  store_all(k, k->results, k->outputs, at, -1, false);
  close_tasks(k, &tasks);
}
