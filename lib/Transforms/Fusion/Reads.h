// Describes how a kernel reads a tensor, and carries that description from an op to its operands.
#ifndef TALLOW_TRANSFORMS_FUSION_READS_H
#define TALLOW_TRANSFORMS_FUSION_READS_H

#include "Support/Inspect.h"

typedef enum {
  HOST_OP,     // stays outside kernels
  VIEW,        // costs next to nothing, so every kernel that reads it gets a copy
  ELEMENTWISE, // computes each element by itself
  REDUCTION,
  CONTRACTION, // a reduction that runs in register tiles
  PACK,        // exists in order to be stored
} OpKind;

OpKind kind_of(Builder *b, MlirOperation op);

enum { OTHER_AXIS = -1 };

typedef struct {
  struct Kernel *kernel;
  // Reads of one tensor in one frame ask for the same element at the same time, so they share it.
  const void *frame;
  // For each dimension, the dimension of the kernel's result that has the same index.
  Ints axes;
  bool one_to_one;     // with the elements of the kernel's result
  bool is_sliced;      // so some elements may never be asked for
  bool repeated;       // an element may be asked for many times
  bool in_reduction;   // from inside a reduction's loops
  bool from_memory;    // by a matmul or a convolution, whose inner loop can afford only an address
  bool takes_padding;  // though from memory: the reader goes over each element only a few times
  bool takes_decoding; // though from memory: it is a rhs, whose vectors serve a whole tile of rows
} Read;

// How the op that is read in this way reads its input, which is at `position` in `values_used_by`.
Read read_through(Builder *b, MlirOperation op, int position, MlirValue input, Read read);

#endif
