// The frame of a kernel: its arguments, its loop over tasks, and its launcher.
#include "Target/CPU/Kernel.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/Cost.h"
#include "Target/Host/Host.h"

#include "tallow/abi.h"

#include <math.h>

enum { MOST_THREADS = 256 };            // that tasks are cut for
static const double MOST_CYCLES = 1e12; // that a task is said to take

// What a launcher tells its kernel, in the spare slots of the argument buffer.
typedef struct {
  int64_t launch_number;
  void *lasting_memory;
  int64_t block_sizes[2];
} Spare;
_Static_assert(sizeof(Spare) <= (size_t)SPARE_SLOTS * SLOT_BYTES, "the spare slots are too few");

static MlirValue find_spare_slots(KernelCode *k, MlirValue buffer) {
  int64_t used =
      mlirBlockGetNumArguments(body_of(k->source)) + kernel_results(k->e->b, k->source).count;
  return offset_pointer(k->e->b, buffer, s_i64(k->e->b, used * SLOT_BYTES));
}

static size_t block_offset(int number) {
  return offsetof(Spare, block_sizes) + (size_t)number * sizeof(int64_t);
}

const Index *block_for_threads(KernelCode *k, ThreadBlock block) {
  Builder *b = k->e->b;
  if (block.most == 1 || ix_static(block.units) / block.most >= block.rounds * MOST_THREADS)
    return ix_constant(k->e->a, block.most);
  MlirValue spare = find_spare_slots(k, k->argument_buffer);
  MlirValue size = load_field(b, int_type(b, 64), spare, block_offset(k->blocks.count));
  block.size = ix_natural(k->e->a, s_min(b, size, s_i64(b, block.most))); // for the cost model
  PUSH(b, k->blocks, block);
  return block.size;
}

Loop open_tasks(KernelCode *k, const Index *count) {
  k->task_count = k->tasks.extent = count;
  Span only = whole_span(k->e, count);
  return open_loop(k->e, ix_static(count) == 1 ? only : k->tasks, (Values){0});
}

void close_tasks(KernelCode *k, Loop *tasks) {
  k->task_body = k->e->b->cursor.block;
  k->task_cycles = estimate_cycles(k->e, k->task_body);
  close_loop(k->e, tasks, (Values){0});
}

Buffer *scratch_buffer(KernelCode *k, MlirValue tensor, Indices sizes) {
  Emitter *e = k->e;
  MlirValue data = offset_pointer(e->b, k->scratch, ix_value(e->a, k->scratch_bytes));
  Indices kept = {0};
  APPEND(e->b, kept, sizes);
  Buffer *buffer = new_buffer(e, data, tensor, kept, -1);
  buffer->is_promoted = is_half(buffer->element);
  int64_t element = stored_bytes(e, buffer);
  const Index *lines =
      ix_ceil_div(e->a, ix_scale(e->a, ix_product(e->a, sizes), element), TALLOW_ALIGNMENT);
  k->scratch_bytes = ix_add(e->a, k->scratch_bytes, ix_scale(e->a, lines, TALLOW_ALIGNMENT));
  return buffer;
}

MlirValue launch_number(KernelCode *k) {
  MlirValue spare = find_spare_slots(k, k->argument_buffer);
  return load_field(k->e->b, int_type(k->e->b, 64), spare, offsetof(Spare, launch_number));
}

MlirValue lasting_memory(KernelCode *k, const Index *bytes) {
  Emitter *e = k->e;
  MlirValue spare = find_spare_slots(k, k->argument_buffer);
  MlirValue all = load_field(e->b, pointer_type(e->b), spare, offsetof(Spare, lasting_memory));
  MlirValue own = offset_pointer(e->b, all, ix_value(e->a, k->lasting_bytes));
  k->lasting_bytes = ix_add(e->a, k->lasting_bytes, bytes);
  return own;
}

