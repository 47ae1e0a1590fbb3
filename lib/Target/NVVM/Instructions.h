// Builds the PTX instructions that kernels use, as ops of the NVVM and LLVM dialects.
//
// A register of a matrix operand is an i32 with two f16 or bf16, the first in its lower half.
#ifndef TALLOW_TARGET_NVVM_INSTRUCTIONS_H
#define TALLOW_TARGET_NVVM_INSTRUCTIONS_H

#include "Target/GPU/Target.h"

enum { WARP = 32, GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

// The start of the launch's shared memory, which is aligned to this many bytes.
enum { SHARED_ALIGNMENT = 1024 };
MlirValue shared_memory(DeviceFunction *f);
void emit_barrier(DeviceFunction *f);

//===- cp.async -------------------------------------------------------------------------------===//

// Starts to copy 16 bytes to shared memory. Unless `reads` holds, they are zeros.
void copy_async(Builder *b, MlirValue to, MlirValue from, MlirValue reads);
void commit_copies(Builder *b); // ends a group of them, which may be empty
void wait_for_copies(Builder *b, int groups_left);

//===- The products of a warp -----------------------------------------------------------------===//

// Loads four 8x8 matrices. Each lane gives the address of one row, and gets four registers.
Values load_matrices(Builder *b, MlirValue row, bool transposes);
// Adds a 16x16 by 16x8 product to four totals, from four and two registers.
void multiply_in_warp(Builder *b, MlirType half, Values left, Values right, MlirValue *totals);
MlirValue pack_halves(Builder *b, MlirType half, MlirValue first, MlirValue second); // from f32
MlirValue unpack_half(Builder *b, MlirType half, MlirValue pair, int position);      // to f32

//===- The products of a warpgroup, which is four warps ---------------------------------------===//

// An operand in shared memory.
typedef struct {
  MlirValue descriptor;
  bool is_transposed; // its lines, rather than its steps, are neighbours
} Described;

// Makes the thread's writes to shared memory visible to products after the next barrier.
void publish_to_warpgroups(Builder *b);
void begin_warpgroup_products(Builder *b);
// Starts to add a 64x16 by 16xN product to N / 2 totals. They must not be used but by further
// products, until `finish_warpgroup_products` has given them back.
Values multiply_in_warpgroup(Builder *b, MlirType half, Described left, Described right,
                             Values totals);
void commit_warpgroup_products(Builder *b);
void wait_for_warpgroup_products(Builder *b, int groups_left);
Values finish_warpgroup_products(Builder *b, Values totals);

//===- Arithmetic -----------------------------------------------------------------------------===//

// The hardware's exp of an f32. Its error grows with |x|, and it gives no subnormals.
MlirValue quick_exp(Builder *b, MlirValue x);

#endif
