// Builds loops whose counters the index algebra knows the bounds of.
#include "Target/Codegen/Loops.h"

Span whole_span(Emitter *e, const Index *extent) {
  return (Span){ix_constant(e->a, 0), extent, extent};
}

Span row_span(Emitter *e, const Index *extent) {
  return e->row_end ? (Span){e->row_begin, e->row_end, extent} : whole_span(e, extent);
}

Span blocks_touching(Emitter *e, Span span, int64_t block_size) {
  return (Span){ix_div(e->a, span.begin, ix_constant(e->a, block_size)),
                ix_ceil_div(e->a, span.end, block_size),
                ix_ceil_div(e->a, span.extent, block_size)};
}

Span share_of(Emitter *e, Span span, Part part) {
  if (ix_static(part.count) == 1)
    return span;
  const Index *length = ix_natural(e->a, ix_value(e->a, ix_sub(e->a, span.end, span.begin)));
  const Index *before = ix_mul(e->a, length, part.number);
  const Index *begin = ix_add(e->a, span.begin, ix_div(e->a, before, part.count));
  const Index *end = ix_div(e->a, ix_add(e->a, before, length), part.count);
  return (Span){begin, ix_add(e->a, span.begin, end), span.extent};
}

Span block_within(Emitter *e, Span span, const Index *block, int64_t block_size) {
  const Index *begin = ix_scale(e->a, block, block_size);
  const Index *end = ix_offset(e->a, begin, block_size);
  if (block_size > 1 && (ix_static(span.end) == DYNAMIC || ix_static(span.end) % block_size))
    end = ix_min(e->a, end, span.end);
  if (ix_static(span.begin) != 0) {
    MlirValue first = ix_value(e->a, begin);
    begin = ix_natural(e->a, s_max(e->b, first, ix_value(e->a, span.begin)));
  }
  return (Span){begin, end, span.extent};
}

Span block_span(Emitter *e, const Index *extent, const Index *block, int64_t block_size) {
  return block_within(e, whole_span(e, extent), block, block_size);
}

Span block_span_of(Emitter *e, const Index *extent, const Index *block, const Index *block_size) {
  if (ix_static(block_size) != DYNAMIC)
    return block_span(e, extent, block, ix_static(block_size));
  const Index *begin = ix_mul(e->a, block, block_size);
  return (Span){begin, ix_min(e->a, ix_add(e->a, begin, block_size), extent), extent};
}

Loop open_loop(Emitter *e, Span span, Values carried) {
  Loop loop = {.counter = span.begin, .elements = e->elements};
  APPEND(e->b, loop.carried, carried);
  if (ix_static(ix_sub(e->a, span.end, span.begin)) == 1)
    return loop;
  MlirValue begin = ix_value(e->a, span.begin);
  MlirValue end = ix_value(e->a, span.end);
  loop.control = begin_for(e->b, begin, end, s_int(e->b, type_of(end), 1), carried);
  loop.counter = ix_below(e->a, ix_natural(e->a, loop.control.counter), span.extent);
  loop.carried = loop.control.carried;
  return loop;
}

Values close_loop(Emitter *e, Loop *loop, Values yielded) {
  e->elements = loop->elements;
  if (loop->control.op.ptr)
    return end_control(e->b, &loop->control, yielded);
  Values results = {0};
  APPEND(e->b, results, yielded);
  return results;
}

static const Index *lane_positions(Emitter *e, const Index *vector, int lanes) {
  return lanes > 1 ? ix_add(e->a, ix_scale(e->a, vector, lanes), ix_lane(e->a, lanes)) : vector;
}

Values emit_whole_vectors(Emitter *e, Span *span, int lanes, Values carried, LaneBody *body,
                          void *data) {
  const Index *step = ix_constant(e->a, lanes);
  Span vectors = {ix_div(e->a, span->begin, step), ix_div(e->a, span->end, step),
                  ix_div(e->a, span->extent, step)};
  if (vectors.begin == vectors.end)
    return carried;
  bool leaves_nothing = ix_static(ix_mod(e->a, span->extent, step)) == 0;
  span->begin = leaves_nothing ? span->end : ix_scale(e->a, vectors.end, lanes);

  Loop loop = open_loop(e, vectors, carried);
  const Index *position = lane_positions(e, loop.counter, lanes);
  int outer_lanes = e->lanes;
  if (lanes > 1) {
    ix_below(e->a, position, span->extent);
    e->lanes = lanes;
  }
  Values yielded = body(e, position, loop.carried, data);
  e->lanes = outer_lanes;
  return close_loop(e, &loop, yielded);
}

