// Pointers, memory accesses, calls and globals in the LLVM dialect.
#include "Target/Host/LlvmOps.h"
#include "Dialect/Tallow/Attributes.h"

#include "tallow/abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>

MlirType pointer_type(Builder *b) { return mlirLLVMPointerTypeGet(b->context, 0); }

MlirValue null_pointer(Builder *b) {
  return build_value(b, "llvm.mlir.zero", pointer_type(b), (Values){0});
}

MlirValue s_i64(Builder *b, int64_t value) { return s_int(b, int_type(b, 64), value); }

static MlirValue element_pointer(Builder *b, MlirType element, MlirValue data, MlirValue offset) {
  int64_t known = 0;
  if (constant_int(offset, &known) && known == 0)
    return data;
  return build_value_with(b, "llvm.getelementptr", with_lanes(type_of(data), lanes_of(offset)),
                          VALUES(data, offset),
                          ATTRS({"rawConstantIndices", dense_i32_attr(b, INTS(INT32_MIN))},
                                {"elem_type", mlirTypeAttrGet(element)}));
}

MlirValue offset_pointer(Builder *b, MlirValue pointer, MlirValue bytes) {
  return element_pointer(b, int_type(b, 8), pointer, bytes);
}

// A caller's tensor may be a slice, so nothing is aligned beyond its elements.
static Attr alignment(Builder *b, MlirType type, bool is_masked) {
  return (Attr){"alignment", int_attr(b, is_masked ? 32 : 64, bit_width(type) / 8)};
}

static MlirValue all_lanes(Builder *b, int lanes) {
  return s_int(b, vector_type(lanes, int_type(b, 1)), 1);
}

static MlirValue load(Builder *b, MlirType type, MlirValue data, MlirValue offset, MlirValue mask) {
  MlirValue pointer = element_pointer(b, element_type(type), data, offset);
  bool gathers = lanes_of(offset) > 1;
  if (!gathers && !mask.ptr)
    return build_value_with(b, "llvm.load", type, VALUES(pointer),
                            ATTRS(alignment(b, type, false)));
  mask = mask.ptr ? mask : all_lanes(b, lanes_of(offset));
  return build_value_with(b, gathers ? "llvm.intr.masked.gather" : "llvm.intr.masked.load", type,
                          VALUES(pointer, mask, s_int(b, type, 0)),
                          ATTRS(alignment(b, type, true)));
}

static void store(Builder *b, MlirValue value, MlirValue data, MlirValue offset, MlirValue mask) {
  Values operands = VALUES(value, element_pointer(b, element_of(value), data, offset));
  bool scatters = lanes_of(offset) > 1;
  bool is_masked = scatters || mask.ptr;
  if (is_masked)
    PUSH(b, operands, mask.ptr ? mask : all_lanes(b, lanes_of(offset)));
  const char *masked = scatters ? "llvm.intr.masked.scatter" : "llvm.intr.masked.store";
  build_op(b, (OpSpec){is_masked ? masked : "llvm.store", operands,
                       .attrs = ATTRS(alignment(b, type_of(value), is_masked))});
}

const MemoryHooks cpu_memory = {pointer_type, load, store};

MlirValue load_field(Builder *b, MlirType type, MlirValue record, size_t offset) {
  return load(b, type, offset_pointer(b, record, s_i64(b, (int64_t)offset)), s_i64(b, 0),
              (MlirValue){0});
}

void store_field(Builder *b, MlirValue value, MlirValue record, size_t offset) {
  build_effect(b, "llvm.store",
               VALUES(value, offset_pointer(b, record, s_i64(b, (int64_t)offset))));
}

MlirValue stack_memory(Builder *b, int64_t bytes) {
  return build_value_with(b, "llvm.alloca", pointer_type(b), VALUES(s_i64(b, bytes)),
                          ATTRS({"elem_type", mlirTypeAttrGet(int_type(b, 8))},
                                {"alignment", int_attr(b, 64, TALLOW_ALIGNMENT)}));
}

void clear_memory(Builder *b, MlirValue memory, int64_t bytes) {
  MlirValue zero = s_int(b, int_type(b, 8), 0);
  build_op(b, (OpSpec){"llvm.intr.memset", VALUES(memory, zero, s_i64(b, bytes)),
                       .attrs = ATTRS({"isVolatile", int_attr(b, 1, 0)})});
}

