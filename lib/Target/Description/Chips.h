// The kinds of NVIDIA GPU that PTX can be written for.
#ifndef TALLOW_TARGET_DESCRIPTION_CHIPS_H
#define TALLOW_TARGET_DESCRIPTION_CHIPS_H

#include "Support/Builder.h"

// On a module: the name of the chip that its kernels were emitted for.
#define ATTR_CHIP "tallow.chip"

typedef enum { NO_TENSOR_CORES, MMA_SYNC, WGMMA } TensorCores;

typedef struct {
  const char *name;
  TensorCores tensor_cores; // the best that kernels use
} Chip;

// Takes any letter case. An empty name gives the module's chip, or else the default.
const Chip *find_chip(Builder *b, MlirOperation module, const char *name);

#endif
