// Copies the source's own scf.for, scf.if and scf.while. A tensor that they carry becomes its data
// and its dynamic sizes. Across several lanes, it runs as long as any of them needs it, and masks
// the others.
#include "Target/Codegen/Emitter.h"

static Values flatten_values(Emitter *e, const Scope *scope, Values sources) {
  Values flat = {0};
  for (int i = 0; i < sources.count; i++) {
    MlirValue source = sources.at[i];
    if (!is_tensor(source)) {
      PUSH(e->b, flat, exact_value(e, look_up(e, scope, source), type_of(source)));
      continue;
    }
    if (e->has_aliased_tensors)
      continue;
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
    if (is_tensor(source) && e->has_aliased_tensors)
      continue;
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
    if (is_tensor(source) && e->has_aliased_tensors)
      continue;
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

bool takes_lanes(MlirOperation op) {
  int64_t step = 0;
  if (op_is(op, "scf.for"))
    return !get_attr(op, "unsignedCmp").ptr && constant_int(operand(op, 2), &step) && step > 0;
  return !is_listed(op, "scf. complex.") ||
         is_listed(op, "scf.yield scf.condition scf.if scf.while complex.constant complex.create "
                       "complex.re complex.im");
}

static Values across_lanes(Emitter *e, Values values) {
  for (int i = 0; i < values.count; i++)
    values.at[i] = broadcast_to(e->b, values.at[i], e->lanes);
  return values;
}

static MlirValue active_where(Emitter *e, MlirValue condition) {
  condition = broadcast_to(e->b, condition, e->lanes);
  return e->mask.ptr ? s_and(e->b, condition, e->mask) : condition;
}

static Values select_each(Builder *b, MlirValue mask, Values chosen, Values others) {
  Values selected = {0};
  for (int i = 0; i < chosen.count; i++)
    PUSH(b, selected, s_select(b, mask, chosen.at[i], others.at[i]));
  return selected;
}

// Emits a region for the lanes in `mask`, and gives the operands of its terminator.
static Values emit_masked(Emitter *e, MlirBlock block, Values arguments, MlirValue mask) {
  MlirValue outer = e->mask;
  struct Element *elements = e->elements;
  e->mask = mask;
  bind_flattened(e, arguments_of(e->b, block), arguments);
  const Scope *scope = emit_block(e, block, (Vals){0}, (Indices){0});
  Values yielded = across_lanes(e, flatten_values(e, scope, yielded_values(e->b, block)));
  e->mask = outer;
  e->elements = elements;
  return yielded;
}

static void emit_vector_loop(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  Values operands = flatten_values(e, e->scope, operands_of(b, op));
  MlirValue first = operands.at[0];
  MlirValue end = operands.at[1];
  MlirValue lengths = {0};
  if (lanes_of(first) > 1 || lanes_of(end) > 1) {
    Values bounds = across_lanes(e, (Values){operands.at, 2});
    MlirValue runs = active_where(e, s_compare(b, LT, bounds.at[0], bounds.at[1]));
    lengths = s_sub(b, bounds.at[1], bounds.at[0]);
    lengths = s_select(b, runs, lengths, s_int(b, type_of(lengths), 0));
    end = reduce_lanes(b, "maxsi", lengths);
    first = s_int(b, type_of(end), 0);
  }
  Values initial = across_lanes(e, (Values){operands.at + 3, operands.count - 3});
  Control loop = begin_for(b, first, end, operands.at[2], initial);
  MlirValue mask = e->mask;
  MlirValue counter = loop.counter;
  if (lengths.ptr) {
    counter = broadcast_to(b, counter, e->lanes);
    mask = s_compare(b, LT, counter, lengths);
    counter = s_add(b, operands.at[0], counter);
  }
  Values arguments = VALUES(counter);
  APPEND(b, arguments, loop.carried);
  Values yielded = emit_masked(e, body_of(op), arguments, mask);
  if (lengths.ptr)
    yielded = select_each(b, mask, yielded, loop.carried);
  bind_flattened(e, results_of(b, op), end_control(b, &loop, yielded));
}

static Values zeros_for(Emitter *e, MlirOperation op) {
  Types types = flatten_types(e, results_of(e->b, op));
  Values zeros = {0};
  for (int i = 0; i < types.count; i++)
    PUSH(e->b, zeros, s_int(e->b, with_lanes(types.at[i], e->lanes), 0));
  return zeros;
}

static void emit_vector_branch(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  MlirValue condition = held_value(e, look_up(e, e->scope, operand(op, 0)));
  bool varies = lanes_of(condition) > 1;
  Values results = zeros_for(e, op);
  for (int side = 0; side < 2 && region_block(op, side).ptr; side++) {
    MlirValue holds = side ? s_not(b, condition) : condition;
    MlirValue mask = varies ? active_where(e, holds) : e->mask;
    Control branch =
        begin_if(b, varies ? reduce_lanes(b, "or", mask) : holds, types_of(b, results));
    Values yielded = emit_masked(e, region_block(op, side), (Values){0}, mask);
    begin_else(b, &branch, varies && side ? select_each(b, mask, yielded, results) : yielded);
    results = end_control(b, &branch, results);
  }
  bind_flattened(e, results_of(b, op), results);
}

// It carries the lanes that still run, their values, and the results of those that have ended.
static void emit_vector_while(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  Values given = across_lanes(e, flatten_values(e, e->scope, operands_of(b, op)));
  Values state = VALUES(active_where(e, s_bool(b, true)));
  APPEND(b, state, given);
  APPEND(b, state, zeros_for(e, op));
  Control loop = begin_while(b, state);
  begin_do(b, &loop, reduce_lanes(b, "or", loop.carried.at[0]));
  MlirValue runs = loop.carried.at[0];
  given.at = loop.carried.at + 1;
  Values results = {given.at + given.count, state.count - 1 - given.count};
  Values tested = emit_masked(e, region_block(op, 0), given, runs);
  results = select_each(b, runs, (Values){tested.at + 1, results.count}, results);
  runs = s_and(b, runs, tested.at[0]);
  Control step = begin_if(b, reduce_lanes(b, "or", runs), types_of(b, given));
  begin_else(b, &step, emit_masked(e, region_block(op, 1), results, runs));
  Values next = VALUES(runs);
  APPEND(b, next, end_control(b, &step, given));
  APPEND(b, next, results);
  results.at = end_control(b, &loop, next).at + 1 + given.count;
  bind_flattened(e, results_of(b, op), results);
}

void emit_control_flow(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
  if (e->lanes > 1) {
    (op_is(op, "scf.for")  ? emit_vector_loop
     : op_is(op, "scf.if") ? emit_vector_branch
                           : emit_vector_while)(e, op);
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
