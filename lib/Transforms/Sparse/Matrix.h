// A sparse matrix as the dense tensors that hold it, and the ways from one arrangement to another.
#ifndef TALLOW_TRANSFORMS_SPARSE_MATRIX_H
#define TALLOW_TRANSFORMS_SPARSE_MATRIX_H

#include "Support/Inspect.h"
#include "Support/Map.h"

// A list of blocks, which are 1 by 1 in CSR and COO. Rows and columns count blocks. Blocks in one
// place add up, and those of one row need not be in order.
typedef struct {
  MlirValue row_count, column_count, block_count; // indices
  // It has one of these two.
  MlirValue positions; // where each row's blocks begin, and then where the last one's end
  MlirValue rows;      // of each block
  MlirValue columns;   // of each block
  MlirValue values;    // [blocks, the rows of a block, its columns]
} Matrix;

static inline int64_t block_height(Builder *b, Matrix m) { return shape_of(b, m.values).at[1]; }
static inline int64_t block_width(Builder *b, Matrix m) { return shape_of(b, m.values).at[2]; }

// These build their ops at the cursor. All but the first trust the indices.

// Stops the program if the indices are malformed, with a message that starts with `subject`. A GPU
// stops only later, so the indices of the result are safe to follow even then.
Matrix checked_matrix(Builder *b, Matrix m, const char *subject);
Matrix transposed_matrix(Builder *b, Matrix m);
Matrix compressed_matrix(Builder *b, Matrix m); // it has positions
// CSR whose columns ascend within each row, and do not repeat.
Matrix canonical_matrix(Builder *b, Matrix m);
// A compressed matrix whose rows are filled up to a multiple of `multiple` blocks, with zeros in
// the column `column_count`. That one does not exist, so an SpMM must skip it.
Matrix padded_matrix(Builder *b, Matrix m, int64_t multiple);
Matrix converted_matrix(Builder *b, Matrix m, MlirType element); // from one float type to another

MlirValue transposed_blocks(Builder *b, MlirValue values, MlirValue block_count);
MlirValue convert_float(Builder *b, MlirValue x, MlirType type);

// In Sparsifier.c. The result of a linalg.generic, where `matrices` has a Matrix for each operand
// that is sparse: its transpose, if the operand's first index is the later loop.
MlirValue sparsify_generic(Builder *b, MlirOperation op, Matrix *matrices);

#endif
