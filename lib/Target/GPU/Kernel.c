// The frame of a device function: its arguments, its grid, its memory, its checks, and its launch.
#include "Target/GPU/Kernel.h"
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/MatmulView.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/Host/ArgumentBuffer.h"

#include <mlir-c/BuiltinTypes.h>

typedef enum { STATUS_SLOT, PHASE_SLOT } SpareSlot;

static int64_t slot_offset(const GpuKernel *k, SpareSlot slot) {
  return (int64_t)(k->f.slot_count - SPARE_SLOTS + (int)slot) * SLOT_BYTES;
}

static const Index *coordinate(GpuKernel *k, MlirValue value, const Index *size) {
  Algebra *a = k->e.a;
  return ix_static(size) == 1 ? ix_constant(a, 0) : ix_below(a, ix_natural(a, value), size);
}

void open_grid(GpuKernel *k, int threads, const Index *workgroups) {
  k->f.threads = threads;
  k->workgroups = workgroups;
  k->thread = coordinate(k, k->target->thread_id(&k->f), ix_constant(k->e.a, threads));
  k->workgroup = coordinate(k, k->target->workgroup_id(&k->f), workgroups);
}

const Index *clamped(GpuKernel *k, const Index *x, const Index *size) {
  Emitter *e = &k->e;
  int64_t fits = 0;
  if (constant_int(ix_less(e->a, x, size), &fits) && fits)
    return x;
  MlirValue last = ix_value(e->a, ix_offset(e->a, size, -1));
  MlirValue value = s_min(e->b, ix_value(e->a, x), last);
  return constant_int(value, &fits) ? ix_constant(e->a, fits) : coordinate(k, value, size);
}

Guard begin_guard(GpuKernel *k, MlirValue condition) {
  Guard guard = {.elements = k->e.elements};
  int64_t holds = 0;
  if (!constant_int(condition, &holds) || !holds)
    guard.control = begin_if(k->e.b, condition, (Types){0});
  return guard;
}

void end_guard(GpuKernel *k, Guard *guard) {
  if (!guard->control.op.ptr)
    return;
  k->e.elements = guard->elements;
  end_control(k->e.b, &guard->control, (Values){0});
}

//===- Memory ---------------------------------------------------------------------------------===//

Buffer *shared_buffer(GpuKernel *k, MlirType element, Ints sizes) {
  Emitter *e = &k->e;
  Indices extents = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(e->b, extents, ix_constant(e->a, sizes.at[i]));
  Buffer *buffer = buffer_of_elements(e, (MlirValue){0}, element, extents, -1);
  int64_t bytes = ix_static(ix_product(e->a, extents)) * element_bytes(e->b, element, false);
  MlirType word = stored_word(e, buffer);
  // At the top, so that any later code may use it.
  Cursor saved = move_to_start(e->b, k->top);
  buffer->data = k->target->shared_array(&k->f, word, bytes * 8 / bit_width(word));
  e->b->cursor = saved;
  k->f.shared_bytes += (bytes + TALLOW_GPU_ALIGNMENT - 1) & -TALLOW_GPU_ALIGNMENT;
  return buffer;
}

const Buffer *exchange(GpuKernel *k, MlirValue value) {
  MlirType type = type_of(value);
  if (!map_get(&k->exchanges, type.ptr))
    map_put(k->e.b, &k->exchanges, type.ptr, shared_buffer(k, type, INTS(k->f.threads)));
  const Buffer *values = map_get(&k->exchanges, type.ptr);
  k->target->barrier(&k->f);
  store_element(&k->e, values, INDICES(k->thread), (Val){value});
  k->target->barrier(&k->f);
  return values;
}

Buffer *phase_buffer(GpuKernel *k, MlirType element, Indices sizes) {
  Emitter *e = &k->e;
  k->scratch_bytes = ix_scale(e->a, ix_product(e->a, sizes), element_bytes(e->b, element, false));
  MlirValue data = k->target->load_address(&k->f, slot_offset(k, PHASE_SLOT), false);
  return buffer_of_elements(e, data, element, COPY(e->b, sizes), -1);
}

static MlirValue resize(Builder *b, MlirValue x, int bits) {
  int from = bit_width(type_of(x));
  return from == bits
             ? x
             : s_cast(b, from < bits ? "arith.extui" : "arith.trunci", x, int_type(b, bits));
}

