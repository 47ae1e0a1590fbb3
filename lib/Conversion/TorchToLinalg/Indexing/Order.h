// Running totals, sorting, searching and selecting, from which other lowerings are written.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_ORDER_H
#define TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_ORDER_H

#include "Conversion/Builders/Nest.h"

// Scan.c. As `torch.cumsum`.
Tensor t_running_total(Builder *b, Tensor x, int dim);

// Sort.c. For each row of a matrix, its elements' positions in stable order, with NaN as largest.
typedef enum { ASCENDING, DESCENDING } Direction;
Tensor t_argsort(Builder *b, Tensor rows, Direction direction);
Tensor t_leading_places(Builder *b, Tensor rows, Size count, Direction direction); // the first few

// Search.c. As `torch.searchsorted`, for operands of one dtype.
typedef enum { LEFT_SIDE, RIGHT_SIDE } Side;
Tensor t_search(Builder *b, Tensor sorted, Tensor x, Side side);

// Selection.c.
Tensor t_true_places(Builder *b, Tensor mask); // the positions in a vector of bools
Tensor t_nonzero(Builder *b, Tensor x);

#endif
