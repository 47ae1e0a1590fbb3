// Loads and stores elements: picks the kind of access, and converts to and from the stored type.
#include "Analysis/InPlace.h"
#include "Support/Half.h"
#include "Target/Codegen/Emitter.h"

#include <mlir-c/BuiltinTypes.h>

int element_bytes(Builder *b, MlirType element, bool is_promoted) {
  int bits = is_promoted ? 32 : bit_width(element);
  if (bits != 1 && (bits < 8 || bits & (bits - 1) || bits > (is_complex(element) ? 128 : 64)))
    fail(b, "cannot compile a tensor of %s", type_text(b, element));
  return (bits + 7) / 8;
}

int stored_bytes(Emitter *e, const Buffer *buffer) {
  return element_bytes(e->b, buffer->element, buffer->is_promoted);
}

Ints storage_order(Builder *b, int rank, int innermost_dim) {
  Ints order = {0};
  for (int dim = 0; dim < rank; dim++)
    if (dim != innermost_dim)
      PUSH(b, order, dim);
  if (order.count < rank)
    PUSH(b, order, innermost_dim);
  return order;
}

Buffer *new_buffer(Emitter *e, MlirValue data, MlirValue tensor, Indices sizes, int innermost_dim) {
  return buffer_of_elements(e, data, element_of(tensor), sizes, innermost_dim);
}

Buffer *buffer_of_elements(Emitter *e, MlirValue data, MlirType element, Indices sizes,
                           int innermost_dim) {
  Buffer *buffer = NEW(e->b, Buffer, 1);
  *buffer = (Buffer){data, element, .sizes = sizes};
  buffer->strides = (Indices){NEW(e->b, const Index *, sizes.count), sizes.count, 0};
  element_bytes(e->b, held_type(e, buffer->element), false);
  Ints order = storage_order(e->b, sizes.count, innermost_dim);
  const Index *stride = ix_constant(e->a, 1);
  for (int i = order.count - 1; i >= 0; i--) {
    const Index *size = sizes.at[order.at[i]];
    buffer->strides.at[order.at[i]] = ix_static(size) == 1 ? ix_constant(e->a, 0) : stride;
    stride = ix_mul(e->a, stride, size);
  }
  return buffer;
}

Indices complete_sizes(Emitter *e, MlirValue tensor, Indices dynamic) {
  Ints shape = shape_of(e->b, tensor);
  Indices sizes = {0};
  for (int dim = 0, next = 0; dim < shape.count; dim++) {
    if (shape.at[dim] == DYNAMIC && next == dynamic.count)
      fail(e->b, "nothing gives the sizes of %s", type_text(e->b, type_of(tensor)));
    PUSH(e->b, sizes,
         shape.at[dim] == DYNAMIC ? dynamic.at[next++] : ix_constant(e->a, shape.at[dim]));
  }
  return sizes;
}

Buffer *buffer_of(Emitter *e, MlirValue tensor) {
  Buffer *buffer = map_get(&e->buffers, tensor.ptr);
  if (!buffer)
    fail(e->b, "this op needs a tensor that is in memory");
  return buffer;
}

const Index *offset_in(Emitter *e, const Buffer *buffer, Indices at) {
  const Index *offset = buffer->start ? buffer->start : ix_constant(e->a, 0);
  for (int dim = 0; dim < at.count; dim++)
    offset = ix_add(e->a, offset, ix_mul(e->a, at.at[dim], buffer->strides.at[dim]));
  return offset;
}

const Index *safe_position(Emitter *e, const Index *position, const Index *count) {
  if (!e->has_unchecked_index)
    return position;
  MlirValue value = ix_value(e->a, position);
  MlirValue fits = s_compare(e->b, ULT, value, ix_value(e->a, count));
  return ix_natural(e->a, s_select(e->b, fits, value, s_int(e->b, type_of(value), 0)));
}

static bool holds_half_bits(const Buffer *buffer) {
  return is_half(buffer->element) && !buffer->is_promoted;
}

static MlirType stored_type(Emitter *e, const Buffer *buffer) {
  if (holds_half_bits(buffer))
    return int_type(e->b, 16);
  return bit_width(buffer->element) == 1 ? int_type(e->b, 8) : held_type(e, buffer->element);
}

MlirType stored_word(Emitter *e, const Buffer *buffer) {
  MlirType type = stored_type(e, buffer);
  return is_complex(type) ? mlirComplexTypeGetElementType(type) : type;
}

// One offset if the lanes are neighbours or all the same, and a vector of offsets otherwise.
static MlirValue access_offset(Emitter *e, const Index *offset) {
  const Index *first = ix_first_lane(e->a, offset);
  return ix_value(e->a, first ? first : offset);
}

static const Index *part_offset(Emitter *e, const Index *offset, int part) {
  return ix_offset(e->a, ix_scale(e->a, offset, 2), part);
}

