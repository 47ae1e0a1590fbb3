// The code between kernels: it launches them, computes sizes, runs control flow, and allocates.
#include "Target/Host/Host.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Host/ArgumentBuffer.h"

#include "tallow/gpu_abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

typedef struct {
  Emitter e; // first, so that the emitter's callback can find the rest
  ModuleCode *module;
  MlirValue call, arena, results, argument_buffer;
  Ops launches;
  Map returned_copies; // from each to the position of its result
} Host;

static Buffer *define_buffer(Host *h, MlirValue tensor, MlirValue data, Indices sizes) {
  Buffer *buffer = new_buffer(&h->e, data, tensor, sizes, -1);
  map_put(h->e.b, &h->e.buffers, tensor.ptr, buffer);
  return buffer;
}

// A product that overflows becomes -1, which no allocator grants.
static MlirValue byte_count(Host *h, const Buffer *buffer) {
  Builder *b = h->e.b;
  MlirType i64 = int_type(b, 64);
  MlirValue bytes = s_i64(b, element_bytes(b, buffer->element, buffer->is_promoted));
  for (int dim = 0; dim < buffer->sizes.count; dim++) {
    MlirValue size = ix_value(h->e.a, buffer->sizes.at[dim]);
    int64_t x = 0;
    int64_t y = 0;
    if (constant_int(bytes, &x) && constant_int(size, &y) && !__builtin_mul_overflow(x, y, &x)) {
      bytes = s_i64(b, x);
      continue;
    }
    MlirOperation product =
        build_op(b, (OpSpec){"arith.mului_extended", VALUES(bytes, size), TYPES(i64, i64)});
    MlirValue fits = s_compare(b, EQ, result(product, 1), s_i64(b, 0));
    bytes = s_select(b, fits, result(product, 0), s_i64(b, -1));
  }
  return bytes;
}

static MlirValue checked(Builder *b, MlirValue memory) {
  build_assert(b, s_not(b, is_null(b, memory)), "out of memory");
  return memory;
}

MlirValue allocate_block(Builder *b, MlirValue call, MlirValue bytes) {
  return checked(
      b, call_runtime(b, call, offsetof(TallowCall, allocate), pointer_type(b), VALUES(bytes)));
}

static void allocate_buffer(Host *h, Buffer *buffer) {
  buffer->data = allocate_block(h->e.b, h->call, byte_count(h, buffer));
}

static size_t size_offset(int position, int dim) {
  return (size_t)position * sizeof(TallowTensor) + offsetof(TallowTensor, sizes) +
         (size_t)dim * sizeof(int64_t);
}

static void allocate_result(Host *h, Buffer *buffer, int position) {
  Builder *b = h->e.b;
  for (int dim = 0; dim < buffer->sizes.count; dim++)
    store_field(b, ix_value(h->e.a, buffer->sizes.at[dim]), h->results, size_offset(position, dim));
  MlirValue bytes = byte_count(h, buffer);
  buffer->data = checked(b, call_runtime(b, h->call, offsetof(TallowCall, allocate_result),
                                         pointer_type(b), VALUES(s_i64(b, position), bytes)));
}

// Calls TallowGpuCall's `copy`, `read` or `write`.
static void transfer(Host *h, size_t request, MlirValue to, MlirValue from, MlirValue bytes) {
  Builder *b = h->e.b;
  forward_error(b, call_runtime(b, h->call, request, pointer_type(b), VALUES(to, from, bytes)));
}

static void copy_tensor(Host *h, MlirValue to, MlirValue from, MlirValue bytes) {
  if (h->module->is_for_gpu)
    transfer(h, offsetof(TallowGpuCall, copy), to, from, bytes);
  else
    copy_memory(h->e.b, to, from, bytes);
}

// The two are the same memory when a result overwrites its input.
static void fill_buffer(Host *h, const Buffer *target, const Buffer *source) {
  Builder *b = h->e.b;
  MlirValue bytes = byte_count(h, target);
  MlirValue is_same = same_pointer(b, target->data, source->data);
  copy_tensor(h, target->data, source->data, s_select(b, is_same, s_i64(b, 0), bytes));
}

//===- Ops ------------------------------------------------------------------------------------===//

