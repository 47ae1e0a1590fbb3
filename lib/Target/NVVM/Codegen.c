// tallow-nvvm-codegen: the GPU kernel generator, with the hooks for NVIDIA's GPUs.
//
// A kernel has one parameter, which holds the launch's argument buffer by value.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Host/LlvmOps.h"
#include "Target/NVVM/Fragments.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/LLVM.h>

enum { MAX_PARAMETER_BYTES = 4096, MONOTONIC = 2 };

//===- Memory ---------------------------------------------------------------------------------===//

static MlirType global_pointer_type(Builder *b) {
  return mlirLLVMPointerTypeGet(b->context, GLOBAL_SPACE);
}

static MlirValue load(Builder *b, MlirType type, MlirValue data, MlirValue offset, MlirValue mask) {
  MlirValue value = cpu_memory.load(b, type, data, offset, mask);
  if (definer(data).ptr && get_attr(definer(data), ATTR_READ_ONLY).ptr)
    set_attr(definer(value), "invariant", unit_attr(b));
  return value;
}

static Values load_words(DeviceFunction *f, MlirValue data, MlirValue position, int count) {
  Builder *b = f->b;
  MlirType word = int_type(b, 32);
  MlirValue first = s_with_int(b, "arith.muli", position, count);
  MlirValue chunk = load(b, vector_type(count, word), data, first, (MlirValue){0});
  set_attr(definer(chunk), "alignment", int_attr(b, 64, INT64_C(4) * count));
  Values words = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, words, build_value(b, "llvm.extractelement", word, VALUES(chunk, s_int(b, word, i))));
  return words;
}

static MlirValue load_argument(DeviceFunction *f, MlirType type, int64_t offset) {
  return load_field(f->b, type, mlirBlockGetArgument(body_of(f->op), 0), (size_t)offset);
}

// The mask changes nothing, but tells LLVM that neighbouring accesses can be joined.
static MlirValue load_address(DeviceFunction *f, int64_t offset, bool is_read_only) {
  Builder *b = f->b;
  MlirValue number = load_argument(f, int_type(b, 64), offset);
  MlirValue aligned = s_with_int(b, "arith.andi", number, -TALLOW_GPU_ALIGNMENT);
  return build_value_with(
      b, "llvm.inttoptr", global_pointer_type(b), VALUES(aligned),
      ATTRS({ATTR_READ_ONLY, is_read_only ? unit_attr(b) : (MlirAttribute){0}}));
}

static MlirValue shared_array(DeviceFunction *f, MlirType element, int64_t count) {
  (void)element, (void)count;
  MlirValue start = shared_memory(f);
  return offset_pointer(f->b, start, s_i64(f->b, f->shared_bytes));
}

static MlirValue compare_exchange(DeviceFunction *f, MlirValue data, MlirValue offset,
                                  MlirValue expected, MlirValue desired) {
  Builder *b = f->b;
  MlirType type = type_of(expected);
  MlirValue pointer =
      offset_pointer(b, data, s_with_int(b, "arith.muli", offset, bit_width(type) / 8));
  MlirType outcome = mlirLLVMStructTypeLiteralGet(b->context, 2, TYPES(type, int_type(b, 1)).at, 0);
  MlirValue pair = build_value_with(b, "llvm.cmpxchg", outcome, VALUES(pointer, expected, desired),
                                    ATTRS({"success_ordering", int_attr(b, 64, MONOTONIC)},
                                          {"failure_ordering", int_attr(b, 64, MONOTONIC)},
                                          {"syncscope", string_attr(b, "device")}));
  return build_value_with(b, "llvm.extractvalue", type, VALUES(pair),
                          ATTRS({"position", dense_i64_attr(b, INTS(0))}));
}

//===- Functions and threads ------------------------------------------------------------------===//

