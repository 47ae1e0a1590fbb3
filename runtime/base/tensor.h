// The table of dtypes, and the checks and copies that all tensors share.
#ifndef TALLOW_RUNTIME_BASE_TENSOR_H
#define TALLOW_RUNTIME_BASE_TENSOR_H

#include "tallow/runtime.h"

enum { DTYPE_COUNT = TALLOW_F8E8M0FNU + 1, NO_DTYPE = -1 };

typedef struct {
  const char *name;
  int bytes;
  uint8_t dlpack;          // its type code there
  char numpy;              // its kind there
  const char *safetensors; // null if that format lacks it
} DTypeInfo;

extern const DTypeInfo dtypes[DTYPE_COUNT];

// The dtype under which generated code knows a weight. It has no unsigned integers and no 8-bit
// floats, only the signed integers of their widths.
int64_t builtin_dtype(int64_t dtype);

// A tensor without data. Its sizes are TALLOW_DYNAMIC where they are declared so.
TallowTensor tensor_for(const TallowPort *declared);
// Both are -1 for a negative size, and for a tensor too large to address.
int64_t count_elements(const TallowTensor *tensor);
int64_t count_bytes(const TallowTensor *tensor);
// Adds the aligned room that a tensor takes in a block of several. False if that is too large.
bool add_room(int64_t *bytes, const TallowTensor *tensor);
bool same_shape(const TallowTensor *x, const TallowTensor *y);

// Such as "f32[2, ?]".
typedef struct {
  char text[32 + 22 * TALLOW_MAX_RANK];
} TypeText;
TypeText type_text(const TallowTensor *tensor);

// Says how the input at this position, a WEIGHT, or STATE fails to fit its declaration. State
// needs no data.
enum { WEIGHT = -1, STATE = -2 };
static inline const char *role_name(int64_t role) { return role == STATE ? "state" : "weight"; }
TallowStatus check_tensor(const TallowPort *declared, const TallowTensor *tensor, int64_t position);

TallowView dense_view(const TallowTensor *tensor);
bool is_dense(const TallowView *view);
// Dimension `i` of the result is dimension `order[i]` of the view.
TallowView permuted(const TallowView *view, const int *order);
// The two have one dtype and one shape.
void copy_view(const TallowView *to, const TallowView *from);
// A dense copy, whose `data` the caller frees.
TallowStatus clone_view(const TallowView *view, TallowTensor *copy);

// Gives, for each tensor, the position of the first with the same type and bytes, or null if memory
// runs out. Small tensors, and those without data, equal only themselves. The caller frees it.
enum { MIN_SHARED_BYTES = 1024 };
int64_t *find_first_equals(const TallowTensor *tensors, int64_t count);

// Memory that CUDA has pinned or manages counts too.
static inline bool is_host_memory(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLCUDAManaged;
}
// The tensor has yet to be checked. Once it is, `strided_view` adds the strides, which may be null.
TallowStatus from_dlpack(const DLTensor *given, TallowTensor *tensor);
TallowView strided_view(const TallowTensor *tensor, const int64_t *strides);
// Points a DLTensor at a view, which must stay where it is.
DLTensor to_dlpack(TallowView *view);

#endif