static void emit_call(Host *h, MlirOperation op) {
  Emitter *e = &h->e;
  Builder *b = e->b;
  MlirOperation kernel = find_function(b, &h->module->functions, get_attr(op, "callee"));
  Ints offsets = attr_ints(b, get_attr(op, ATTR_ARENA_OFFSETS));
  Ints positions = attr_ints(b, get_attr(op, ATTR_RESULT_POSITIONS));
  if (!kernel.ptr || offsets.count != result_count(op) || positions.count != result_count(op))
    fail(b, "this call has no plan: run tallow-plan-memory first");
  bool updates = get_attr(op, ATTR_IN_PLACE).ptr;
  if (updates != (kernel_update(kernel).ptr != NULL))
    fail(b, "a call must have '" ATTR_IN_PLACE "' exactly if its kernel's result has");
  for (int i = 0; i < result_count(op); i++) {
    Ints where = attr_ints(b, get_signature_attr(kernel, "res_attrs", i, ATTR_SIZES));
    Indices dynamic = {0};
    for (int j = 0; j < where.count; j++)
      PUSH(b, dynamic, index_of(e, operand(op, (int)where.at[j])));
    Buffer *buffer =
        define_buffer(h, result(op, i), (MlirValue){0}, complete_sizes(e, result(op, i), dynamic));
    buffer->is_promoted = get_signature_attr(kernel, "res_attrs", i, ATTR_PROMOTED).ptr != NULL;
    if (i == 0 && updates)
      buffer->data = buffer_of(e, operand(op, 0))->data;
    else if (offsets.at[i] >= 0)
      buffer->data = offset_pointer(b, h->arena, s_i64(b, offsets.at[i]));
    else if (positions.at[i] >= 0)
      allocate_result(h, buffer, (int)positions.at[i]);
    else
      allocate_buffer(h, buffer);
  }
  Values passed = operands_of(b, op);
  APPEND(b, passed, results_of(b, op));
  for (int i = 0; i < passed.count; i++) {
    MlirValue value = passed.at[i];
    if (is_tensor(value)) {
      store_field(b, buffer_of(e, value)->data, h->argument_buffer, (size_t)i * SLOT_BYTES);
    } else {
      const Buffer *slot = scalar_slot(e, h->argument_buffer, i, value);
      store_element(e, slot, (Indices){0}, look_up(e, e->scope, value));
    }
  }
  store_field(b, s_i64(b, h->launches.count), h->call, offsetof(TallowCall, launch_position));
  PUSH(b, h->launches, op);
  const char *launcher = launcher_name(b, attr_string(get_attr(op, "callee")));
  forward_error(b,
                call_function(b, launcher, pointer_type(b), VALUES(h->call, h->argument_buffer)));
}

// What ends up as a result, after updates in place, starts in that result's memory.
static void allocate_for(Host *h, MlirOperation op, Buffer *buffer) {
  const int *position = map_get(&h->returned_copies, op.ptr);
  if (position)
    allocate_result(h, buffer, *position);
  else
    allocate_buffer(h, buffer);
}

static void emit_empty(Host *h, MlirOperation op) {
  Indices dynamic = indices_of(&h->e, operands_of(h->e.b, op));
  allocate_for(h, op,
               define_buffer(h, result(op, 0), (MlirValue){0},
                             complete_sizes(&h->e, result(op, 0), dynamic)));
}

static void emit_copy(Host *h, MlirOperation op) {
  if (!operand_segment(h->e.b, op, 1).count) {
    emit_empty(h, op);
    return;
  }
  const Buffer *source = buffer_of(&h->e, operand(op, 0));
  Buffer *copy = define_buffer(h, result(op, 0), (MlirValue){0}, source->sizes);
  allocate_for(h, op, copy);
  fill_buffer(h, copy, source);
}

static void emit_release(Host *h, MlirOperation op) {
  call_runtime(h->e.b, h->call, offsetof(TallowCall, release), (MlirType){0},
               VALUES(buffer_of(&h->e, operand(op, 0))->data));
}

// An element on a device travels through the argument buffer, which is free between launches.
static void move_element(Host *h, const Buffer *buffer, Indices at, bool to_device) {
  Emitter *e = &h->e;
  int bytes = element_bytes(e->b, buffer->element, false);
  MlirValue offset = ix_value(e->a, ix_scale(e->a, offset_in(e, buffer, at), bytes));
  MlirValue element = offset_pointer(e->b, buffer->data, offset);
  if (to_device)
    transfer(h, offsetof(TallowGpuCall, write), element, h->argument_buffer, s_i64(e->b, bytes));
  else
    transfer(h, offsetof(TallowGpuCall, read), h->argument_buffer, element, s_i64(e->b, bytes));
}

