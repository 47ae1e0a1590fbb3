// PyTorch's dtypes: their table, their promotion, and their MLIR element types.
#include "Dialect/Torch/Torch.h"
#include "Shim/Dialect.h"

#include <mlir-c/BuiltinTypes.h>

static const DtypeInfo rows[] = {
    [DTYPE_BOOL] = {"bool", .category = CATEGORY_BOOL, .bits = 1, .is_unsigned = true},
    [DTYPE_U8] = {"uint8", .category = CATEGORY_INT, .bits = 8, .is_unsigned = true},
    [DTYPE_I8] = {"int8", .category = CATEGORY_INT, .bits = 8},
    [DTYPE_I16] = {"int16", .category = CATEGORY_INT, .bits = 16},
    [DTYPE_I32] = {"int32", .category = CATEGORY_INT, .bits = 32},
    [DTYPE_I64] = {"int64", .category = CATEGORY_INT, .bits = 64},
    [DTYPE_F16] = {"float16", .category = CATEGORY_FLOAT, .bits = 16, .float_type = mlirF16TypeGet},
    [DTYPE_BF16] = {"bfloat16", .category = CATEGORY_FLOAT, .bits = 16,
                    .float_type = mlirBF16TypeGet},
    [DTYPE_F32] = {"float32", .category = CATEGORY_FLOAT, .bits = 32, .float_type = mlirF32TypeGet},
    [DTYPE_F64] = {"float64", .category = CATEGORY_FLOAT, .bits = 64, .float_type = mlirF64TypeGet},
    [DTYPE_C64] = {"complex64", .category = CATEGORY_COMPLEX, .bits = 64, .part = DTYPE_F32},
    [DTYPE_C128] = {"complex128", .category = CATEGORY_COMPLEX, .bits = 128, .part = DTYPE_F64},

    [DTYPE_C32] = {"complex32", .category = CATEGORY_COMPLEX, .bits = 32, .part = DTYPE_F16,
                   .is_storage_only = true},
    [DTYPE_U16] = {"uint16", .category = CATEGORY_INT, .bits = 16, .is_unsigned = true,
                   .is_limited = true},
    [DTYPE_U32] = {"uint32", .category = CATEGORY_INT, .bits = 32, .is_unsigned = true,
                   .is_limited = true},
    [DTYPE_U64] = {"uint64", .category = CATEGORY_INT, .bits = 64, .is_unsigned = true,
                   .is_limited = true},
    [DTYPE_QINT8] = {"qint8", .category = CATEGORY_INT, .bits = 8, .quantized = TORCH_QINT8,
                     .is_storage_only = true},
    [DTYPE_QUINT8] = {"quint8", .category = CATEGORY_INT, .bits = 8, .is_unsigned = true,
                      .quantized = TORCH_QUINT8, .is_storage_only = true},
    [DTYPE_QINT32] = {"qint32", .category = CATEGORY_INT, .bits = 32, .quantized = TORCH_QINT32,
                      .is_storage_only = true},
    [DTYPE_QINT16] = {"qint16", .category = CATEGORY_INT, .bits = 16, .quantized = TORCH_QINT16,
                      .is_storage_only = true},
    [DTYPE_F8E5M2] = {"float8_e5m2", .category = CATEGORY_FLOAT, .bits = 8,
                      .float_type = mlirFloat8E5M2TypeGet, .is_limited = true},
    [DTYPE_F8E4M3FN] = {"float8_e4m3fn", .category = CATEGORY_FLOAT, .bits = 8,
                        .float_type = mlirFloat8E4M3FNTypeGet, .is_limited = true},
    [DTYPE_F8E5M2FNUZ] = {"float8_e5m2fnuz", .category = CATEGORY_FLOAT, .bits = 8,
                          .float_type = mlirFloat8E5M2FNUZTypeGet, .is_limited = true},
    [DTYPE_F8E4M3FNUZ] = {"float8_e4m3fnuz", .category = CATEGORY_FLOAT, .bits = 8,
                          .float_type = mlirFloat8E4M3FNUZTypeGet, .is_limited = true},
    [DTYPE_F8E8M0FNU] = {"float8_e8m0fnu", .category = CATEGORY_FLOAT, .bits = 8,
                         .float_type = mlirFloat8E8M0FNUTypeGet, .is_limited = true},
};

