// The loops of kernels that store one element after another: elementwise ops, reductions, and
// kernels such as softmax that go over each row several times.
#include "Support/Integers.h"
#include "Target/CPU/Kernel.h"
#include "Target/Codegen/RowStages.h"

enum {
  MIN_TASKS = 64,
  DYNAMIC_RUN = 8,    // rows of a task, if they are of a dynamic length and take long to find
  LONG_ROW = 4096,    // is shared among tasks, if the number of rows is dynamic
  UNROLLED_ROW = 256, // so short a static row gets constant masks at its edges
  LONG_ROW_OF_REDUCTIONS = 4, // as `LONG_ROW`, in tasks

  WIDE_VECTOR = 4, // registers; neighbouring reductions share their loops and cache lines
};

// Stores `tensors` over the dimensions in `dims`. The others are fixed, in `at`.
typedef struct {
  KernelCode *k;
  Values tensors;
  Buffers buffers;
  Indices at;
  Ints dims; // outermost first
  Indices extents;
  bool is_threaded, gathers, has_loop_in_body, has_edges;
  int first_merged;
} LoopNest;

static void place(LoopNest *nest, int first, int count, const Index *position) {
  delinearize(nest->k->e, position, nest->buffers.at[0]->sizes,
              (Ints){nest->dims.at + first, count}, nest->at);
}

static Values store_vector(Emitter *e, const Index *position, Values carried, void *data) {
  LoopNest *nest = data;
  place(nest, nest->first_merged, nest->dims.count - nest->first_merged, position);
  for (int i = 0; i < nest->tensors.count; i++) {
    Indices at = index_of_sibling(e, nest->tensors.at[0], nest->at, nest->tensors.at[i]);
    store_element(e, nest->buffers.at[i], at, element_at(e, nest->tensors.at[i], at));
  }
  return carried;
}

// `pair` counts pairs of neighbouring elements.
static Values store_pairs(Emitter *e, const Index *pair, Values carried, void *data) {
  LoopNest *nest = data;
  Builder *b = e->b;
  int merged = nest->dims.count - nest->first_merged;
  Val halves[2];
  for (int i = 0; i < 2; i++) {
    place(nest, nest->first_merged, merged, ix_offset(e->a, ix_scale(e->a, pair, 2), i));
    halves[i] = element_at(e, nest->tensors.at[0], nest->at);
    halves[i].value = broadcast_to(b, held_value(e, halves[i]), e->lanes);
  }
  Val both = {interleave_lanes(b, halves[0].value, halves[1].value),
              .is_unrounded = halves[0].is_unrounded || halves[1].is_unrounded};
  MlirValue mask = e->mask;
  e->mask = mask.ptr ? interleave_lanes(b, mask, mask) : mask;
  e->lanes *= 2;
  const Index *first = ix_scale(e->a, ix_first_lane(e->a, pair), 2);
  place(nest, nest->first_merged, merged, ix_add(e->a, first, ix_lane(e->a, e->lanes)));
  store_element(e, nest->buffers.at[0], nest->at, both);
  e->lanes /= 2;
  e->mask = mask;
  return carried;
}

static void store_span(Emitter *e, LoopNest *nest, Span span, Schedule schedule) {
  int lanes = schedule.lanes;
  if (schedule.pairs) {
    const Index *two = ix_constant(e->a, 2);
    Span pairs = {ix_div(e->a, span.begin, two), ix_div(e->a, span.end, two),
                  ix_div(e->a, span.extent, two)};
    emit_vectors(e, pairs, lanes / 2, (Values){0}, store_pairs, nest);
    return;
  }
  if (nest->has_edges && lanes >= e->vector_lanes && lanes > 1 &&
      known_or(ix_static(span.extent), INT64_MAX) > UNROLLED_ROW &&
      emit_interior_and_edges(e, span, e->vector_lanes, store_vector, nest))
    return;
  if (lanes > e->vector_lanes) {
    emit_whole_vectors(e, &span, lanes, (Values){0}, store_vector, nest);
    lanes = e->vector_lanes;
  }
  emit_vectors(e, span, lanes, (Values){0}, store_vector, nest);
}

// Finding a row among dynamic sizes costs as much as a short row does, so neighbours along the
// innermost of the outer dimensions share a task. Gives how many. The loops within a row
// reduction's row have no `width`, since they are no tasks.
static int64_t rows_in_run(const LoopNest *nest, const Index *length, int64_t width) {
  bool is_dynamic = false;
  for (int i = 0; i < nest->first_merged; i++)
    is_dynamic |= ix_static(nest->extents.at[i]) == DYNAMIC;
  if (!is_dynamic || nest->has_loop_in_body || width <= 0)
    return 1;
  if (ix_static(length) == DYNAMIC)
    return nest->first_merged > 2 ? DYNAMIC_RUN : 1;
  return ix_static(length) > 0 ? ceil_div(width, ix_static(length)) : 1;
}