MlirValue shuffle(GpuKernel *k, MlirValue value, MlirValue mask) {
  Builder *b = k->e.b;
  MlirType type = type_of(value);
  int bits = bit_width(type);
  if (is_complex(type)) {
    MlirType part = mlirComplexTypeGetElementType(type);
    MlirValue real = shuffle(k, build_value(b, "complex.re", part, VALUES(value)), mask);
    MlirValue imaginary = shuffle(k, build_value(b, "complex.im", part, VALUES(value)), mask);
    return build_value(b, "complex.create", type, VALUES(real, imaginary));
  }
  if (is_float(type)) {
    MlirValue word = s_cast(b, "arith.bitcast", value, int_type(b, bits));
    return s_cast(b, "arith.bitcast", shuffle(k, word, mask), type);
  }
  MlirValue low = resize(b, k->target->shuffle_xor(&k->f, resize(b, value, 32), mask), bits);
  if (bits <= 32)
    return low;
  MlirValue high = resize(b, s_with_int(b, "arith.shrui", value, 32), 32);
  high = resize(b, k->target->shuffle_xor(&k->f, high, mask), bits);
  return s_or(b, low, s_with_int(b, "arith.shli", high, 32));
}

//===- Arguments -----------------------------------------------------------------------------===//

// Here `data` is the slot's offset, and `offset` picks a part of a complex number.
static MlirValue load_argument(Builder *b, MlirType type, MlirValue data, MlirValue offset,
                               MlirValue mask) {
  (void)mask;
  GpuKernel *k = b->state;
  int64_t part = 0;
  int64_t *bytes = NEW(b, int64_t, 1);
  constant_int(data, bytes);
  constant_int(offset, &part);
  *bytes += part * bit_width(type) / 8;
  MlirValue value = k->target->load_argument(&k->f, type, *bytes);
  map_put(b, &k->slots, value.ptr, bytes);
  return value;
}

static Val read_scalar(Emitter *e, int slot, MlirValue argument, void *kernel) {
  static const MemoryHooks argument_memory = {.load = load_argument};
  const MemoryHooks *memory = e->memory;
  void *state = e->b->state;
  e->memory = &argument_memory;
  e->b->state = kernel;
  MlirValue offset = s_i64(e->b, (int64_t)slot * SLOT_BYTES);
  Val val = load_element(e, new_buffer(e, offset, argument, (Indices){0}, -1), (Indices){0});
  e->memory = memory;
  e->b->state = state;
  return (Val){val.value};
}

static MlirValue read_address(Emitter *e, int slot, void *kernel) {
  (void)e;
  GpuKernel *k = kernel;
  bool is_read_only = slot < mlirBlockGetNumArguments(body_of(k->source)) &&
                      !get_signature_attr(k->source, "arg_attrs", slot, ATTR_UPDATED).ptr;
  return k->target->load_address(&k->f, (int64_t)slot * SLOT_BYTES, is_read_only);
}

// Repeats, at the cursor in a launcher, the arithmetic that a device function does on its
// arguments.
static MlirValue on_host(GpuKernel *k, MlirValue value, MlirValue slots, Map *copies) {
  Builder *b = k->e.b;
  const int64_t *offset = map_get(&k->slots, value.ptr);
  if (offset)
    return load_field(b, type_of(value), slots, (size_t)*offset);
  if (map_get(copies, value.ptr))
    return map_get_value(copies, value);
  MlirOperation op = definer(value);
  if (!op_in_dialect(op, "arith"))
    fail(b, "the size of this kernel's grid cannot be computed on the host");
  for (int i = 0; i < operand_count(op); i++)
    map_put(b, copies, operand(op, i).ptr, on_host(k, operand(op, i), slots, copies).ptr);
  clone_mapped(b, op, copies);
  return map_get_value(copies, value);
}

//===- Functions ------------------------------------------------------------------------------===//

