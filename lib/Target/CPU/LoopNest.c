// The loops of kernels that store one element after another: elementwise ops, reductions, and
// kernels such as softmax that go over each row several times.
#include "Dialect/Tallow/Attributes.h"
#include "Target/CPU/Kernel.h"

enum {
  MIN_TASKS = 64,
  TRANSPOSE_BLOCK = 32, // the next rows gather from the cache lines that this one has fetched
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
  bool is_threaded, has_reduction, gathers;
  int first_merged;
} Nest;

static void place(Nest *nest, int first, int count, const Index *position) {
  Indices coordinates =
      ix_split(nest->k->e->a, position, (Indices){nest->extents.at + first, count});
  for (int i = 0; i < count; i++)
    nest->at.at[nest->dims.at[first + i]] = coordinates.at[i];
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

static void store_span(Emitter *e, Nest *nest, Span span, int lanes) {
  if (lanes > e->vector_lanes) {
    emit_whole_vectors(e, &span, lanes, (Values){0}, store_vector, nest);
    lanes = e->vector_lanes;
  }
  emit_vectors(e, span, lanes, (Values){0}, store_vector, nest);
}

// A task is a block of rows by a block of columns. Most often that is one whole row.
static void emit_nest(Emitter *e, Schedule schedule, void *data) {
  Nest *nest = data;
  int outer = nest->first_merged = nest->dims.count - schedule.merged;
  const Index *rows = ix_product(e->a, (Indices){nest->extents.at, outer});
  const Index *length = ix_product(e->a, (Indices){nest->extents.at + outer, schedule.merged});
  bool has_few_rows =
      ix_static(rows) == DYNAMIC ? ix_static(length) > TASK_ELEMENTS : ix_static(rows) < MIN_TASKS;
  bool transposes = nest->is_threaded && nest->gathers && outer > 0;
  int64_t height = transposes ? TRANSPOSE_BLOCK : 1;
  int64_t width = nest->has_reduction ? WIDE_VECTOR * schedule.lanes
                  : transposes        ? TRANSPOSE_BLOCK
                                      : TASK_ELEMENTS;
  Indices grid = INDICES(ix_ceil_div(e->a, rows, height), ix_constant(e->a, 1));
  if (transposes || (nest->is_threaded && has_few_rows))
    grid.at[1] = ix_ceil_div(e->a, length, width);
  const Index *count = ix_product(e->a, grid);
  Loop tasks = nest->is_threaded ? open_tasks(nest->k, count)
                                 : open_loop(e, whole_span(e, count), (Values){0});
  Indices task = ix_split(e->a, tasks.counter, grid);
  Span columns =
      ix_static(grid.at[1]) == 1 ? row_span(e, length) : block_span(e, length, task.at[1], width);
  Loop row = open_loop(e, block_span(e, rows, task.at[0], height), (Values){0});
  place(nest, 0, outer, row.counter);
  store_span(e, nest, columns, schedule.lanes);
  close_loop(e, &row, (Values){0});
  if (nest->is_threaded)
    close_tasks(nest->k, &tasks);
  else
    close_loop(e, &tasks, (Values){0});
}

static bool has_reduction(KernelCode *k) {
  for (int i = 0; i < k->ops.count; i++)
    if (op_is(k->ops.at[i], "linalg.generic") && read_generic(k->e->b, k->ops.at[i]).reductions)
      return true;
  return false;
}

static bool has_loop_in_body(KernelCode *k) {
  Ops ops = ops_under(k->e->b, k->source);
  for (int i = 0; i < ops.count; i++)
    if (is_vector_loop(ops.at[i]))
      return true;
  return false;
}

// `at` has a null for each dimension to loop over.
static void store_all(KernelCode *k, Values tensors, Buffers buffers, Indices at, int innermost_dim,
                      bool is_threaded) {
  Emitter *e = k->e;
  Nest nest = {k, tensors, buffers, at};
  nest.has_reduction = is_threaded && has_reduction(k);
  Ints order = storage_order(e->b, at.count, innermost_dim);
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
  bool shares_loops = nest.has_reduction || has_loop_in_body(k);
  if (e->vector_lanes > 1)
    APPEND(e->b, lane_counts,
           INTS((int64_t)(shares_loops ? WIDE_VECTOR : PAIRED_VECTOR) * e->vector_lanes, 1));
  Schedules candidates = list_schedules(e, nest.dims.count, lane_counts);
  Schedule schedule = choose_schedule(e, candidates, emit_nest, &nest);
  bool is_scattered = schedule.gathers || schedule.lanes < e->vector_lanes;
  if (is_scattered && is_threaded && !nest.has_reduction && tensors.count == 1 &&
      emit_transposition(k, at, nest.dims))
    return;
  nest.is_threaded = is_threaded;
  nest.gathers = schedule.gathers;
  emit_nest(e, schedule, &nest);
}

static Indices open_index(Builder *b, int rank) {
  return (Indices){NEW(b, const Index *, rank), rank, 0};
}

void emit_loop_nest(KernelCode *k) {
  store_all(k, k->results, k->outputs, open_index(k->e->b, rank_of(k->results.at[0])),
            k->innermost_dim, true);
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
  if (ix_static(ix_product(e->a, sizes)) == 1) {
    remember_element(e, tensor, NULL, element_at(e, tensor, at));
    return;
  }
  Buffer *buffer = scratch_buffer(k, tensor, sizes);
  store_all(k, VALUES(tensor), (Buffers){&buffer, 1}, at, -1, false);
  map_put(e->b, &e->buffers, tensor.ptr, buffer);
}

const Index *row_count(KernelCode *k, int row_rank) {
  return ix_product(k->e->a, (Indices){k->outputs.at[0]->sizes.at, row_rank});
}

void emit_row(KernelCode *k, int row_rank, const Index *row) {
  Emitter *e = k->e;
  Indices sizes = k->outputs.at[0]->sizes;
  Indices place = ix_split(e->a, row, (Indices){sizes.at, row_rank});
  for (int i = 0; i < k->ops.count; i++) {
    MlirAttribute axes = get_attr(k->ops.at[i], ATTR_STAGE);
    if (axes.ptr)
      emit_stage(k, result(k->ops.at[i], 0), attr_ints(e->b, axes), place);
  }
  Indices at = open_index(e->b, sizes.count);
  for (int dim = 0; dim < row_rank; dim++)
    at.at[dim] = place.at[dim];
  store_all(k, k->results, k->outputs, at, -1, false);
}
