// Turns a kernel into one or more device functions, and a launcher on the host that counts their
// workgroups.
#ifndef TALLOW_TARGET_GPU_KERNEL_H
#define TALLOW_TARGET_GPU_KERNEL_H

#include "Target/Codegen/Loops.h"
#include "Target/GPU/Target.h"

typedef struct {
  Emitter e; // first, so that the emitter's callbacks can find the rest
  const GpuTarget *target;
  DeviceFunction f;
  const Index *thread, *workgroup; // `open_grid` sets them
} GpuKernel;

// Says how the function is launched. `threads` is a power of two from 64 to 256. `workgroups` may
// depend on the kernel's sizes only.
void open_grid(GpuKernel *k, int threads, const Index *workgroups);
// Row-major shared memory with static sizes, for `load_element` and `store_element`.
Buffer *shared_buffer(GpuKernel *k, MlirType element, Ints sizes);
// The value of the thread whose number differs in the bits of the i32 `mask`. Any scalar will do.
MlirValue shuffle(GpuKernel *k, MlirValue value, MlirValue mask);

// `x` if it is below `size`, and else the last index: work without a branch, for results to drop.
const Index *clamped(GpuKernel *k, const Index *x, const Index *size);

// A branch that forgets the elements computed inside it, and is left out if `condition` is true.
typedef struct {
  Control control;
  struct Element *elements;
} Guard;

Guard begin_guard(GpuKernel *k, MlirValue condition, Types results);
Values end_guard(GpuKernel *k, Guard *guard, Values results, Values otherwise);

#endif
