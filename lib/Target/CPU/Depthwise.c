// The tasks of a depthwise convolution. Each takes MR neighbouring pixels through all channels, a
// vector at a time. They share the loads of the filter, and of the inputs that their windows have
// in common.
#include "Analysis/Contraction.h"
#include "Support/Integers.h"
#include "Target/CPU/Kernel.h"

enum { MAX_UNROLLED_TAPS = 32 };

typedef struct {
  KernelCode *k;
  Generic g;
  Contraction c;
  int channel, along; // loops; the pixels of a task lie along the second
  Indices extents, loops;
  const Index *first; // of those pixels
  int count;          // of them
  const Index *pixel; // the current one, in the epilogue
  const Buffer *accs;
} Depthwise;

static MlirValue operand_vector(Depthwise *d, int position) {
  Emitter *e = d->k->e;
  Indices at = operand_index(e, &d->g, position, d->loops);
  MlirValue value = element_at(e, d->g.operands.at[position], at).value;
  MlirType type = element_of(d->g.operands.at[2]);
  if (!same_type(element_of(value), type))
    value = s_cast(e->b, "arith.extf", value, type);
  return broadcast_to(e->b, value, e->lanes);
}

static void go_to_pixel(Depthwise *d, int pixel) {
  d->loops.at[d->along] = ix_offset(d->k->e->a, d->first, pixel);
}

static Values sum_window(Emitter *e, const Index *channel, Values carried, void *data) {
  Depthwise *d = data;
  Builder *b = e->b;
  d->loops.at[d->channel] = channel;
  Values accs = {0};
  for (int i = 0; i < d->count; i++) {
    go_to_pixel(d, i);
    PUSH(b, accs, operand_vector(d, 2));
  }
  Ints window = {0};
  for (int i = 0; i < d->c.k.count; i++)
    if (ix_static(d->extents.at[d->c.k.at[i]]) != 1)
      PUSH(b, window, d->c.k.at[i]);
  int64_t taps = window.count ? ix_static(d->extents.at[window.at[window.count - 1]]) : 0;
  bool unrolls = taps > 0 && taps <= MAX_UNROLLED_TAPS;
  window.count -= unrolls;

  Loop lines = open_loop(e, whole_span(e, merged_extent(e, d->extents, window)), accs);
  delinearize(e, lines.counter, d->extents, window, d->loops);
  accs = COPY(b, lines.carried);
  for (int64_t tap = 0; tap < (unrolls ? taps : 1); tap++) {
    if (unrolls)
      d->loops.at[window.at[window.count]] = ix_constant(e->a, tap);
    for (int i = 0; i < d->count; i++) {
      go_to_pixel(d, i);
      MlirValue input = operand_vector(d, 0);
      accs.at[i] = s_fma(b, input, operand_vector(d, 1), accs.at[i]);
    }
  }
  accs = close_loop(e, &lines, accs);
  for (int i = 0; i < d->count; i++)
    store_element(e, d->accs, INDICES(ix_constant(e->a, i), channel), (Val){accs.at[i]});
  return carried;
}

static Values epilogue_vector(Emitter *e, const Index *channel, Values carried, void *data) {
  Depthwise *d = data;
  d->loops.at[d->channel] = channel;
  Val acc = {load_element(e, d->accs, INDICES(d->pixel, channel)).value};
  Placed end = emit_epilogue(e, result(d->g.op, 0), operand_index(e, &d->g, 2, d->loops), acc,
                             d->k->results.at[0]);
  store_element(e, d->k->outputs.at[0], end.at, end.val);
  return carried;
}

static void sum_pixels(Depthwise *d, const Index *first, int count) {
  Emitter *e = d->k->e;
  struct Element *elements = e->elements;
  d->first = first;
  d->count = count;
  emit_vectors(e, whole_span(e, d->extents.at[d->channel]), e->vector_lanes, (Values){0},
               sum_window, d);
  e->elements = elements;
}

// The last block of a line moves back to be whole, and drops the pixels that it shares with the one
// before. A line that is shorter than one block goes pixel by pixel. Gives the first pixel.
static const Index *sum_block(Depthwise *d, Span own, int mr, MlirValue is_short) {
  Emitter *e = d->k->e;
  Algebra *a = e->a;
  const Index *last_start = ix_offset(a, own.extent, -mr);
  const Index *first = own.begin;
  if (ix_static(ix_mod(a, own.extent, ix_constant(a, mr))) != 0) {
    MlirValue moved = s_min(e->b, ix_value(a, own.begin), ix_value(a, last_start));
    first = ix_natural(a, is_short.ptr ? s_select(e->b, is_short, ix_value(a, own.begin), moved)
                                       : moved);
  }
  if (!is_short.ptr) {
    sum_pixels(d, first, mr);
    return first;
  }
  Control branch = begin_if(e->b, is_short, (Types){0});
  const Buffer *accs = d->accs;
  Loop pixels = open_loop(e, own, (Values){0});
  Buffer row = *accs;
  const Index *bytes =
      ix_scale(a, ix_mul(a, pixels.counter, accs->sizes.at[1]), stored_bytes(e, accs));
  row.data = offset_pointer(e->b, accs->data, ix_value(a, bytes));
  d->accs = &row;
  sum_pixels(d, pixels.counter, 1);
  d->accs = accs;
  close_loop(e, &pixels, (Values){0});
  begin_else(e->b, &branch, (Values){0});
  sum_pixels(d, first, mr);
  end_control(e->b, &branch, (Values){0});
  return first;
}

void emit_depthwise(KernelCode *k) {
  Emitter *e = k->e;
  Builder *b = e->b;
  Depthwise d = {k, read_generic(b, contractions_in(b, k->ops).at[0])};
  d.c = read_depthwise(b, &d.g);
  d.channel = depthwise_loop(b, &d.g, &d.c);
  d.along = (int)d.c.m.at[d.c.m.count - 1];
  Ints outer = {0};
  for (int loop = 0; loop < d.g.loops; loop++) {
    PUSH(b, d.extents, loop_extent(e, &d.g, loop));
    PUSH(b, d.loops, ix_constant(e->a, 0));
    if (!d.g.is_reduction[loop] && loop != d.channel && loop != d.along)
      PUSH(b, outer, loop);
  }
  int mr = k->config.tile.mr;
  const Index *length = d.extents.at[d.along];
  const Index *channels = d.extents.at[d.channel];
  d.accs = scratch_buffer(k, result(d.g.op, 0), INDICES(ix_constant(e->a, mr), channels));

  Indices grid = INDICES(merged_extent(e, d.extents, outer), ix_ceil_div(e->a, length, mr));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split_for_good(e->a, tasks.counter, grid);
  delinearize(e, task.at[0], d.extents, outer, d.loops);
  Span own = block_span(e, length, task.at[1], mr);
  bool may_be_short = ix_static(length) == DYNAMIC && mr > 1;
  const Index *first = sum_block(
      &d, own, mr, may_be_short ? ix_less(e->a, length, ix_constant(e->a, mr)) : (MlirValue){0});

  Loop pixels = open_loop(e, own, (Values){0});
  d.loops.at[d.along] = pixels.counter;
  d.pixel = ix_sub(e->a, pixels.counter, first);
  int paired = PAIRED_VECTOR * e->vector_lanes;
  bool pairs = e->vector_lanes > 1 && known_or(ix_static(channels), 1) % paired == 0;
  emit_vectors(e, whole_span(e, channels), pairs ? paired : e->vector_lanes, (Values){0},
               epilogue_vector, &d);
  close_loop(e, &pixels, (Values){0});
  close_tasks(k, &tasks);
}
