// The table of dtypes, and the checks and copies that all tensors share.
#ifndef TALLOW_RUNTIME_TENSOR_H
#define TALLOW_RUNTIME_TENSOR_H

#include "tallow/runtime.h"

enum { DTYPE_COUNT = TALLOW_U8 + 1, NO_DTYPE = -1 };

typedef struct {
  const char *name;
  int bytes;
  uint8_t dlpack_code;
  char numpy_kind;
  const char *safetensors; // null if that format lacks it
} DTypeInfo;

extern const DTypeInfo dtypes[DTYPE_COUNT];

// A tensor without data. Its sizes are TALLOW_DYNAMIC where the port's are.
TallowTensor tensor_for(const TallowPort *port);
// Both are -1 for a negative size, and for a tensor too large to address.
int64_t count_elements(const TallowTensor *tensor);
int64_t count_bytes(const TallowTensor *tensor);
bool same_shape(const TallowTensor *x, const TallowTensor *y);

// Such as "f32[2, ?]".
typedef struct {
  char text[32 + 22 * TALLOW_MAX_RANK];
} TypeText;
TypeText type_text(const TallowTensor *tensor);

// Says how the input at this position, or a WEIGHT, fails to fit its port.
enum { WEIGHT = -1 };
TallowStatus check_tensor(const TallowPort *port, const TallowTensor *tensor, int64_t position);

TallowView dense_view(const TallowTensor *tensor);
bool is_dense(const TallowView *view);
// Dimension `i` of the result is dimension `order[i]` of the view.
TallowView permuted(const TallowView *view, const int *order);
// The two have one dtype and one shape.
void copy_view(const TallowView *to, const TallowView *from);
// A dense copy, whose `data` the caller frees.
TallowStatus clone_view(const TallowView *view, TallowTensor *copy);

// Points a DLTensor at a view, which must stay where it is.
DLTensor to_dlpack(TallowView *view);

#endif
