// Describes, checks and copies tensors.
#include "base/tensor.h"
#include "base/memory.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const DTypeInfo dtypes[DTYPE_COUNT] = {
    [TALLOW_BOOL] =
        {.name = "bool", .bytes = 1, .dlpack = TALLOW_DL_BOOL, .numpy = 'b', .safetensors = "BOOL"},
    [TALLOW_U8] = {.name = "u8", .bytes = 1, .dlpack = kDLUInt, .numpy = 'u', .safetensors = "U8"},
    [TALLOW_I8] = {.name = "i8", .bytes = 1, .dlpack = kDLInt, .numpy = 'i', .safetensors = "I8"},
    [TALLOW_I16] =
        {.name = "i16", .bytes = 2, .dlpack = kDLInt, .numpy = 'i', .safetensors = "I16"},
    [TALLOW_I32] =
        {.name = "i32", .bytes = 4, .dlpack = kDLInt, .numpy = 'i', .safetensors = "I32"},
    [TALLOW_I64] =
        {.name = "i64", .bytes = 8, .dlpack = kDLInt, .numpy = 'i', .safetensors = "I64"},
    [TALLOW_F16] =
        {.name = "f16", .bytes = 2, .dlpack = kDLFloat, .numpy = 'f', .safetensors = "F16"},
    [TALLOW_BF16] =
        {.name = "bf16", .bytes = 2, .dlpack = kDLBfloat, .numpy = 'V', .safetensors = "BF16"},
    [TALLOW_F32] =
        {.name = "f32", .bytes = 4, .dlpack = kDLFloat, .numpy = 'f', .safetensors = "F32"},
    [TALLOW_F64] =
        {.name = "f64", .bytes = 8, .dlpack = kDLFloat, .numpy = 'f', .safetensors = "F64"},
    [TALLOW_COMPLEX64] =
        {.name = "complex64", .bytes = 8, .dlpack = kDLComplex, .numpy = 'c', .safetensors = "C64"},
    [TALLOW_COMPLEX128] = {.name = "complex128", .bytes = 16, .dlpack = kDLComplex, .numpy = 'c'},
    [TALLOW_U16] =
        {.name = "u16", .bytes = 2, .dlpack = kDLUInt, .numpy = 'u', .safetensors = "U16"},
    [TALLOW_U32] =
        {.name = "u32", .bytes = 4, .dlpack = kDLUInt, .numpy = 'u', .safetensors = "U32"},
    [TALLOW_U64] =
        {.name = "u64", .bytes = 8, .dlpack = kDLUInt, .numpy = 'u', .safetensors = "U64"},
    [TALLOW_F8E4M3FN] = {.name = "f8e4m3fn",
                         .bytes = 1,
                         .dlpack = TALLOW_DL_F8E4M3FN,
                         .numpy = 'V',
                         .safetensors = "F8_E4M3"},
    [TALLOW_F8E5M2] = {.name = "f8e5m2",
                       .bytes = 1,
                       .dlpack = TALLOW_DL_F8E5M2,
                       .numpy = 'V',
                       .safetensors = "F8_E5M2"},
    [TALLOW_F8E4M3FNUZ] = {.name = "f8e4m3fnuz",
                           .bytes = 1,
                           .dlpack = TALLOW_DL_F8E4M3FNUZ,
                           .numpy = 'V',
                           .safetensors = "F8_E4M3FNUZ"},
    [TALLOW_F8E5M2FNUZ] = {.name = "f8e5m2fnuz",
                           .bytes = 1,
                           .dlpack = TALLOW_DL_F8E5M2FNUZ,
                           .numpy = 'V',
                           .safetensors = "F8_E5M2FNUZ"},
    [TALLOW_F8E8M0FNU] = {.name = "f8e8m0fnu",
                          .bytes = 1,
                          .dlpack = TALLOW_DL_F8E8M0FNU,
                          .numpy = 'V',
                          .safetensors = "F8_E8M0"},
};

int64_t builtin_dtype(int64_t dtype) {
  if (dtype < TALLOW_U8 || dtype >= DTYPE_COUNT)
    return dtype;
  return TALLOW_I8 + __builtin_ctz((unsigned)dtypes[dtype].bytes);
}

TallowTensor tensor_for(const TallowPort *declared) {
  TallowTensor tensor = {NULL, declared->dtype, declared->rank};
  memcpy(tensor.sizes, declared->sizes, (size_t)declared->rank * sizeof(int64_t));
  return tensor;
}

