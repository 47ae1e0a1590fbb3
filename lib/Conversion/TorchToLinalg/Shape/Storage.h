// Works out the strides and the storage that a tensor would have in eager PyTorch, for ops such as
// `as_strided`. The IR's tensors are values, and record neither.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_SHAPE_STORAGE_H
#define TALLOW_CONVERSION_TORCHTOLINALG_SHAPE_STORAGE_H

#include "Conversion/Lowering.h"

typedef struct {
  Shape shape, strides;
  Size offset;
} View;

typedef struct {
  View view;
  Tensor owner; // whose elements fill the storage
  Ints order;   // of the owner's dims, from the one with the longest stride
} StorageView;

// Follows `self` back through views to a tensor that owns its storage. A function's arguments are
// taken to be contiguous. It fails where the layout cannot be known.
StorageView locate_self(Builder *b, const Args *a);

bool reads_storage(MlirOperation op);               // as `as_strided` does
bool inherits_layout(Builder *b, MlirOperation op); // so `locate_self` looks at its operands too

// The view that the `size`, `stride` and `storage_offset` arguments describe.
View read_strided_view(Builder *b, const Args *a, Size default_offset);

#endif
