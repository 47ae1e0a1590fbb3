// tallow-spirv-codegen: the kernel generator's hooks for Vulkan.
//
// Device memory is reached through 64-bit addresses, as on a CPU, so a kernel has no descriptors
// and no limit on the number or the size of its tensors.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Codegen/Formula.h"
#include "Target/GPU/Target.h"
#include "Target/Host/LlvmOps.h"
#include "Target/SPIRV/Fragments.h"
#include "Target/SPIRV/Ops.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

enum { MAX_FOLDING_DEPTH = 12 };
enum { SLOTS, FIRST_WORKGROUP }; // the members of TallowVulkanConstants

static MlirType address_type(Builder *b) { return int_type(b, 64); }

static MlirValue load_member(Builder *b, MlirValue base, int position, MlirType type,
                             const char *storage_class) {
  MlirValue pointer = member(b, base, spirv_constant(b, int_type(b, 32), int_attr(b, 32, position)),
                             type, storage_class);
  return build_value(b, "spirv.Load", type, VALUES(pointer));
}

static MlirValue push_constant(DeviceFunction *f, int position) {
  MlirType type = pointer_to(f->b, "!spirv.struct<(i64 [0], i64 [8]), Block>", "PushConstant");
  MlirValue constants = global(f, "constants", type, false);
  return load_member(f->b, constants, position, address_type(f->b), "PushConstant");
}

//===- Memory ---------------------------------------------------------------------------------===//

static bool is_address(MlirValue data) { return mlirTypeIsAInteger(type_of(data)); }

static MlirValue element_pointer(Builder *b, MlirType type, MlirValue data, MlirValue offset) {
  if (!is_address(data) && bit_width(type) == 32) {
    data = quad_pointer(b, type, data, offset);
    offset = s_with_int(b, "arith.andi", offset, QUAD - 1);
  }
  if (!is_address(data))
    return shared_member(b, data, offset, type);
  MlirValue bytes =
      s_with_int(b, "arith.shli", offset, __builtin_ctz((unsigned)bit_width(type) / 8));
  MlirType pointer = pointer_to(b, type_text(b, type), "PhysicalStorageBuffer");
  return build_value(b, "spirv.ConvertUToPtr", pointer, VALUES(s_add(b, data, bytes)));
}

static Attrs alignment(Builder *b, MlirType type, MlirValue data) {
  if (!is_address(data))
    return (Attrs){0};
  return COPY(b, ATTRS({"memory_access", spirv_enum(b, "memory_access", "Aligned")},
                       {"alignment", int_attr(b, 32, bit_width(type) / 8)}));
}

static MlirValue load(Builder *b, MlirType type, MlirValue data, MlirValue offset, MlirValue mask) {
  if (mlirTypeIsAF64(type))
    return from_bits(b, load(b, spirv_type(b, type), data, offset, mask));
  return build_value_with(b, "spirv.Load", type, VALUES(element_pointer(b, type, data, offset)),
                          alignment(b, type, data));
}

static void store(Builder *b, MlirValue value, MlirValue data, MlirValue offset, MlirValue mask) {
  (void)mask;
  if (mlirTypeIsAF64(type_of(value)))
    value = bits_of(b, value);
  build_op(b,
           (OpSpec){"spirv.Store", VALUES(element_pointer(b, type_of(value), data, offset), value),
                    .attrs = alignment(b, type_of(value), data)});
}

static Values load_quad(DeviceFunction *f, MlirValue data, MlirValue offset) {
  Builder *b = f->b;
  MlirValue quad = build_value(b, "spirv.Load", vector_type(QUAD, f32_type(b)),
                               VALUES(quad_pointer(b, f32_type(b), data, offset)));
  Values values = {0};
  for (int i = 0; i < QUAD; i++)
    PUSH(b, values, component(b, quad, i));
  return values;
}

static Values load_words(DeviceFunction *f, MlirValue data, MlirValue position, int count) {
  Builder *b = f->b;
  MlirType type = count > 1 ? vector_type(count, int_type(b, 32)) : int_type(b, 32);
  MlirValue bytes = s_with_int(b, "arith.shli", position, __builtin_ctz(4U * (unsigned)count));
  MlirValue pointer = build_value(b, "spirv.ConvertUToPtr",
                                  pointer_to(b, type_text(b, type), "PhysicalStorageBuffer"),
                                  VALUES(s_add(b, data, bytes)));
  MlirValue chunk =
      build_value_with(b, "spirv.Load", type, VALUES(pointer),
                       ATTRS({"memory_access", spirv_enum(b, "memory_access", "Aligned")},
                             {"alignment", int_attr(b, 32, INT64_C(4) * count)}));
  Values words = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, words, count > 1 ? component(b, chunk, i) : chunk);
  return words;
}