// Empty dimensions count as 1 towards the limit, so that the strides of an empty tensor fit too.
static int64_t product(const TallowTensor *tensor, int64_t first) {
  bool is_empty = false;
  for (int dim = 0; dim < tensor->rank; dim++) {
    int64_t size = tensor->sizes[dim];
    if (size < 0 || __builtin_mul_overflow(first, size ? size : 1, &first))
      return -1;
    is_empty |= size == 0;
  }
  return is_empty ? 0 : first;
}

int64_t count_elements(const TallowTensor *tensor) { return product(tensor, 1); }

int64_t count_bytes(const TallowTensor *tensor) {
  return product(tensor, dtypes[tensor->dtype].bytes);
}

bool add_room(int64_t *bytes, const TallowTensor *tensor) {
  int64_t own = count_bytes(tensor);
  bool fits = own >= 0 && own < INT64_MAX / 2 - *bytes;
  *bytes += fits ? round_up(own + 1, TALLOW_ALIGNMENT) : 0;
  return fits;
}

bool same_shape(const TallowTensor *x, const TallowTensor *y) {
  return x->rank == y->rank && memcmp(x->sizes, y->sizes, (size_t)x->rank * sizeof(int64_t)) == 0;
}

static const char *dtype_name(int64_t dtype) {
  return dtype >= 0 && dtype < DTYPE_COUNT ? dtypes[dtype].name : "an unsupported type";
}

TypeText type_text(const TallowTensor *tensor) {
  TypeText type;
  char *end = type.text + sprintf(type.text, "%s[", dtype_name(tensor->dtype));
  for (int dim = 0; dim < tensor->rank; dim++) {
    end = stpcpy(end, dim ? ", " : "");
    long long size = tensor->sizes[dim];
    end += size < 0 ? sprintf(end, "?") : sprintf(end, "%lld", size);
  }
  memcpy(end, "]", 2);
  return type;
}

static TallowStatus find_fault(const TallowPort *declared, const TallowTensor *tensor,
                               bool needs_data) {
  if (tensor->dtype != declared->dtype)
    return report(TALLOW_INVALID_ARGUMENT, "should be of %s, but is of %s",
                  dtype_name(declared->dtype), dtype_name(tensor->dtype));
  if (tensor->rank != declared->rank)
    return report(TALLOW_INVALID_ARGUMENT, "should have rank %lld, but has %lld",
                  (long long)declared->rank, (long long)tensor->rank);
  for (int dim = 0; dim < declared->rank; dim++)
    if (declared->sizes[dim] != TALLOW_DYNAMIC && tensor->sizes[dim] != declared->sizes[dim])
      return report(TALLOW_INVALID_ARGUMENT, "should have size %lld in dimension %d, but has %lld",
                    (long long)declared->sizes[dim], dim, (long long)tensor->sizes[dim]);
  int64_t bytes = count_bytes(tensor);
  if (bytes < 0)
    return report(TALLOW_INVALID_ARGUMENT, "has a negative size, or is too large to address");
  return needs_data && bytes && !tensor->data ? report(TALLOW_INVALID_ARGUMENT, "has no data")
                                              : TALLOW_OK;
}

TallowStatus check_tensor(const TallowPort *declared, const TallowTensor *tensor,
                          int64_t position) {
  TallowStatus status = find_fault(declared, tensor, position != STATE);
  if (!status)
    return TALLOW_OK;
  if (position < 0)
    return report(status, "the %s '%s' %s", role_name(position), declared->name,
                  tallow_last_error());
  if (!*declared->name)
    return report(status, "input %lld %s", (long long)position, tallow_last_error());
  return report(status, "input %lld '%s' %s", (long long)position, declared->name,
                tallow_last_error());
}

TallowView dense_view(const TallowTensor *tensor) {
  TallowView view = {*tensor};
  int64_t stride = 1;
  for (int64_t dim = tensor->rank - 1; dim >= 0; dim--) {
    view.strides[dim] = stride;
    stride *= tensor->sizes[dim];
  }
  return view;
}

bool is_dense(const TallowView *view) {
  TallowView dense = dense_view(&view->tensor);
  for (int dim = 0; dim < view->tensor.rank; dim++)
    if (view->tensor.sizes[dim] != 1 && view->strides[dim] != dense.strides[dim])
      return count_elements(&view->tensor) == 0;
  return true;
}

TallowView permuted(const TallowView *view, const int *order) {
  TallowView result = *view;
  for (int dim = 0; dim < view->tensor.rank; dim++) {
    result.tensor.sizes[dim] = view->tensor.sizes[order[dim]];
    result.strides[dim] = view->strides[order[dim]];
  }
  return result;
}

