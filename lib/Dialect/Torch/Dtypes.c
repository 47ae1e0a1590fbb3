// PyTorch's dtypes: their table, their promotion, and their MLIR element types.
#include "Dialect/Torch/Torch.h"
#include "Shim/Dialect.h"

#include <mlir-c/BuiltinTypes.h>

typedef struct {
  DtypeInfo info;
  MlirType (*float_type)(MlirContext); // of the dtype, or of its parts
  TorchKind quantized;
} Row;

static const Row rows[] = {
    [DTYPE_BOOL] = {{"bool", "i1", CATEGORY_BOOL, 1, true, true}},
    [DTYPE_U8] = {{"uint8", "ui8", CATEGORY_INT, 8, true, true}},
    [DTYPE_I8] = {{"int8", "si8", CATEGORY_INT, 8, false, true}},
    [DTYPE_I16] = {{"int16", "si16", CATEGORY_INT, 16, false, true}},
    [DTYPE_I32] = {{"int32", "si32", CATEGORY_INT, 32, false, true}},
    [DTYPE_I64] = {{"int64", "si64", CATEGORY_INT, 64, false, true}},
    [DTYPE_F16] = {{"float16", "f16", CATEGORY_FLOAT, 16, false, true}, mlirF16TypeGet},
    [DTYPE_BF16] = {{"bfloat16", "bf16", CATEGORY_FLOAT, 16, false, true}, mlirBF16TypeGet},
    [DTYPE_F32] = {{"float32", "f32", CATEGORY_FLOAT, 32, false, true}, mlirF32TypeGet},
    [DTYPE_F64] = {{"float64", "f64", CATEGORY_FLOAT, 64, false, true}, mlirF64TypeGet},
    [DTYPE_C64] = {{"complex64", "complex<f32>", CATEGORY_COMPLEX, 64, false, true},
                   mlirF32TypeGet},
    [DTYPE_C128] = {{"complex128", "complex<f64>", CATEGORY_COMPLEX, 128, false, true},
                    mlirF64TypeGet},

    [DTYPE_C32] = {{"complex32", "complex<f16>", CATEGORY_COMPLEX, 32}, mlirF16TypeGet},
    [DTYPE_U16] = {{"uint16", "ui16", CATEGORY_INT, 16, true}},
    [DTYPE_U32] = {{"uint32", "ui32", CATEGORY_INT, 32, true}},
    [DTYPE_U64] = {{"uint64", "ui64", CATEGORY_INT, 64, true}},
    [DTYPE_QINT8] = {{"qint8", "!torch.qint8", CATEGORY_INT, 8}, .quantized = TORCH_QINT8},
    [DTYPE_QUINT8] = {{"quint8", "!torch.quint8", CATEGORY_INT, 8, true},
                      .quantized = TORCH_QUINT8},
    [DTYPE_QINT32] = {{"qint32", "!torch.qint32", CATEGORY_INT, 32}, .quantized = TORCH_QINT32},
    [DTYPE_F8E5M2] = {{"float8_e5m2", "f8E5M2", CATEGORY_FLOAT, 8}, mlirFloat8E5M2TypeGet},
    [DTYPE_F8E4M3FN] = {{"float8_e4m3fn", "f8E4M3FN", CATEGORY_FLOAT, 8}, mlirFloat8E4M3FNTypeGet},
    [DTYPE_F8E5M2FNUZ] = {{"float8_e5m2fnuz", "f8E5M2FNUZ", CATEGORY_FLOAT, 8},
                          mlirFloat8E5M2FNUZTypeGet},
    [DTYPE_F8E4M3FNUZ] = {{"float8_e4m3fnuz", "f8E4M3FNUZ", CATEGORY_FLOAT, 8},
                          mlirFloat8E4M3FNUZTypeGet},
};

const DtypeInfo *dtype_info(int64_t code) {
  return code >= 0 && code < COUNT(rows) && rows[code].info.name ? &rows[code].info : NULL;
}

Dtype real_dtype(Dtype dtype) {
  switch (dtype) {
  case DTYPE_C32:
    return DTYPE_F16;
  case DTYPE_C64:
    return DTYPE_F32;
  case DTYPE_C128:
    return DTYPE_F64;
  default:
    return dtype;
  }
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
  const DtypeInfo *left = dtype_info(x), *right = dtype_info(y);
  if (!left || !right || !left->computable || !right->computable)
    return DTYPE_UNKNOWN;
  if (left->category == CATEGORY_COMPLEX || right->category == CATEGORY_COMPLEX)
    return complex_dtype(promote_types(real_dtype(x), real_dtype(y)));
  if (left->category != right->category)
    return left->category > right->category ? x : y;
  if (left->bits != right->bits)
    return left->bits > right->bits ? x : y;
  // Neither holds the other: they are uint8 and int8, or float16 and bfloat16.
  return left->category == CATEGORY_INT ? DTYPE_I16 : DTYPE_F32;
}

MlirType builtin_element_type(MlirContext context, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  if (!info)
    return (MlirType){0};
  if (!rows[dtype].float_type)
    return mlirIntegerTypeGet(context, (unsigned)info->bits);
  MlirType part = rows[dtype].float_type(context);
  return info->category == CATEGORY_COMPLEX ? mlirComplexTypeGet(part) : part;
}

MlirType torch_element_type(MlirContext context, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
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

const char *spell_dtype(int dtype) { return dtype_info(dtype) ? rows[dtype].info.spelling : "unk"; }