// A task is a block of rows by a block of columns. Most often that is one whole row.
static void emit_nest(Emitter *e, Schedule schedule, void *data) {
  LoopNest *nest = data;
  int outer = nest->first_merged = nest->dims.count - schedule.merged;
  const Index *rows = ix_product(e->a, (Indices){nest->extents.at, outer});
  const Index *length = ix_product(e->a, (Indices){nest->extents.at + outer, schedule.merged});
  const Config *config = &nest->k->config;
  int64_t width = (int64_t)config->task_vectors * schedule.lanes;
  int64_t long_row = config->kind == REDUCTION_KERNEL ? LONG_ROW_OF_REDUCTIONS * width : LONG_ROW;
  bool has_few_rows = ix_static(rows) == DYNAMIC ? known_or(ix_static(length), INT64_MAX) > long_row
                                                 : ix_static(rows) < MIN_TASKS;
  // The next rows gather from the cache lines that the first has fetched.
  bool transposes = nest->is_threaded && nest->gathers && outer > 0;
  int64_t height = transposes ? config->transpose_block : rows_in_run(nest, length, width);
  if (transposes && config->kind != REDUCTION_KERNEL)
    width = round_up(height, schedule.lanes);
  int fixed = height > 1 && !transposes ? outer - 1 : 0; // the dimensions that a task stays in
  rows = ix_product(e->a, (Indices){nest->extents.at + fixed, outer - fixed});
  Indices grid = INDICES(ix_product(e->a, (Indices){nest->extents.at, fixed}),
                         ix_ceil_div(e->a, rows, height), ix_constant(e->a, 1));
  if (transposes || (nest->is_threaded && has_few_rows))
    grid.at[2] = ix_ceil_div(e->a, length, width);
  const Index *count = ix_product(e->a, grid);
  Loop tasks = nest->is_threaded ? open_tasks(nest->k, count)
                                 : open_loop(e, whole_span(e, count), (Values){0});
  Indices task = ix_split(e->a, tasks.counter, grid);
  place(nest, 0, fixed, task.at[0]);
  Span columns =
      ix_static(grid.at[2]) == 1 ? row_span(e, length) : block_span(e, length, task.at[2], width);
  Loop row = open_loop(e, block_span(e, rows, task.at[1], height), (Values){0});
  place(nest, fixed, outer - fixed, row.counter);
  store_span(e, nest, columns, schedule);
  close_loop(e, &row, (Values){0});
  if (nest->is_threaded)
    close_tasks(nest->k, &tasks);
  else
    close_loop(e, &tasks, (Values){0});
}

static bool has_op(KernelCode *k, const char *names) {
  return only_listed(k->e->b, ops_under(k->e->b, k->source), names).count;
}

// Whether it joins two tensors element by element, as `view_as_real` and `stack(xs, -1)` do.
static bool interleaves(const LoopNest *nest) {
  Builder *b = nest->k->e->b;
  Ops joins = only_listed(b, nest->k->ops, "tensor.concat");
  for (int i = 0; i < joins.count; i++) {
    Ints shape = shape_of(b, result(joins.at[i], 0));
    if (attr_int(get_attr(joins.at[i], "dim")) == shape.count - 1 && shape.at[shape.count - 1] == 2)
      return true;
  }
  return false;
}

static void add_pairing_schedules(Emitter *e, const LoopNest *nest, Schedules *candidates) {
  Schedules wide = list_schedules(e, nest->dims.count, INTS((int64_t)2 * e->vector_lanes));
  for (int i = 0; i < wide.count && nest->dims.count; i++) {
    int merged = wide.at[i].merged;
    const Index *length =
        ix_product(e->a, (Indices){nest->extents.at + nest->dims.count - merged, merged});
    if (ix_static(ix_mod(e->a, length, ix_constant(e->a, 2))) == 0)
      PUSH(e->b, *candidates, (Schedule){merged, wide.at[i].lanes, .pairs = true});
  }
}