static void emit_insert(Host *h, MlirOperation op) {
  Emitter *e = &h->e;
  const Buffer *buffer = buffer_of(e, operand(op, 1));
  Indices at = indices_of(e, operands_from(e->b, op, 2));
  Val val = look_up(e, e->scope, operand(op, 0));
  if (h->module->is_for_gpu) {
    store_element(e, scalar_slot(e, h->argument_buffer, 0, operand(op, 0)), (Indices){0}, val);
    move_element(h, buffer, at, true);
  } else {
    store_element(e, buffer, at, val);
  }
  map_put(e->b, &e->buffers, result(op, 0).ptr, buffer);
}

static void emit_extract(Host *h, MlirOperation op) {
  Emitter *e = &h->e;
  Indices at = indices_of(e, operands_from(e->b, op, 1));
  const Buffer *buffer = buffer_of(e, operand(op, 0));
  if (h->module->is_for_gpu) {
    move_element(h, buffer, at, false);
    buffer = scalar_slot(e, h->argument_buffer, 0, result(op, 0));
    at.count = 0;
  }
  bind_val(e, result(op, 0), load_element(e, buffer, at));
}

static void emit_reshape(Host *h, MlirOperation op) {
  if (!get_attr(op, ATTR_IN_PLACE).ptr)
    fail(h->e.b, "the back end cannot compile '%s' outside a kernel", op_name(op));
  define_buffer(h, result(op, 0), buffer_of(&h->e, operand(op, 0))->data,
                complete_sizes(&h->e, result(op, 0), (Indices){0}));
}

static void emit_dim(Host *h, MlirOperation op) { emit_size_of_buffer(&h->e, op); }

static MlirValue place_literal(Host *h, const char *data, size_t bytes) {
  Builder *b = h->e.b;
  ModuleCode *module = h->module;
  if (!module->is_for_gpu)
    return address_of(b,
                      define_bytes(b, module->op, "literal", &module->global_count, data, bytes));
  int start = module->device_literals.count;
  if (bytes > (size_t)(INT32_MAX / 2 - start))
    fail(b, "the module's literals exceed 1 GiB: make the large ones dense resources");
  for (size_t i = 0; i <= bytes || i % TALLOW_GPU_ALIGNMENT; i++)
    PUSH(b, module->device_literals, i < bytes ? data[i] : '\0');
  MlirValue literals = load_field(b, pointer_type(b), h->call, offsetof(TallowGpuCall, literals));
  return offset_pointer(b, literals, s_i64(b, start));
}

static void emit_literal(Host *h, MlirOperation op) {
  Builder *b = h->e.b;
  MlirValue tensor = result(op, 0);
  MlirAttribute value = get_attr(op, "value");
  if (!mlirAttributeIsADenseElements(value))
    fail(b, "cannot compile this constant: it is not dense, or tallow-hoist-constants has not run");
  size_t count = (size_t)element_count(b, tensor);
  size_t bytes = (size_t)element_bytes(b, element_of(tensor), false);
  char *data = allocate(b, count * bytes + 1);
  const char *raw = mlirDenseElementsAttrGetRawData(value);
  for (size_t i = 0; i < count; i++)
    if (bit_width(type_of(tensor)) == 1)
      data[i] = (char)mlirDenseElementsAttrGetBoolValue(value, (intptr_t)i);
    else
      memcpy(data + i * bytes, raw + (mlirDenseElementsAttrIsSplat(value) ? 0 : i * bytes), bytes);
  MlirValue address = place_literal(h, data, count * bytes);
  define_buffer(h, tensor, address, complete_sizes(&h->e, tensor, (Indices){0}));
}

static const struct {
  const char *op;
  void (*emit)(Host *h, MlirOperation op);
} host_ops[] = {
    {"bufferization.alloc_tensor", .emit = emit_copy},
    {"bufferization.dealloc_tensor", .emit = emit_release},
    {"func.call", .emit = emit_call},
    {"tensor.collapse_shape", .emit = emit_reshape},
    {"tensor.dim", .emit = emit_dim},
    {"tensor.empty", .emit = emit_empty},
    {"tensor.expand_shape", .emit = emit_reshape},
    {"tensor.extract", .emit = emit_extract},
    {"tensor.insert", .emit = emit_insert},
};

static bool emit_host_op(Emitter *e, MlirOperation op) {
  for (int i = 0; i < COUNT(host_ops); i++)
    if (op_is(op, host_ops[i].op)) {
      host_ops[i].emit((Host *)e, op);
      return true;
    }
  if (op_in_dialect(op, "scf") || !result_count(op) || !is_tensor(result(op, 0)))
    return false;
  if (!op_is(op, "arith.constant"))
    fail(e->b, "the back end cannot compile '%s' outside a kernel", op_name(op));
  emit_literal((Host *)e, op);
  return true;
}

//===- Arguments and results ------------------------------------------------------------------===//

