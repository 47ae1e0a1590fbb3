// Turns a kernel into one or more device functions, and a launcher on the host that counts their
// workgroups.
#ifndef TALLOW_TARGET_GPU_KERNEL_H
#define TALLOW_TARGET_GPU_KERNEL_H

#include "Analysis/Kernels.h"
#include "Support/Integers.h"
#include "Target/Codegen/KernelArguments.h"
#include "Target/Codegen/Loops.h"
#include "Target/GPU/Target.h"
#include "Target/Host/Host.h"

// What the kernels of one module add up to: the rows of its TallowGpuLibrary.
typedef struct {
  ModuleCode host;
  const GpuTarget *target;
  Ops device_modules;
  LIST(TallowGpuKernel) kernels;
  LIST(const char *) errors;
} DeviceCode;

// The gpu.module for the next device function.
MlirOperation device_module(Builder *b, DeviceCode *module);
// What a kernel sets the status word to, in order to report this message.
int64_t error_code(Builder *b, DeviceCode *module, const char *message);

typedef struct {
  Emitter e; // first, so that the emitter's callbacks can find the rest
  const GpuTarget *target;
  Config config;
  DeviceFunction f;
  const Index *thread, *workgroup; // `open_grid` sets them

  DeviceCode *module;
  MlirOperation source;
  Ops ops;
  Values results; // all of one op
  Buffers outputs;
  MlirBlock top; // the function's own block, which all threads go through together

  // A kernel that needs the whole grid to finish one step before the next is emitted once for each.
  int phase;
  bool has_next_phase;

  const Index *workgroups, *scratch_bytes;
  Map slots;                    // from the values that were loaded from them to their offsets
  Map exchanges;                // by element type: see `exchange`
  struct ReductionGroup *group; // the threads that now compute one element together; or null
  struct Outlined *outlined;
  struct WideLoads *wide_loads;
  const Buffer *parts; // what an earlier phase has left of the kernel's last reduction
} GpuKernel;

void emit_gpu_kernel(Builder *b, DeviceCode *module, MlirOperation kernel);

// Says how the function is launched. `threads` is a power of two from MIN_THREADS to MAX_THREADS.
// `workgroups` may depend on the kernel's sizes only.
void open_grid(GpuKernel *k, int threads, const Index *workgroups);
// For choosing by size: one that is known only at run time counts as larger than any other.
static inline int64_t size_or_most(const Index *size) {
  return known_or(ix_static(size), INT64_MAX);
}

// Row-major shared memory with static sizes, for `load_element` and `store_element`.
Buffer *shared_buffer(GpuKernel *k, MlirType element, Ints sizes);
// Shared memory in which every thread of the workgroup has put its `value`, at its own number.
const Buffer *exchange(GpuKernel *k, MlirValue value);
// Device memory that lasts from the kernel's first phase to its last. Each asks for it once, alike.
Buffer *phase_buffer(GpuKernel *k, MlirType element, Indices sizes);
// The value of the thread whose number differs in the bits of the i32 `mask`.
MlirValue shuffle(GpuKernel *k, MlirValue value, MlirValue mask);

// `x` if it is below `size`, and else the last index: work without a branch, for results to drop.
const Index *clamped(GpuKernel *k, const Index *x, const Index *size);

// A branch that forgets the elements computed inside it, and is left out if `condition` is true.
typedef struct {
  Control control;
  struct Element *elements;
} Guard;

Guard begin_guard(GpuKernel *k, MlirValue condition);
void end_guard(GpuKernel *k, Guard *guard);

//===- The emitters, one for each kind of kernel ----------------------------------------------===//

void emit_elementwise(GpuKernel *k);      // Elements.c
void emit_reductions(GpuKernel *k);       // Elements.c
void emit_row_reduction(GpuKernel *k);    // Elements.c
void emit_tiled_matmul(GpuKernel *k);     // SharedTiles.c
void emit_online_softmax(GpuKernel *k);   // Attention.c
void emit_gemv(GpuKernel *k);             // Gemv.c
void emit_decode_attention(GpuKernel *k); // DecodeAttention.c
void emit_outlined_loops(GpuKernel *k);   // Outlined.c

#endif
