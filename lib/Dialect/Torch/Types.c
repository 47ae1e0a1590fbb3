// The torch types: their table, how to make and read them, and which fits in which.
#include "Dialect/Torch/Torch.h"
#include "Shim/Dialect.h"
#include "Support/Inspect.h"

const TypeInfo torch_types[] = {
    [TORCH_VTENSOR] = {"vtensor", .form = FORM_TENSOR},
    [TORCH_TENSOR] = {"tensor", .form = FORM_TENSOR},
    [TORCH_INT] = {"int"},
    [TORCH_FLOAT] = {"float"},
    [TORCH_BOOL] = {"bool"},
    [TORCH_NUMBER] = {"number"},
    [TORCH_STR] = {"str"},
    [TORCH_NONE] = {"none"},
    [TORCH_DEVICE] = {"Device"},
    [TORCH_GENERATOR] = {"Generator"},
    [TORCH_ANY] = {"any"},
    [TORCH_LIST] = {"list", .form = FORM_CONTAINER, .arity = 1},
    [TORCH_OPTIONAL] = {"optional", .form = FORM_CONTAINER, .arity = 1},
    [TORCH_TUPLE] = {"tuple", .form = FORM_CONTAINER},
    [TORCH_UNION] = {"union", .form = FORM_CONTAINER},
    [TORCH_DICT] = {"dict", .form = FORM_CONTAINER, .arity = 2},
    [TORCH_QINT8] = {"qint8"},
    [TORCH_QUINT8] = {"quint8"},
    [TORCH_QINT32] = {"qint32"},
    [TORCH_QINT16] = {"qint16"},
    {NULL},
};

TorchKind torch_kind(MlirType type) {
  const TypeParts *parts = parts_of_type(type);
  return parts ? (TorchKind)parts->kind : NOT_TORCH;
}

bool is_torch_tensor(MlirType type) { return torch_types[torch_kind(type)].form == FORM_TENSOR; }

TensorInfo tensor_info(MlirType type) {
  if (!is_torch_tensor(type))
    return (TensorInfo){.dtype = DTYPE_UNKNOWN};
  const TypeParts *parts = parts_of_type(type);
  return (TensorInfo){
      parts->ranked, {(int64_t *)parts->sizes, parts->rank}, (Dtype)parts->dtype, parts->encoding};
}

Types contained_types(MlirType type) {
  const TypeParts *parts = parts_of_type(type);
  return parts ? (Types){(MlirType *)parts->contained, parts->contained_count} : (Types){0};
}

MlirType torch_type(MlirContext context, TorchKind kind) {
  if (torch_types[kind].form == FORM_TENSOR)
    return torch_tensor_type(context, kind, (TensorInfo){.dtype = DTYPE_UNKNOWN});
  return type_from_parts(context, (TypeParts){(int)kind});
}

MlirType torch_tensor_type(MlirContext context, TorchKind kind, TensorInfo info) {
  return type_from_parts(context, (TypeParts){(int)kind, info.ranked,
                                              info.ranked ? info.sizes.count : 0, info.dtype,
                                              .sizes = info.sizes.at, .encoding = info.encoding});
}

MlirType twin_tensor_type(MlirType type) {
  if (!is_torch_tensor(type))
    return type;
  TorchKind other = torch_kind(type) == TORCH_TENSOR ? TORCH_VTENSOR : TORCH_TENSOR;
  return torch_tensor_type(mlirTypeGetContext(type), other, tensor_info(type));
}

bool holds_kind(MlirType type, TorchKind kind) {
  Types inner = contained_types(type);
  for (int i = 0; i < inner.count; i++)
    if (holds_kind(inner.at[i], kind))
      return true;
  return torch_kind(type) == kind;
}

MlirType with_value_semantics(Builder *b, MlirType type) {
  if (!holds_kind(type, TORCH_TENSOR))
    return type;
  if (torch_kind(type) == TORCH_TENSOR)
    return twin_tensor_type(type);
  Types inner = COPY(b, contained_types(type));
  for (int i = 0; i < inner.count; i++)
    inner.at[i] = with_value_semantics(b, inner.at[i]);
  return type_from_parts(
      b->context,
      (TypeParts){(int)torch_kind(type), .contained_count = inner.count, .contained = inner.at});
}

bool tensors_compatible(TensorInfo x, TensorInfo y) {
  if (x.dtype != DTYPE_UNKNOWN && y.dtype != DTYPE_UNKNOWN && x.dtype != y.dtype)
    return false;
  if (!x.ranked || !y.ranked)
    return true;
  if (x.sizes.count != y.sizes.count)
    return false;
  for (int i = 0; i < x.sizes.count; i++)
    if (x.sizes.at[i] != DYNAMIC && y.sizes.at[i] != DYNAMIC && x.sizes.at[i] != y.sizes.at[i])
      return false;
  return true;
}

static bool fits_any(MlirType type, Types bounds) {
  for (int i = 0; i < bounds.count; i++)
    if (is_subtype(type, bounds.at[i]))
      return true;
  return false;
}

bool is_subtype(MlirType type, MlirType bound) {
  TorchKind kind = torch_kind(type), bound_kind = torch_kind(bound);
  Types inner = contained_types(type), bound_inner = contained_types(bound);
  if (same_type(type, bound) || (kind != NOT_TORCH && bound_kind == TORCH_ANY))
    return true;
  if (kind == TORCH_OPTIONAL || kind == TORCH_UNION) {
    for (int i = 0; i < inner.count; i++)
      if (!is_subtype(inner.at[i], bound))
        return false;
    return kind == TORCH_UNION ||
           is_subtype(torch_type(mlirTypeGetContext(type), TORCH_NONE), bound);
  }
  if (bound_kind == TORCH_OPTIONAL || bound_kind == TORCH_UNION)
    return (bound_kind == TORCH_OPTIONAL && kind == TORCH_NONE) || fits_any(type, bound_inner);
  if (bound_kind == TORCH_NUMBER)
    return kind == TORCH_INT || kind == TORCH_FLOAT || kind == TORCH_BOOL;
  if (kind != bound_kind || kind == NOT_TORCH || inner.count != bound_inner.count)
    return false;
  for (int i = 0; i < inner.count; i++)
    if (!is_subtype(inner.at[i], bound_inner.at[i]))
      return false;
  return tensors_compatible(tensor_info(type), tensor_info(bound));
}
