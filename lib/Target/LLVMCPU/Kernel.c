// The frame of a kernel: its arguments, its loop over tasks, and its launcher.
#include "Target/LLVMCPU/Kernel.h"
#include "Transforms/Hints.h"
#include "Transforms/Sizes.h"

#include "tallow/abi.h"

const char *launcher_name(Builder *b, const char *kernel) { return format(b, "launch.%s", kernel); }

Buffer *scalar_slot(Emitter *e, MlirValue slots, int position, MlirValue value) {
  MlirValue slot = offset_pointer(e->b, slots, s_i64(e->b, (int64_t)position * SLOT_BYTES));
  return new_buffer(e, slot, value, (Indices){0}, -1);
}

Loop open_tasks(KernelCode *k, const Index *count) {
  k->task_count = k->tasks.extent = count;
  Span only = whole_span(k->e, count);
  return open_loop(k->e, ix_static(count) == 1 ? only : k->tasks, (Values){0});
}

void close_tasks(KernelCode *k, Loop *tasks) {
  k->task_cycles = estimate_cycles(k->e, k->e->b->cursor.block);
  close_loop(k->e, tasks, (Values){0});
}

Buffer *scratch_buffer(KernelCode *k, MlirValue tensor, Indices sizes) {
  Emitter *e = k->e;
  MlirValue data = offset_pointer(e->b, k->scratch, ix_value(e->a, k->scratch_bytes));
  Buffer *buffer = new_buffer(e, data, tensor, sizes, -1);
  buffer->is_wide = is_half(buffer->element);
  int64_t element = element_bytes(e->b, buffer->element, buffer->is_wide);
  const Index *lines =
      ix_ceil_div(e->a, ix_scale(e->a, ix_product(e->a, sizes), element), TALLOW_ALIGNMENT);
  k->scratch_bytes = ix_add(e->a, k->scratch_bytes, ix_scale(e->a, lines, TALLOW_ALIGNMENT));
  return buffer;
}

// Vectors have no lanes of complex numbers, and all lanes would have to take a branch together.
static bool must_be_scalar(Builder *b, Ops ops, Values arguments) {
  for (int i = 0; i < ops.count; i++) {
    if (op_in_dialect(ops.at[i], "scf"))
      return true;
    APPEND(b, arguments, results_of(b, ops.at[i]));
  }
  for (int i = 0; i < arguments.count; i++)
    if (is_complex(type_of(arguments.at[i])))
      return true;
  return false;
}

static Values port_sizes(Builder *b, MlirOperation kernel, const char *list, int position) {
  Ints positions = attr_ints(b, get_port_attr(kernel, list, position, HINT_SIZES));
  Values arguments = arguments_of(b, body_of(kernel));
  Values sizes = {0};
  for (int i = 0; i < positions.count; i++)
    PUSH(b, sizes, arguments.at[positions.at[i]]);
  return sizes;
}

static int port_minor_dim(MlirOperation kernel, const char *list, int position) {
  MlirAttribute dim = get_port_attr(kernel, list, position, HINT_MINOR_DIM);
  return dim.ptr ? (int)attr_int(dim) : -1;
}

static Buffer *open_port(KernelCode *k, const char *list, int position, MlirValue tensor,
                         MlirValue data) {
  Emitter *e = k->e;
  Indices dynamic = indices_of(e, port_sizes(e->b, k->source, list, position));
  Buffer *buffer = new_buffer(e, data, tensor, complete_sizes(e, tensor, dynamic),
                              port_minor_dim(k->source, list, position));
  buffer->is_wide = get_port_attr(k->source, list, position, HINT_WIDE).ptr != NULL;
  return buffer;
}

// Builds the size of every tensor in the source, and returns the set of values that are sizes.
static Map resolve_sizes(KernelCode *k, Values arguments) {
  Builder *b = k->e->b;
  Map *known = &k->e->known_sizes;
  Values values = {0};
  for (int i = 0; i < arguments.count; i++) {
    PUSH(b, values, arguments.at[i]);
    if (is_tensor(arguments.at[i]) && !has_static_shape(arguments.at[i]))
      set_dynamic_sizes(b, known, arguments.at[i], port_sizes(b, k->source, "arg_attrs", i));
  }
  Ops ops = ops_in(b, body_of(k->source));
  for (int i = 0; i < ops.count; i++)
    APPEND(b, values, results_of(b, ops.at[i]));
  Values sizes = {0};
  for (int i = 0; i < values.count; i++)
    APPEND(b, sizes, dynamic_sizes_of(b, known, values.at[i]));
  for (int i = 0; i < k->results.count; i++)
    APPEND(b, sizes, port_sizes(b, k->source, "res_attrs", i));
  Map set = {0};
  for (int i = 0; i < sizes.count; i++)
    map_put(b, &set, sizes.at[i].ptr, sizes.at[i].ptr);
  return set;
}

