// What the kernel generator needs from a kind of GPU.
//
// Kernels are scalar code in the arith, math, complex and scf dialects, with the target's own ops
// wherever a hook is called. f16 and bf16 are loaded and stored as i16, and bools as i8. The
// target's pipeline expands the math and lowers the rest, until each gpu.module is a gpu.binary.
#ifndef TALLOW_TARGET_GPU_TARGET_H
#define TALLOW_TARGET_GPU_TARGET_H

#include "Target/Codegen/Emitter.h"
#include "Target/Description/Chips.h"

#include "tallow/gpu_abi.h"

// A function on the device, while it is being emitted.
typedef struct {
  Builder *b;
  MlirOperation module; // a gpu.module
  const char *name;
  int threads, slot_count;
  int64_t shared_bytes; // so far
  MlirOperation op;     // `begin_function` sets it
  void *state;          // the target's own
} DeviceFunction;

typedef struct GpuMatmul GpuMatmul; // Matmul.h
typedef struct Attention Attention; // Attention.h

typedef struct {
  TallowGpuApi api;
  bool module_per_function; // else one gpu.module holds them all
  const Chip *chip;
  // How many neighbouring bytes a thread should take at once, for the target's compiler to join
  // into one access. With 0 it takes single elements.
  int access_bytes;

  // Offsets count elements, and there are no lanes or masks. `data` is what `load_address` or
  // `shared_array` gave, and `data_type` is the type of the former.
  MemoryHooks memory;

  // Adds the function to the module, and moves the cursor into its one block.
  void (*begin_function)(DeviceFunction *f);
  // The cursor is at the end of that block, which has no terminator yet.
  void (*end_function)(DeviceFunction *f);

  // An integer or a float at this many bytes into the launch's argument buffer.
  MlirValue (*load_argument)(DeviceFunction *f, MlirType type, int64_t offset);
  // The device address there. Nothing writes to a read-only one while the function runs.
  MlirValue (*load_address)(DeviceFunction *f, int64_t offset, bool is_read_only);
  // New shared memory. `f->shared_bytes` is its offset, a multiple of TALLOW_GPU_ALIGNMENT, and
  // the caller advances that afterwards.
  MlirValue (*shared_array)(DeviceFunction *f, MlirType element, int64_t count);

  // The i32 words of one chunk of device memory, in one load. There are 1, 2 or 4 in a chunk, and
  // `position` counts chunks.
  Values (*load_words)(DeviceFunction *f, MlirValue data, MlirValue position, int count);

  // These three give an i64. The threads of a subgroup have neighbouring numbers, and its size is a
  // power of two that may be known only on the device.
  MlirValue (*thread_id)(DeviceFunction *f);
  MlirValue (*workgroup_id)(DeviceFunction *f);
  MlirValue (*subgroup_size)(DeviceFunction *f);

  // All threads of the workgroup reach these two together. The barrier orders shared memory.
  void (*barrier)(DeviceFunction *f);
  // The `value` of the thread whose number differs in the bits of `mask`. Both are i32.
  MlirValue (*shuffle_xor)(DeviceFunction *f, MlirValue value, MlirValue mask);
  // Atomically replaces an i32 or i64 in device memory if it is `expected`. Gives what it was.
  MlirValue (*compare_exchange)(DeviceFunction *f, MlirValue data, MlirValue offset,
                                MlirValue expected, MlirValue desired);

  // The rest may be null.

  // Four neighbouring f32 of a shared array, from a multiple of four on, for a target whose
  // compiler might not join their loads by itself.
  Values (*load_quad)(DeviceFunction *f, MlirValue data, MlirValue offset);
  // For a device that may end a thread's loops early without saying so: builds whether it has.
  MlirValue (*has_cut_loops)(DeviceFunction *f);
  // Emit a whole kernel whose config asks for tensor cores or cooperative matrices, from
  // `open_grid` on.
  void (*emit_mma_matmul)(GpuMatmul *matmul);
  void (*emit_mma_attention)(Attention *attention);
} GpuTarget;

// Replaces the kernels and planned functions that tallow-gpu-kernels-pipeline left with gpu.modules
// and with host functions that follow gpu_abi.h. In Codegen.c.
void emit_gpu_module(Builder *b, MlirOperation module, const GpuTarget *target);
Ops device_modules_in(Builder *b, MlirOperation module); // those gpu.modules

#endif