static void begin_function(DeviceFunction *f) {
  Builder *b = f->b;
  Types inputs = TYPES(pointer_type(b));
  MlirType type = mlirLLVMFunctionTypeGet(mlirLLVMVoidTypeGet(b->context), 1, inputs.at, false);
  move_to_end(b, body_of(f->module));
  f->op = build_op(b, (OpSpec){"llvm.func", .regions = 1,
                               .attrs = ATTRS({"sym_name", string_attr(b, f->name)},
                                              {"function_type", mlirTypeAttrGet(type)},
                                              {"nvvm.kernel", unit_attr(b)})});
  move_to_end(b, add_block(b, f->op, 0, inputs));
}

static void end_function(DeviceFunction *f) {
  Builder *b = f->b;
  int bytes = f->slot_count * TALLOW_SLOT_BYTES;
  if (bytes > MAX_PARAMETER_BYTES)
    fail(b, "a CUDA kernel takes at most %d tensors and sizes, but this one needs %d",
         MAX_PARAMETER_BYTES / TALLOW_SLOT_BYTES, f->slot_count);
  build_effect(b, "llvm.return", (Values){0});
  MlirAttribute slots = mlirTypeAttrGet(mlirLLVMArrayTypeGet(int_type(b, 8), (unsigned)bytes));
  MlirAttribute parameter = dictionary_attr(
      b, ATTRS({"llvm.align", int_attr(b, 64, TALLOW_SLOT_BYTES)}, {"llvm.byval", slots}));
  set_attr(f->op, "arg_attrs", array_attr(b, (Attributes){&parameter, 1}));
  set_attr(f->op, "nvvm.maxntid", dense_i32_attr(b, INTS(f->threads)));
}

static MlirValue read_register(Builder *b, const char *name) {
  MlirValue word = build_value(b, name, int_type(b, 32), (Values){0});
  return s_cast(b, "arith.extui", word, int_type(b, 64));
}

static MlirValue thread_id(DeviceFunction *f) {
  return read_register(f->b, "nvvm.read.ptx.sreg.tid.x");
}

static MlirValue workgroup_id(DeviceFunction *f) {
  return read_register(f->b, "nvvm.read.ptx.sreg.ctaid.x");
}

static MlirValue subgroup_size(DeviceFunction *f) { return s_i64(f->b, WARP); }

static MlirValue shuffle_xor(DeviceFunction *f, MlirValue value, MlirValue mask) {
  Builder *b = f->b;
  MlirValue all_lanes = s_int(b, int_type(b, 32), -1);
  MlirValue last_lane = s_int(b, int_type(b, 32), WARP - 1);
  return build_value_with(b, "nvvm.shfl.sync", type_of(value),
                          VALUES(all_lanes, value, mask, last_lane),
                          ATTRS({"kind", parse_attr(b, "#nvvm<shfl_kind bfly>")}));
}

//===- The pass -------------------------------------------------------------------------------===//

static void run(Builder *b, MlirOperation module, const char *const *options) {
  GpuTarget target = {
      .api = TALLOW_GPU_CUDA,
      .chip = select_chip(b, module, options[0]),
      .access_bytes = TALLOW_GPU_ALIGNMENT,
      .memory = {global_pointer_type, load, cpu_memory.store},
      .begin_function = begin_function,
      .end_function = end_function,
      .load_argument = load_argument,
      .load_address = load_address,
      .shared_array = shared_array,
      .load_words = load_words,
      .thread_id = thread_id,
      .workgroup_id = workgroup_id,
      .subgroup_size = subgroup_size,
      .barrier = emit_barrier,
      .shuffle_xor = shuffle_xor,
      .compare_exchange = compare_exchange,
      .emit_mma_matmul = emit_mma_matmul,
      .emit_mma_attention = emit_flash_attention,
  };
  emit_gpu_module(b, module, &target);
}

const PassInfo nvvm_codegen_pass = {
    "tallow-nvvm-codegen",
    .summary = "Turn kernels into NVVM functions, and the rest into host code", .run = run,
    .needs_module = true,
    .options = {{"chip", "sm_75 to sm_90, or sm_90a; by default the module's, else sm_80", ""}}};
