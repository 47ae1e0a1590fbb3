// Scans, sorting, searching and selecting, from which other lowerings are written.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_ORDER_H
#define TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_ORDER_H

#include "Conversion/Builders/Nest.h"

// Scan.c. As `torch.cumsum`.
Tensor t_cumsum(Builder *b, Tensor x, int dim);

// Sort.c. For each row of a matrix, its elements' positions in stable order, with NaN as largest.
typedef enum { ASCENDING, DESCENDING } SortOrder;
Tensor t_argsort(Builder *b, Tensor rows, SortOrder direction);
// The first `count` of those.
Tensor t_topk_indices(Builder *b, Tensor rows, Size count, SortOrder direction);

// Search.c. As `torch.searchsorted`, for operands of one dtype.
typedef enum { LEFT_SIDE, RIGHT_SIDE } SearchSide;
Tensor t_searchsorted(Builder *b, Tensor sorted, Tensor x, SearchSide side);

// Selection.c.
Tensor t_true_indices(Builder *b, Tensor mask); // `mask.nonzero()[:, 0]`, for a vector
Tensor t_nonzero(Builder *b, Tensor x);

#endif
