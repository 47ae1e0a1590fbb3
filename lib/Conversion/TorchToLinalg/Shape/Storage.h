// Works out the strides and the storage that a tensor would have in eager PyTorch, for ops such as
// `as_strided`. The IR's tensors are values, and record neither.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_SHAPE_STORAGE_H
#define TALLOW_CONVERSION_TORCHTOLINALG_SHAPE_STORAGE_H

#include "Conversion/Lowering.h"

// On an `aten.copy` that stores what an in-place op computed, and so may not lower its category.
#define IN_PLACE_ATTR "torch.in_place"
// On an `aten.copy` whose source is the next value of `self`, and so must have its sizes.
#define SAME_SHAPE_ATTR "torch.same_shape"

typedef struct {
  Shape shape, strides;
  Size offset;
} View;

typedef struct {
  View view;
  Tensor owner;            // whose elements fill the storage
  Ints order;              // of the owner's dims, from the one with the longest stride
  MlirOperation allocator; // the op that gave the owner, or the function of which it is an argument
} StorageView;

// Follows `self` back through views to a tensor that owns its storage. A function's arguments are
// taken to be contiguous. It fails where the layout cannot be known.
StorageView locate_self(Builder *b, const Args *a);

bool reads_storage(MlirOperation op);               // as `as_strided` does
bool inherits_layout(Builder *b, MlirOperation op); // so `locate_self` looks at its operands too
// Whether an op that copies only if it has to, such as `reshape` or `to`, gives a view.
bool keeps_storage(Builder *b, struct Conversion *conversion, MlirOperation op);

// The view that the `size`, `stride` and `storage_offset` arguments describe.
View read_strided_view(Builder *b, const Args *a, Size default_offset);

#endif