void copy_memory(Builder *b, MlirValue to, MlirValue from, MlirValue bytes) {
  build_op(b, (OpSpec){"llvm.intr.memcpy", VALUES(to, from, bytes),
                       .attrs = ATTRS({"isVolatile", int_attr(b, 1, 0)})});
}

void prefetch(Builder *b, MlirValue pointer, int cache_level) {
  build_op(b, (OpSpec){"llvm.intr.prefetch", VALUES(pointer),
                       .attrs = ATTRS({"rw", int_attr(b, 32, 0)},
                                      {"hint", int_attr(b, 32, 4 - cache_level)},
                                      {"cache", int_attr(b, 32, 1)})});
}

static MlirAttribute linkage(Builder *b, bool is_exported) {
  return mlirLLVMLinkageAttrGet(b->context,
                                is_exported ? MlirLLVMLinkageExternal : MlirLLVMLinkageInternal);
}

MlirOperation begin_llvm_function(Builder *b, MlirOperation module, const char *name,
                                  Types inputs) {
  move_to_end(b, body_of(module));
  MlirType type = mlirLLVMFunctionTypeGet(pointer_type(b), inputs.count, inputs.at, false);
  MlirOperation function = build_op(
      b, (OpSpec){"llvm.func", .regions = 1,
                  .attrs = ATTRS({"sym_name", string_attr(b, name)},
                                 {"function_type", mlirTypeAttrGet(type)},
                                 {"linkage", linkage(b, false)}, {"no_inline", unit_attr(b)},
                                 {"no_unwind", unit_attr(b)})});
  move_to_end(b, add_block(b, function, 0, inputs));
  return function;
}

static MlirValue build_call(Builder *b, MlirAttribute callee, MlirType type, Values operands) {
  MlirOperation call = build_op(
      b, (OpSpec){"llvm.call", operands, (Types){&type, type.ptr != NULL},
                  ATTRS({"callee", callee}, {"op_bundle_sizes", dense_i32_attr(b, (Ints){0})}),
                  INTS(operands.count, 0)});
  return type.ptr ? result(call, 0) : (MlirValue){0};
}

MlirValue call_function(Builder *b, const char *name, MlirType result, Values arguments) {
  return build_call(b, symbol_attr(b, name), result, arguments);
}

MlirValue call_runtime(Builder *b, MlirValue call, size_t offset, MlirType result,
                       Values arguments) {
  Values operands = VALUES(load_field(b, pointer_type(b), call, offset), call);
  APPEND(b, operands, arguments);
  return build_call(b, (MlirAttribute){0}, result, operands);
}

MlirValue same_pointer(Builder *b, MlirValue x, MlirValue y) {
  return build_value_with(b, "llvm.icmp", int_type(b, 1), VALUES(x, y),
                          ATTRS({"predicate", int_attr(b, 64, 0)}));
}

MlirValue is_null(Builder *b, MlirValue pointer) {
  return same_pointer(b, pointer, null_pointer(b));
}

void forward_error(Builder *b, MlirValue error) {
  build_op(b, (OpSpec){"cf.assert", VALUES(is_null(b, error)),
                       .attrs = ATTRS({"msg", string_attr(b, "")},
                                      {ATTR_FORWARDS_ERROR, unit_attr(b)})});
}

MlirValue address_of(Builder *b, const char *symbol) {
  return build_value_with(b, "llvm.mlir.addressof", pointer_type(b), (Values){0},
                          ATTRS({"global_name", symbol_attr(b, symbol)}));
}

MlirOperation define_global(Builder *b, MlirOperation module, const char *name, MlirType type,
                            MlirAttribute value, bool is_exported) {
  Cursor saved = move_to_end(b, body_of(module));
  MlirOperation global = build_op(
      b, (OpSpec){"llvm.mlir.global", .regions = 1,
                  .attrs = ATTRS({"sym_name", string_attr(b, name)},
                                 {"global_type", mlirTypeAttrGet(type)}, {"constant", unit_attr(b)},
                                 {"linkage", linkage(b, is_exported)}, {"value", value},
                                 {"alignment", int_attr(b, 64, 16)})});
  b->cursor = saved;
  return global;
}

const char *define_bytes(Builder *b, MlirOperation module, const char *prefix, int *count,
                         const void *bytes, size_t size) {
  const char *name = format(b, "%s.%d", prefix, (*count)++);
  define_global(b, module, name, mlirLLVMArrayTypeGet(int_type(b, 8), (unsigned)size),
                mlirStringAttrGet(b->context, mlirStringRefCreate(bytes, size)), false);
  return name;
}
