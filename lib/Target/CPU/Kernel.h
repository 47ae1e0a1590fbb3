// Turns a kernel into two functions: a TallowKernel that runs a range of its tasks, and a launcher
// that counts the tasks. Both read the arguments, and then the results' memory, from a row of
// slots.
#ifndef TALLOW_TARGET_CPU_KERNEL_H
#define TALLOW_TARGET_CPU_KERNEL_H

#include "Target/Codegen/KernelArguments.h"
#include "Target/Codegen/Loops.h"
#include "Target/Description/Cpus.h"
#include "Target/Host/ArgumentBuffer.h"

#include "tallow/abi.h"

enum {
  // Registers in a vector whose halves hide each other's latency, as in a long polynomial.
  PAIRED_VECTOR = 2,
};

typedef struct {
  Emitter *e;
  MlirOperation source;
  const Target *target;
  Ops ops;        // of the source, or of one part of its chain
  Values results; // all of one op
  Buffers outputs;
  int innermost_dim; // of the outputs
  MlirValue scratch;
  Span tasks; // those of this call
  // What the launcher needs. Emitting the kernel's body sets them.
  const Index *task_count, *scratch_bytes;
  double task_cycles;
} KernelCode;

void emit_kernel(Builder *b, MlirOperation module, MlirOperation kernel, const Target *target);

// Opens the loop over this call's share of `count` tasks.
Loop open_tasks(KernelCode *k, const Index *count);
void close_tasks(KernelCode *k, Loop *tasks);

// Takes scratch memory for a tensor with these sizes.
Buffer *scratch_buffer(KernelCode *k, MlirValue tensor, Indices sizes);

//===- Nest.c
//----------------------------------------------------------------------------------===//

void emit_loop_nest(KernelCode *k);
const Index *row_count(KernelCode *k, int row_rank);
void emit_row(KernelCode *k, int row_rank, const Index *row);
// Emits the whole kernel, if its inputs lie along others of `dims` than its result does, and says
// whether it did. The dimensions are in the result's order, and `at` has the rest. (Transpose.c)
bool emit_transposition(KernelCode *k, Indices at, Ints dims);
// Transposes a matrix of these sizes, which it rounds up to whole squares of `lanes`.
void transpose_squares(Emitter *e, const Buffer *source, const Buffer *target, Indices sizes,
                       int lanes);

//===- Product.c
//---------------------------------------------------------------------------------===//

// Some rows of one matrix of a batched product.
typedef struct {
  const Index *matrix, *first_row, *rows;
  const Index *column_end, *depth_end; // if set, what lies beyond does not matter
} RowBlock;

MlirOperation find_contraction(Ops ops); // null if there is none
void emit_product(KernelCode *k);
void emit_winograd(KernelCode *k); // Winograd.c
// The number of matrices in the product, and of rows in each.
Indices product_shape(KernelCode *k);
void emit_product_rows(KernelCode *k, RowBlock block);

void emit_spmm(KernelCode *k);                                // SparseTiles.c
void emit_parallel_loop(KernelCode *k, MlirOperation region); // Outlined.c

//===- Chain.c
//---------------------------------------------------------------------------------===//

void emit_chain(KernelCode *k);

#endif