const DtypeInfo *dtype_info(int64_t code) {
  return code >= 0 && code < COUNT(rows) && rows[code].name ? &rows[code] : NULL;
}

bool is_float8(Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  return info && info->category == CATEGORY_FLOAT && info->bits == 8;
}

bool is_quantized(Dtype dtype) { return dtype_info(dtype) && dtype_info(dtype)->quantized; }

Dtype real_dtype(Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  return info && info->category == CATEGORY_COMPLEX ? info->part : dtype;
}

Dtype complex_dtype(Dtype dtype) {
  switch (real_dtype(dtype)) {
  case DTYPE_F16:
    return DTYPE_C32;
  case DTYPE_F64:
    return DTYPE_C128;
  default:
    return DTYPE_C64;
  }
}

Dtype promote_types(Dtype x, Dtype y) {
  if (x == y)
    return x;
  const DtypeInfo *lhs = dtype_info(x), *rhs = dtype_info(y);
  if (!lhs || !rhs || lhs->is_storage_only || rhs->is_storage_only || is_float8(x) || is_float8(y))
    return DTYPE_UNKNOWN;
  if (lhs->is_limited || rhs->is_limited) // a wider unsigned integer gives way only to a float
    return lhs->category == CATEGORY_FLOAT   ? x
           : rhs->category == CATEGORY_FLOAT ? y
                                             : DTYPE_UNKNOWN;
  if (lhs->category == CATEGORY_COMPLEX || rhs->category == CATEGORY_COMPLEX)
    return complex_dtype(promote_types(real_dtype(x), real_dtype(y)));
  if (lhs->category != rhs->category)
    return lhs->category > rhs->category ? x : y;
  if (lhs->bits != rhs->bits)
    return lhs->bits > rhs->bits ? x : y;
  // Neither holds the other: they are uint8 and int8, or float16 and bfloat16.
  return lhs->category == CATEGORY_INT ? DTYPE_I16 : DTYPE_F32;
}

MlirType builtin_element_type(MlirContext context, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  if (!info)
    return (MlirType){0};
  if (info->category == CATEGORY_COMPLEX)
    return mlirComplexTypeGet(builtin_element_type(context, info->part));
  return info->float_type && !is_float8(dtype) ? info->float_type(context)
                                               : mlirIntegerTypeGet(context, (unsigned)info->bits);
}

MlirType torch_element_type(MlirContext context, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  if (is_float8(dtype))
    return info->float_type(context);
  if (!info || info->category != CATEGORY_INT)
    return builtin_element_type(context, dtype);
  if (rows[dtype].quantized)
    return torch_type(context, rows[dtype].quantized);
  return info->is_unsigned ? mlirIntegerTypeUnsignedGet(context, (unsigned)info->bits)
                           : mlirIntegerTypeSignedGet(context, (unsigned)info->bits);
}

static bool is_signless_int(MlirType type) {
  return mlirTypeIsAInteger(type) && mlirIntegerTypeIsSignless(type) &&
         mlirIntegerTypeGetWidth(type) > 1;
}

Dtype dtype_of_element(MlirType element) {
  MlirContext context = mlirTypeGetContext(element);
  if (is_signless_int(element))
    element = mlirIntegerTypeSignedGet(context, mlirIntegerTypeGetWidth(element));
  for (Dtype dtype = 0; dtype < COUNT(rows); dtype++) {
    // Making a quantized type needs the dialect, which a caller with builtin types may not have.
    bool matches = rows[dtype].quantized ? torch_kind(element) == rows[dtype].quantized
                                         : torch_element_type(context, dtype).ptr == element.ptr;
    if (matches)
      return dtype;
  }
  return DTYPE_UNKNOWN;
}

const char *read_dtype(MlirType element, int *dtype) {
  *dtype = element.ptr ? dtype_of_element(element) : DTYPE_UNKNOWN;
  if (element.ptr && is_signless_int(element))
    return "an integer must be signed or unsigned, as in si64 and ui8";
  return element.ptr && *dtype == DTYPE_UNKNOWN ? "PyTorch has none like it" : NULL;
}

MlirType dtype_element(MlirContext context, int dtype) {
  return torch_element_type(context, dtype);
}