static void copy_from_dim(const TallowView *to, const TallowView *from, int dim, char *target,
                          const char *source) {
  int64_t bytes = dtypes[to->tensor.dtype].bytes;
  if (dim == to->tensor.rank)
    memcpy(target, source, (size_t)bytes);
  else if (dim == to->tensor.rank - 1 && to->strides[dim] == 1 && from->strides[dim] == 1)
    memcpy(target, source, (size_t)(bytes * to->tensor.sizes[dim]));
  else
    for (int64_t i = 0; i < to->tensor.sizes[dim]; i++)
      copy_from_dim(to, from, dim + 1, target + i * to->strides[dim] * bytes,
                    source + i * from->strides[dim] * bytes);
}

void copy_view(const TallowView *to, const TallowView *from) {
  int64_t bytes = count_bytes(&to->tensor);
  if (bytes && is_dense(to) && is_dense(from))
    memcpy(to->tensor.data, from->tensor.data, (size_t)bytes);
  else if (bytes)
    copy_from_dim(to, from, 0, to->tensor.data, from->tensor.data);
}

TallowStatus clone_view(const TallowView *view, TallowTensor *copy) {
  *copy = view->tensor;
  copy->data = allocate_aligned(count_bytes(copy));
  if (!copy->data)
    return out_of_memory();
  TallowView target = dense_view(copy);
  copy_view(&target, view);
  return TALLOW_OK;
}

//===- Equal tensors --------------------------------------------------------------------------===//

static int compare_contents(const TallowTensor *x, const TallowTensor *y) {
  size_t type_bytes = sizeof(int64_t) * (2 + (size_t)x->rank); // the dtype, the rank and the sizes
  int order =
      memcmp((const char *)x + sizeof x->data, (const char *)y + sizeof y->data, type_bytes);
  return order || x->data == y->data ? order : memcmp(x->data, y->data, (size_t)count_bytes(x));
}

static int by_contents(const void *x, const void *y, void *tensors) {
  int64_t i = *(const int64_t *)x;
  int64_t j = *(const int64_t *)y;
  int order = compare_contents((TallowTensor *)tensors + i, (TallowTensor *)tensors + j);
  return order ? order : (i > j) - (i < j);
}

// Sorting reads little of tensors that differ, where hashing would read them all.
int64_t *find_first_equals(const TallowTensor *tensors, int64_t count) {
  int64_t *firsts = new_array(2 * count, sizeof *firsts);
  if (!firsts)
    return NULL;
  int64_t *sorted = firsts + count;
  size_t candidates = 0;
  for (int64_t i = 0; i < count; i++) {
    firsts[i] = i;
    if (tensors[i].data && count_bytes(&tensors[i]) >= MIN_SHARED_BYTES)
      sorted[candidates++] = i;
  }
  qsort_r(sorted, candidates, sizeof *sorted, by_contents, (void *)tensors);
  for (size_t i = 1; i < candidates; i++)
    if (compare_contents(&tensors[sorted[i - 1]], &tensors[sorted[i]]) == 0)
      firsts[sorted[i]] = firsts[sorted[i - 1]];
  return firsts;
}

//===- DLPack ---------------------------------------------------------------------------------===//

TallowStatus from_dlpack(const DLTensor *given, TallowTensor *tensor) {
  *tensor = (TallowTensor){given->data ? (char *)given->data + given->byte_offset : NULL, NO_DTYPE,
                           given->ndim};
  DLDataType type = given->dtype;
  for (int i = 0; i < DTYPE_COUNT; i++)
    if (type.code == dtypes[i].dlpack && type.bits == 8 * dtypes[i].bytes && type.lanes == 1)
      tensor->dtype = i;
  if (given->ndim > 0 && !given->shape)
    return report(TALLOW_INVALID_ARGUMENT, "has no shape");
  for (int dim = 0; dim < given->ndim && dim < TALLOW_MAX_RANK; dim++)
    tensor->sizes[dim] = given->shape[dim];
  return TALLOW_OK;
}

TallowView strided_view(const TallowTensor *tensor, const int64_t *strides) {
  TallowView view = dense_view(tensor);
  if (strides)
    memcpy(view.strides, strides, (size_t)tensor->rank * sizeof(int64_t));
  return view;
}

DLTensor to_dlpack(TallowView *view) {
  const DTypeInfo *dtype = &dtypes[view->tensor.dtype];
  return (DLTensor){.data = view->tensor.data,
                    .device = {kDLCPU, 0},
                    .ndim = (int)view->tensor.rank,
                    .dtype = {dtype->dlpack, (uint8_t)(8 * dtype->bytes), 1},
                    .shape = view->tensor.sizes,
                    .strides = view->strides};
}