static void read_slots(KernelCode *k, MlirValue slots, Values arguments) {
  Emitter *e = k->e;
  Builder *b = e->b;
  Map sizes = resolve_sizes(k, arguments);
  for (int i = 0; i < arguments.count; i++) {
    MlirValue argument = arguments.at[i];
    if (is_tensor(argument))
      continue;
    Val val = load_element(e, scalar_slot(e, slots, i, argument), (Indices){0});
    if (same_type(type_of(val.value), int_type(b, 64)))
      val.index = (map_get(&sizes, argument.ptr) ? ix_natural : ix_unknown)(e->a, val.value);
    bind_val(e, argument, val);
  }
  for (int i = 0; i < arguments.count + k->results.count; i++) {
    int number = i - arguments.count;
    if (number < 0 && !is_tensor(arguments.at[i]))
      continue;
    MlirValue data = load_field(b, pointer_type(b), slots, (size_t)i * SLOT_BYTES);
    if (number < 0)
      map_put(b, &e->buffers, arguments.at[i].ptr,
              open_port(k, "arg_attrs", i, arguments.at[i], data));
    else
      PUSH(b, k->outputs, open_port(k, "res_attrs", number, k->results.at[number], data));
  }
  Ops ops = ops_in(b, body_of(k->source));
  for (int i = 0; i < ops.count; i++)
    if (result_count(ops.at[i]) && !is_tensor(result(ops.at[i], 0)))
      emit_op(e, ops.at[i]);
}

static void emit_launcher(KernelCode *k, MlirOperation module, const char *name, Values arguments) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirType pointer = pointer_type(b);
  MlirOperation launcher =
      begin_llvm_function(b, module, launcher_name(b, name), TYPES(pointer, pointer));
  Values given = arguments_of(b, body_of(launcher));
  for (int i = 0; i < arguments.count; i++) {
    MlirValue argument = arguments.at[i];
    if (!is_tensor(argument) && same_type(held_type(e, type_of(argument)), int_type(b, 64)))
      ix_rebind(e->a, index_of(e, argument),
                load_field(b, int_type(b, 64), given.at[1], (size_t)i * SLOT_BYTES));
  }
  Values operands = VALUES(address_of(b, format(b, "kernel.%s", name)), given.at[1]);
  PUSH(b, operands, ix_value(e->a, k->task_count));
  PUSH(b, operands, s_i64(b, k->task_cycles < 1e12 ? (int64_t)k->task_cycles + 1 : (int64_t)1e12));
  PUSH(b, operands, ix_value(e->a, k->scratch_bytes));
  MlirValue error = call_runtime(b, given.at[0], offsetof(TallowCall, launch), pointer, operands);
  build_effect(b, "llvm.return", VALUES(error));
}

void emit_kernel(Builder *b, MlirOperation module, MlirOperation kernel, const Target *target) {
  const char *name = attr_string(get_attr(kernel, "sym_name"));
  Values arguments = arguments_of(b, body_of(kernel));
  Ops ops = ops_under(b, kernel);
  int lanes = must_be_scalar(b, ops, arguments) ? 1 : target->vector_bytes / 4;
  Emitter e = new_emitter(b, &cpu_memory, lanes);

  b->loc = mlirOperationGetLocation(kernel);
  MlirType pointer = pointer_type(b);
  MlirType i64 = int_type(b, 64);
  MlirOperation function = begin_llvm_function(b, module, format(b, "kernel.%s", name),
                                               TYPES(pointer, i64, i64, pointer));
  Values given = arguments_of(b, body_of(function));
  KernelCode k = {&e,
                  kernel,
                  target,
                  ops_in(b, body_of(kernel)),
                  operands_of(b, mlirBlockGetTerminator(body_of(kernel))),
                  .minor_dim = port_minor_dim(kernel, "res_attrs", 0),
                  .scratch = given.at[3],
                  .tasks = {ix_natural(e.a, given.at[1]), ix_natural(e.a, given.at[2])},
                  .scratch_bytes = ix_constant(e.a, 0)};
  read_slots(&k, given.at[0], arguments);

  int row_rank = (int)attr_int(get_attr(kernel, HINT_KERNEL));
  if (is_chain(k.ops)) {
    emit_chain(&k);
  } else if (find_contraction(k.ops).ptr) {
    emit_product(&k);
  } else if (row_rank >= 0) {
    Loop tasks = open_tasks(&k, row_count(&k, row_rank));
    emit_row(&k, row_rank, tasks.counter);
    close_tasks(&k, &tasks);
  } else {
    emit_loop_nest(&k);
  }
  build_effect(b, "llvm.return", VALUES(null_pointer(b)));
  emit_launcher(&k, module, name, arguments);
}
