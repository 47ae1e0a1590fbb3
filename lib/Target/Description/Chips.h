// What the compiler knows about each kind of GPU.
#ifndef TALLOW_TARGET_DESCRIPTION_CHIPS_H
#define TALLOW_TARGET_DESCRIPTION_CHIPS_H

#include "Dialect/Tallow/Config.h"

enum {
  MIN_THREADS = 64, // of a workgroup, whose size is a power of two
  MAX_THREADS = 256,
  GEMV_THREADS = 128, // of the kernels for few rows
  THREADS_TO_FILL_DEVICE = 1 << 16,
  TERMS_PER_THREAD = 16, // enough to pay for combining them with other threads'
  WARP = 32,
  FRAGMENT = 16, // the side of the square that a warp's tensor cores take from an operand at once
};

typedef struct {
  const char *name;
  MatmulInstruction instruction; // the best that kernels use
  // What a workgroup may use: by default, and if its kernel asks for more, as tensor cores' do.
  int shared_bytes, max_shared_bytes;
  int max_serial_k;       // of one thread, on a device that ends long loops early; or 0
  bool may_have_matrices; // cooperative ones: see Matrices.h
} Chip;

extern const Chip vulkan_chip; // what every Vulkan device has

// An NVIDIA chip, by its name in any letter case. An empty name gives the module's chip, or else
// the default. The choice is recorded in the module.
const Chip *select_chip(Builder *b, MlirOperation module, const char *name);

// The threads that should share so many terms, where INT64_MAX stands for a dynamic number.
int group_size_for(int64_t terms);

#endif