// Makes neighbouring rows those that gather from the same cache lines, as the channels of an input
// that stores them innermost do.
static void order_rows_by_inputs(LoopNest *nest, int outer) {
  KernelCode *k = nest->k;
  Values inputs = arguments_of(k->e->b, body_of(k->source));
  for (int i = 0; i < inputs.count; i++) {
    if (!is_tensor(inputs.at[i]) || rank_of(inputs.at[i]) != nest->at.count)
      continue;
    int innermost = stored_innermost_dim(k->source, "arg_attrs", i);
    for (int d = 0; d + 1 < outer; d++)
      if (nest->dims.at[d] == innermost) {
        const Index *extent = nest->extents.at[d];
        nest->dims.at[d] = nest->dims.at[d + 1];
        nest->extents.at[d] = nest->extents.at[d + 1];
        nest->dims.at[d + 1] = innermost;
        nest->extents.at[d + 1] = extent;
      }
  }
}

// `at` has a null for each dimension to loop over.
static void store_all(KernelCode *k, Values tensors, Buffers buffers, Indices at, int innermost_dim,
                      bool is_threaded) {
  Emitter *e = k->e;
  LoopNest nest = {k, tensors, buffers, at};
  bool has_reduction = is_threaded && k->config.kind == REDUCTION_KERNEL;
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
  PUSH(e->b, lane_counts, k->config.lanes ? k->config.lanes : e->vector_lanes);
  nest.has_loop_in_body = has_op(k, "scf.for");
  bool is_elementwise = k->config.kind == ELEMENTWISE_KERNEL;
  nest.has_edges =
      is_elementwise && has_op(k, "tensor.pad tensor.concat tensor.insert_slice scf.if");
  bool shares_loops = has_reduction || nest.has_loop_in_body;
  if (e->vector_lanes > 1 && !k->config.lanes)
    APPEND(e->b, lane_counts,
           INTS((int64_t)(shares_loops ? WIDE_VECTOR : PAIRED_VECTOR) * e->vector_lanes, 1));
  Schedules candidates = list_schedules(e, nest.dims.count, lane_counts);
  if (is_elementwise && tensors.count == 1 && lane_counts.count > 1 && interleaves(&nest))
    add_pairing_schedules(e, &nest, &candidates);
  Schedule schedule = choose_schedule(e, candidates, emit_nest, &nest);
  bool is_scattered = schedule.gathers || schedule.lanes < e->vector_lanes;
  if (is_scattered && is_threaded && !has_reduction && !k->config.lanes && tensors.count == 1 &&
      emit_transposition(k, at, nest.dims))
    return;
  nest.is_threaded = is_threaded;
  nest.gathers = schedule.gathers;
  if (is_scattered && is_threaded)
    order_rows_by_inputs(&nest, nest.dims.count - schedule.merged);
  emit_nest(e, schedule, &nest);
}

void emit_loop_nest(KernelCode *k) {
  Indices at = open_index(k->e->b, (Indices){0}, rank_of(k->results.at[0]));
  store_all(k, k->results, k->outputs, at, k->innermost_dim, true);
}

static Buffer *keep_stage(Emitter *e, const RowStage *stage, void *kernel) {
  (void)e;
  Buffer *buffer = map_get(&((KernelCode *)kernel)->stage_outputs, stage->tensor.ptr);
  buffer = buffer ? buffer : scratch_buffer(kernel, stage->tensor, stage->sizes);
  store_all(kernel, VALUES(stage->tensor), (Buffers){&buffer, 1}, stage->at, -1, false);
  return buffer;
}

static Indices row_sizes(const KernelCode *k) {
  return (Indices){k->outputs.at[0]->sizes.at, row_rank_of(definer(k->results.at[0]))};
}

void emit_row(KernelCode *k, const Index *row) {
  Emitter *e = k->e;
  Indices place = ix_split(e->a, row, row_sizes(k));
  emit_row_stages(e, k->ops, place, keep_stage, k);
  for (int i = 0; i < k->ops.count; i++) {
    MlirValue stage = result_count(k->ops.at[i]) ? result(k->ops.at[i], 0) : (MlirValue){0};
    const Buffer *output = stage.ptr ? map_get(&k->stage_outputs, stage.ptr) : NULL;
    if (!output || map_get(&e->buffers, stage.ptr))
      continue;
    Indices at = stage_of(e, k->ops.at[i], place).at; // its one element is in a register
    store_element(e, output, at, element_at(e, stage, at));
  }
  store_all(k, k->results, k->outputs, open_index(e->b, place, rank_of(k->results.at[0])), -1,
            false);
}

void emit_rows(KernelCode *k) {
  Loop tasks = open_tasks(k, ix_product(k->e->a, row_sizes(k)));
  emit_row(k, tasks.counter);
  close_tasks(k, &tasks);
}
