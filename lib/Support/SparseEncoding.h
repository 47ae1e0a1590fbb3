// Reads and builds the `#sparse_tensor.encoding` of a matrix in one of PyTorch's sparse layouts.
#ifndef TALLOW_SUPPORT_SPARSEENCODING_H
#define TALLOW_SUPPORT_SPARSEENCODING_H

#include "Support/Builder.h"

// CSR has blocks of 1 by 1, and CSC and BSC go by columns. A block's own elements are row-major.
typedef struct {
  int64_t block_rows, block_columns;
  int position_bits, coordinate_bits; // 0 for index
  bool by_columns;
  bool is_coo;
  bool is_uncoalesced; // of COO: entries come in any order, and those in one place add up
} SparseFormat;

bool is_sparse(MlirValue value); // a builtin tensor with such an encoding
SparseFormat read_format(Builder *b, MlirType sparse_type); // refuses any other layout
MlirType sparse_type(Builder *b, Ints shape, MlirType element, SparseFormat format);
SparseFormat transposed_format(SparseFormat format);

#endif
