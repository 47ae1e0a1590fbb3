// How the emitter holds the source program's scalars, and finds them again.
#include "Support/Half.h"
#include "Target/Codegen/Emitter.h"

#include <mlir-c/BuiltinTypes.h>

Emitter new_emitter(Builder *b, const MemoryHooks *memory, int vector_lanes) {
  return (Emitter){b, new_algebra(b), memory, vector_lanes, .scope = NEW(b, Scope, 1), .lanes = 1};
}

MlirType held_type(Emitter *e, MlirType type) {
  if (mlirTypeIsAIndex(type))
    return int_type(e->b, 64);
  if (mlirTypeIsAF16(type) || mlirTypeIsABF16(type))
    return f32_type(e->b);
  MlirType part = mlirTypeIsAComplex(type) ? mlirComplexTypeGetElementType(type) : type;
  if (!mlirTypeIsAF32(part) && !mlirTypeIsAF64(part) &&
      !(mlirTypeIsAInteger(type) && mlirIntegerTypeIsSignless(type)))
    fail(e->b, "cannot compile a value of type %s", type_text(e->b, type));
  return type;
}

Val integer_val(const Index *index) { return (Val){.index = index}; }

MlirValue held_value(Emitter *e, Val val) {
  return val.value.ptr ? val.value : ix_value(e->a, val.index);
}

MlirValue exact_value(Emitter *e, Val val, MlirType type) {
  return val.is_unrounded ? round_to_half(e->b, val.value, type) : held_value(e, val);
}

const Index *as_index(Emitter *e, Val val) {
  return val.index ? val.index : ix_unknown(e->a, val.value);
}

void bind_val(Emitter *e, MlirValue source, Val val) {
  Val *entry = NEW(e->b, Val, 1);
  *entry = val;
  map_put(e->b, &e->scope->values, source.ptr, entry);
}

static Val *find(Emitter *e, const Scope *scope, MlirValue source) {
  for (; scope; scope = scope->parent) {
    Val *entry = map_get(&scope->values, source.ptr);
    if (entry)
      return entry;
  }
  fail(e->b, "cannot compile this use of a value of type %s", type_text(e->b, type_of(source)));
}

Val look_up(Emitter *e, const Scope *scope, MlirValue source) {
  int64_t number = 0;
  if (constant_int(source, &number) && bit_width(type_of(source)) == 64)
    return integer_val(ix_constant(e->a, number));
  return *find(e, scope, source);
}

const Index *index_of(Emitter *e, MlirValue source) {
  Val val = look_up(e, e->scope, source);
  if (val.index)
    return val.index;
  // Every use of the value has to get the same variable.
  return find(e, e->scope, source)->index = as_index(e, val);
}

Indices indices_of(Emitter *e, Values sources) {
  Indices indices = {0};
  for (int i = 0; i < sources.count; i++)
    PUSH(e->b, indices, index_of(e, sources.at[i]));
  return indices;
}