static MlirValue load_complex(Emitter *e, const Buffer *buffer, const Index *offset) {
  Builder *b = e->b;
  MlirType type = stored_word(e, buffer);
  MlirValue parts = load_lane_pairs(e, type, buffer->data, offset);
  if (parts.ptr)
    return build_value(b, "vector.bitcast", with_lanes(buffer->element, e->lanes), VALUES(parts));
  MlirValue real = load_lanes(e, type, buffer->data, part_offset(e, offset, 0));
  MlirValue imag = load_lanes(e, type, buffer->data, part_offset(e, offset, 1));
  return join_parts(b, buffer->element, real, imag);
}

Val load_element(Emitter *e, const Buffer *buffer, Indices at) {
  Builder *b = e->b;
  const Index *offset = offset_in(e, buffer, at);
  MlirValue value = e->load_wide ? e->load_wide(e, buffer, offset) : (MlirValue){0};
  if (!value.ptr && e->has_unchecked_index)
    offset = safe_position(e, offset, ix_product(e->a, buffer->sizes));
  MlirType type = stored_word(e, buffer);
  const Index *start = e->on_vector_load ? start_of_run(e, offset) : NULL;
  if (start)
    e->on_vector_load(e, buffer, start, e->on_load_data);
  if (is_complex(buffer->element))
    return (Val){load_complex(e, buffer, offset)};
  if (!value.ptr)
    value = load_lanes(e, type, buffer->data, offset);
  if (holds_half_bits(buffer))
    value = half_from_bits(b, value, buffer->element);
  else if (bit_width(buffer->element) == 1)
    value = s_compare(b, NE, value, s_int(b, type_of(value), 0));
  return (Val){value, .is_unrounded = buffer->is_promoted, buffer, offset};
}

Val load_as_quad(Emitter *e, Val first, Val last) {
  const Index *size = ix_constant(e->a, 4);
  if (!first.buffer || first.buffer != last.buffer ||
      ix_static(ix_sub(e->a, last.offset, first.offset)) != 3 ||
      ix_static(ix_mod(e->a, first.offset, size)) != 0)
    return (Val){0};
  const Index *count = ix_div(e->a, ix_product(e->a, first.buffer->sizes), size);
  Buffer *quads =
      buffer_of_elements(e, first.buffer->data, int_type(e->b, 32), COPY(e->b, INDICES(count)), -1);
  return (Val){load_element(e, quads, INDICES(ix_div(e->a, first.offset, size))).value};
}

static void store_complex(Emitter *e, const Buffer *buffer, const Index *offset, MlirValue z) {
  Builder *b = e->b;
  MlirValue parts[2];
  for (int i = 0; i < 2; i++)
    parts[i] = broadcast_to(b, complex_part(b, buffer->element, z, i), e->lanes);
  const Index *first = ix_first_lane(e->a, offset);
  if (first) {
    MlirValue mask = e->mask.ptr ? interleave_lanes(b, e->mask, e->mask) : e->mask;
    MlirValue where = ix_value(e->a, part_offset(e, first, 0));
    e->memory->store(b, interleave_lanes(b, parts[0], parts[1]), buffer->data, where, mask);
  }
  for (int i = 0; i < 2 && !first; i++) {
    MlirValue where = broadcast_to(b, ix_value(e->a, part_offset(e, offset, i)), e->lanes);
    e->memory->store(b, parts[i], buffer->data, where, e->mask);
  }
}

void store_element(Emitter *e, const Buffer *buffer, Indices at, Val val) {
  Builder *b = e->b;
  const Index *offset = offset_in(e, buffer, at);
  MlirValue value = buffer->is_promoted ? val.value : exact_value(e, val, buffer->element);
  if (is_complex(buffer->element)) {
    store_complex(e, buffer, offset, value);
    return;
  }
  if (holds_half_bits(buffer))
    value = half_to_bits(b, value, buffer->element);
  else if (bit_width(buffer->element) == 1)
    value = s_cast(b, "arith.extui", value, int_type(b, 8));
  MlirValue where = access_offset(e, offset);
  if (!ix_varies(offset) && e->lanes > 1) // a dimension of size one, so the first lane is all
    where = broadcast_to(b, where, e->lanes);
  e->memory->store(b, broadcast_to(b, value, e->lanes), buffer->data, where, e->mask);
}

void emit_size_of_buffer(Emitter *e, MlirOperation op) {
  Indices sizes = buffer_of(e, operand(op, 0))->sizes;
  int64_t dim = 0;
  if (!constant_int(operand(op, 1), &dim) || dim < 0 || dim >= sizes.count)
    fail(e->b, "cannot compile this tensor.dim: run tallow-normalize-tensors first");
  bind_val(e, result(op, 0), integer_val(sizes.at[dim]));
}

void alias_tensors(Emitter *e, MlirOperation region) {
  Ops ops = ops_under(e->b, region);
  for (int i = 0; i < ops.count; i++)
    for (int j = 0; j < operand_count(ops.at[i]); j++)
      if (is_tensor(operand(ops.at[i], j)))
        map_put(e->b, &e->buffers, operand(ops.at[i], j).ptr,
                buffer_of(e, memory_of(region, operand(ops.at[i], j))));
}
