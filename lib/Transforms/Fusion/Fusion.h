// Decides which tensors are stored, and so which ops run together in each kernel.
#ifndef TALLOW_TRANSFORMS_FUSION_FUSION_H
#define TALLOW_TRANSFORMS_FUSION_FUSION_H

#include "Support/Inspect.h"
#include "Support/Map.h"

typedef struct Kernel {
  Ops ops;      // last first: the root, whose results are stored, and then what it is made from
  int row_rank; // see ATTR_ROW_RANK; or -1
  Values stored_stages; // which later kernels read too
  int number;           // later kernels have lower ones
  bool has_contraction, has_reduction;
  bool is_constant;
  bool is_read_by_host;       // so its results keep the plain layout and element type
  struct Kernel *only_reader; // null if there are several, or the host is one
  MlirOperation update;       // the op with ATTR_IN_PLACE that takes the root's result, or null
  // The phases of fused attention: see Attention.h.
  struct Kernel *previous;
  bool has_next_phase;
} Kernel;

typedef LIST(Kernel *) Kernels;

// The kernels of one block, last first. Ops that run once for each row get ATTR_STAGE. With
// `stores_stages`, those may be further results of their kernel.
Kernels fuse_block(Builder *b, MlirBlock block, const Map *constant_ops, const Map *layouts,
                   bool stores_stages);

#endif
