// Describes, checks and copies tensors.
#include "base/tensor.h"
#include "base/memory.h"
#include "base/system.h"

#include <stdio.h>
#include <string.h>

const DTypeInfo dtypes[DTYPE_COUNT] = {
    [TALLOW_BOOL] = {"bool", 1, TALLOW_DL_BOOL, 'b', "BOOL"},
    [TALLOW_U8] = {"u8", 1, kDLUInt, 'u', "U8"},
    [TALLOW_I8] = {"i8", 1, kDLInt, 'i', "I8"},
    [TALLOW_I16] = {"i16", 2, kDLInt, 'i', "I16"},
    [TALLOW_I32] = {"i32", 4, kDLInt, 'i', "I32"},
    [TALLOW_I64] = {"i64", 8, kDLInt, 'i', "I64"},
    [TALLOW_F16] = {"f16", 2, kDLFloat, 'f', "F16"},
    [TALLOW_BF16] = {"bf16", 2, kDLBfloat, 'V', "BF16"},
    [TALLOW_F32] = {"f32", 4, kDLFloat, 'f', "F32"},
    [TALLOW_F64] = {"f64", 8, kDLFloat, 'f', "F64"},
    [TALLOW_COMPLEX64] = {"complex64", 8, kDLComplex, 'c', "C64"},
    [TALLOW_COMPLEX128] = {"complex128", 16, kDLComplex, 'c', NULL},
};

TallowTensor tensor_for(const TallowPort *port) {
  TallowTensor tensor = {NULL, port->dtype, port->rank};
  memcpy(tensor.sizes, port->sizes, (size_t)port->rank * sizeof(int64_t));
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

static TallowStatus find_fault(const TallowPort *port, const TallowTensor *tensor) {
  if (tensor->dtype != port->dtype)
    return report(TALLOW_INVALID_ARGUMENT, "should be of %s, but is of %s", dtype_name(port->dtype),
                  dtype_name(tensor->dtype));
  if (tensor->rank != port->rank)
    return report(TALLOW_INVALID_ARGUMENT, "should have rank %lld, but has %lld",
                  (long long)port->rank, (long long)tensor->rank);
  for (int dim = 0; dim < port->rank; dim++)
    if (port->sizes[dim] != TALLOW_DYNAMIC && tensor->sizes[dim] != port->sizes[dim])
      return report(TALLOW_INVALID_ARGUMENT, "should have size %lld in dimension %d, but has %lld",
                    (long long)port->sizes[dim], dim, (long long)tensor->sizes[dim]);
  int64_t bytes = count_bytes(tensor);
  if (bytes < 0)
    return report(TALLOW_INVALID_ARGUMENT, "has a negative size, or is too large to address");
  return bytes && !tensor->data ? report(TALLOW_INVALID_ARGUMENT, "has no data") : TALLOW_OK;
}

TallowStatus check_tensor(const TallowPort *port, const TallowTensor *tensor, int64_t position) {
  TallowStatus status = find_fault(port, tensor);
  if (!status)
    return TALLOW_OK;
  if (position == WEIGHT)
    return report(status, "the weight '%s' %s", port->name, tallow_last_error());
  if (!*port->name)
    return report(status, "input %lld %s", (long long)position, tallow_last_error());
  return report(status, "input %lld '%s' %s", (long long)position, port->name, tallow_last_error());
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

DLTensor to_dlpack(TallowView *view) {
  const DTypeInfo *dtype = &dtypes[view->tensor.dtype];
  return (DLTensor){.data = view->tensor.data,
                    .device = {kDLCPU, 0},
                    .ndim = (int)view->tensor.rank,
                    .dtype = {dtype->dlpack_code, (uint8_t)(8 * dtype->bytes), 1},
                    .shape = view->tensor.sizes,
                    .strides = view->strides};
}
