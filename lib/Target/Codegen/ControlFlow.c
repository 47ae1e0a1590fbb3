// Copies the source's own scf.for, scf.if and scf.while. They run one lane at a time.
// A tensor that they carry becomes its data and its dynamic sizes.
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

void emit_control_flow(Emitter *e, MlirOperation op) {
  Builder *b = e->b;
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