static void (*const emitters[KERNEL_KINDS])(GpuKernel *k) = {
    [ELEMENTWISE_KERNEL] = emit_elementwise,
    [PACK_KERNEL] = emit_elementwise,
    [REDUCTION_KERNEL] = emit_reductions,
    [ROWS_KERNEL] = emit_row_reduction,
    [CONTRACTION_KERNEL] = emit_tiled_matmul,
    [ATTENTION_KERNEL] = emit_online_softmax,
    [GEMV_KERNEL] = emit_gemv,
    [DECODE_ATTENTION_KERNEL] = emit_decode_attention,
    [LOOPS_KERNEL] = emit_outlined_loops,
};

static void check_loops(GpuKernel *k) {
  Builder *b = k->e.b;
  // A remainder of floats is expanded to a loop.
  Ops loops = only_listed(b, ops_under(b, k->f.op), "scf.for scf.while arith.remf");
  if (loops.count && k->target->has_cut_loops)
    build_assert(b, s_not(b, k->target->has_cut_loops(&k->f)),
                 "this op exceeds the device's limit on loop iterations in one thread");
}

// No thread can stop the others, so a failed check leaves its number and carries on.
static void lower_checks(GpuKernel *k) {
  Builder *b = k->e.b;
  MlirType i32 = int_type(b, 32);
  Ops checks = only_listed(b, ops_under(b, k->f.op), "cf.assert");
  for (int i = 0; i < checks.count; i++) {
    move_before(b, checks.at[i]);
    Control failure = begin_if(b, s_not(b, operand(checks.at[i], 0)), (Types){0});
    MlirValue status = k->target->load_address(&k->f, slot_offset(k, STATUS_SLOT), false);
    MlirValue first = s_i64(b, 0);
    MlirValue none = s_int(b, i32, 0);
    MlirValue code = s_int(b, i32, error_code(b, k->module, assert_message(b, checks.at[i])));
    k->target->compare_exchange(&k->f, status, first, none, code);
    end_control(b, &failure, (Values){0});
    mlirOperationDestroy(checks.at[i]);
  }
}

// What the launcher has to compute for one device function, as that function computes it.
typedef struct {
  MlirValue workgroups, scratch_bytes;
} Needs;

// A kernel with `gemv_m` has functions of two kinds. Those for few rows come first.
static bool is_alternative(const Config *config) {
  return config->gemv_m && !kind_for_few_rows((KernelKind)config->kind);
}

// M leaves one of the two kinds with no workgroups and no memory.
static MlirValue if_chosen(GpuKernel *k, const Index *amount) {
  Emitter *e = &k->e;
  MlirValue value = ix_value(e->a, amount);
  if (!k->config.gemv_m)
    return value;
  const Index *rows = view_as_matmul(e, contractions_in(e->b, k->ops).at[0]).m;
  MlirValue has_few = ix_less(e->a, rows, ix_constant(e->a, k->config.gemv_m + 1));
  MlirValue none = s_i64(e->b, 0);
  return is_alternative(&k->config) ? s_select(e->b, has_few, value, none)
                                    : s_select(e->b, has_few, none, value);
}

static Needs emit_function(GpuKernel *k) {
  Builder *b = k->e.b;
  MlirLocation place = b->loc = mlirOperationGetLocation(k->source);
  k->e.outlives_checks = true;
  k->e.reduce = reduce_on_device;
  ix_divide_narrowly(k->e.a);
  k->target->begin_function(&k->f);
  k->top = b->cursor.block;
  k->outputs = bind_arguments(&k->e, k->source, (ArgumentReader){read_scalar, read_address, k});
  k->ops = ops_in(b, body_of(k->source));
  emitters[k->config.kind](k);
  b->loc = place;
  const Chip *chip = k->target->chip;
  int most = k->config.instruction > FMA ? chip->max_shared_bytes : chip->shared_bytes;
  if (k->f.shared_bytes > most)
    fail(b, "the config of @%s needs %ld bytes of shared memory, but %s has %d", k->f.name,
         k->f.shared_bytes, chip->name, most);
  Needs needs = {if_chosen(k, k->workgroups)};
  if (k->scratch_bytes)
    needs.scratch_bytes = if_chosen(k, k->scratch_bytes);
  check_loops(k);
  lower_checks(k);
  b->loc = place;
  return needs;
}