static bool must_be_scalar(Builder *b, Ops ops) {
  for (int i = 0; i < ops.count; i++) {
    bool carries_tensor =
        op_in_dialect(ops.at[i], "scf") && any_value(results_of(b, ops.at[i]), is_tensor);
    if (!takes_lanes(ops.at[i]) || carries_tensor)
      return true;
    if (strategy_of(ops.at[i]) == PACKED_SPMM) // its body is not what runs
      i += ops_under(b, ops.at[i]).count;
  }
  return false;
}

static Val read_scalar(Emitter *e, int slot, MlirValue argument, void *slots) {
  return load_element(e, scalar_slot(e, *(MlirValue *)slots, slot, argument), (Indices){0});
}

static MlirValue read_address(Emitter *e, int slot, void *slots) {
  return load_field(e->b, pointer_type(e->b), *(MlirValue *)slots, (size_t)slot * SLOT_BYTES);
}

static void emit_launches(KernelCode *k, MlirValue call, MlirValue buffer, Values operands) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirValue spare = find_spare_slots(k, buffer);
  const Index *bytes = ix_mul(e->a, k->lasting_bytes, ix_at_least(e->a, k->launches, 2));
  MlirValue memory = allocate_block(b, call, ix_value(e->a, bytes));
  store_field(b, memory, spare, offsetof(Spare, lasting_memory));
  Loop launches = open_loop(e, whole_span(e, k->launches), (Values){0});
  store_field(b, ix_value(e->a, launches.counter), spare, offsetof(Spare, launch_number));
  forward_error(b, call_runtime(b, call, offsetof(TallowCall, launch), pointer_type(b), operands));
  close_loop(e, &launches, (Values){0});
  call_runtime(b, call, offsetof(TallowCall, release), (MlirType){0}, VALUES(memory));
}

// Passes their sizes to the kernel, and gives the cycles of a task that has those.
static MlirValue size_blocks(KernelCode *k, MlirValue call, MlirValue buffer, MlirValue cycles) {
  Emitter *e = k->e;
  Builder *b = e->b;
  for (int i = 0; i < k->blocks.count; i++) {
    ThreadBlock block = k->blocks.at[i];
    MlirValue threads = load_field(b, int_type(b, 64), call, offsetof(TallowCpuCall, threads));
    MlirValue workers =
        s_with_int(b, "arith.minui", s_with_int(b, "arith.subi", threads, 1), MOST_THREADS);
    const Index *tasks =
        ix_offset(e->a, ix_scale(e->a, ix_natural(e->a, workers), block.rounds), 1);
    MlirValue size = ix_value(e->a, ix_div_up(e->a, block.units, tasks));
    size = s_with_int(b, "arith.maxui", s_with_int(b, "arith.minui", size, block.most), 1);
    store_field(b, size, find_spare_slots(k, buffer), block_offset(i));
    ix_rebind(e->a, block.size, size);
    if (!block.has_fixed_cost)
      cycles = s_with_int(b, "arith.divui", s_mul(b, cycles, size), block.most);
  }
  return cycles;
}

static bool is_dynamic(MlirValue value) { return !is_tensor(value) || !has_static_shape(value); }

// Those of the first task. A kernel with blocks has loops whose lengths its config sets.
static MlirValue task_cycles(KernelCode *k, MlirValue buffer) {
  Builder *b = k->e->b;
  if (!k->task_body.ptr || k->blocks.count || k->launches ||
      !any_value(arguments_of(b, body_of(k->source)), is_dynamic))
    return s_i64(b, (int64_t)fmin(k->task_cycles, MOST_CYCLES));
  Map given = {0};
  map_put(b, &given, k->argument_buffer.ptr, buffer.ptr);
  map_put(b, &given, mlirBlockGetArgument(block_of(k->argument_buffer), 1).ptr, s_i64(b, 0).ptr);
  MlirValue cycles = build_cycles(k->e, k->task_body, &given);
  cycles = s_min(b, cycles, s_float(b, f64_type(b), MOST_CYCLES));
  return s_cast(b, "arith.fptosi", cycles, int_type(b, 64));
}

