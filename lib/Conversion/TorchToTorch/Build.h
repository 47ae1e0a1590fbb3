// Short ways to build torch ops, for the passes whose result is still in the torch dialect.
#ifndef TALLOW_CONVERSION_TORCHTOTORCH_BUILD_H
#define TALLOW_CONVERSION_TORCHTOTORCH_BUILD_H

#include "Dialect/Torch/Torch.h"
#include "Support/Inspect.h"

static inline bool is_mutable(MlirValue value) { return holds_kind(type_of(value), TORCH_TENSOR); }

// Each takes a name such as "aten.put", and gives the op's one result.
MlirValue build_typed_op(Builder *b, const char *name, MlirType type, Values operands);
MlirValue build_int_op(Builder *b, const char *name, Values operands);
MlirValue build_bool_op(Builder *b, const char *name, Values operands);
MlirValue build_tensor_op(Builder *b, const char *name, Values operands); // of an unknown type

MlirValue build_int_list(Builder *b, Ints numbers);
void build_torch_assert(Builder *b, MlirValue condition, const char *message);
MlirType with_dtype(Builder *b, MlirType tensor, Dtype dtype); // a vtensor

#endif
