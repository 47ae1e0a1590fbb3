// Addresses the argument buffer from the host's side.
#include "Target/Host/ArgumentBuffer.h"

int64_t argument_buffer_bytes(MlirOperation call) {
  return (int64_t)(operand_count(call) + result_count(call) + SPARE_SLOTS) * SLOT_BYTES;
}

const char *launcher_name(Builder *b, const char *kernel) { return format(b, "launch.%s", kernel); }

Buffer *scalar_slot(Emitter *e, MlirValue buffer, int position, MlirValue value) {
  MlirValue slot = offset_pointer(e->b, buffer, s_i64(e->b, (int64_t)position * SLOT_BYTES));
  return new_buffer(e, slot, value, (Indices){0}, -1);
}

void rebind_sizes(Emitter *e, Values arguments, MlirValue buffer) {
  MlirType i64 = int_type(e->b, 64);
  for (int i = 0; i < arguments.count; i++) {
    MlirValue argument = arguments.at[i];
    if (!is_tensor(argument) && same_type(held_type(e, type_of(argument)), i64))
      ix_rebind(e->a, index_of(e, argument), load_field(e->b, i64, buffer, (size_t)i * SLOT_BYTES));
  }
}
