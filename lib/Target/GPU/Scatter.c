// Loops that write one element in each iteration, with a thread for each iteration.
//
// Those that combine with the old element do so atomically, in any order. Those that replace it
// take three phases, so that the last iteration wins as it would in a loop: they clear the claims
// on their elements, raise each claim to their own number, and write if the claim is theirs. Those
// whose elements are known to differ just write.
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/Outlined.h"

enum { CLEAR, CLAIM, WRITE };

// The op that joins the old element to a new value, or null if it is not that simple.
static MlirOperation find_combining(Builder *b, MlirOperation extract, MlirOperation insert) {
  MlirOperation op = definer(operand(insert, 0));
  Ops users = users_of(b, result(extract, 0));
  bool is_simple = op_is(extract, "tensor.extract") && users.count == 1 &&
                   users.at[0].ptr == op.ptr && combiner_named(op_name(op)) &&
                   users_of(b, result(op, 0)).count == 1 &&
                   bit_width(type_of(result(op, 0))) >= 32 && !is_complex(type_of(result(op, 0))) &&
                   same_value(operand(extract, 0), operand(insert, 1));
  for (int i = 1; is_simple && i < operand_count(extract); i++)
    is_simple = same_value(operand(extract, i), operand(insert, i + 1));
  return is_simple ? op : (MlirOperation){0};
}

bool is_scatter(GpuKernel *k) {
  Ops updates = k->outlined->updates;
  MlirOperation last = updates.at[updates.count - 1];
  if (!op_is(last, "tensor.insert") ||
      mlirOperationGetBlock(last).ptr != mlirOperationGetBlock(updates.at[0]).ptr)
    return false;
  return updates.count == 1 ||
         (updates.count == 2 && find_combining(k->e.b, updates.at[0], last).ptr);
}

void begin_scatter(GpuKernel *k) {
  Outlined *o = k->outlined;
  if (o->updates.count > 1 || get_attr(o->updates.at[0], ATTR_UNIQUE).ptr)
    return;
  const Buffer *target = buffer_of(&k->e, operand(o->updates.at[0], 1));
  o->claims = phase_buffer(k, int_type(k->e.b, 32), target->sizes);
  k->has_next_phase = k->phase < WRITE;
}

static MlirValue as_type(Builder *b, MlirValue x, MlirType type) {
  return same_type(type_of(x), type) ? x : s_cast(b, "arith.bitcast", x, type);
}

// Tries until no other thread has changed the element between reading it and writing it.
static void combine_atomically(GpuKernel *k, const Buffer *buffer, Indices at, const char *op,
                               MlirValue x) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  MlirType word = int_type(b, bit_width(type_of(x)));
  MlirValue offset = ix_value(e->a, offset_in(e, buffer, at));
  Control tries =
      begin_while(b, VALUES(e->memory->load(b, word, buffer->data, offset, (MlirValue){0})));
  MlirValue expected = tries.carried.at[0];
  MlirValue desired = as_type(b, s_binary(b, op, as_type(b, expected, type_of(x)), x), word);
  tries.carried.at[0] = k->target->compare_exchange(&k->f, buffer->data, offset, expected, desired);
  begin_do(b, &tries, s_compare(b, NE, tries.carried.at[0], expected));
  end_control(b, &tries, tries.carried);
}

// Its place in the order of those iterations that may write the same element.
static MlirValue iteration_number(GpuKernel *k) {
  Emitter *e = &k->e;
  const Index *number = ix_constant(e->a, 0);
  for (int i = 0; i < k->outlined->loops.count; i++) {
    const OuterLoop *loop = &k->outlined->loops.at[i];
    if (!loop->is_independent)
      number = ix_add(e->a, ix_mul(e->a, number, loop->extent), loop->counter);
  }
  build_assert(e->b, ix_less(e->a, number, ix_constant(e->a, INT64_C(1) << 32)),
               "a scatter on a GPU is limited to 2^32 indices");
  return s_cast(e->b, "arith.trunci", ix_value(e->a, number), int_type(e->b, 32));
}

void emit_scattered_insert(GpuKernel *k, MlirOperation insert, Indices at) {
  Emitter *e = &k->e;
  const Outlined *o = k->outlined;
  const Buffer *target = buffer_of(e, operand(insert, 1));
  if (get_attr(insert, ATTR_UNIQUE).ptr) {
    store_element(e, target, at, look_up(e, e->scope, operand(insert, 0)));
  } else if (!o->claims) {
    MlirOperation op = find_combining(e->b, o->updates.at[0], insert);
    MlirValue other = operand(op, same_value(operand(op, 0), result(o->updates.at[0], 0)));
    combine_atomically(k, target, at, op_name(op), held_value(e, look_up(e, e->scope, other)));
  } else if (k->phase == CLEAR) {
    store_element(e, o->claims, at, (Val){s_int(e->b, o->claims->element, 0)});
  } else if (k->phase == CLAIM) {
    combine_atomically(k, o->claims, at, "arith.maxui", iteration_number(k));
  } else {
    MlirValue claim = load_element(e, o->claims, at).value;
    Guard guard = begin_guard(k, s_compare(e->b, EQ, claim, iteration_number(k)));
    store_element(e, target, at, look_up(e, e->scope, operand(insert, 0)));
    end_guard(k, &guard);
  }
}
