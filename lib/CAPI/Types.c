// Reads and makes torch tensor types, for other people's passes.
#include "Dialect/Torch/Torch.h"

#include "tallow/opt.h"

#include <limits.h>

bool tallow_tensor_type_read(MlirType type, TallowTensorType *parts) {
  if (torch_kind(type) != TORCH_VTENSOR)
    return false;
  TensorInfo info = tensor_info(type);
  *parts =
      (TallowTensorType){info.ranked ? info.sizes.count : -1, info.sizes.at,
                         torch_element_type(mlirTypeGetContext(type), info.dtype), info.encoding};
  return true;
}

MlirType tallow_tensor_type_get(MlirContext context, const TallowTensorType *parts) {
  Dtype dtype = parts->element.ptr ? dtype_of_element(parts->element) : DTYPE_UNKNOWN;
  bool is_valid = parts->rank <= INT_MAX && (!parts->element.ptr || dtype != DTYPE_UNKNOWN);
  for (int64_t dim = 0; is_valid && dim < parts->rank; dim++)
    is_valid = parts->sizes[dim] >= 0 || parts->sizes[dim] == DYNAMIC;
  TensorInfo info = {
      parts->rank >= 0, {(int64_t *)parts->sizes, (int)parts->rank}, dtype, parts->encoding};
  return is_valid ? torch_tensor_type(context, TORCH_VTENSOR, info) : (MlirType){0};
}
