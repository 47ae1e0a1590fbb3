// Turns a kernel into two functions: a TallowKernel that runs a range of its tasks, and a launcher
// that counts the tasks. Both read the arguments, and then the results' memory, from a row of
// slots.
#ifndef TALLOW_TARGET_LLVMCPU_KERNEL_H
#define TALLOW_TARGET_LLVMCPU_KERNEL_H

#include "Target/Codegen/Loops.h"
#include "Target/LLVMCPU/Llvm.h"
#include "Target/LLVMCPU/Targets.h"

enum { SLOT_BYTES = 16 };

typedef LIST(Buffer *) Buffers;

typedef struct {
  Emitter *e;
  MlirOperation source;
  Values results; // all of one op
  Buffers outputs;
  int minor_dim; // of the outputs
  MlirValue scratch;
  Span tasks; // those of this call
  // What the launcher needs. Emitting the kernel's body sets them.
  const Index *task_count, *scratch_bytes;
  double task_cycles;
} KernelCode;

void emit_kernel(Builder *b, MlirOperation module, MlirOperation kernel, const Target *target);
const char *launcher_name(Builder *b, const char *kernel);

// The slot at this position, as a tensor of rank 0 with the type of the scalar `value`.
Buffer *scalar_slot(Emitter *e, MlirValue slots, int position, MlirValue value);
// Opens the loop over this call's share of `count` tasks.
Loop open_tasks(KernelCode *k, const Index *count);
void close_tasks(KernelCode *k, Loop *tasks);

void emit_loop_nest(KernelCode *k);                                              // Nest.c
void emit_rows(KernelCode *k, int row_rank);                                     // Nest.c
void emit_tiles(KernelCode *k, MlirOperation contraction, const Target *target); // Tiles.c

#endif