static MlirValue load_argument(DeviceFunction *f, MlirType type, int64_t offset) {
  MlirValue slots = push_constant(f, SLOTS);
  return load(f->b, type, slots, s_i64(f->b, offset * 8 / bit_width(type)), (MlirValue){0});
}

static MlirValue load_address(DeviceFunction *f, int64_t offset, bool is_read_only) {
  (void)is_read_only;
  return load_argument(f, address_type(f->b), offset);
}

static MlirValue shared_array(DeviceFunction *f, MlirType element, int64_t count) {
  Builder *b = f->b;
  element = spirv_type(b, element);
  if (bit_width(element) == 32) {
    element = vector_type(QUAD, element);
    count = (count + QUAD - 1) / QUAD;
  }
  const char *array = format(b, "!spirv.array<%lld x %s>", (long long)count, type_text(b, element));
  return global(f, format(b, "shared_%lld", (long long)f->shared_bytes),
                pointer_to(b, array, "Workgroup"), false);
}

static MlirValue compare_exchange(DeviceFunction *f, MlirValue data, MlirValue offset,
                                  MlirValue expected, MlirValue desired) {
  Builder *b = f->b;
  MlirAttribute relaxed = spirv_enum(b, "memory_semantics", "None");
  return build_value_with(
      b, "spirv.AtomicCompareExchange", type_of(desired),
      VALUES(element_pointer(b, type_of(desired), data, offset), desired, expected),
      ATTRS({"memory_scope", spirv_enum(b, "scope", "Device")}, {"equal_semantics", relaxed},
            {"unequal_semantics", relaxed}));
}

//===- Threads --------------------------------------------------------------------------------===//

static MlirValue wide_built_in(DeviceFunction *f, const char *name) {
  return s_cast(f->b, "arith.extui", built_in(f, name), int_type(f->b, 64));
}

static MlirValue thread_id(DeviceFunction *f) { return wide_built_in(f, "LocalInvocationIndex"); }
static MlirValue subgroup_size(DeviceFunction *f) { return wide_built_in(f, "SubgroupSize"); }

static MlirValue workgroup_id(DeviceFunction *f) {
  Builder *b = f->b;
  MlirValue ids = global(f, "WorkgroupId", pointer_to(b, "vector<3xi32>", "Input"), true);
  MlirValue x = load_member(b, ids, 0, int_type(b, 32), "Input");
  x = s_cast(b, "arith.extui", x, int_type(b, 64));
  return s_add(b, x, push_constant(f, FIRST_WORKGROUP));
}

static void barrier(DeviceFunction *f) {
  MlirAttribute scope = spirv_enum(f->b, "scope", "Workgroup");
  MlirAttribute order = spirv_enum(f->b, "memory_semantics", "AcquireRelease|WorkgroupMemory");
  build_op(f->b, (OpSpec){"spirv.ControlBarrier",
                          .attrs = ATTRS({"execution_scope", scope}, {"memory_scope", scope},
                                         {"memory_semantics", order})});
}

static MlirValue shuffle_xor(DeviceFunction *f, MlirValue value, MlirValue mask) {
  return build_value_with(f->b, "spirv.GroupNonUniformShuffleXor", type_of(value),
                          VALUES(value, mask),
                          ATTRS({"execution_scope", spirv_enum(f->b, "scope", "Subgroup")}));
}

// An i64 that no compiler can know to be 0.
static MlirValue unknown_zero(DeviceFunction *f) {
  return s_with_int(f->b, "arith.shrui", push_constant(f, FIRST_WORKGROUP), 63);
}

// Lavapipe 22 gives a thread 65,535 iterations for all its loops together, and after those it
// leaves every loop at the end of its first. So one more loop, whose count no compiler can know,
// tells.
static MlirValue has_cut_loops(DeviceFunction *f) {
  Builder *b = f->b;
  MlirValue zero = unknown_zero(f);
  MlirValue count = s_with_int(b, "arith.addi", zero, 2);
  Control loop = begin_count(b, count, VALUES(zero));
  MlirValue done =
      end_control(b, &loop, VALUES(s_with_int(b, "arith.addi", loop.counter, 1))).at[0];
  return s_compare(b, NE, done, count);
}

//===- Functions ------------------------------------------------------------------------------===//