Values emit_vectors(Emitter *e, Span span, int lanes, Values carried, LaneBody *body, void *data) {
  Builder *b = e->b;
  if (span.begin != span.end)
    carried = emit_whole_vectors(e, &span, lanes, carried, body, data);
  if (span.begin == span.end)
    return carried;

  Control tail = begin_if(b, ix_less(e->a, span.begin, span.end), types_of(b, carried));
  struct Element *elements = e->elements;
  const Index *position = ix_add(e->a, span.begin, ix_lane(e->a, lanes));
  MlirValue positions = ix_value(e->a, position);
  e->mask = s_compare(b, LT, positions, broadcast_to(b, ix_value(e->a, span.end), lanes));
  e->lanes = lanes;
  Values computed = body(e, ix_below(e->a, position, span.extent), carried, data);
  Values yielded = {0};
  for (int i = 0; i < computed.count; i++)
    PUSH(b, yielded, s_select(b, e->mask, computed.at[i], carried.at[i]));
  e->mask = (MlirValue){0};
  e->lanes = 1;
  e->elements = elements;
  begin_else(b, &tail, yielded);
  return end_control(b, &tail, carried);
}

static MlirValue vectors_up_to(Emitter *e, const Index *position, int lanes) {
  MlirValue value = ix_value(e->a, position);
  return s_with_int(e->b, "arith.divui", s_with_int(e->b, "arith.maxsi", value, 0), lanes);
}

// Gives the loop's new bounds.
static Span keep_between_edges(Emitter *e, const Interior *interior, int lanes) {
  Builder *b = e->b;
  Cursor saved = b->cursor;
  b->cursor = (Cursor){mlirOperationGetBlock(interior->loop), interior->loop};
  MlirValue begin = operand(interior->loop, 0);
  MlirValue end = operand(interior->loop, 1);
  for (int i = 0; i < interior->starts.count; i++)
    begin = s_max(b, begin,
                  vectors_up_to(e, ix_offset(e->a, interior->starts.at[i], lanes - 1), lanes));
  for (int i = 0; i < interior->ends.count; i++)
    end = s_min(b, end, vectors_up_to(e, interior->ends.at[i], lanes));
  end = s_max(b, end, begin);
  mlirOperationSetOperand(interior->loop, 0, begin);
  mlirOperationSetOperand(interior->loop, 1, end);
  b->cursor = saved;
  return (Span){ix_natural(e->a, begin), ix_natural(e->a, end)};
}

static void emit_edges(Emitter *e, Span span, Span skipped, int lanes, LaneBody *body, void *data) {
  Builder *b = e->b;
  const Index *gap = ix_sub(e->a, skipped.end, skipped.begin);
  Span vectors = blocks_touching(e, span, lanes);
  vectors.end = ix_sub(e->a, vectors.end, gap);
  Loop loop = open_loop(e, vectors, (Values){0});
  MlirValue ahead = ix_value(e->a, loop.counter);
  MlirValue behind = s_add(b, ahead, ix_value(e->a, gap));
  MlirValue vector = s_select(b, ix_less(e->a, loop.counter, skipped.begin), ahead, behind);
  const Index *position = lane_positions(e, ix_natural(e->a, vector), lanes);
  e->mask = broadcast_to(b, ix_less(e->a, position, span.end), lanes);
  e->lanes = lanes;
  body(e, ix_below(e->a, position, span.extent), (Values){0}, data);
  e->mask = (MlirValue){0};
  e->lanes = 1;
  close_loop(e, &loop, (Values){0});
}

bool emit_interior_and_edges(Emitter *e, Span span, int lanes, LaneBody *body, void *data) {
  const Index *step = ix_constant(e->a, lanes);
  Span vectors = {ix_div(e->a, span.begin, step), ix_div(e->a, span.end, step),
                  ix_div(e->a, span.extent, step)};
  Loop loop = open_loop(e, vectors, (Values){0});
  if (!loop.control.op.ptr)
    return false;
  Interior interior = {loop.control.op, lane_positions(e, loop.counter, lanes), span.extent};
  ix_assume_interior(e->a, &interior);
  e->lanes = lanes;
  body(e, ix_below(e->a, interior.position, span.extent), (Values){0}, data);
  e->lanes = 1;
  ix_assume_interior(e->a, NULL);
  close_loop(e, &loop, (Values){0});
  if (!interior.starts.count && !interior.ends.count) {
    mlirOperationDestroy(interior.loop);
    return false;
  }
  emit_edges(e, span, keep_between_edges(e, &interior, lanes), lanes, body, data);
  return true;
}