static void emit_launch(GpuKernel *k, MlirOperation launcher, Needs needs) {
  Builder *b = k->e.b;
  MlirType pointer = pointer_type(b);
  MlirValue call = mlirBlockGetArgument(body_of(launcher), 0);
  MlirValue slots = mlirBlockGetArgument(body_of(launcher), 1);
  size_t phase_slot = (size_t)slot_offset(k, PHASE_SLOT);
  Map copies = {0};
  move_to_end(b, body_of(launcher));
  if (k->phase == 0) {
    MlirValue status = load_field(b, pointer, call, offsetof(TallowGpuCall, status));
    store_field(b, status, slots, (size_t)slot_offset(k, STATUS_SLOT));
    MlirValue scratch =
        needs.scratch_bytes.ptr
            ? allocate_block(b, call, on_host(k, needs.scratch_bytes, slots, &copies))
            : null_pointer(b);
    store_field(b, scratch, slots, phase_slot);
  }
  Values operands = VALUES(s_i64(b, k->module->kernels.count), slots);
  PUSH(b, operands, on_host(k, needs.workgroups, slots, &copies));
  forward_error(b, call_runtime(b, call, offsetof(TallowGpuCall, launch), pointer, operands));
  if (needs.scratch_bytes.ptr && !k->has_next_phase)
    call_runtime(b, call, offsetof(TallowCall, release), (MlirType){0},
                 VALUES(load_field(b, pointer, slots, phase_slot)));
}

// The same function for the target's matrix instructions, in the next binary. It has the same grid,
// so the runtime may load either.
static void emit_twin(const GpuKernel *plain) {
  Builder *b = plain->e.b;
  GpuKernel k = {new_emitter(b, &plain->target->memory, 1),
                 plain->target,
                 plain->config,
                 .module = plain->module,
                 .source = plain->source,
                 .results = plain->results};
  k.config.instruction = MMA_SYNC;
  k.f = (DeviceFunction){b, device_module(b, k.module), plain->f.name,
                         .slot_count = plain->f.slot_count};
  emit_function(&k);
  move_to_end(b, k.top);
  k.target->end_function(&k.f);
}

// Emits and launches a function for each phase of the config's kind.
static void emit_phases(Builder *b, DeviceCode *module, MlirOperation kernel,
                        MlirOperation launcher, Config config, const char *name) {
  Values results = kernel_results(b, kernel);
  int slots = (int)mlirBlockGetNumArguments(body_of(kernel)) + results.count + SPARE_SLOTS;
  for (int phase = 0, phases = 1; phase < phases; phase++) {
    GpuKernel k = {new_emitter(b, &module->target->memory, 1),
                   module->target,
                   config,
                   .module = module,
                   .source = kernel,
                   .results = results,
                   .phase = phase};
    k.f =
        (DeviceFunction){b, device_module(b, module),
                         phase ? format(b, "%s_phase_%d", name, phase) : name, .slot_count = slots};
    emit_launch(&k, launcher, emit_function(&k));
    move_to_end(b, k.top);
    k.target->end_function(&k.f);
    PUSH(b, module->kernels,
         (TallowGpuKernel){k.f.name, module->device_modules.count - 1, k.f.threads,
                           k.f.shared_bytes, slots, k.has_next_phase || is_alternative(&config)});
    phases += k.has_next_phase;
    if (config.cooperative_matrices == PREFERRED &&
        (config.kind == CONTRACTION_KERNEL || config.kind == ATTENTION_KERNEL))
      emit_twin(&k);
  }
}

void emit_gpu_kernel(Builder *b, DeviceCode *module, MlirOperation kernel) {
  const char *name = attr_string(get_attr(kernel, "sym_name"));
  b->loc = mlirOperationGetLocation(kernel);
  MlirType pointer = pointer_type(b);
  MlirOperation launcher =
      begin_llvm_function(b, module->host.op, launcher_name(b, name), TYPES(pointer, pointer));
  Config config = read_config(b, kernel);
  if (config.gemv_m) {
    Config few = config;
    few.kind = (int)kind_for_few_rows((KernelKind)config.kind);
    emit_phases(b, module, kernel, launcher, few, format(b, "%s_%s", name, kernel_kinds[few.kind]));
  }
  emit_phases(b, module, kernel, launcher, config, name);
  move_to_end(b, body_of(launcher));
  build_effect(b, "llvm.return", VALUES(null_pointer(b)));
}
