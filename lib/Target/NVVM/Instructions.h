// Builds the PTX instructions that kernels use, as ops of the NVVM and LLVM dialects.
//
// A register of a matrix operand is an i32 with one TF32, or with two f16 or bf16, the first in its
// lower half.
#ifndef TALLOW_TARGET_NVVM_INSTRUCTIONS_H
#define TALLOW_TARGET_NVVM_INSTRUCTIONS_H

#include "Target/GPU/Target.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

// The start of the launch's shared memory, which is aligned to this many bytes.
enum { SHARED_ALIGNMENT = 1024 };
MlirValue shared_memory(DeviceFunction *f);
void emit_barrier(DeviceFunction *f);

//===- cp.async -------------------------------------------------------------------------------===//

// Starts to copy 16 bytes to shared memory. Unless `reads` holds, they are zeros.
void copy_async(Builder *b, MlirValue to, MlirValue from, MlirValue reads);
void commit_copies(Builder *b); // ends a group of them, which may be empty
void wait_for_copies(Builder *b, int groups_left);

//===- The matmuls of a warp -----------------------------------------------------------------===//

// Loads four 8x8 matrices. Each lane gives the address of one row, and gets four registers.
Values ldmatrix(Builder *b, MlirValue row, bool transposes);
// Adds a 16xK by Kx8 matmul to four accumulators, from four and two registers. K is 16, but 8 for
// TF32, for which `type` is f32.
void mma_sync(Builder *b, MlirType type, Values lhs, Values rhs, MlirValue *accs);
MlirValue round_to_tf32(Builder *b, MlirValue bits); // those of an f32
MlirValue pack_halves(Builder *b, MlirType half, MlirValue first, MlirValue second); // from f32
MlirValue unpack_half(Builder *b, MlirType half, MlirValue pair, int position);      // to f32

//===- The matmuls of a warpgroup, which is four warps ---------------------------------------===//

// An operand in shared memory.
typedef struct {
  MlirValue descriptor;
  bool is_transposed; // its lines, rather than its steps, are neighbours
} SharedDescriptor;

// Makes the thread's writes to shared memory visible to matmuls after the next barrier.
void publish_to_warpgroups(Builder *b);
void wgmma_fence(Builder *b);
// Starts to add a 64x16 by 16xN matmul to N / 2 accumulators. They must not be used but by further
// matmuls, until `wgmma_finish` has given them back.
Values wgmma(Builder *b, MlirType half, SharedDescriptor lhs, SharedDescriptor rhs, Values accs);
void wgmma_commit(Builder *b);
void wgmma_wait(Builder *b, int groups_left);
Values wgmma_finish(Builder *b, Values accs);

//===- Arithmetic -----------------------------------------------------------------------------===//

// The hardware's exp of an f32. Its error grows with |x|, and it gives no subnormals.
MlirValue quick_exp(Builder *b, MlirValue x);

#endif
