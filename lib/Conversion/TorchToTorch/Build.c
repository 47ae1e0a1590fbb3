// Builds torch ops by their short names.
#include "Conversion/TorchToTorch/Build.h"

MlirValue build_typed_op(Builder *b, const char *name, MlirType type, Values operands) {
  return build_value(b, format(b, "torch.%s", name), type, operands);
}

MlirValue build_int_op(Builder *b, const char *name, Values operands) {
  return build_typed_op(b, name, torch_type(b->context, TORCH_INT), operands);
}

MlirValue build_bool_op(Builder *b, const char *name, Values operands) {
  return build_typed_op(b, name, torch_type(b->context, TORCH_BOOL), operands);
}

MlirValue build_tensor_op(Builder *b, const char *name, Values operands) {
  return build_typed_op(b, name, torch_type(b->context, TORCH_VTENSOR), operands);
}

MlirValue build_int_list(Builder *b, Ints numbers) {
  Values elements = {0};
  for (int i = 0; i < numbers.count; i++)
    PUSH(b, elements, build_torch_int(b, numbers.at[i]));
  return build_torch_list(b, torch_type(b->context, TORCH_INT), elements);
}

void build_torch_assert(Builder *b, MlirValue condition, const char *message) {
  build_op(b, (OpSpec){"torch.runtime.assert", VALUES(condition),
                       .attrs = ATTRS({"message", string_attr(b, message)})});
}

MlirType with_dtype(Builder *b, MlirType tensor, Dtype dtype) {
  TensorInfo info = tensor_info(tensor);
  return torch_tensor_type(b->context, TORCH_VTENSOR, (TensorInfo){info.ranked, info.sizes, dtype});
}
