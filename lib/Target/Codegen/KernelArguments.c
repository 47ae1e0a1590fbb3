// Reads the storage attributes on a kernel's arguments and results.
#include "Target/Codegen/KernelArguments.h"
#include "Analysis/Kernels.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"

static Values size_arguments(Builder *b, MlirOperation kernel, const char *list, int position) {
  Ints positions = attr_ints(b, get_signature_attr(kernel, list, position, ATTR_SIZES));
  Values arguments = arguments_of(b, body_of(kernel));
  Values sizes = {0};
  for (int i = 0; i < positions.count; i++)
    PUSH(b, sizes, arguments.at[positions.at[i]]);
  return sizes;
}

int stored_innermost_dim(MlirOperation kernel, const char *list, int position) {
  MlirAttribute dim = get_signature_attr(kernel, list, position, ATTR_INNERMOST_DIM);
  return dim.ptr ? (int)attr_int(dim) : -1;
}

static Buffer *bind_buffer(Emitter *e, MlirOperation kernel, const char *list, int position,
                           MlirValue tensor, MlirValue data) {
  Indices dynamic = indices_of(e, size_arguments(e->b, kernel, list, position));
  Buffer *buffer = new_buffer(e, data, tensor, complete_sizes(e, tensor, dynamic),
                              stored_innermost_dim(kernel, list, position));
  buffer->is_promoted = get_signature_attr(kernel, list, position, ATTR_PROMOTED).ptr != NULL;
  return buffer;
}

// Builds the size of every tensor in the source, and returns the set of values that are sizes.
static Map resolve_sizes(Emitter *e, MlirOperation kernel, Values arguments, Values results) {
  Builder *b = e->b;
  Map *known = &e->known_sizes;
  Values values = {0};
  for (int i = 0; i < arguments.count; i++) {
    PUSH(b, values, arguments.at[i]);
    if (is_tensor(arguments.at[i]) && !has_static_shape(arguments.at[i]))
      set_dynamic_sizes(b, known, arguments.at[i], size_arguments(b, kernel, "arg_attrs", i));
  }
  Ops ops = ops_in(b, body_of(kernel));
  for (int i = 0; i < ops.count; i++)
    APPEND(b, values, results_of(b, ops.at[i]));
  Values sizes = {0};
  for (int i = 0; i < values.count; i++)
    APPEND(b, sizes, dynamic_sizes_of(b, known, values.at[i]));
  for (int i = 0; i < results.count; i++)
    APPEND(b, sizes, size_arguments(b, kernel, "res_attrs", i));
  Map set = {0};
  for (int i = 0; i < sizes.count; i++)
    map_put(b, &set, sizes.at[i].ptr, sizes.at[i].ptr);
  return set;
}

Buffers bind_arguments(Emitter *e, MlirOperation kernel, ArgumentReader reader) {
  Builder *b = e->b;
  Values arguments = arguments_of(b, body_of(kernel));
  Values results = operands_of(b, mlirBlockGetTerminator(body_of(kernel)));
  Map sizes = resolve_sizes(e, kernel, arguments, results);
  Buffers outputs = {0};
  for (int i = 0; i < arguments.count; i++) {
    MlirValue argument = arguments.at[i];
    if (is_tensor(argument))
      continue;
    Val val = reader.scalar(e, i, argument, reader.data);
    if (same_type(type_of(val.value), int_type(b, 64)))
      val.index = (map_get(&sizes, argument.ptr) ? ix_natural : ix_unknown)(e->a, val.value);
    bind_val(e, argument, val);
  }
  for (int i = 0; i < arguments.count + results.count; i++) {
    int number = i - arguments.count;
    if (number < 0 && !is_tensor(arguments.at[i]))
      continue;
    MlirValue data = reader.address(e, i, reader.data);
    if (number < 0)
      map_put(b, &e->buffers, arguments.at[i].ptr,
              bind_buffer(e, kernel, "arg_attrs", i, arguments.at[i], data));
    else
      PUSH(b, outputs, bind_buffer(e, kernel, "res_attrs", number, results.at[number], data));
  }
  Ops ops = ops_in(b, body_of(kernel));
  for (int i = 0; i < ops.count; i++)
    if (result_count(ops.at[i]) && !is_tensor(result(ops.at[i], 0)))
      emit_op(e, ops.at[i]);
  if (kernel_update(kernel).ptr)
    outputs.at[0] = inserted_part(e, kernel_update(kernel), outputs.at[0]);
  return outputs;
}
