// Builds the ops of the LLVM dialect that code for the host uses directly.
#ifndef TALLOW_TARGET_HOST_LLVMOPS_H
#define TALLOW_TARGET_HOST_LLVMOPS_H

#include "Target/Codegen/Emitter.h"

extern const MemoryHooks cpu_memory;

MlirType pointer_type(Builder *b);
MlirValue null_pointer(Builder *b);
MlirValue same_pointer(Builder *b, MlirValue x, MlirValue y);
MlirValue is_null(Builder *b, MlirValue pointer);
MlirValue s_i64(Builder *b, int64_t value);
MlirValue offset_pointer(Builder *b, MlirValue pointer, MlirValue bytes);
MlirValue load_field(Builder *b, MlirType type, MlirValue record, size_t offset);
void store_field(Builder *b, MlirValue value, MlirValue record, size_t offset);
MlirValue stack_memory(Builder *b, int64_t bytes);
void copy_memory(Builder *b, MlirValue to, MlirValue from, MlirValue bytes);
void clear_memory(Builder *b, MlirValue memory, int64_t bytes);
void prefetch(Builder *b, MlirValue pointer, int cache_level); // for reading

// A function of this module, with an entry block, that returns a pointer. The cursor moves into it.
MlirOperation begin_llvm_function(Builder *b, MlirOperation module, const char *name, Types inputs);
MlirValue call_function(Builder *b, const char *name, MlirType result, Values arguments);
// Calls the function at this offset in a TallowCall, with the call first. `result` may be null.
MlirValue call_runtime(Builder *b, MlirValue call, size_t offset, MlirType result,
                       Values arguments);
// Returns `error` from the current function unless it is null.
void forward_error(Builder *b, MlirValue error);

MlirValue address_of(Builder *b, const char *symbol);
// A constant with an empty initialiser region, unless `value` is given. The cursor stays.
MlirOperation define_global(Builder *b, MlirOperation module, const char *name, MlirType type,
                            MlirAttribute value, bool is_exported);
// Defines constant bytes under a new name that starts with `prefix`, and returns that name.
const char *define_bytes(Builder *b, MlirOperation module, const char *prefix, int *count,
                         const void *bytes, size_t size);

#endif