int input_count(MlirOperation function) {
  int count = 0;
  while (count < mlirBlockGetNumArguments(body_of(function)) &&
         !get_signature_attr(function, "arg_attrs", count, ATTR_CONSTANTS).ptr)
    count++;
  return count;
}

Ints constant_positions(Builder *b, MlirOperation function) {
  return attr_ints(
      b, get_signature_attr(function, "arg_attrs", input_count(function), ATTR_CONSTANTS));
}

static void read_argument(Host *h, MlirValue argument, MlirValue tensors, int position) {
  Emitter *e = &h->e;
  Builder *b = e->b;
  Ints shape = shape_of(b, argument);
  Indices dynamic = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC)
      PUSH(b, dynamic,
           ix_natural(e->a, load_field(b, int_type(b, 64), tensors, size_offset(position, dim))));
  MlirValue data = load_field(b, pointer_type(b), tensors, (size_t)position * sizeof(TallowTensor));
  const Buffer *buffer = define_buffer(h, argument, data, complete_sizes(e, argument, dynamic));
  if (!is_tensor(argument))
    bind_val(e, argument, load_element(e, buffer, (Indices){0}));
}

static bool is_in_place(Builder *b, MlirValue value, int position) {
  MlirOperation call = definer(value);
  return op_is(call, "func.call") && attr_ints(b, get_attr(call, ATTR_RESULT_POSITIONS))
                                             .at[mlirOpResultGetResultNumber(value)] == position;
}

static void write_result(Host *h, const Scope *scope, MlirValue value, int position) {
  Emitter *e = &h->e;
  const Buffer *source = is_tensor(value) ? buffer_of(e, value) : NULL;
  Buffer *copy = new_buffer(e, (MlirValue){0}, value, source ? source->sizes : (Indices){0}, -1);
  allocate_result(h, copy, position);
  if (source)
    copy_tensor(h, copy->data, source->data, byte_count(h, copy));
  else
    store_element(e, copy, (Indices){0}, look_up(e, scope, value));
}

static int64_t most_argument_bytes(Builder *b, MlirOperation function) {
  Ops calls = only_listed(b, ops_under(b, function), "func.call");
  int64_t most = (int64_t)(1 + SPARE_SLOTS) * SLOT_BYTES;
  for (int i = 0; i < calls.count; i++)
    if (most < argument_buffer_bytes(calls.at[i]))
      most = argument_buffer_bytes(calls.at[i]);
  return most;
}

Ops emit_host_function(Builder *b, ModuleCode *module, MlirOperation function, const char *symbol) {
  b->loc = mlirOperationGetLocation(function);
  MlirType pointer = pointer_type(b);
  MlirOperation code = begin_llvm_function(b, module->op, symbol, TYPES(pointer, pointer, pointer));
  Values given = arguments_of(b, body_of(code));
  Host h = {new_emitter(b, &cpu_memory, 1), module, given.at[0], .results = given.at[2]};
  h.e.emit_host_op = emit_host_op;
  int64_t slot_bytes = most_argument_bytes(b, function);
  h.argument_buffer = stack_memory(b, slot_bytes);
  // Few values fill a slot, and a CUDA graph is updated when any byte of a launch's arguments
  // differs.
  if (module->is_for_gpu)
    clear_memory(b, h.argument_buffer, slot_bytes);
  h.arena = load_field(b, pointer, h.call, offsetof(TallowCall, arena));
  MlirValue constants = load_field(b, pointer, h.call, offsetof(TallowCall, constants));

  MlirBlock body = body_of(function);
  Values arguments = arguments_of(b, body);
  int inputs = input_count(function);
  Ints positions_in_table = constant_positions(b, function);
  for (int i = 0; i < arguments.count; i++)
    read_argument(&h, arguments.at[i], i < inputs ? given.at[1] : constants,
                  i < inputs ? i : (int)positions_in_table.at[i - inputs]);
  Values returned = yielded_values(b, body);
  int *positions = NEW(b, int, returned.count);
  for (int i = 0; i < returned.count; i++) {
    MlirOperation copy = copy_returned_at(function, positions[i] = i);
    if (copy.ptr)
      map_put(b, &h.returned_copies, copy.ptr, &positions[i]);
  }
  const Scope *scope = emit_block(&h.e, body, (Vals){0}, (Indices){0});
  for (int i = 0; i < returned.count; i++)
    if (!is_in_place(b, returned.at[i], i) && !copy_returned_at(function, i).ptr)
      write_result(&h, scope, returned.at[i], i);
  build_effect(b, "llvm.return", VALUES(null_pointer(b)));
  return h.launches;
}