static void emit_launcher(KernelCode *k, MlirOperation module, const char *name, Values arguments) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirType pointer = pointer_type(b);
  MlirOperation launcher =
      begin_llvm_function(b, module, launcher_name(b, name), TYPES(pointer, pointer));
  Values given = arguments_of(b, body_of(launcher));
  rebind_sizes(e, arguments, given.at[1]);
  Values operands = VALUES(address_of(b, format(b, "kernel.%s", name)), given.at[1]);
  MlirValue cycles = size_blocks(k, given.at[0], given.at[1], task_cycles(k, given.at[1]));
  PUSH(b, operands, ix_value(e->a, k->task_count));
  PUSH(b, operands, s_with_int(b, "arith.addi", cycles, 1));
  PUSH(b, operands, ix_value(e->a, k->scratch_bytes));
  if (k->launches)
    emit_launches(k, given.at[0], given.at[1], operands);
  MlirValue error =
      k->launches ? null_pointer(b)
                  : call_runtime(b, given.at[0], offsetof(TallowCall, launch), pointer, operands);
  build_effect(b, "llvm.return", VALUES(error));
}

static void (*const emitters[KERNEL_KINDS])(KernelCode *k) = {
    [ELEMENTWISE_KERNEL] = emit_loop_nest, [PACK_KERNEL] = emit_loop_nest,
    [REDUCTION_KERNEL] = emit_loop_nest,   [ROWS_KERNEL] = emit_rows,
    [CONTRACTION_KERNEL] = emit_matmul,    [WINOGRAD_KERNEL] = emit_winograd,
    [DEPTHWISE_KERNEL] = emit_depthwise,   [SPARSE_KERNEL] = emit_spmm,
    [ATTENTION_KERNEL] = emit_attention,   [LOOPS_KERNEL] = emit_parallel_loop,
};

void emit_kernel(Builder *b, MlirOperation module, MlirOperation kernel, const CpuTarget *target) {
  const char *name = attr_string(get_attr(kernel, "sym_name"));
  Values arguments = arguments_of(b, body_of(kernel));
  Ops ops = ops_under(b, kernel);
  int lanes = must_be_scalar(b, ops) ? 1 : target->vector_bytes / 4;
  Emitter e = new_emitter(b, &cpu_memory, lanes);
  ix_divide_by_reciprocals(e.a);

  b->loc = mlirOperationGetLocation(kernel);
  MlirType pointer = pointer_type(b);
  MlirType i64 = int_type(b, 64);
  MlirOperation function = begin_llvm_function(b, module, format(b, "kernel.%s", name),
                                               TYPES(pointer, i64, i64, pointer));
  Values given = arguments_of(b, body_of(function));
  KernelCode k = {&e,
                  kernel,
                  target,
                  read_config(b, kernel),
                  ops_in(b, body_of(kernel)),
                  kernel_results(b, kernel),
                  .innermost_dim = stored_innermost_dim(kernel, "res_attrs", 0),
                  .scratch = given.at[3],
                  .tasks = {ix_natural(e.a, given.at[1]), ix_natural(e.a, given.at[2])},
                  .scratch_bytes = ix_constant(e.a, 0),
                  .lasting_bytes = ix_constant(e.a, 0)};
  k.argument_buffer = given.at[0];
  k.outputs = bind_arguments(&e, kernel, (ArgumentReader){read_scalar, read_address, &given.at[0]});
  for (int stages = stored_stage_count(b, kernel); stages; stages--)
    map_put(b, &k.stage_outputs, k.results.at[--k.results.count].ptr,
            k.outputs.at[--k.outputs.count]);

  if (k.config.lanes > 1 && lanes == 1)
    fail(b, "'lanes' must be 1 for a kernel with complex arithmetic, or a loop whose step varies");
  emitters[k.config.kind](&k);
  build_effect(b, "llvm.return", VALUES(null_pointer(b)));
  emit_launcher(&k, module, name, arguments);
}
