// Turns a kernel into two functions: a TallowKernel that runs a range of its tasks, and a launcher
// that counts the tasks. Both read the arguments, and then the results' addresses, from an argument
// buffer.
#ifndef TALLOW_TARGET_CPU_KERNEL_H
#define TALLOW_TARGET_CPU_KERNEL_H

#include "Analysis/Kernels.h"
#include "Target/Codegen/KernelArguments.h"
#include "Target/Codegen/Loops.h"
#include "Target/Description/Cpus.h"
#include "Target/Host/ArgumentBuffer.h"

#include "tallow/abi.h"

enum {
  // Registers in a vector whose halves hide each other's latency, as in a long polynomial.
  PAIRED_VECTOR = 2,
};

// A task takes `most` of the kernel's `units` of work, or fewer if the call has so many threads
// that each would otherwise get under about `rounds` tasks.
typedef struct {
  const Index *units;
  int64_t most, rounds;
  bool has_fixed_cost; // a task with fewer units takes as many cycles
  const Index *size;
} ThreadBlock;

typedef struct {
  Emitter *e;
  MlirOperation source;
  const CpuTarget *target;
  Config config;
  Ops ops;        // of the source, or of one phase of its attention
  Values results; // all of one op
  Buffers outputs;
  Map stage_outputs; // by tensor, for the stages that are results too
  int innermost_dim; // of the outputs
  MlirValue scratch;
  Span tasks; // those of this call
  // What the launcher needs. Emitting the kernel's body sets them.
  const Index *task_count, *scratch_bytes;
  double task_cycles;
  // The launcher counts its cycles for the call's sizes. Null if the emitter knows better.
  MlirBlock task_body;
  // If `launches` is set, all tasks are launched so many times over. With more than one, they
  // share `lasting_bytes` of memory.
  const Index *launches, *lasting_bytes;
  LIST(ThreadBlock) blocks;
  MlirValue argument_buffer; // in whose spare slots the launcher passes those three on
} KernelCode;

void emit_kernel(Builder *b, MlirOperation module, MlirOperation kernel, const CpuTarget *target);

// Opens the loop over this call's share of `count` tasks.
Loop open_tasks(KernelCode *k, const Index *count);
void close_tasks(KernelCode *k, Loop *tasks);

// Gives the block's size, which the launcher works out. Every size must give the same results. An
// emitter may ask twice, ahead of `open_tasks`.
const Index *block_for_threads(KernelCode *k, ThreadBlock block);

// Takes scratch memory for a tensor with these sizes.
Buffer *scratch_buffer(KernelCode *k, MlirValue tensor, Indices sizes);

// For a kernel with `launches`: which of them this is, and memory that lasts from one to the next.
MlirValue launch_number(KernelCode *k);
MlirValue lasting_memory(KernelCode *k, const Index *bytes);

//===- The emitters, one for each kind of kernel ----------------------------------------------===//

void emit_loop_nest(KernelCode *k);        // LoopNest.c
void emit_rows(KernelCode *k);             // LoopNest.c
void emit_matmul(KernelCode *k);           // Matmul.c
void emit_winograd(KernelCode *k);         // Winograd.c
void emit_depthwise(KernelCode *k);        // Depthwise.c
void emit_spmm(KernelCode *k);             // Spmm.c
void emit_attention(KernelCode *k);        // Attention.c
void emit_online_attention(KernelCode *k); // OnlineAttention.c
void emit_parallel_loop(KernelCode *k);    // Outlined.c

//===- What they share ------------------------------------------------------------------------===//

void emit_row(KernelCode *k, const Index *row); // of a row reduction (LoopNest.c)
// Emits the whole kernel, if its inputs lie along others of `dims` than its result does, and says
// whether it did. The dimensions are in the result's order, and `at` has the rest. (Transpose.c)
bool emit_transposition(KernelCode *k, Indices at, Ints dims);
// Transposes a matrix of these sizes, which it rounds up to whole squares of `lanes`.
void transpose_squares(Emitter *e, const Buffer *source, const Buffer *target, Indices sizes,
                       int lanes);

#endif
