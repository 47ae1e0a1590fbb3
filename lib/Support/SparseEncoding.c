// Spells the sparse layouts as torch-mlir does, and recognises a layout by spelling it again.
#include "Support/SparseEncoding.h"
#include "Support/Inspect.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/SparseTensor.h>

enum { MAX_LEVELS = 4 };

typedef struct {
  int count;
  MlirAffineExpr indices[MAX_LEVELS];
  MlirSparseTensorLevelType types[MAX_LEVELS];
} Levels;

// A block size of 1 gets no level: `d mod 1` is a constant, which an encoding may not hold.
static Levels levels_of(Builder *b, SparseFormat format) {
  const uint64_t unsorted = MLIR_SPARSE_PROPERTY_NON_UNIQUE | MLIR_SPARSE_PROPERTY_NON_ORDERED;
  Levels levels = {2,
                   .types = {MLIR_SPARSE_TENSOR_LEVEL_DENSE, MLIR_SPARSE_TENSOR_LEVEL_COMPRESSED}};
  if (format.is_coo) {
    uint64_t loose = format.is_uncoalesced ? unsorted : 0;
    levels.types[0] = loose | MLIR_SPARSE_TENSOR_LEVEL_COMPRESSED | MLIR_SPARSE_PROPERTY_NON_UNIQUE;
    levels.types[1] = loose | MLIR_SPARSE_TENSOR_LEVEL_SINGLETON | MLIR_SPARSE_PROPERTY_SOA;
  }
  for (int dim = 0; dim < 2; dim++) {
    int64_t block = dim ? format.block_columns : format.block_rows;
    MlirAffineExpr index = mlirAffineDimExprGet(b->context, dim);
    MlirAffineExpr size = mlirAffineConstantExprGet(b->context, block);
    levels.indices[dim ^ format.by_columns] = mlirAffineFloorDivExprGet(index, size);
    if (block > 1) {
      levels.indices[levels.count] = mlirAffineModExprGet(index, size);
      levels.types[levels.count++] = MLIR_SPARSE_TENSOR_LEVEL_DENSE;
    }
  }
  return levels;
}

bool is_sparse(MlirValue value) {
  MlirAttribute encoding = {0};
  if (is_tensor(value))
    encoding = mlirRankedTensorTypeGetEncoding(type_of(value));
  return encoding.ptr && mlirAttributeIsASparseTensorEncodingAttr(encoding);
}

MlirType sparse_type(Builder *b, Ints shape, MlirType element, SparseFormat format) {
  Levels levels = levels_of(b, format);
  MlirAttribute encoding = mlirSparseTensorEncodingAttrGet(
      b->context, levels.count, levels.types,
      mlirAffineMapGet(b->context, 2, 0, levels.count, levels.indices), (MlirAffineMap){0},
      format.position_bits, format.coordinate_bits, (MlirAttribute){0}, (MlirAttribute){0});
  return mlirRankedTensorTypeGet(shape.count, shape.at, element, encoding);
}

static int64_t block_size(MlirAffineExpr index) {
  if (!mlirAffineExprIsAFloorDiv(index) ||
      !mlirAffineExprIsAConstant(mlirAffineBinaryOpExprGetRHS(index)))
    return 1;
  return mlirAffineConstantExprGetValue(mlirAffineBinaryOpExprGetRHS(index));
}

static bool match_format(Builder *b, MlirAttribute encoding, SparseFormat *format) {
  MlirAffineMap map = mlirSparseTensorEncodingAttrGetDimToLvl(encoding);
  if (mlirAffineMapGetNumDims(map) != 2 || mlirAffineMapGetNumResults(map) < 2 ||
      mlirSparseTensorEncodingAttrGetImplicitVal(encoding).ptr)
    return false;
  bool by_columns = mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(map, 0), 1);
  uint64_t properties = mlirSparseTensorEncodingAttrGetLvlType(encoding, 1);
  *format = (SparseFormat){block_size(mlirAffineMapGetResult(map, by_columns)),
                           block_size(mlirAffineMapGetResult(map, !by_columns)),
                           mlirSparseTensorEncodingAttrGetPosWidth(encoding),
                           mlirSparseTensorEncodingAttrGetCrdWidth(encoding),
                           by_columns,
                           .is_coo = mlirSparseTensorEncodingAttrGetLvlFmt(encoding, 1) ==
                                     MLIR_SPARSE_TENSOR_LEVEL_SINGLETON,
                           .is_uncoalesced = properties & (MLIR_SPARSE_PROPERTY_NON_UNIQUE |
                                                           MLIR_SPARSE_PROPERTY_NON_ORDERED)};
  Levels levels = levels_of(b, *format);
  if (format->block_rows < 1 || format->block_columns < 1 || (format->is_coo && levels.count > 2) ||
      !mlirAffineMapEqual(map, mlirAffineMapGet(b->context, 2, 0, levels.count, levels.indices)))
    return false;
  for (int level = 0; level < levels.count; level++)
    if (!(levels.types[level] & mlirSparseTensorEncodingAttrGetLvlFmt(encoding, level)))
      return false;
  return true;
}

SparseFormat read_format(Builder *b, MlirType sparse_type) {
  MlirAttribute encoding = mlirRankedTensorTypeGetEncoding(sparse_type);
  SparseFormat format;
  if (mlirShapedTypeGetRank(sparse_type) != 2 ||
      !mlirAttributeIsASparseTensorEncodingAttr(encoding) || !match_format(b, encoding, &format))
    fail(b, "a sparse tensor must be a matrix in the layout CSR, CSC, BSR, BSC or COO, not %s",
         type_text(b, sparse_type));
  return format;
}

SparseFormat transposed_format(SparseFormat format) {
  SparseFormat transposed = format;
  transposed.block_rows = format.block_columns;
  transposed.block_columns = format.block_rows;
  transposed.by_columns = !format.by_columns;
  return transposed;
}
