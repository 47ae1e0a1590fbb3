// Copies the source's own scf.for, scf.if and scf.while. A tensor that they carry becomes its data
// and its dynamic sizes. Only a loop with a constant step can run across several lanes.
#include "Target/Codegen/Emitter.h"

static Values flatten_values(Emitter *e, const Scope *scope, Values sources) {
  Values flat = {0};
  for (int i = 0; i < sources.count; i++) {
    MlirValue source = sources.at[i];
    if (!is_tensor(source)) {
      PUSH(e->b, flat, exact_value(e, look_up(e, scope, source), type_of(source)));
      continue;
    }
    const Buffer *buffer = buffer_of(e, source);
    PUSH(e->b, flat, buffer->data);
    Ints shape = shape_of(e->b, source);
    for (int dim = 0; dim < shape.count; dim++)
      if (shape.at[dim] == DYNAMIC)
        PUSH(e->b, flat, ix_value(e->a, buffer->sizes.at[dim]));
  }
  return flat;
}

static Types flatten_types(Emitter *e, Values sources) {
  Types flat = {0};
  for (int i = 0; i < sources.count; i++) {
    MlirValue source = sources.at[i];
    PUSH(e->b, flat,
         is_tensor(source) ? e->memory->data_type(e->b) : held_type(e, type_of(source)));
    Ints shape = shape_of(e->b, source);
    for (int dim = 0; dim < shape.count; dim++)
      if (shape.at[dim] == DYNAMIC)
        PUSH(e->b, flat, int_type(e->b, 64));
  }
  return flat;
}

static void bind_flattened(Emitter *e, Values sources, Values flat) {
  for (int i = 0, next = 0; i < sources.count; i++) {
    MlirValue source = sources.at[i];
    MlirValue first = flat.at[next++];
    if (!is_tensor(source)) {
      bind_val(e, source, (Val){first});
      continue;
    }
    Ints shape = shape_of(e->b, source);
    Indices dynamic = {0};
    for (int dim = 0; dim < shape.count; dim++)
      if (shape.at[dim] == DYNAMIC)
        PUSH(e->b, dynamic, ix_natural(e->a, flat.at[next++]));
    Buffer *buffer = new_buffer(e, first, source, complete_sizes(e, source, dynamic), -1);
    map_put(e->b, &e->buffers, source.ptr, buffer);
  }
}

bool is_vector_loop(MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (is_tensor(result(op, i)))
      return false;
  int64_t step = 0;
  return op_is(op, "scf.for") && !get_attr(op, "unsignedCmp").ptr &&
         constant_int(operand(op, 2), &step) && step > 0;
}

static Values across_lanes(Emitter *e, Values values) {
  for (int i = 0; i < values.count; i++)
    values.at[i] = broadcast_to(e->b, values.at[i], e->lanes);
  return values;
}

// If the lanes have different bounds, the loop runs as long as any has to, and masks the others.
static void emit_vector_loop(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  Values operands = flatten_values(e, e->scope, operands_of(b, op));
  MlirValue first = operands.at[0];
  MlirValue end = operands.at[1];
  MlirValue lengths = {0};
  if (lanes_of(first) > 1 || lanes_of(end) > 1) {
    Values bounds = across_lanes(e, (Values){operands.at, 2});
    MlirValue runs = s_compare(b, LT, bounds.at[0], bounds.at[1]);
    runs = e->mask.ptr ? s_and(b, runs, e->mask) : runs;
    lengths = s_sub(b, bounds.at[1], bounds.at[0]);
    lengths = s_select(b, runs, lengths, s_int(b, type_of(lengths), 0));
    end = reduce_lanes(b, "maxsi", lengths);
    first = s_int(b, type_of(end), 0);
  }
  Values initial = across_lanes(e, (Values){operands.at + 3, result_count(op)});
  Control loop = begin_for(b, first, end, operands.at[2], initial);
  MlirValue mask = e->mask;
  struct Element *elements = e->elements;
  MlirValue counter = loop.counter;
  if (lengths.ptr) {
    counter = broadcast_to(b, counter, e->lanes);
    e->mask = s_compare(b, LT, counter, lengths);
    counter = s_add(b, operands.at[0], counter);
  }
  Values arguments = VALUES(counter);
  APPEND(b, arguments, loop.carried);
  bind_flattened(e, arguments_of(b, body_of(op)), arguments);
  const Scope *scope = emit_block(e, body_of(op), (Vals){0}, (Indices){0});
  Values yielded = operands_of(b, mlirBlockGetTerminator(body_of(op)));
  yielded = across_lanes(e, flatten_values(e, scope, yielded));
  for (int i = 0; lengths.ptr && i < yielded.count; i++)
    yielded.at[i] = s_select(b, e->mask, yielded.at[i], loop.carried.at[i]);
  e->mask = mask;
  e->elements = elements;
  bind_flattened(e, results_of(b, op), end_control(b, &loop, yielded));
}

void emit_control_flow(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  if (e->lanes > 1 && is_vector_loop(op)) {
    emit_vector_loop(e, op);
    return;
  }
  Values operands = flatten_values(e, e->scope, operands_of(b, op));
  MlirOperation copy = build_like(b, op, operands, flatten_types(e, results_of(b, op)));
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++) {
    MlirBlock source = region_block(op, region);
    if (!source.ptr)
      continue;
    Values arguments = arguments_of(b, source);
    MlirBlock block = add_block(b, copy, region, flatten_types(e, arguments));
    Cursor outside = move_to_end(b, block);
    struct Element *elements = e->elements;
    bind_flattened(e, arguments, arguments_of(b, block));
    const Scope *scope = emit_block(e, source, (Vals){0}, (Indices){0});
    MlirOperation end = mlirBlockGetTerminator(source);
    build_effect(b, op_name(end), flatten_values(e, scope, operands_of(b, end)));
    e->elements = elements;
    b->cursor = outside;
  }
  bind_flattened(e, results_of(b, op), results_of(b, copy));
}