// Whether a driver may find that the float is the constant 0. A loop may turn out to have no trips.
static bool may_fold_to_zero(MlirValue value, int depth) {
  MlirOperation op = definer(value);
  if (depth && op_is(op, "arith.constant"))
    return true;
  if (op_is(op, "arith.constant"))
    return mlirFloatAttrGetValueDouble(get_attr(op, "value")) == 0;
  if (op_is(op, "scf.for"))
    return true;
  bool folds = depth < MAX_FOLDING_DEPTH && is_listed(op, "arith. math.");
  for (int i = 0; folds && i < operand_count(op); i++)
    folds = may_fold_to_zero(operand(op, i), depth + 1);
  return folds;
}

// Lavapipe simplifies arithmetic with a constant 0, with no regard for NaNs, infinities or the sign
// of a zero. Functions and complex ops become such arithmetic later.
static bool mistreats_zero(MlirOperation op) {
  return is_listed(op, "math. complex.") ||
         (op_in_dialect(op, "arith") && is_float(type_of(result(op, 0))));
}

static void hide_zeros(DeviceFunction *f) {
  Builder *b = f->b;
  Ops ops = ops_under(b, f->op);
  for (int i = 0; i < ops.count; i++) {
    for (int j = 0; j < operand_count(ops.at[i]) && mistreats_zero(ops.at[i]); j++) {
      MlirValue x = operand(ops.at[i], j);
      bool is_wide_float = mlirTypeIsAF32(type_of(x)) || mlirTypeIsAF64(type_of(x));
      if (!is_wide_float || !may_fold_to_zero(x, 0))
        continue;
      move_before(b, ops.at[i]);
      MlirValue zero = unknown_zero(f);
      if (mlirTypeIsAF32(type_of(x)))
        zero = s_cast(b, "arith.trunci", zero, int_type(b, 32));
      mlirOperationSetOperand(ops.at[i], j, from_bits(b, s_or(b, bits_of(b, x), zero)));
    }
  }
}

static void begin_function(DeviceFunction *f) {
  move_to_end(f->b, body_of(f->module));
  f->op = build_function(f->b, f->name, (Types){0}, (Types){0}, true);
  move_to_end(f->b, body_of(f->op));
}

static void end_function(DeviceFunction *f) {
  build_effect(f->b, "func.return", (Values){0});
  hide_zeros(f);
  set_attr(f->op, ATTR_THREADS, int_attr(f->b, 32, f->threads));
}

static const GpuTarget vulkan = {
    .api = TALLOW_GPU_VULKAN,
    .module_per_function = true, // so that each asks only for the capabilities that it uses
    .chip = &vulkan_chip,
    .memory = {address_type, load, store},
    .begin_function = begin_function,
    .end_function = end_function,
    .load_argument = load_argument,
    .load_address = load_address,
    .shared_array = shared_array,
    .load_words = load_words,
    .thread_id = thread_id,
    .workgroup_id = workgroup_id,
    .subgroup_size = subgroup_size,
    .barrier = barrier,
    .shuffle_xor = shuffle_xor,
    .compare_exchange = compare_exchange,
    .load_quad = load_quad,
    .has_cut_loops = has_cut_loops,
    .emit_mma_matmul = emit_cooperative_matmul,
    .emit_mma_attention = emit_cooperative_attention,
};

static bool is_f64_array(MlirValue value) {
  MlirType part = element_of(value);
  return is_tensor(value) && rank_of(value) > 0 &&
         mlirTypeIsAF64(is_complex(part) ? mlirComplexTypeGetElementType(part) : part);
}

// Whether its callers give or get f64 tensors. One without dimensions may stand for a Python float,
// and the constants are the compiler's own.
static bool has_f64_signature(Builder *b, MlirOperation function) {
  Values arguments = arguments_of(b, body_of(function));
  for (int i = 0; i < arguments.count; i++)
    if (get_signature_attr(function, "arg_attrs", i, ATTR_CONSTANTS).ptr)
      arguments.count = i;
  return any_value(arguments, is_f64_array) ||
         any_value(yielded_values(b, body_of(function)), is_f64_array);
}

static void run(Builder *b, MlirOperation module) {
  Ops hosts = functions_in(b, module);
  bool asks_for_f64 = false;
  for (int i = 0; i < hosts.count; i++)
    asks_for_f64 |= is_public(hosts.at[i]) && has_f64_signature(b, hosts.at[i]);
  emit_gpu_module(b, module, &vulkan);
  Ops functions = device_functions(b, module);
  for (int i = 0; i < functions.count && !asks_for_f64; i++)
    if (has_value(b, ops_under(b, functions.at[i]), NULL, "f64"))
      set_attr(functions.at[i], ATTR_SOFT_F64, unit_attr(b));
}

const PassInfo spirv_codegen_pass = {
    "tallow-spirv-codegen",
    .summary = "Turn kernels into functions for Vulkan, and the rest into their launches",
    .apply = run, .needs_module = true};
